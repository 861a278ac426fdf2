"""A running turn's sign of life: a file that it keeps locked, and touches now and then."""

import asyncio
import fcntl
import os
from pathlib import Path

BEAT_SECONDS = 0.1


class Pulse:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    async def beat(self) -> None:
        """While a call runs, so that after a kill the file's time says until when one did."""
        while True:
            os.utime(self._descriptor)
            await asyncio.sleep(BEAT_SECONDS)

    def stop(self) -> None:
        os.close(self._descriptor)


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
