"""Migrate a store of version 1, which had one change per path for a whole turn."""

import json
import os
import sqlite3

from dsh.builtin.checkpoints.coverage import has_cache_name
from dsh.builtin.checkpoints.entries import CACHE, Change, Entry
from dsh.builtin.checkpoints.heartbeat import Call, is_held
from dsh.builtin.checkpoints.history import UNGUARDED
from dsh.builtin.checkpoints.store import Event, Store, Turn

# A file's time comes from a coarser clock than a call's.
_SLACK, _SLACK_OF_WHOLE_SECONDS = 20 * 10**6, 2 * 10**9


def from_version_1(connection: sqlite3.Connection, store: Store) -> None:
    for *columns, text in connection.execute("SELECT * FROM turns").fetchall():
        about = json.loads(text)
        spans = about.pop("calls")
        turn = store.put_turn(Turn(*columns, **about))
        rows = connection.execute("SELECT path, old, new FROM changes WHERE turn = ?", (turn.id,))
        events = [_event(os.fsdecode(path), old, new) for path, old, new in rows]
        store.record(turn, (x for x in events if not spans or _is_by_a_call(x, turn, spans)))
        if (
            turn.state == "open"
            and (heartbeat := store.heartbeat_file(turn)).exists()
            and not is_held(heartbeat)
        ):
            died = heartbeat.stat()
            heartbeat.write_text(json.dumps([Call(UNGUARDED)]))
            os.utime(heartbeat, ns=(died.st_atime_ns, died.st_mtime_ns))
    connection.execute("DROP TABLE changes")


def _event(path: str, *sides: str) -> Event:
    def labelled(entry: Entry | None) -> Entry | None:
        """Mark caches. Version 1 left out every ignored directory, without saying why."""
        if entry and entry.is_directory and entry.content is None and has_cache_name(path):
            return entry._replace(content=CACHE)
        return entry

    change = Change.from_json([json.loads(each) for each in sides])
    return Event(path, Change(*map(labelled, change)), UNGUARDED)


def _is_by_a_call(event: Event, turn: Turn, spans: list[tuple[int, int]]) -> bool:
    """Whether a change falls within a call. A file older than the turn came in a renamed directory,
    and so counts."""
    if (new := event.change.new) is None or new.is_directory or new.ctime < turn.began:
        return True
    slack = _SLACK if new.ctime % 10**9 else _SLACK_OF_WHOLE_SECONDS
    return any(start - slack <= new.ctime <= end + slack for start, end in spans)
