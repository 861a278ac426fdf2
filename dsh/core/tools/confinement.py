"""The contracts of the `permissions` and `sandbox` services, for a tool that is to obey them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from dsh.core.errors import DshError
from dsh.core.session.log import Session
from dsh.core.tools.calls import ToolCall


class Permissions(Protocol):
    def mode(self, session: Session | None) -> str:
        """`read-only`, `workspace-write` or `full-access`."""

    def choose(self, session: Session | None, mode: str) -> None:
        """Go on in the mode that the user has just chosen. The session's subagents follow."""

    def temp(self, session: Session | None) -> Path:
        """The session's `$TMPDIR`."""

    async def readable(self, call: ToolCall, path: str | Path) -> Path:
        """The path, links resolved, once the mode or the user allows it; else raises `DENIED`."""

    async def writable(self, call: ToolCall, path: str | Path) -> Path:
        """Likewise, to write."""


class ProcessResult(NamedTuple):
    exit_code: int | None
    signal: str | None
    timed_out: bool
    stdout: str
    stderr: str
    truncated: bool
    sandbox: str | None
    """The backend, or None if the process was not confined."""


class Launch(NamedTuple):
    """How to start a process."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    pass_fds: Sequence[int] = ()
    before_exec: Callable[[], None] | None = None
    status: Callable[[int], int | None] = int
    """The command's return code, given the process's. None if the command never started."""


class Reach(NamedTuple):
    """All that an enclosed program has, besides the system's files and the workspace to read.

    Files of secrets are hidden in the workspace and in `read`, but for those that `read` names.
    """

    temp: Path
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    hide: Sequence[Path] = ()
    """Out of reach even where they lie inside something that may be read."""
    writes_workspace: bool = False
    """As far as the session's mode lets a command."""
    network: bool = False
    code: Sequence[Path] = ()
    """Its own files, to read like `read`. They are not searched for files of secrets."""


class Enclosure(Protocol):
    """A program's sandbox, which cannot follow the files that change after its start."""

    launch: Launch
    secret_files: Sequence[Path]
    """Those that are hidden from it."""

    def lapse(self, afresh: bool) -> str | None:
        """Why the program must end now, if it must. Unless `afresh`, a costly look that was taken
        a moment ago is not repeated."""

    async def lapsed(self) -> str:
        """Wait until it must."""

    def is_stale(self) -> bool:
        """Whether it misses a file that it would see if it were started again."""


class Background(Protocol):
    """A process that goes on after the call that started it."""

    sandbox: str | None
    notes: list[str]
    """What the backend cannot do for it, in words for the model."""
    exit_code: int | None
    """As a shell gives it, once it has ended. None if its sandbox did not start, or was killed."""
    lapse: str | None
    """Why dsh killed it, if something within its reach came to be hidden or protected."""

    @property
    def has_ended(self) -> bool: ...

    async def wait(self) -> None: ...

    def read(self) -> str:
        """What it has printed since the last read, cut in the middle if that is long."""

    def tail(self) -> str:
        """Its last lines, redacted, as `tools/output` carries them."""

    async def stop(self) -> None:
        """Send SIGTERM, and kill what is left two seconds later."""

    def kill(self) -> None:
        """Nothing is left of it when this returns."""


class Sandbox(Protocol):
    async def run(
        self,
        by: ToolCall | Session,
        argv: Sequence[str],
        *,
        cwd: str | Path = "",
        env: Mapping[str, str] | None = None,
        pass_env: Collection[str] = (),
        timeout: float = 120,
    ) -> ProcessResult:
        """Run a program as `bash` runs a command, under the mode of this call or session."""

    async def start(
        self,
        by: ToolCall | Session,
        argv: Sequence[str],
        *,
        cwd: str | Path = "",
        env: Mapping[str, str] | None = None,
        pass_env: Collection[str] = (),
    ) -> Background:
        """The same, in the background. It ends with dsh at the latest, however dsh ends."""

    def enclose(
        self, command: Launch, reach: Reach, session: Session | None = None
    ) -> AbstractContextManager[Enclosure]:
        """The sandbox of a program that sees only `reach`, in any mode. Hold this while it runs."""

    def describe(self) -> tuple[str | None, list[str]]:
        """The backend in use, and what it guarantees."""

    def trouble(self) -> DshError | None:
        """Why a better backend than the one in use does not work, with the fix as its hint."""
