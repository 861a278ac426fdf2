"""One workspace's checkpoints: its last known state, file contents, and what each turn changed."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dsh import DshError
from dsh.builtin.checkpoints.entries import Entry, digest

VERSION = 1
DATABASE = "store.sqlite"
_TABLES = """
    facts (name TEXT PRIMARY KEY, value TEXT)
    directories (path BLOB PRIMARY KEY, entry TEXT, watched INTEGER)
    listings (path BLOB PRIMARY KEY, files TEXT)
    contents (hash TEXT PRIMARY KEY, data BLOB)
    turns (id INTEGER PRIMARY KEY AUTOINCREMENT, began INTEGER, state TEXT, about TEXT)
    changes (turn INTEGER, path BLOB, old TEXT, new TEXT, PRIMARY KEY (turn, path))
"""
_SECONDS_TO_WAIT = 120  # for another dsh, which may be copying the whole workspace

Listing = dict[str, Entry]


class Directory(NamedTuple):
    entry: Entry
    watched: bool = False
    """Its files are in the watch list as they are here, so git reports any change to them."""


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


class Turn(NamedTuple):
    id: int
    began: int
    """In nanoseconds since the epoch, like all times here."""
    state: str
    """`open`, `closed`, or `undoing` from the first file that an undo touches."""
    session: str
    number: int
    task: str
    calls: list[tuple[int, int]]
    """When its calls ran."""
    problem: str | None = None
    """Why it has no checkpoint."""


def place_of(home: Path, workspace: Path) -> Path:
    return home / "checkpoints" / digest(os.fsencode(workspace))[:16]


@contextmanager
def opened(place: Path) -> Iterator["Store"]:
    """One transaction: however it ends, the store has all of it or nothing."""
    for directory in (place.parents[1], place.parent, place):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (place / DATABASE).exists():
        (place / DATABASE).touch(mode=0o600)
    connection = sqlite3.connect(place / DATABASE, timeout=_SECONDS_TO_WAIT, isolation_level=None)
    with closing(connection):
        if not (place / DATABASE).stat().st_size:
            connection.execute("PRAGMA auto_vacuum = FULL")  # what is deleted leaves the disk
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
        if not version:
            for table in _TABLES.strip().splitlines():
                self._run(f"CREATE TABLE {table}")
            self._run(f"PRAGMA user_version = {VERSION}")

    def fact(self, name: str) -> Any:
        return json.loads(self._one("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: object) -> None:
        if value != self.fact(name):
            self._run("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def directories(self) -> dict[str, Directory]:
        """By path from the workspace, whose own is empty."""
        rows = self._run("SELECT * FROM directories").fetchall()
        entries = json.loads(f"[{','.join(row[1] for row in rows)}]")
        return {
            os.fsdecode(path): Directory(Entry(*entry), watched)
            for (path, _, watched), entry in zip(rows, entries, strict=True)
        }

    def listing(self, directory: str) -> Listing:
        files = self._one("SELECT files FROM listings WHERE path = ?", os.fsencode(directory))
        return {name: Entry(*each) for name, each in json.loads(files or "{}").items()}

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

    def turns(self) -> list[Turn]:
        """The oldest first."""
        rows = self._run("SELECT * FROM turns ORDER BY id")
        return [Turn(*columns, **json.loads(about)) for *columns, about in rows]

    def add_turn(self, session: str, number: int, task: str, problem: str | None = None) -> Turn:
        row = self._run("INSERT INTO turns DEFAULT VALUES").lastrowid or 0
        state = "closed" if problem else "open"
        return self.put_turn(Turn(row, time.time_ns(), state, session, number, task, [], problem))

    def put_turn(self, turn: Turn) -> Turn:
        about = json.dumps(dict(list(turn._asdict().items())[3:]))
        self._run("REPLACE INTO turns VALUES (?, ?, ?, ?)", (*turn[:3], about))
        return turn

    def drop_turn(self, turn: Turn) -> None:
        self._run("DELETE FROM turns WHERE id = ?", (turn.id,))
        self._run("DELETE FROM changes WHERE turn = ?", (turn.id,))

    def record(self, changes: Mapping[str, Change]) -> None:
        """Add to every open turn, which keeps the first `old` that it has for a path."""
        self._run_many(
            "INSERT INTO changes SELECT id, ?, ?, ? FROM turns WHERE state = 'open'"
            " ON CONFLICT (turn, path) DO UPDATE SET new = excluded.new",
            ((os.fsencode(path), *map(json.dumps, each)) for path, each in changes.items()),
        )

    def changes(self, turn: Turn) -> dict[str, Change]:
        rows = self._run("SELECT path, old, new FROM changes WHERE turn = ?", (turn.id,))
        return {os.fsdecode(path): Change(_entry(old), _entry(new)) for path, old, new in rows}

    def needed(self, turn: Turn) -> set[str]:
        """The contents that it takes to undo a turn."""
        return {old.content for old, _ in self.changes(turn).values() if old and old.content}

    def size(self) -> int:
        pages = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
        return int(pages * self._one("PRAGMA page_size"))

    def drop_unused_contents(self) -> None:
        used = {each.content for path in self.directories() for each in self.listing(path).values()}
        used = used.union(*map(self.needed, self.turns()))
        unused = [row for row in self._run("SELECT hash FROM contents") if row[0] not in used]
        self._run_many("DELETE FROM contents WHERE hash = ?", unused)

    def _one(self, query: str, *values: object) -> Any:
        row = self._run(query, values).fetchone()
        return row and row[0]


def _entry(text: str) -> Entry | None:
    fields = json.loads(text)
    return Entry(*fields) if fields else None
