"""The contract of the `app` service: the plugin that the command line hands the run to."""

from __future__ import annotations

from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol, TextIO

from dsh.core.terminal import warn

if TYPE_CHECKING:
    from dsh.core.session.log import Session
    from dsh.core.session.store import Sessions


class Reloader(Protocol):
    has_reloaded: bool
    """Whether a reload started this dsh, so that the user has already seen the greeting."""

    async def arrange(self, session: str | None, model: str | None) -> None:
        """Restart dsh when the app returns, with the profile as it is by then.

        Raises DshError, and schedules no restart, if that profile would not boot.
        """


class Invocation(NamedTuple):
    stdout: TextIO
    """The real standard output. `print` goes to stderr, so that no plugin spoils the result."""
    task: str | None = None
    json: bool = False
    resume: str | None = None
    continue_latest: bool = False
    reloader: Reloader | None = None
    stdin: BinaryIO | None = None
    """The real standard input, if the command has kept it from the plugins."""

    @property
    def resumes(self) -> bool:
        return self.resume is not None or self.continue_latest

    def open_session(self, sessions: Sessions) -> Session:
        if not self.resumes:
            return sessions.create()
        session = sessions.resume_latest() if self.resume is None else sessions.resume(self.resume)
        if (began := session.began_in) != (here := sessions.ctx.workspace):
            warn(f"the session {session.id} began in {began}; its tools now work in {here}")
        return session


class App(Protocol):
    async def run(self, invocation: Invocation) -> int:
        """Do the run, and return the exit status."""
