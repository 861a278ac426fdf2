"""Record one turn's checkpoint: a scan before and after each call that may write.

A call runs only if an undo could take it back, or the user has approved it without.
"""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from dsh import Ask, Context, DshError, Session, ToolCall, ToolError, warn
from dsh.builtin.checkpoints.attribution import attribute, close_killed_turns
from dsh.builtin.checkpoints.config import Config
from dsh.builtin.checkpoints.entries import Change
from dsh.builtin.checkpoints.heartbeat import Call, Heartbeat
from dsh.builtin.checkpoints.history import COMMAND, FILE_TOOL, JOB, UNGUARDED
from dsh.builtin.checkpoints.retention import collect
from dsh.builtin.checkpoints.scan import Scan
from dsh.builtin.checkpoints.store import Store, Turn, opened, place_of
from dsh.builtin.shared.paths import few_enough, holds_home, within

FAILURES = (DshError, OSError, sqlite3.Error, subprocess.TimeoutExpired)

StateOf = Callable[[], object | None]
"""Returns the same object until the workspace is written; None if it cannot tell."""

_FIX = "raise maxFileMib or maxStoreMib on the row 'checkpoints' to have it copied"


class Recorder:
    def __init__(
        self, home: Path, workspace: Path, config: Config, session: Session | None, task: str
    ) -> None:
        self._place, self.workspace, self._config = place_of(home, workspace), workspace, config
        self._about = (session.id, session.history.turns, task) if session else ("", 0, task)
        self.has_calls = False
        """Without a call, a checkpoint in which nothing changed is not worth an undo."""
        self._lock = threading.Lock()  # scans run in threads, and subagents call side by side
        self._announcing = threading.Lock()
        self._ended = threading.Event()
        self._open: tuple[Turn, Heartbeat] | None = None
        self._calls: list[Call] = []
        self._unscanned: list[Call] = []
        """Finished calls. They stay announced until a scan has found their changes."""
        self._jobs: dict[object, tuple[int, str]] = {}
        """For each running job, the id of the last event before it and the kind of its call."""
        self._last_event = self._finished_calls = 0
        self._scanned: object | None = None
        """The workspace's state as the last full scan began, if that is known."""
        self._made: set[str] = set()
        self._uncopied: list[str] = []
        self.problem: str | None = None
        """Why a call of this turn ran with no checkpoint, if any did."""

    def uncopied(self) -> list[Path]:
        """Return the paths that had no copy at the last scan, except those that the turn made."""
        paths = [str(self.workspace / path) for path in self._uncopied if path not in self._made]
        return list(map(Path, few_enough(paths)))

    async def prepare(self, path: str | None, state_of: StateOf) -> DshError | None:
        """Copy one file, or the whole workspace. Returns the reason if that cannot be done."""
        state = self._state(path, state_of)
        if state is not None and state is self._scanned and not self._unscanned:
            return None
        try:
            await asyncio.to_thread(self._prepare, path, state)
        except DshError as error:
            return error
        except FAILURES as error:
            return DshError(_cause(error), f"free some space, or check {self._place}")
        return None

    @asynccontextmanager
    async def during(self, call: Call, state_of: StateOf) -> AsyncIterator[None]:
        """Record a call. A scan follows it, unless nothing has been written since the last."""
        assert self._open
        state = None
        self._calls.append(call)
        beating = asyncio.create_task(self._open[1].beat())
        try:
            self._announce()
            yield
            state = self._state(call.path, state_of)
        finally:
            beating.cancel()
            self._finished_calls += 1
            if state is not None and state is self._scanned:
                self._calls.remove(call)
                self._announce()
            else:
                self._unscanned.append(call)
                self._calls.remove(call)
                await asyncio.shield(asyncio.to_thread(self._catch_up, state))

    def start_job(self, job: object) -> None:
        """Track a job or a background hook, which the running call has started."""
        if self._calls:
            self._jobs[job] = self._last_event, self._calls[-1].kind

    def end_job(self, job: object, has_finished: bool) -> None:
        """A job that finishes while the checkpoint is open counts as a call.

        A server does not, or everything that the user saved while it ran would count as the turn's.
        """
        if job in self._jobs and self._open:
            after, kind = self._jobs[job]
            with self._lock, suppress(*FAILURES):
                if has_finished:
                    with opened(self._place) as store:
                        self._scan(store)
                        store.relabel(self._open[0], after, JOB, kind)
                del self._jobs[job]
                self._announce()

    def rename(self, task: str) -> None:
        with self._lock, suppress(*FAILURES):
            self._about = *self._about[:2], task
            if self._open:
                self._open = self._open[0]._replace(task=task), self._open[1]
                with opened(self._place) as store:
                    store.put_turn(self._open[0])

    def end(self) -> None:
        self._ended.set()  # stops a scan that is still copying for an interrupted call
        self._catch_up()
        with self._lock:
            if self._open is None and self.problem is None:
                return
            try:
                with opened(self._place) as store:
                    # Even with no checkpoint, or an undo would take back the previous turn.
                    turn = self._open[0] if self._open else self._add_turn(store)
                    if not self._unscanned:  # else the next scan treats it as killed
                        if self.has_calls or store.events(turn):
                            store.put_turn(turn._replace(state="closed", problem=self.problem))
                        else:
                            store.drop_turn(turn)
                        store.heartbeat_file(turn).unlink(missing_ok=True)
                    collect(store, self._config)
            except FAILURES as error:
                if self._open:
                    _warn_unrecorded(error)
            finally:
                if self._open:
                    self._open[1].stop()
                    self._open = None

    def _state(self, path: str | None, state_of: StateOf) -> object | None:
        """Watching the workspace repays neither a file tool's short scan nor a single call."""
        return state_of() if path is None and self._finished_calls else None

    def _prepare(self, path: str | None, state: object | None) -> None:
        with self._lock:
            if self._ended.is_set():
                raise InterruptedError
            if self._open is None:
                self._discard_if_damaged()
                with opened(self._place) as store:
                    turn = self._add_turn(store)
                    heartbeat = Heartbeat(store.heartbeat_file(turn))
                self._open = turn, heartbeat
            over, self._scanned = list(self._unscanned), None
            with opened(self._place) as store:
                self._made -= self._scan(
                    store, before_call=True, only=None if over else path
                ).keys()
            self._scanned = state
            self._forget(over)

    def _catch_up(self, state: object | None = None) -> None:
        """Scan for the changes that finished calls have made."""
        with self._lock:
            if not (over := list(self._unscanned)) or self._open is None:
                return
            self._scanned = None
            try:
                with opened(self._place) as store:
                    changes = self._scan(store, only=over[0].path if len(over) == 1 else None)
                self._scanned = state if all(call.path is None for call in over) else None
                self._forget(over)
            except FAILURES as error:
                _warn_unrecorded(error)
                return
            if all(call.kind == COMMAND for call in over):
                self._made |= _new_uncopied_paths(changes)

    def _scan(
        self, store: Store, before_call: bool = False, only: str | None = None
    ) -> dict[str, Change]:
        stop = self._ended if before_call else None
        changes = Scan(store, self.workspace, self._config, before_call, only, stop).run()
        attribute(store, self.workspace, changes)
        if only is None:
            close_killed_turns(store)
        self._uncopied, self._last_event = store.uncopied(), store.last_event()
        return changes

    def _add_turn(self, store: Store) -> Turn:
        store.set_fact("workspace", str(self.workspace))
        store.set_fact("limits", vars(self._config))
        return store.add_turn(*self._about)

    def _forget(self, calls: list[Call]) -> None:
        for call in calls:
            self._unscanned.remove(call)
        if calls:
            self._announce()

    def _announce(self) -> None:
        with self._announcing:
            if self._open:
                jobs = [Call(JOB)] * bool(self._jobs)
                self._open[1].announce([*self._calls, *self._unscanned, *jobs])

    def _discard_if_damaged(self) -> None:
        try:
            with opened(self._place) as store:
                store.turns()
        except sqlite3.DatabaseError as error:
            # Not damaged: it is locked, or the disk is full.
            if type(error) is not sqlite3.DatabaseError:
                raise
            warn(f"earlier turns here can no longer be undone: {self._place} is damaged")
            shutil.rmtree(self._place)


def _new_uncopied_paths(changes: Mapping[str, Change]) -> set[str]:
    """Return what a command created too large to copy. The turn may change those paths unasked."""
    if any(old and old.content is None and new is None for old, new in changes.values()):
        return set()  # a vanished path with no copy may have been renamed to one of them
    return {
        path
        for path, (old, new) in changes.items()
        if new
        and new.content is None
        and (old is None or (old.is_covered and not old.is_directory))
    }


def _warn_unrecorded(error: BaseException) -> None:
    message = f"the changes of this turn could not be recorded: {_cause(error)}"
    warn(message, "mend that; `dsh session undo` then looks for them itself")


def _cause(error: BaseException) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


@asynccontextmanager
async def covered(ctx: Context, call: ToolCall, recorder: Recorder) -> AsyncIterator[None]:
    state_of, recorder.has_calls = _state_of(ctx, call), True
    running = await _admit(ctx, call, recorder, state_of)
    async with recorder.during(running, state_of) if running else nullcontext():
        yield


@asynccontextmanager
async def recorded(
    ctx: Context, session: Session | None, recorder: Recorder
) -> AsyncIterator[None]:
    """Like `covered`, for a program that is no call, and so has nobody to ask about it."""
    state_of = _state_of(ctx, ToolCall("", "program", {}, ctx.workspace, session))
    permissions, running = ctx.get("permissions"), None
    is_read_only = permissions and permissions.mode(session) == "read-only"
    if not (is_read_only or holds_home(recorder.workspace) or recorder.problem):
        if failure := await recorder.prepare(None, state_of):
            _warn_of_no_checkpoint(recorder, failure)
        else:
            getattr(permissions, "hold", list)(recorder.uncopied())
            running = Call(COMMAND)
    async with recorder.during(running, state_of) if running else nullcontext():
        yield


def _state_of(ctx: Context, call: ToolCall) -> StateOf:
    return partial(getattr(ctx.get("permissions"), "workspace_state", lambda call: None), call)


async def _admit(
    ctx: Context, call: ToolCall, recorder: Recorder, state_of: StateOf
) -> Call | None:
    """Make the checkpoint, and ask about paths it lacks. Return None to leave a call unrecorded."""
    workspace = recorder.workspace
    # Without dsh's own row `permissions`, nothing is confined and no tool's target is known.
    permissions = found if hasattr(found := ctx.get("permissions"), "hold") else None
    asks = permissions is not None and permissions.mode(call.session) != "full-access"
    target = permissions.target(call) if permissions and call.name in ("write", "edit") else None
    if target and not within(target, workspace):
        return None
    if holds_home(workspace):  # it is read-only, so the user has approved each write
        message = "the workspace holds the whole home directory"
        _warn_of_no_checkpoint(recorder, DshError(message, "start dsh in a project's directory"))
        return None

    path = str(target.relative_to(workspace)) if target and not _has_links(target) else None
    wanted = [target] if target else permissions.asked_to_write(call) if permissions else []
    failure = await recorder.prepare(path, state_of)
    released = [x for x in recorder.uncopied() if any(_overlap(x, each) for each in wanted)]
    if asks and released and not failure:
        await _ask(ctx, call, _about_uncopied(released))
        failure = await recorder.prepare(path, state_of)  # the user may have saved a file
    if failure:
        if asks:
            reason = f"this call could not be undone: {failure.message}; {failure.hint}"
            await _ask(ctx, call, Ask(reason, ("changes while no checkpoint can be made",)))
        _warn_of_no_checkpoint(recorder, failure)
        return None

    if permissions:
        permissions.hold(recorder.uncopied())
    if path:
        return Call(FILE_TOOL, path)
    is_confined = permissions and (target or (call.name == "bash" and permissions.confines(call)))
    return Call(COMMAND if is_confined and not released else UNGUARDED)


def _has_links(file: Path) -> bool:
    """Whether a file has hard links, in which case a file tool changes its other names too."""
    return os.path.isfile(file) and file.stat().st_nlink > 1


def _overlap(one: Path, other: Path) -> bool:
    return within(one, other) or within(other, one)


def _about_uncopied(paths: list[Path]) -> Ask:
    more = f" and {len(paths) - 5:,} more" * (len(paths) > 5)
    names = ", ".join(map(str, paths[:5])) + more
    reason = f"undo keeps no copy of {names}, so a change there is final ({_FIX})"
    return Ask(reason, tuple(f"changing {path} with no undo" for path in paths))


async def _ask(ctx: Context, call: ToolCall, question: Ask) -> None:
    if (approval := ctx.get("approval")) is None:
        raise ToolError(f"{question.reason} (there is nobody to ask)", "DENIED")
    await approval.require(call, question)


def _warn_of_no_checkpoint(recorder: Recorder, failure: DshError) -> None:
    if recorder.problem is None:
        warn(f"this turn has no checkpoint, and cannot be undone: {failure.message}", failure.hint)
        recorder.problem = failure.message
