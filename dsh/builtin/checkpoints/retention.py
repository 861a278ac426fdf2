"""Delete checkpoints that are too old, or that take too much space."""

import itertools
import shutil
import time
from contextlib import suppress
from pathlib import Path

from dsh.builtin.checkpoints.config import KEPT_DAYS, Config
from dsh.builtin.checkpoints.heartbeat import is_held
from dsh.builtin.checkpoints.history import needed_contents
from dsh.builtin.checkpoints.store import DATABASE, Store

_DAY = 24 * 3600
UNDONE = "undone"


def make_room(store: Store, size: int, config: Config) -> bool:
    """Drop the oldest turns until `size` more bytes fit. Return False if they cannot fit."""
    room = (config.max_store_mib << 20) - size
    if room < 0:
        return False
    while store.size() > room:
        turns = [turn for turn in store.turns() if turn.state in ("closed", "undone")]
        for turn in turns[: len(turns) // 2 + 1]:
            store.drop_turn(turn)
        _drop_unused_contents(store)
        if not turns:
            break
    return store.size() <= room


def collect(store: Store, config: Config) -> None:
    """Drop this workspace's old turns once a day, and other stores that are old or do not fit."""
    oldest = time.time() - KEPT_DAYS * _DAY
    if (last := store.fact("collected")) is None or abs(time.time() - last) > _DAY:
        for turn in store.turns():
            if max(turn.began, turn.undone) < oldest * 10**9:
                store.drop_turn(turn)
        if last is not None:
            _drop_unused_contents(store)
        store.set_fact("collected", time.time())

    for heartbeat in {*store.place.glob("*.running")} - {
        *map(store.heartbeat_file, store.turns("open"))
    }:
        if not is_held(heartbeat):
            heartbeat.unlink(missing_ok=True)

    room = 2 * (config.max_store_mib << 20) - store.size()
    for used, size, path in sorted(_others(store.place), reverse=True):
        if used < oldest or size > room:
            shutil.rmtree(path, ignore_errors=True)
        else:
            room -= size


def _drop_unused_contents(store: Store) -> None:
    needed = (needed_contents(store.events(turn)) for turn in store.turns())
    store.drop_contents_except(itertools.chain.from_iterable(needed))


def _others(place: Path) -> list[tuple[float, int, Path]]:
    """Return the last use, size and path of each other store, and of each undo's saved files."""
    found = []
    for file in (*place.parent.glob(f"*/{DATABASE}"), *place.parent.glob(f"{UNDONE}/*/size")):
        with suppress(OSError, ValueError):
            if file.parent != place and not any(map(is_held, file.parent.glob("*.running"))):
                size = int(file.read_text()) if file.name == "size" else file.stat().st_size
                found.append((file.stat().st_mtime, size, file.parent))
    return found
