"""A running turn's sign of life: a file that it keeps locked, and that lists its running calls."""

import asyncio
import fcntl
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

BEAT_SECONDS = 0.1


class Call(NamedTuple):
    kind: str
    """One of those in `history`."""
    path: str | None = None
    """The one file that it can change, if it is a file tool's."""


class Pulse:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def announce(self, calls: Iterable[Call]) -> None:
        """A line is added, so that a reader in another dsh never finds half of the list."""
        os.write(self._descriptor, f"\n{json.dumps(list(calls))}\n".encode())

    async def beat(self) -> None:
        """While a call runs, so that after a kill the file's time says until when one did."""
        while True:
            os.utime(self._descriptor)
            await asyncio.sleep(BEAT_SECONDS)

    def stop(self) -> None:
        os.close(self._descriptor)


def running_calls(path: Path) -> list[Call]:
    lines = path.read_text().splitlines() if path.exists() else []
    for line in reversed(lines):
        try:
            return [Call(*each) for each in json.loads(line)]
        except ValueError:  # it is empty, or a full disk cut it short
            continue
    return []


def is_held(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def last_beat(path: Path) -> int:
    """When the last call of a killed turn ended, at the latest."""
    return path.stat().st_mtime_ns + int(2 * BEAT_SECONDS * 10**9) if path.exists() else 0
