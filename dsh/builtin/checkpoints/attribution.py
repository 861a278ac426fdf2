"""Attribute each change that a scan finds to the call that was running, in any dsh process.

A scan runs before and after each call that may write. So a change made while no call runs is
somebody else's work, and belongs to no turn.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from dsh.builtin.checkpoints.entries import Change, parents, stat_entry
from dsh.builtin.checkpoints.heartbeat import Call, is_held, last_beat, running_calls
from dsh.builtin.checkpoints.history import JOB, UNSURE
from dsh.builtin.checkpoints.store import Event, Store, Turn


def attribute(store: Store, workspace: Path, changes: Mapping[str, Change]) -> None:
    if not changes:
        return
    running = [
        (x, call) for x in store.turns("open") for call in running_calls(store.heartbeat_file(x))
    ]
    killed = {turn: last_beat(store.heartbeat_file(turn)) for turn in killed_turns(store)}
    events: dict[Turn, list[Event]] = defaultdict(list)
    for path, change in changes.items() if running else ():
        suspects = list(_possible_authors(running, killed, workspace, path, change))
        named = [(turn, call) for turn, call in suspects if call.path is not None]
        in_front = [(turn, call) for turn, call in suspects if call.kind != JOB]
        calls = dict(named or in_front or suspects)
        for turn, call in calls.items():
            is_shared = len(calls) > 1 and call.kind != JOB
            events[turn].append(Event(path, change, UNSURE if is_shared else call.kind))
    for turn, of_turn in events.items():
        store.record(turn, of_turn)


def _possible_authors(
    running: list[tuple[Turn, Call]],
    killed: Mapping[Turn, int],
    workspace: Path,
    path: str,
    change: Change,
) -> Iterator[tuple[Turn, Call]]:
    """Yield the calls that can have made a change. `killed` has the time when each turn died."""
    for turn, call in running:
        if call.path is not None and not f"{call.path}/".startswith(f"{path}/"):
            continue
        if turn not in killed:
            yield turn, call
        elif not (change.new and not change.new.is_directory and change.new.ctime > killed[turn]):
            # A file's own times do not show when it was added or removed. Its directory's do.
            above = [] if change.old and change.new else ["", *parents(path)]
            is_sure = all(
                x.ctime <= killed[turn] for p in above if (x := stat_entry(workspace / p))
            )
            yield turn, call if is_sure or call.kind == JOB else call._replace(kind=UNSURE)


def killed_turns(store: Store) -> list[Turn]:
    return [turn for turn in store.turns("open") if not is_held(store.heartbeat_file(turn))]


def close_killed_turns(store: Store) -> None:
    """Close killed turns. Call this after a full scan, which has found their last changes."""
    for turn in killed_turns(store):
        store.put_turn(turn._replace(state="closed"))
