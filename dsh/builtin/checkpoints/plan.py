"""Decide what an undo does with each path that differs between a turn's start and its end."""

import os
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from dsh.builtin.checkpoints.entries import DRAFT, Entry, same
from dsh.builtin.checkpoints.store import Change, Turn

# A file's time comes from a coarser clock than dsh's.
_SLACK, _SLACK_OF_WHOLE_SECONDS = 20 * 10**6, 2 * 10**9


class Plan(NamedTuple):
    steps: dict[str, Change]
    """From `new`, what is there now, back to `old`."""
    conflicts: list[str]
    """Changed after the turn. They are among the steps, for an undo that is forced."""
    not_its_own: list[str]
    """Changed during the turn, but at a time when none of its calls ran."""
    not_kept: list[str]
    """Made, changed or deleted, and too large or ignored."""


def make_plan(
    turn: Turn,
    changes: Mapping[str, Change],
    look: Callable[[str], Entry | None],
    names_in: Callable[[str], list[str]],
    force: bool,
) -> Plan:
    plan = Plan({}, [], [], [])
    unknown = {path for path, (old, _) in changes.items() if old and old.content is None}
    for path, (old, new) in sorted(changes.items()):
        if same(old, new) or not unknown.isdisjoint(parents(path)):
            continue
        if (kept := old or new) and kept.content is None:
            plan.not_kept.append(path + "/" * kept.is_directory)
        elif same(now := look(path), old):
            continue
        elif new and not new.is_directory and not force and not _is_by_a_call(turn, new.ctime):
            plan.not_its_own.append(path)
        else:
            plan.steps[path] = Change(old, now)
            if not _is_as_left(turn, new, now):
                plan.conflicts.append(path)

    # What is in the way of a step, and is not put back itself, came later.
    for path, (old, now) in list(plan.steps.items()):
        if old and not old.is_directory and now and now.is_directory:
            plan.conflicts.extend(_others_in(path, plan.steps, names_in))
        for parent in parents(path) if old and not now else ():
            if parent not in plan.steps and (found := look(parent)) and not found.is_directory:
                plan.steps[parent] = Change(None, found)
                plan.conflicts.append(parent)
    return plan


def parents(path: str) -> list[str]:
    return [str(each) for each in PurePosixPath(path).parents[:-1]]


def _is_by_a_call(turn: Turn, changed: int) -> bool:
    """A file that seems older than the turn came with a directory that was renamed."""
    slack = _SLACK if changed % 10**9 else _SLACK_OF_WHOLE_SECONDS
    during = any(start - slack <= changed <= end + slack for start, end in turn.calls)
    return during or changed < turn.began


def _is_as_left(turn: Turn, new: Entry | None, now: Entry | None) -> bool:
    if new and now and new.is_directory and now.is_directory:
        return True  # it goes only if it is empty, so nothing is lost with it
    half_way = turn.state == "undoing" and (now is None or now.is_directory)
    return half_way or same(new, now)


def _others_in(
    directory: str, steps: Mapping[str, Change], names_in: Callable[[str], list[str]]
) -> list[str]:
    inside = [os.path.join(directory, name) for name in names_in(directory) if name != DRAFT]
    deeper = (x for each in inside if each in steps for x in _others_in(each, steps, names_in))
    return [*(each for each in inside if each not in steps), *deeper]
