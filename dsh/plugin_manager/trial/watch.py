"""Watch what plugins do in the trial's process, through Python's audit events."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from dsh.core.context import Context

_NETWORK = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}
_MAX_BYTES_SEARCHED = 2**20


class Watch:
    def __init__(self) -> None:
        self.row = ""
        """The row whose code is running."""
        self.offline = False
        self.wanted_network = False
        self.aware: set[str] = set()
        """The owners that looked at `ctx.trial`, and so may have left out a part of themselves."""
        self._opened: set[tuple[str, str]] = set()
        sys.addaudithook(self._hear)
        Context.trial = property(self._is_trial, lambda *_: None)  # type: ignore[assignment]

    def _is_trial(self, ctx: Context) -> bool:
        self.aware.add(ctx.owner)
        return True

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self.row and not isinstance(args[0], int):
            self._opened.add((self.row, os.fsdecode(args[0])))
        elif self.offline and event in _NETWORK:
            self.wanted_network = True
            raise ConnectionRefusedError("a trial makes no connection")

    def generations_used(self, profile_names: Collection[str]) -> Iterator[tuple[str, int]]:
        """Each row, with each generation that a file which it opened lies in or speaks of."""
        names = "|".join(map(re.escape, profile_names))
        pattern = re.compile(os.fsencode(rf"/(?:{names})/generations/(\d+)/envs/"))
        for row, path in [*self._opened]:
            text = os.fsencode(path)
            # Bytecode names the generation that compiled it, and Python corrects that.
            if not path.endswith(".pyc") and os.path.isfile(path):
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    text += b"\n" + file.read(_MAX_BYTES_SEARCHED)
            yield from ((row, int(number)) for number in set(pattern.findall(text)))
