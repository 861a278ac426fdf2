"""What a session's process prints: pass it to our stderr, and keep what dsh itself said in it."""

import asyncio
import os
import re
from contextlib import suppress

_KEPT_BYTES = 64 * 1024


class Output:
    def __init__(self) -> None:
        self._descriptor, self.other_end = os.pipe()
        os.set_blocking(self._descriptor, False)
        self._recent, self._is_open = b"", True
        asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def take_warnings(self) -> list[str]:
        """Return the warnings since the last call, each with its hint."""
        self._read()
        text, self._recent = self._recent.decode(errors="replace"), b""
        return re.findall(r"^dsh: warning: (.*(?:\nhint: .*)?)", text, re.MULTILINE)

    def last_error(self) -> str | None:
        self._read()
        _, found, said = self._recent.decode(errors="replace").rpartition("dsh: error: ")
        message, _, rest = said.partition("\nhint: ")
        hint = rest and "\nhint: " + rest.partition("\n")[0]
        return message.strip() + hint if found else None

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> None:
        if not self._is_open:
            return
        try:
            data = os.read(self._descriptor, _KEPT_BYTES)
        except BlockingIOError:
            return
        if not data:
            self.close()
        self._recent = (self._recent + data)[-_KEPT_BYTES:]
        with suppress(OSError):  # the editor may be gone
            os.write(2, data)
