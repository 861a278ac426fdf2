"""The contracts of the `permissions` and `sandbox` services, for a tool that is to obey them."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from dsh.core.session.log import Session
from dsh.core.tools.calls import ToolCall


class Permissions(Protocol):
    def mode(self, session: Session | None) -> str:
        """`read-only`, `workspace-write` or `full-access`."""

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

    def describe(self) -> tuple[str | None, list[str]]:
        """The backend in use, and what it guarantees."""
