"""The contract of the `app` service: the plugin that the command line hands the run to."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol, TextIO

if TYPE_CHECKING:
    from dsh.core.session.log import Session
    from dsh.core.session.store import Sessions


class Invocation(NamedTuple):
    stdout: TextIO
    """The real standard output. `print` goes to stderr, so that no plugin spoils the result."""
    task: str | None = None
    json: bool = False
    resume: str | None = None
    continue_latest: bool = False

    def open_session(self, sessions: Sessions) -> Session:
        if self.resume is not None:
            return sessions.resume(self.resume)
        return sessions.resume_latest() if self.continue_latest else sessions.create()


class App(Protocol):
    async def run(self, invocation: Invocation) -> int:
        """Do the run, and return the exit status."""
