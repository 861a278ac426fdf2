"""The `sessions` service."""

import os
from pathlib import Path

from dsh.core.kernel.context import Service
from dsh.core.session import catalog
from dsh.core.session.log import Event, Session


class Sessions(Service):
    """A session stays open, and locked, until it is closed or the plugin that opened it unloads."""

    @property
    def directory(self) -> Path:
        return self.ctx.home / "sessions"

    def create(self) -> Session:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._open(self.directory / f"{os.urandom(6).hex()}.jsonl")

    def resume(self, session_id: str) -> Session:
        return self._open(catalog.find(self.directory, session_id))

    def resume_latest(self) -> Session:
        """Resume this workspace's most recent session."""
        return self._open(catalog.latest(self.directory, self.ctx.workspace))

    def _open(self, path: Path) -> Session:
        session = Session(path, self.ctx.workspace, self._notify, self.ctx._kernel.events.on_loop)
        self.ctx.on("dispose", session.close)
        return session

    def _notify(self, session: Session, event: Event) -> None:
        self.ctx.emit("session/event", session, event)
