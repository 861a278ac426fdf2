"""Track the git commands that run in a sandbox, and stop and roll back a refused command.

A git command is a process named git with the gits that it starts itself, as `pull` starts `merge`.
A hook is not git, so each git that a hook starts is a command of its own. The name grants nothing:
any program may take it.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.sandbox.git_writes.journal import Journal
from dsh.builtin.shared.git import STOPPED


class Process(NamedTuple):
    pid: int
    born: int
    """Its start time, which tells it from a later process with the same pid."""
    name: bytes


class Command:
    def __init__(self, first: Process, git_directory: Path) -> None:
        self.first, self.journal = first, Journal(git_directory)
        self.processes: set[Process] = set()


class Commands:
    def __init__(self, git_directory: Path) -> None:
        self._git_directory = git_directory
        self._running: dict[Process, Command] = {}

    def of(self, pid: int) -> Command | None:
        """Return the command that a process belongs to, or None if the process is not git."""
        if not (gits := _gits(pid)):
            return None
        if gits[-1] not in self._running:
            self._running[gits[-1]] = Command(gits[-1], self._git_directory)
        self._running[gits[-1]].processes.update(gits)
        return self._running[gits[-1]]

    def stop(self, command: Command, pid: int, refused: str) -> None:
        """Roll a command back and kill it. Git would otherwise go on, and might report success."""
        del self._running[command.first]
        if command.journal.undo():
            outcome = "All that it had changed was put back"
        else:
            outcome = f"Not all could be put back; the old files are in {command.journal.store}"
        words = " ".join(["git", *_arguments(command.first)[:3]])[:80]
        _tell(pid, f"dsh: `{words}` {STOPPED} {refused}. {outcome}.\n")
        for process in filter(_lives, sorted(command.processes, key=lambda x: (x.born, x.pid))):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def forget(self, everything: bool = False) -> None:
        """Delete the journals of the commands that have ended."""
        for process in [x for x in self._running if everything or not _lives(x)]:
            self._running.pop(process).journal.forget()


def is_maintenance(pid: int) -> bool:
    """Whether a process is part of `git gc`, whose failure is no reason to roll a commit back."""
    return any(_arguments(each)[:1] in (["gc"], ["maintenance"]) for each in _gits(pid))


def _arguments(process: Process) -> list[str]:
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{process.pid}/cmdline").read_bytes()).split("\0")[1:-1]
    return []


def _gits(pid: int) -> list[Process]:
    return list(takewhile(lambda process: process.name == b"git", _lineage(pid)))


def _lineage(pid: int) -> Iterator[Process]:
    """Yield the process that has this thread, then its parent, and so on."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        pid = int(status.partition(b"\nTgid:")[2].split()[0])
        while pid:
            start, _, end = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
            fields = end.split()
            yield Process(pid, int(fields[19]), start.partition(b"(")[2])
            pid = int(fields[1])


def _lives(process: Process) -> bool:
    return next(_lineage(process.pid), None) == process


def _tell(pid: int, text: str) -> None:
    """Write to the output pipe of the whole call, even if git's own output is redirected."""
    lineage = [each.pid for each in _lineage(pid)]
    if os.getpid() not in lineage:
        return
    for stream in (2, 1):
        with suppress(OSError):
            first = lineage[lineage.index(os.getpid()) - 1]
            descriptor = os.open(f"/proc/{first}/fd/{stream}", os.O_PATH)
            try:
                # Only a pipe: anything else might be a file that the command may only read.
                if os.readlink(held := f"/proc/self/fd/{descriptor}").startswith("pipe:"):
                    with open(os.open(held, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                        pipe.write(os.fsencode(text))
                    return
            finally:
                os.close(descriptor)
