"""Decide what an undo does with each path that a turn changed, or a redo with those of an undo."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsh.builtin.checkpoints import entries
from dsh.builtin.checkpoints.entries import DRAFT, Change, Entry, parents, same


class Move(NamedTuple):
    """Gives a file or directory that has no copy its old name back."""

    source: str
    target: str
    inode: int

    @property
    def stopover(self) -> str:
        """A temporary path, on the same file system, for while the target is being cleared."""
        return os.path.join(os.path.commonpath([self.source, self.target]), f"{DRAFT}{self.inode}")


class Plan(NamedTuple):
    steps: dict[str, Change]
    """Each step takes a path from `new` back to `old`."""
    moves: list[Move]

    def reversed(self) -> "Plan":
        steps = {path: Change(new, old) for path, (old, new) in self.steps.items()}
        return Plan(steps, [Move(target, source, inode) for source, target, inode in self.moves])

    @classmethod
    def from_json(cls, value: Any) -> "Plan":
        steps, moves = value or ({}, [])
        return cls({x: Change.from_json(steps[x]) for x in steps}, [Move(*each) for each in moves])


class LeftOut(NamedTuple):
    """The turn's changes that cannot be undone, since there is no copy."""

    lost: list[str]
    """Paths that were deleted or replaced, and are not caches."""
    others: list[str]


def plan_undo(changes: Mapping[str, Change]) -> tuple[Plan, LeftOut]:
    """Plan an undo, assuming that the workspace is as the turn left it. Pure."""
    steps = {path: change for path, change in changes.items() if not same(*change)}
    moves = list(_moves(steps))
    sources = {move.source for move in moves}
    for path in [x for x in steps if not sources.isdisjoint(parents(x))]:
        if old := steps.pop(path).old:  # what is there now moves away with its directory
            steps[path] = Change(old, None)
    for source, target, _ in moves:
        steps[source] = steps[source]._replace(new=None)
        steps[target] = steps[target]._replace(old=None)

    left_out = LeftOut([], [])
    for path, (old, new) in sorted(steps.items()):
        if old and old.content is None and (new is None or new.inode != old.inode):
            left_out.lost.append(path + "/" * old.is_directory)
        elif old and not old.is_covered:
            left_out.others.append(path + "/" * old.is_directory)
        elif new and new.is_directory and not new.is_covered and old is None:
            left_out.others.append(f"{path}/")  # dsh cannot tell whose files are in it by now
        else:
            continue
        del steps[path]
    return Plan(steps, moves), left_out


def _moves(changes: Mapping[str, Change]) -> Iterator[Move]:
    def identity(entry: Entry) -> tuple[int, ...]:
        return entry.inode, entry.mtime, entry.size  # an inode alone is soon given to another file

    arrived = {identity(new): path for path, (_, new) in changes.items() if new}
    for path, (old, new) in changes.items():
        is_free = new is None or new.is_covered or not new.is_directory
        if old and not old.is_covered and is_free and arrived.get(identity(old), path) != path:
            yield Move(arrived.pop(identity(old)), path, old.inode)


def fit(wanted: Plan, workspace: Path, limit: int, half_way: bool) -> tuple[Plan, list[str]]:
    """Adapt a plan to the workspace as it is now.

    Also return the paths that changed since. `half_way` means that an earlier attempt was killed.
    """

    def holds(path: str, inode: int) -> bool:
        return (found := entries.stat_entry(workspace / path)) is not None and found.inode == inode

    moving = {x for move in wanted.moves for x in move[:2] if holds(x, move.inode)}

    def read_entry(path: str) -> Entry | None:
        is_moving = path in moving or not moving.isdisjoint(parents(path))
        return None if is_moving else entries.read_entry(workspace / path, limit)

    plan, conflicts = Plan({}, []), []
    for move in wanted.moves:
        if any(holds(path, move.inode) for path in (*move[:2], move.stopover)):
            plan.moves.append(move)
        else:
            conflicts.append(move.source)
    for path, (old, new) in sorted(wanted.steps.items()):
        now = read_entry(path)
        if not same(now, old):
            plan.steps[path] = Change(old, now)
            if not _is_as_left(new, now, half_way):
                conflicts.append(path)

    # A path that is in the way of a step, and has no step of its own, was created later.
    places = {path: old.is_directory for path, (old, _) in plan.steps.items() if old}
    for path, merges in (places | {move.target: False for move in plan.moves}).items():
        inside = [] if merges or path in moving else _all_in(workspace, path)
        above = [
            x
            for x in parents(path)
            if (y := entries.stat_entry(workspace / x)) and not y.is_directory
        ]
        for other in (*inside, *above):
            if other not in plan.steps and (found := read_entry(other)):
                plan.steps[other] = Change(None, found)
                conflicts.append(other)
    return plan, conflicts


def _is_as_left(left: Entry | None, now: Entry | None, half_way: bool) -> bool:
    if left and now and left.is_directory and now.is_directory:
        return True  # a directory is removed only if it is empty, so nothing is lost
    return same(left, now) or (half_way and (now is None or now.is_directory))


def _all_in(workspace: Path, path: str) -> Iterator[str]:
    if (found := entries.stat_entry(workspace / path)) and found.is_directory:
        for name in set(os.listdir(workspace / path)) - {DRAFT}:
            yield (inside := os.path.join(path, name))
            yield from _all_in(workspace, inside)
