"""Relay an isolated plugin's output to stderr, as text and within a limit."""

import asyncio
import os
from collections.abc import Callable

from dsh.core.redaction import cut_end, redact
from dsh.core.terminal import printable, show

SHOWN_BYTES = 100_000
FLOOD_BYTES = 64 << 20
_LINE_BYTES = 10_000


class Output:
    def __init__(self, descriptor: int, package: str, flooded: Callable[[], None]) -> None:
        self._descriptor, self._package, self._flooded = descriptor, package, flooded
        self._pending, self._total = b"", 0
        self.since_request = 0
        self.last_line = ""
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._read)

    def close(self) -> None:
        """Drain and close the pipe. The process has ended, so the draining is bounded."""
        while self._read():
            pass
        self._show(self._pending)
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, 1 << 16)
        except BlockingIOError:
            data = b""
        else:
            if not data:
                asyncio.get_running_loop().remove_reader(self._descriptor)
        self.since_request += len(data)
        if self.since_request > FLOOD_BYTES:
            self._flooded()
        # Show only whole lines, since half a secret would not be redacted.
        lines, _, self._pending = (self._pending + data).rpartition(b"\n")
        self._pending = self._pending[:_LINE_BYTES]
        self._show(lines)
        return bool(data)

    def _show(self, lines: bytes) -> None:
        room, self._total = SHOWN_BYTES - self._total, self._total + len(lines)
        if room <= 0 or not lines.strip():
            return
        text = lines[:room].decode(errors="replace")
        if len(lines) >= room:
            text = f"{cut_end(text)}\n[no more of what it prints is shown]"
        shown = printable(redact(text)).splitlines()
        self.last_line = shown[-1][:300]
        # Prefix the plugin's name, so that its output cannot pass for dsh's own prompt or message.
        show("\n".join(f"[{self._package}] {line}" for line in shown))
