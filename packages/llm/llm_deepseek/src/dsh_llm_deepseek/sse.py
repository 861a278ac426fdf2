"""Server-sent events from bytes. httpx's lines also break at U+2028, which JSON text may hold."""

import re
from codecs import BOM_UTF8

MAX_EVENT_BYTES = 16 * 2**20


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> list[str]:
        """Return the data of each event that this piece completes."""
        *ends, rest = re.split(rb"\r\n|\r|\n", piece.removeprefix(b"\n" * self._after_cr))
        self._after_cr = piece.endswith(b"\r")
        events = []
        for end in ends:
            line, self._line = self._line + end, bytearray()
            field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if field == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif field == b"error":  # older llama.cpp
                self._data += b'{"error":' + value + b"}"
            elif not line:
                events += self.flush()
        self._line += rest
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise ValueError(f"an event is larger than {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def flush(self) -> list[str]:
        """End the open event. A line that was cut short is no part of it."""
        data, self._data = self._data.strip(), bytearray()
        return [data.decode(errors="replace")] if data else []
