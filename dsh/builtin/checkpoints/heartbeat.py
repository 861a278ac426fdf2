"""A running turn's heartbeat: a file that it keeps locked, and that lists its running calls."""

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
    """One of the kinds in `history`."""
    path: str | None = None
    """For a file tool, the only file that the call can change."""


class Heartbeat:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def announce(self, calls: Iterable[Call]) -> None:
        """Publish the running calls. Appends a line, so that no other dsh reads half a list."""
        os.write(self._descriptor, f"\n{json.dumps(list(calls))}\n".encode())

    async def beat(self) -> None:
        """Touch the file until cancelled. After a kill, its time shows when a call last ran."""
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
    """Return the latest time at which a killed turn's last call can have ended."""
    return path.stat().st_mtime_ns + int(2 * BEAT_SECONDS * 10**9) if path.exists() else 0
