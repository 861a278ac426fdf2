"""One workspace's checkpoints: its last known state, file contents, and what each turn changed."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dsh import DshError
from dsh.builtin.checkpoints.entries import Change, Entry, digest

VERSION = 2
DATABASE = "store.sqlite"
_TABLES = """
    facts (name TEXT PRIMARY KEY, value TEXT)
    directories (path BLOB PRIMARY KEY, entry TEXT, watched INTEGER)
    listings (path BLOB PRIMARY KEY, files TEXT)
    contents (hash TEXT PRIMARY KEY, data BLOB)
    turns (id INTEGER PRIMARY KEY AUTOINCREMENT, began INTEGER, state TEXT, about TEXT)
    events (id INTEGER PRIMARY KEY AUTOINCREMENT, turn INTEGER, path BLOB, change TEXT, call TEXT)
    undos (turn INTEGER PRIMARY KEY, plan TEXT)
"""
_SECONDS_TO_WAIT = 120  # for another dsh, which may be copying the whole workspace

Listing = dict[str, Entry]


class Directory(NamedTuple):
    entry: Entry
    watched: bool = False
    """Whether the stat index lists its files as they are here, so that git reports any change."""


class Turn(NamedTuple):
    id: int
    began: int
    """In nanoseconds since the epoch, like all times here."""
    state: str
    """`open`, `closed` or `undone`; `undoing` or `redoing` while its files are being put back."""
    session: str
    number: int
    task: str
    problem: str | None = None
    """Why one of its calls ran with no checkpoint, if any did."""
    undone: int = 0
    """When it was last undone."""


class Event(NamedTuple):
    """One change to one path, and the kind of call that was running: see `history`."""

    path: str
    change: Change
    call: str


def place_of(home: Path, workspace: Path) -> Path:
    return home / "checkpoints" / digest(os.fsencode(workspace))[:16]


@contextmanager
def opened(place: Path) -> Iterator["Store"]:
    """Open a store for one transaction, which is committed whole or not at all."""
    for directory in (place.parents[1], place.parent, place):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (place / DATABASE).exists():
        (place / DATABASE).touch(mode=0o600)
    connection = sqlite3.connect(place / DATABASE, timeout=_SECONDS_TO_WAIT, isolation_level=None)
    with closing(connection):
        if not (place / DATABASE).stat().st_size:
            connection.execute("PRAGMA auto_vacuum = FULL")  # deleted rows free their disk space
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("BEGIN IMMEDIATE")
        yield Store(connection, place)
        connection.execute("COMMIT")


class Store:
    def __init__(self, connection: sqlite3.Connection, place: Path) -> None:
        self._run, self._run_many, self.place = connection.execute, connection.executemany, place
        version = self._one("PRAGMA user_version")
        if version > VERSION:
            raise DshError(
                f"{place} has format version {version}, and this dsh reads up to {VERSION}",
                "upgrade dsh; it was left as it is",
            )
        if version < VERSION:
            for table in _TABLES.strip().splitlines():
                self._run(f"CREATE TABLE IF NOT EXISTS {table}")
            self._run("CREATE INDEX events_of_turn ON events (turn)")
            if version == 1:
                from dsh.builtin.checkpoints.migration import from_version_1

                from_version_1(connection, self)
            self._run(f"PRAGMA user_version = {VERSION}")

    def fact(self, name: str) -> Any:
        return json.loads(self._one("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: object) -> None:
        if value != self.fact(name):
            self._run("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def directories(self) -> dict[str, Directory]:
        """Return the known directories by relative path. The workspace's own path is empty."""
        rows = self._run("SELECT * FROM directories").fetchall()
        entries = json.loads(f"[{','.join(row[1] for row in rows)}]")
        return {
            os.fsdecode(path): Directory(Entry(*entry), watched)
            for (path, _, watched), entry in zip(rows, entries, strict=True)
        }

    def listing(self, directory: str) -> Listing:
        files = self._one("SELECT files FROM listings WHERE path = ?", os.fsencode(directory))
        return {name: Entry(*each) for name, each in json.loads(files or "{}").items()}

    def files(self) -> Iterator[tuple[str, Entry]]:
        for directory in self.directories():
            for name, entry in self.listing(directory).items():
                yield os.path.join(directory, name), entry

    def put_directory(self, path: str, entry: Entry, files: Listing) -> None:
        key = os.fsencode(path)
        self._run("REPLACE INTO directories VALUES (?, ?, 0)", (key, json.dumps(entry)))
        self._run("REPLACE INTO listings VALUES (?, ?)", (key, json.dumps(files)))

    def drop_directory(self, path: str) -> None:
        for table in ("directories", "listings"):
            self._run(f"DELETE FROM {table} WHERE path = ?", (os.fsencode(path),))

    def watch(self, paths: Iterable[str]) -> None:
        keys = ((os.fsencode(path),) for path in paths)
        self._run_many("UPDATE directories SET watched = 1 WHERE path = ?", keys)

    def keep(self, data: bytes) -> str:
        self._run("INSERT OR IGNORE INTO contents VALUES (?, ?)", (name := digest(data), data))
        return name

    def has(self, name: str) -> bool:
        return bool(self._one("SELECT 1 FROM contents WHERE hash = ?", name))

    def content(self, name: str) -> bytes:
        data: bytes | None = self._one("SELECT data FROM contents WHERE hash = ?", name)
        if data is None or digest(data) != name:
            raise sqlite3.DatabaseError("the copy of a file is missing or damaged")
        return data

    def uncopied(self) -> list[str]:
        """Return the files and directories that have no copy, and are not caches."""
        return self.fact("uncopied") or []

    def set_uncopied(self, paths: Iterable[str]) -> None:
        self.set_fact("uncopied", sorted(paths))

    def turns(self, state: str = "%") -> list[Turn]:
        """Return the turns, the oldest first."""
        rows = self._run("SELECT * FROM turns WHERE state LIKE ? ORDER BY id", (state,))
        return [Turn(*columns, **json.loads(about)) for *columns, about in rows]

    def heartbeat_file(self, turn: Turn) -> Path:
        return self.place / f"{turn.id}.running"

    def add_turn(self, session: str, number: int, task: str) -> Turn:
        row = self._run("INSERT INTO turns DEFAULT VALUES").lastrowid or 0
        return self.put_turn(Turn(row, time.time_ns(), "open", session, number, task))

    def put_turn(self, turn: Turn) -> Turn:
        about = json.dumps(dict(list(turn._asdict().items())[3:]))
        self._run("REPLACE INTO turns VALUES (?, ?, ?, ?)", (*turn[:3], about))
        return turn

    def drop_turn(self, turn: Turn) -> None:
        self._run("DELETE FROM turns WHERE id = ?", (turn.id,))
        for table in ("events", "undos"):
            self._run(f"DELETE FROM {table} WHERE turn = ?", (turn.id,))

    def record(self, turn: Turn, events: Iterable[Event]) -> None:
        self._run_many(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)",
            ((turn.id, os.fsencode(x.path), json.dumps(x.change), x.call) for x in events),
        )

    def events(self, turn: Turn) -> list[Event]:
        """Return a turn's events in the order in which they happened."""
        query = "SELECT path, change, call FROM events WHERE turn = ? ORDER BY id"
        return [
            Event(os.fsdecode(path), Change.from_json(json.loads(change)), call)
            for path, change, call in self._run(query, (turn.id,))
        ]

    def last_event(self) -> int:
        return int(self._one("SELECT max(id) FROM events") or 0)

    def relabel(self, turn: Turn, after: int, old: str, new: str) -> None:
        """Change the kind of call from `old` to `new` on a turn's events after the id `after`."""
        query = "UPDATE events SET call = ? WHERE turn = ? AND id > ? AND call = ?"
        self._run(query, (new, turn.id, after, old))

    def undo_of(self, turn: Turn) -> Any:
        """Return the plan that undid a turn, as JSON."""
        return json.loads(self._one("SELECT plan FROM undos WHERE turn = ?", turn.id) or "null")

    def set_undo(self, turn: Turn, plan: object) -> None:
        self._run("REPLACE INTO undos VALUES (?, ?)", (turn.id, json.dumps(plan)))

    def size(self) -> int:
        pages = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
        return int(pages * self._one("PRAGMA page_size"))

    def drop_contents_except(self, needed: Iterable[str | None]) -> None:
        """Delete each content that is neither `needed` nor that of a current file."""
        used = {each.content for _, each in self.files()}
        used.update(needed)
        unused = [row for row in self._run("SELECT hash FROM contents") if row[0] not in used]
        self._run_many("DELETE FROM contents WHERE hash = ?", unused)

    def _one(self, query: str, *values: object) -> Any:
        row = self._run(query, values).fetchone()
        return row and row[0]
