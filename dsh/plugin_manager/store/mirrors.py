"""Find a lock's files in other places than its URLs: in a mirror, or a directory of wheels."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.secrets import public
from dsh.core.storage import local_path
from dsh.plugin_manager.resolve.indexes import Origin, address
from dsh.plugin_manager.resolve.solver import look_up_pins
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.wheels import artifacts, file_name, sha256
from dsh.profiles.generation import LockEntry, Pins
from dsh.profiles.manifest import Indexes

Table = dict[str, Any]


class Mirrored(NamedTuple):
    pins: Pins
    """Each pin has only the files that the mirror has, with their addresses there."""
    problems: dict[str, str]
    """Why the mirror cannot supply a package, unless it merely lacks the package."""


def given_mirrors(given: Indexes) -> list[Origin]:
    """Return the places that a command's options name."""
    links = [Origin(public(url), flat=True) for url in given.find_links]
    return [*links, *(Origin(address(url)) for url in (*given.extra, given.default) if url)]


def find_in_mirror(mirror: Origin, pins: Pins, uv: Uv) -> Mirrored:
    directory = local_path(mirror.url) if mirror.flat else None
    if directory and directory.is_dir():
        wanted = (directory / file_name(table) for pin in pins.values() for table in _files(pin))
        offered = {file.name: {"path": str(file)} for file in wanted if file.is_file()}
    else:
        try:
            listed = look_up_pins(pins, mirror, uv).pins
        except UvError as error:
            return Mirrored({}, dict.fromkeys(pins, error.one_line))
        offered = {file_name(table): table for pin in listed.values() for table in artifacts(pin)}
    found = Mirrored({}, {})
    for name, pin in pins.items():
        if moved := _with_offered_files(pin, offered):
            found.pins[name] = moved
        elif any(file_name(table) in offered for table in _files(pin)):
            found.problems[name] = f"the file in {mirror} does not match its hash in the lock"
    return found


def _files(pin: LockEntry) -> list[Table]:
    return [table for table in artifacts(pin) if table.get("hashes")]


def _with_offered_files(pin: LockEntry, offered: dict[str, Table]) -> LockEntry | None:
    """Point a pin at the offered files that match its hashes. None if no file does."""

    def moved(table: Table) -> Table | None:
        other = offered.get(file_name(table)) if table.get("hashes") else None
        if other is None or not _may_match(table, other):
            return None
        rest = {key: each for key, each in table.items() if key not in ("url", "path")}
        return rest | {key: other[key] for key in ("url", "path") if key in other}

    files: dict[str, Any] = {key: moved(pin[key]) for key in ("sdist", "archive") if key in pin}
    files["wheels"] = list(filter(None, map(moved, pin.get("wheels", []))))
    if not any(files.values()):
        return None
    # `tool` describes the pin's own origin, such as that its links must be signed there.
    return {key: each for key, each in (pin | files).items() if each and key != "tool"}


def _may_match(ours: Table, theirs: Table) -> bool:
    """Compare the hashes that are known now. uv checks the others when it installs the file."""
    known = theirs.get("hashes", {})
    if "path" in theirs:
        known = {"sha256": sha256(Path(theirs["path"]))}
    return all(known.get(kind, digest) == digest for kind, digest in ours["hashes"].items())
