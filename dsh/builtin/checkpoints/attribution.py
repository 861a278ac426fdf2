"""Put each change that a scan finds down to the call that was running, in whichever dsh.

A scan comes before and after each call that may write. So what changes while no call runs is
somebody else's work, and belongs to no turn.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from dsh.builtin.checkpoints.entries import Change, facts, parents
from dsh.builtin.checkpoints.heartbeat import Call, is_held, last_beat, running_calls
from dsh.builtin.checkpoints.history import JOB, UNSURE
from dsh.builtin.checkpoints.store import Event, Store, Turn


def attribute(store: Store, workspace: Path, changes: Mapping[str, Change]) -> None:
    if not changes:
        return
    running = [(x, call) for x in store.turns("open") for call in running_calls(store.pulse_of(x))]
    killed = {turn: last_beat(store.pulse_of(turn)) for turn in killed_turns(store)}
    events: dict[Turn, list[Event]] = defaultdict(list)
    for path, change in changes.items() if running else ():
        suspects = list(_suspects(running, killed, workspace, path, change))
        named = [(turn, call) for turn, call in suspects if call.path is not None]
        in_front = [(turn, call) for turn, call in suspects if call.kind != JOB]
        calls = dict(named or in_front or suspects)
        for turn, call in calls.items():
            is_shared = len(calls) > 1 and call.kind != JOB
            events[turn].append(Event(path, change, UNSURE if is_shared else call.kind))
    for turn, of_turn in events.items():
        store.record(turn, of_turn)


def _suspects(
    running: list[tuple[Turn, Call]],
    killed: Mapping[Turn, int],
    workspace: Path,
    path: str,
    change: Change,
) -> Iterator[tuple[Turn, Call]]:
    """The calls that can have made a change. `killed` has the time at which each turn died."""
    for turn, call in running:
        if call.path is not None and not f"{call.path}/".startswith(f"{path}/"):
            continue
        if turn not in killed:
            yield turn, call
        elif not (change.new and not change.new.is_directory and change.new.ctime > killed[turn]):
            # A file that came or went has no time of its own to tell when. Its directory has one.
            above = [] if change.old and change.new else ["", *parents(path)]
            is_sure = all(x.ctime <= killed[turn] for p in above if (x := facts(workspace / p)))
            yield turn, call if is_sure or call.kind == JOB else call._replace(kind=UNSURE)


def killed_turns(store: Store) -> list[Turn]:
    return [turn for turn in store.turns("open") if not is_held(store.pulse_of(turn))]


def close_killed_turns(store: Store) -> None:
    """After a scan of the whole workspace, which has found the changes of their last calls."""
    for turn in killed_turns(store):
        store.put_turn(turn._replace(state="closed"))
