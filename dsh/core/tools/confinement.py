"""The interfaces of the `permissions` and `sandbox` services, for tools that obey them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from dsh.core.errors import DshError
from dsh.core.session.log import Session
from dsh.core.tools.calls import ToolCall


class Web(Protocol):
    """One call's way to the web, under the grants of hosts that a command has."""

    proxy: str
    """The URL of the HTTP proxy to send requests to. It reaches only granted hosts."""

    async def admit(self, url: str) -> None:
        """Return if the rules or the user grant this URL's host; else raise `DENIED`.

        Call it before each request. Only the first URL may ask for a local address.
        """

    def raise_if_refused(self) -> None:
        """Raise a ToolError with the cause, if the proxy could not pass a request on."""


class Permissions(Protocol):
    def mode(self, session: Session | None) -> str:
        """Return the session's mode: `read-only`, `workspace-write` or `full-access`."""

    def choose(self, session: Session | None, mode: str) -> None:
        """Switch to the mode that the user has just chosen. The session's subagents follow."""

    def refresh(self) -> None:
        """Look at the workspace and its secrets anew, since another agent has worked there."""

    def move_aside_new_files(self) -> None:
        """Rename the project files that confined programs have made since `refresh`."""

    def restrict(self, applies: Callable[[Session | None], bool]) -> Callable[[], None]:
        """Make each session read-only while `applies(session)`. Returns a function that undoes it.

        The session's chosen mode is kept. Call `refresh` when an answer changes.
        """

    def web(self, call: ToolCall) -> AbstractContextManager[Web]:
        """Open a way to the web for a tool that makes its own requests."""

    def temp(self, session: Session | None) -> Path:
        """Return the session's `$TMPDIR`."""

    async def readable(self, call: ToolCall, path: str | Path) -> Path:
        """Return the resolved path if the mode or the user allows a read; else raise `DENIED`."""

    async def writable(self, call: ToolCall, path: str | Path) -> Path:
        """Return the resolved path if the mode or the user allows a write; else raise `DENIED`."""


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
    """Runs after the fork. It must not import or lock: another thread may have held the lock."""
    status: Callable[[int], int | None] = int
    """Maps the process's return code to the command's, or to None if the command never started."""


class Reach(NamedTuple):
    """What a sandboxed program may access, besides reading the system's files and the workspace.

    Files of secrets are hidden in the workspace and under `read`, unless `read` names them
    directly.
    """

    temp: Path
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    hide: Sequence[Path] = ()
    """Paths that stay hidden, even inside a readable directory."""
    writes_workspace: bool = False
    """Whether it may write in the workspace, as far as the session's mode lets a command."""
    network: bool = False
    code: Sequence[Path] = ()
    """The program's own files. Readable like `read`, but not searched for files of secrets."""
    hosts: Sequence[str] = ()
    """What it may reach without `network`, through dsh's proxy, each as HOST[:PORT]."""
    shares_loopback: bool = False
    """Whether it joins the private loopback of the session's jobs, where the backend has one.

    With no session, it shares the loopback of every session whose first job comes later.
    """
    as_command_of: str = ""
    """A plugin's name. The program then also gets what the session's commands get: toolchains, the
    workspace as the mode has it, variables that are no secrets, and caches, which are its own."""


class Enclosure(Protocol):
    """A running program's sandbox. Its rules are fixed at the start, though files may change."""

    launch: Launch
    secret_files: Sequence[Path]
    """The files of secrets that are hidden from the program."""

    def lapse(self, afresh: bool) -> str | None:
        """Return why the program must end now, or None.

        Unless `afresh`, a costly scan of the files is not repeated if it ran a moment ago.
        """

    async def lapsed(self) -> str:
        """Wait until the program must end, and return why."""

    def is_stale(self) -> bool:
        """Whether a restart would let the program see a file that it now cannot."""

    def take_denied_hosts(self) -> list[str]:
        """Return what `Reach.hosts` lacked for the connections refused since the last call."""

    def missed_paths(self, output: str) -> dict[str, Literal["read", "write", "protected"]]:
        """Map the paths in the program's errors to the access that it lacks for each."""


class Background(Protocol):
    """A process that goes on after the call that started it."""

    sandbox: str | None
    notes: list[str]
    """The backend's limits for this process, in words for the model."""
    exit_code: int | None
    """The exit code, as a shell gives it.

    None until then, or if its sandbox failed or was killed.
    """
    lapse: str | None
    """Why dsh killed it, if a file that it could reach became hidden or protected."""

    @property
    def has_ended(self) -> bool: ...

    async def wait(self) -> None: ...

    def read(self) -> str:
        """Return the output since the last read. Long output is cut in the middle."""

    def tail(self) -> str:
        """Return the last lines of output, redacted, as `tools/output` carries them."""

    async def stop(self) -> None:
        """Send SIGTERM, and kill what is left two seconds later."""

    def kill(self) -> None:
        """Kill the process and all that it started, before returning."""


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
        """Like `run`, in the background.

        The process ends with dsh at the latest, however dsh ends.
        """

    def enclose(
        self, command: Launch, reach: Reach, session: Session | None = None
    ) -> AbstractContextManager[Enclosure]:
        """Make a sandbox that allows only `reach`, in any mode.

        Keep it open while the program runs. Start the enclosure's `launch` yourself, with its
        `pass_fds`, and with its `before_exec` as `preexec_fn`.
        """

    def describe(self) -> tuple[str | None, list[str]]:
        """Return the backend in use, and its guarantees."""

    def trouble(self) -> DshError | None:
        """Return why a better backend does not work here, with the fix as the hint, or None."""
