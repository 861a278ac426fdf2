"""What a backend is asked to do, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol


class Grant(NamedTuple):
    """What a command may touch. Everything else it may only read."""

    temp: Path
    workspace: Path | None
    """None where the workspace too is read-only."""
    protected: Sequence[Path]
    """Inside the workspace, and to stay as they are. One may be a symbolic link, or missing."""
    keys: Path
    """A directory that may not be read."""


class Launch(NamedTuple):
    """How to start a process."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    pass_fds: Sequence[int] = ()
    before_exec: Callable[[], None] | None = None
    status: Callable[[int], int | None] = int
    """The command's return code, given the process's. None if the command never started."""


class Backend(Protocol):
    name: str
    guarantees: list[str]
    advice: str
    """What to add to a denial."""

    def confine(self, command: Launch, grant: Grant) -> AbstractContextManager[Launch]: ...


GUARANTEES = [
    "Commands write only in the workspace and a private temporary directory.",
    "They cannot change DSH_HOME, dsh, plugin sources, patch files, or git's hooks and config.",
    "They cannot read stored keys.",
]
