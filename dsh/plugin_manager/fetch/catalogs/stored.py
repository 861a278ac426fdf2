"""The catalogs stored in a home. `plugin search` reads them, so keep the imports light."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.storage import read_document, write_atomic

VERSION = 1

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
"""The name of a catalog or an entry. It goes into file names, and commands that users paste."""


class Entry(NamedTuple):
    name: str
    kind: str
    """`plugin`, `skills` or `python`."""
    description: str
    keywords: str
    location: str
    """A `git+` URL, a directory or, for `python`, a requirement."""
    listed: dict[str, Any]
    """The fields of a manifest that the entry gives."""


class Catalog(NamedTuple):
    name: str
    source: str
    commit: str
    time: int
    entries: list[Entry]


def names(home: Path) -> list[str]:
    stems = (file.stem for file in home.glob("catalogs/*.json"))
    return sorted(stem for stem in stems if re.fullmatch(NAME, stem))


def file_of(home: Path, name: str) -> Path:
    """Return a catalog's file. Raises if no catalog has that name."""
    if name not in (known := names(home)):
        raise DshError(
            f"there is no catalog {name!r}{did_you_mean(name, known)}",
            "add it with `dsh catalog add SOURCE`, or see `dsh catalog list`",
        )
    return home / "catalogs" / f"{name}.json"


def read(home: Path, name: str) -> Catalog:
    file = file_of(home, name)
    document = read_document(file, VERSION)
    try:
        entries = [Entry(**each) for each in document["entries"]]
        return Catalog(name, document["source"], document["commit"], document["time"], entries)
    except (KeyError, TypeError) as error:
        hint = f"run `dsh catalog remove {name}`, and add it again"
        raise DshError(f"{file} is damaged: {error!r}", hint) from error


def read_all(home: Path) -> tuple[list[Catalog], list[DshError]]:
    """Return the readable catalogs, and an error for each of the others."""
    catalogs, errors = [], []
    for name in names(home):
        try:
            catalogs.append(read(home, name))
        except DshError as error:
            errors.append(error)
    return catalogs, errors


def write(home: Path, catalog: Catalog) -> None:
    document = {"version": VERSION, **catalog._asdict()}
    document["entries"] = [each._asdict() for each in catalog.entries]
    del document["name"]
    (home / "catalogs").mkdir(exist_ok=True)
    write_atomic(home / "catalogs" / f"{catalog.name}.json", json.dumps(document))


def look_up(home: Path, listing: str) -> Entry:
    """Return the entry for `NAME@CATALOG`."""
    name, _, catalog = listing.partition("@")
    entries = {each.name.lower(): each for each in read(home, catalog).entries}
    if name.lower() not in entries:
        raise DshError(
            f"the catalog {catalog!r} has no plugin {name!r}{did_you_mean(name, entries)}",
            f"look with `dsh plugin search WORD`; if it is new, run `dsh catalog update {catalog}`",
        )
    return entries[name.lower()]
