"""Undo a turn, or redo one: choose it, check the plan, tell the model, and put the files back."""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from dsh import Context, DshError, Session, warn
from dsh.builtin.checkpoints import entries
from dsh.builtin.checkpoints.attribution import attribute, close_killed_turns, killed_turns
from dsh.builtin.checkpoints.config import KEPT_DAYS, Config
from dsh.builtin.checkpoints.entries import Entry
from dsh.builtin.checkpoints.history import (
    UNGUARDED,
    UNSURE,
    History,
    history_of,
    needed_contents,
)
from dsh.builtin.checkpoints.plan import LeftOut, Plan, fit, plan_undo
from dsh.builtin.checkpoints.recorder import FAILURES
from dsh.builtin.checkpoints.report import caveats, file_lines, listed, shown
from dsh.builtin.checkpoints.repository import Repository
from dsh.builtin.checkpoints.restore import Source, restore
from dsh.builtin.checkpoints.retention import UNDONE
from dsh.builtin.checkpoints.scan import Scan
from dsh.builtin.checkpoints.store import DATABASE, Store, Turn, opened, place_of
from dsh.builtin.jobs import Jobs

_HALF_WAY = ("undoing", "redoing")


class Undone(NamedTuple):
    files: list[str]
    """A line for each path: `+` was recreated, `~` was reverted, `-` was removed."""
    notes: list[str]


def undo(ctx: Context, session: str | Session | None, force: bool) -> Undone:
    with _chosen(ctx, session, "undo") as rewind:
        jobs = ctx.get("jobs") if isinstance(session, Session) else None
        return rewind.undo(force, jobs if isinstance(jobs, Jobs) else None)


def redo(ctx: Context, session: str | Session | None, force: bool) -> Undone:
    with _chosen(ctx, session, "redo") as rewind:
        return rewind.redo(force)


@contextmanager
def _chosen(ctx: Context, session: str | Session | None, verb: str) -> Iterator["_Rewind"]:
    try:
        place, turn = _last_turn(ctx, session, verb)
        if isinstance(session, Session):
            yield _Rewind(place, turn, session)
        elif (ctx.home / "sessions" / f"{turn.session}.jsonl").exists():
            # Its lock also keeps a second undo, and the session's next turn, from starting.
            with closing(ctx.sessions.resume(turn.session)) as resumed:
                yield _Rewind(place, turn, resumed)
        else:
            yield _Rewind(place, turn, None)
    except FAILURES as error:
        if isinstance(error, DshError):
            raise
        hint = f"nothing is lost: mend that, and run the {verb} again"
        raise DshError(f"the {verb} did not finish: {shown(str(error))}", hint) from error


def _last_turn(ctx: Context, session: str | Session | None, verb: str) -> tuple[Path, Turn]:
    """Find the turn to undo or redo: a session's last, in any workspace, or this workspace's."""
    here = place_of(ctx.home, ctx.workspace.resolve())
    wanted = session.id if isinstance(session, Session) else session
    states = (*_HALF_WAY, *(("open", "closed") if verb == "undo" else ("undone",)))
    found = []
    for place in here.parent.glob("*") if wanted else [here]:
        if (place / DATABASE).exists():
            try:
                with opened(place) as store:
                    turns = (turn for turn in store.turns() if turn.state in states)
                    found += [(place, x) for x in turns if wanted in (None, x.session)]
            except FAILURES as error:
                if place == here:
                    raise
                warn(f"passing over {place}: {error}")
    if not found:
        why = (
            "a turn that only read has no checkpoint" if verb == "undo" else "redo follows an undo"
        )
        raise DshError(
            f"there is no turn to {verb} in {f'the session {wanted}' if wanted else ctx.workspace}",
            f"{why}, and a turn is kept for {KEPT_DAYS} days; "
            "for another directory's, give an id from `dsh session list`",
        )
    return max(found, key=lambda each: each[1].began if verb == "undo" else each[1].undone)


class _Rewind:
    """Undoes or redoes one turn."""

    def __init__(self, place: Path, turn: Turn, session: Session | None) -> None:
        self._place, self._session = place, session
        title = f"turn {turn.number} of the session {turn.session} ({turn.task!r})"
        self._title = title if turn.session else turn.task
        self._aside = place.parent / UNDONE / f"{turn.session}-{turn.number}-{turn.began // 10**6}"
        with opened(place) as store:
            self._workspace = Path(store.fact("workspace"))
            self._config = Config(**store.fact("limits") or {})
            if not self._workspace.is_dir():
                message = f"the workspace of {self._title} is gone"
                raise DshError(message, f"make {self._workspace} again")
            if killed_turns(store):
                attribute(store, self._workspace, Scan(store, self._workspace, self._config).run())
                close_killed_turns(store)
            self._turn = next((each for each in store.turns() if each.id == turn.id), turn)

    def undo(self, force: bool, jobs: Jobs | None) -> Undone:
        turn = self._turn
        if turn.state == "open":
            raise DshError(f"{self._title} is still running", "wait for it to end")
        with opened(self._place) as store:
            events = store.events(turn)
            if turn.problem and not events:
                store.drop_turn(turn)
        if turn.problem and not events:
            message = f"{self._title} has no checkpoint, since {turn.problem}"
            raise DshError(message, "run this again to undo the turn before it")

        history = history_of(events)
        with opened(self._place) as store:
            Repository(self._workspace).copy_into(store, needed_contents(events))
            # First, so a refusal stops no job.
            plan, left_out = self._plan_undo(store, history, force)
            notes = self._stop_jobs(jobs) if jobs else []
            if notes:  # they may have written until now
                plan, left_out = self._plan_undo(store, history, force)
            notes += caveats(store, turn, history, plan, left_out)
            if not any(plan) and not history.overwritten and turn.state not in _HALF_WAY:
                store.drop_turn(turn)
                return Undone([], [f"Nothing to put back for {self._title}", *notes])
            if turn.state != "undoing":
                self._tell_model("undone", "back as they were before it", plan)
            # Prefer the plan of a killed attempt, which saw the files before any was restored.
            earlier = Plan.from_json(store.undo_of(turn) if turn.state in _HALF_WAY else None)
            store.set_undo(turn, Plan(plan.steps | earlier.steps, earlier.moves or plan.moves))
            turn = store.put_turn(turn._replace(state="undoing", undone=time.time_ns()))

        with opened(self._place) as store:
            kept = _make_aside(self._aside, plan)
            for path, entry in history.overwritten.items():
                if entry and entry.content and store.has(entry.content):
                    (copy := kept.with_name("overwritten") / path).parent.mkdir(0o700, True, True)
                    copy.write_bytes(store.content(entry.content))
                    notes.append(f"What the turn wrote over in {shown(path)} is in {shown(copy)}")
            self._restore(store, plan, lambda _, old: store.content(str(old.content)), kept)
            store.put_turn(turn._replace(state="undone"))
        if kept.exists():
            notes.append(f"What was replaced or removed is kept in {shown(kept)}")
        outcome = f"Undid {self._title} in {shown(self._workspace)}"
        return Undone(
            file_lines(self._workspace, plan),
            [outcome, *notes, "`dsh session redo` takes this back"],
        )

    def redo(self, force: bool) -> Undone:
        turn, kept = self._turn, self._aside / "files"

        def source(path: str, old: Entry) -> bytes | Path:
            # A small file is rewritten rather than linked, so that build tools see a new time.
            data = entries.read(str(kept / path), old, self._limit)
            return kept / path if data is None else data

        with opened(self._place) as store:
            plan, conflicts = self._fit(Plan.from_json(store.undo_of(turn)).reversed())
            files = (path for path, (old, _) in plan.steps.items() if old and not old.is_directory)
            missing = {path for path in files if not entries.stat_entry(kept.resolve() / path)}
            doubts = {"changed after the undo of": conflicts, "are no longer kept for": missing}
            self._refuse("redone", doubts, force)
            plan = plan._replace(steps={x: y for x, y in plan.steps.items() if x not in missing})
            if turn.state != "redoing":
                self._tell_model("redone", "as it left them", plan)
            turn = store.put_turn(turn._replace(state="redoing"))

        with opened(self._place) as store:
            aside = self._aside.with_name(f"{self._aside.name}-redo-{time.time_ns() // 10**6}")
            self._restore(store, plan, source, replaced := _make_aside(aside, plan))
            store.put_turn(turn._replace(state="closed"))
        notes = [f"Redid {self._title} in {shown(self._workspace)}"]
        if conflicts and replaced.exists():
            notes.append(f"What was replaced or removed is kept in {shown(replaced)}")
        shutil.rmtree(kept, ignore_errors=True)
        return Undone(file_lines(self._workspace, plan), notes)

    @property
    def _limit(self) -> int:
        return self._config.max_file_mib << 20

    def _fit(self, wanted: Plan) -> tuple[Plan, list[str]]:
        return fit(wanted, self._workspace, self._limit, self._turn.state in _HALF_WAY)

    def _plan_undo(self, store: Store, history: History, force: bool) -> tuple[Plan, LeftOut]:
        wanted, left_out = plan_undo(history.changes)
        olds = {
            path: old for path, (old, _) in wanted.steps.items() if old and not old.is_directory
        }
        if gone := {path for path, old in olds.items() if not store.has(str(old.content))}:
            if not force:
                raise DshError(
                    f"nothing was undone, since the repository no longer has these: {listed(gone)}",
                    "restore .git, or pass --force to put back the rest",
                )
            wanted = wanted._replace(steps={x: y for x, y in wanted.steps.items() if x not in gone})
        plan, conflicts = self._fit(wanted)
        removes = any(now and not now.is_directory for _, now in plan.steps.values())
        doubts = {
            "changed after": conflicts,
            "were also changed by you or by another session during": [
                *history.overwritten,
                *(history.changed_by(UNSURE) & plan.steps.keys()),
            ],
            "have no copy, and the new files may be all that is left of them after": (
                left_out.lost if removes else []
            ),
            "may be the only copies of older files, moved here by": self._only_copies(
                store, plan, history
            ),
        }
        self._refuse("undone", doubts, force)
        return plan, left_out

    def _only_copies(self, store: Store, plan: Plan, history: History) -> list[str]:
        """Return the files to remove that may have been moved here from a path with no copy."""
        unguarded = history.changed_by(UNGUARDED)
        old_files = {
            path: now.content
            for path, (old, now) in plan.steps.items()
            if now and now.size and not now.is_directory and path in unguarded
            if not old or old.inode != now.inode
            if now.mtime < self._turn.began - 2 * 10**7  # a file's time is from a coarser clock
        }
        if not old_files:
            return []
        staying = {x.content for path, x in store.files() if path not in plan.steps}
        staying |= {old.content for old, _ in plan.steps.values() if old}
        return [x for x, content in old_files.items() if content is None or content not in staying]

    def _refuse(self, done: str, doubts: Mapping[str, Iterable[str]], force: bool) -> None:
        reasons = [f"these {why} {self._title}: {listed(x)}" for why, x in doubts.items() if x]
        if reasons and not force:
            raise DshError(
                f"nothing was {done}, since {'; and '.join(reasons)}",
                "pass --force to go ahead; it keeps a copy of each file that it replaces",
            )

    def _stop_jobs(self, jobs: Jobs) -> list[str]:
        assert self._session
        stopped = jobs.stop_for_undo(self._session, self._turn.number)
        older = jobs.running(self._session)
        return [
            *(f"Stopped job {job.id} ({job.title})" for job in stopped),
            *(f"Job {job.id} ({job.title}) is older, and runs on" for job in older),
        ]

    def _tell_model(self, done: str, state: str, plan: Plan) -> None:
        paths = [*plan.steps, *(path for move in plan.moves for path in move[:2])]
        if self._session and paths:
            text = (
                f"[The user has {done} the changes that turn {self._turn.number} "
                f"({self._turn.task!r}) made to files. "
                f"These are {state}, so read them again: {listed(paths)}]"
            )
            content = [{"type": "text", "text": text}]
            self._session.append("user/message", {"content": content, "origin": "undo"})
            self._session.sync()

    def _restore(self, store: Store, plan: Plan, source: Source, aside: Path) -> None:
        # A call that is running in another session must not be blamed for these changes.
        if is_shared := bool(store.turns("open")):
            attribute(store, self._workspace, Scan(store, self._workspace, self._config).run())
        restore(self._workspace, plan, source, aside)
        if is_shared:
            Scan(store, self._workspace, self._config).run()


def _make_aside(directory: Path, plan: Plan) -> Path:
    """Return a directory for the files that a plan replaces. Record their size for `retention`."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (directory / "size").write_text(str(sum(now.size for _, now in plan.steps.values() if now)))
    return directory / "files"
