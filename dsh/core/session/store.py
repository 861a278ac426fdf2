"""The `sessions` service."""

import os
from collections.abc import Iterator
from pathlib import Path

from dsh.core.kernel.scope import Scope, Scoped
from dsh.core.kernel.specs import EventSpec
from dsh.core.session import catalog
from dsh.core.session.format import Reader
from dsh.core.session.log import Event, Session

_LOGGED = r"(turn|step)/(start|end)|tool/(call|result)|user/message|assistant/(chunk|message)"
_ADVICE = "is a type in the log: listen to 'session/event', and test event.type"


class Sessions(Scoped[Scope]):
    """A session stays open, and locked, until it is closed or the plugin that opened it unloads."""

    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        ctx.declare(EventSpec("session/event", ("session", "event"), mistakes={_LOGGED: _ADVICE}))

    @property
    def directory(self) -> Path:
        return self.ctx.home / "sessions"

    def create(self, parent: Session | None = None) -> Session:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._open(self.directory / f"{os.urandom(6).hex()}.jsonl", parent)

    def resume(self, session_id: str) -> Session:
        return self._open(catalog.find(self.directory, session_id))

    def resume_latest(self) -> Session:
        """Resume the session that was last used in this workspace."""
        return self._open(catalog.latest(self.directory, self.ctx.workspace))

    def list(self) -> list[catalog.SessionSummary]:
        """Return the readable stored sessions, most recently written first."""
        return catalog.summaries(self.directory)

    def events(self, session_id: str) -> Iterator[Event]:
        """Yield a stored session's events, without opening it for writing."""
        with open(path := catalog.find(self.directory, session_id), "rb") as file:
            yield from Reader(file, path)

    def _open(self, path: Path, parent: Session | None = None) -> Session:
        session = Session(
            path, self.ctx.workspace, self._notify, self.ctx._kernel.events.on_loop, parent
        )
        # An earlier close removes this listener, or every subagent's session would stay in memory.
        session.after_close = self.ctx.listen("dispose", session.close)
        return session

    def _notify(self, session: Session, event: Event) -> None:
        if event.type == "turn/start" and not session.parent:
            catalog.note_last_used(self.directory, self.ctx.workspace, session.id)
        self.ctx.emit("session/event", session, event)
