"""One turn's checkpoint, from before its first change to its end."""

import asyncio
import shutil
import sqlite3
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh import DshError, Event, Session, warn
from dsh.builtin.checkpoints.collect import collect
from dsh.builtin.checkpoints.limits import Config
from dsh.builtin.checkpoints.pulse import Pulse, is_held, last_beat
from dsh.builtin.checkpoints.scan import Scan
from dsh.builtin.checkpoints.store import Store, Turn, opened, place_of
from dsh.builtin.sandbox.paths import holds_home

FAILURES = (DshError, OSError, sqlite3.Error, subprocess.TimeoutExpired)


class Recording:
    def __init__(self, home: Path, workspace: Path, config: Config, session: Session) -> None:
        self._place, self._workspace, self._config = place_of(home, workspace), workspace, config
        asked = (x.text for x in reversed(session.messages) if x.role == "user" and not x.origin)
        opening = next(asked, "").strip().partition("\n\n")[0]  # a skill's text follows its command
        task = " ".join(opening[:200].split())[:60]
        self._about = session.id, session.history.turns, task
        self._stop = threading.Event()
        self._open: tuple[Turn, Pulse] | None = None
        self._calls: list[tuple[int, int]] = []
        self._jobs: dict[str, int] = {}
        self._began = asyncio.ensure_future(asyncio.to_thread(self._begin))

    async def ready(self) -> None:
        """Wait until the checkpoint is made, or the user has been told that there is none."""
        await asyncio.shield(self._began)

    @contextmanager
    def during_call(self) -> Iterator[None]:
        start = time.time_ns()
        beating = asyncio.create_task(self._open[1].beat()) if self._open else None
        try:
            yield
        finally:
            self._calls.append((start, time.time_ns()))
            if beating:
                beating.cancel()

    def note_job(self, event: Event) -> None:
        """A job that ran to its end within the turn counts as a call. A server does not, or all
        that the user saved while it ran would be taken for the turn's."""
        if event.type == "job/start":
            self._jobs[event.data["job_id"]] = time.time_ns()
        elif (start := self._jobs.pop(event.data["job_id"], None)) and not event.data["stopped"]:
            self._calls.append((start, time.time_ns()))

    def end(self) -> None:
        if not self._began.done():  # it was interrupted while the checkpoint was being made
            self._stop.set()
            self._began.add_done_callback(lambda _: self.end())
            return
        if self._open is None:
            return
        turn, pulse = self._open
        try:
            with opened(self._place) as store:
                Scan(store, self._workspace, self._config, False, threading.Event()).run()
                store.put_turn(turn._replace(state="closed", calls=self._calls))
                collect(store, self._config)
            _pulse_file(store, turn).unlink()
        except FAILURES as error:
            message = f"the changes of this turn could not be recorded: {_cause(error)}"
            warn(message, "mend that; `dsh session undo` then looks for them itself")
        finally:
            pulse.stop()

    def _begin(self) -> None:
        try:
            if holds_home(self._workspace):
                message = "the workspace holds the whole home directory"
                raise DshError(message, "start dsh in a project's directory")
            self._discard_if_damaged()
            with opened(self._place) as store:
                Scan(store, self._workspace, self._config, True, self._stop).run()
                close_killed_turns(store)
                store.set_fact("workspace", str(self._workspace))
                store.set_fact("limits", vars(self._config))
                turn = store.add_turn(*self._about)
                pulse = Pulse(_pulse_file(store, turn))
            self._open = turn, pulse
        except InterruptedError:
            return
        except FAILURES as error:
            hint = error.hint if isinstance(error, DshError) else f"check {self._place}"
            warn(f"this turn has no checkpoint, and cannot be undone: {_cause(error)}", hint)
            # Or an undo would take the turn before this one for the last.
            with suppress(*FAILURES), opened(self._place) as store:
                store.set_fact("workspace", str(self._workspace))
                store.add_turn(*self._about, problem=_cause(error))

    def _discard_if_damaged(self) -> None:
        try:
            with opened(self._place) as store:
                store.turns()
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # only locked, or the disk is full
                raise
            warn(f"earlier turns here can no longer be undone: {self._place} is damaged")
            shutil.rmtree(self._place)


def killed_turns(store: Store) -> list[Turn]:
    turns = (turn for turn in store.turns() if turn.state == "open")
    return [turn for turn in turns if not is_held(_pulse_file(store, turn))]


def close_killed_turns(store: Store) -> None:
    """After a scan, which has added to them whatever differs now."""
    for turn in killed_turns(store):
        file = _pulse_file(store, turn)
        store.put_turn(turn._replace(state="closed", calls=[(turn.began, last_beat(file))]))
        file.unlink(missing_ok=True)


def _pulse_file(store: Store, turn: Turn) -> Path:
    return store.place / f"{turn.id}.running"


def _cause(error: BaseException) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
