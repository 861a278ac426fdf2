"""Install pinned files from the places that a command names, in the stead of the lock's URLs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dsh.plugin_manager.resolve.indexes import (
    DEFAULT,
    Origin,
    address,
    including,
    local_path,
    public,
    recorded_origin,
)
from dsh.plugin_manager.resolve.solver import Problem, solve
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import artifacts, file_name, sha256
from dsh.plugin_manager.store import venv
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.manifest import Indexes

Table = dict[str, Any]


class Mirrors:
    def __init__(self, target: Snapshot, pins: Pins, uv: Uv) -> None:
        self._target, self._uv, self._pins = target, uv, pins
        self._origins = {name: recorded_origin(pin) for name, pin in pins.items()}
        self._problems: dict[str, str] = {}

    def install_first(self) -> set[str]:
        """From the places that are new. One that the lock knows may be named just for its password.

        Returns what was installed.
        """
        new = [x for x in given_places(self._uv.given) if x not in self._origins.values()]
        return self._install_from(new, self._pins.keys())

    def install_failed(self, failed: dict[str, str]) -> None:
        """What the lock's URLs did not give, from the rest. `failed` is brought up to date."""
        names = failed.keys() & self._pins.keys()
        known = [x for x in given_places(self._uv.given) if x in self._origins.values()]
        done = self._install_from(known, names)
        if user_settings().indexes.default:  # the default index follows the settings to a mirror
            done |= self._install_from(
                [DEFAULT], {x for x in names - done if self._origins[x] == DEFAULT}
            )
        for name in done:
            del failed[name]
        for name in (names - done) & self._problems.keys():
            failed[name] = f"{self._problems[name]}; and at its own address: {failed[name]}"

    def _install_from(self, places: list[Origin], names: Iterable[str]) -> set[str]:
        done: set[str] = set()
        for place in places:
            if rest := {name: self._pins[name] for name in sorted({*names} - done)}:
                found = found_in(place, rest, self._uv)
                self._problems = found.problems | self._problems
                done |= self._install(found.pins, looking_in(place, self._uv))
        return done

    def _install(self, pins: Pins, uv: Uv) -> set[str]:
        try:
            venv.install(self._target.environment, pins, self._target.profile, uv)
        except UvError as error:
            if len(pins) > 1:
                return {x for name, pin in pins.items() for x in self._install({name: pin}, uv)}
            self._problems |= dict.fromkeys(pins, " ".join(error.output.split()))
            return set()
        return set(pins)


class Found(NamedTuple):
    pins: Pins
    """Each with only the files that the place has, and their addresses there."""
    problems: dict[str, str]
    """Why the place is of no use for a package, unless it merely lacks it."""


def given_places(given: Indexes) -> list[Origin]:
    links = [Origin(public(url), flat=True) for url in given.find_links]
    return [*links, *(Origin(address(url)) for url in (*given.extra, given.default) if url)]


def looking_in(place: Origin, uv: Uv) -> Uv:
    return uv._replace(indexes=including(uv.indexes, [place])).without_cutoff()


def found_in(place: Origin, pins: Pins, uv: Uv) -> Found:
    found = Found({}, {})
    directory = local_path(place.url) if place.flat else None
    if directory and directory.is_dir():
        wanted = (directory / file_name(table) for pin in pins.values() for table in _files(pin))
        offered = {file.name: {"path": str(file)} for file in wanted if file.is_file()}
    else:
        tables = _listed(place, pins, looking_in(place, uv), found.problems)
        offered = {file_name(table): table for table in tables}
    for name, pin in pins.items():
        if moved := _moved(pin, offered):
            found.pins[name] = moved
        elif any(file_name(table) in offered for table in _files(pin)):
            found.problems[name] = f"the file in {place} does not match its hash in the lock"
    return found


def _files(pin: LockEntry) -> list[Table]:
    return [table for table in artifacts(pin) if table.get("hashes")]


def _listed(place: Origin, pins: Pins, uv: Uv, problems: dict[str, str]) -> Iterator[Table]:
    lines = {name: f"{name}=={pin['version']}" for name, pin in pins.items() if "version" in pin}
    # To read its metadata, uv would run an sdist's code before any hash is checked.
    flags = [
        "--no-deps",
        *(f"--only-binary={n}" for n in lines if "sdist" not in pins[n] or "wheels" in pins[n]),
    ]
    flags += [] if uv.is_offline else [f"--refresh-package={name}" for name in lines]
    try:
        listed = solve(uv, Problem(lines, origins=dict.fromkeys(lines, place), flags=flags)).pins
    except UvError as error:
        names = list(lines)
        if "No solution" not in error.output:
            problems.update(dict.fromkeys(names, " ".join(error.output.split())))
        elif len(names) > 1:  # uv names only the first that is missing
            for half in (names[::2], names[1::2]):
                yield from _listed(place, {name: pins[name] for name in half}, uv, problems)
        return
    yield from (table for pin in listed.values() for table in artifacts(pin))


def _moved(pin: LockEntry, offered: dict[str, Any]) -> LockEntry | None:
    def there(table: Table) -> Table | None:
        other = offered.get(file_name(table)) if table.get("hashes") else None
        if other is None or not _may_match(table, other):
            return None
        rest = {key: each for key, each in table.items() if key not in ("url", "path")}
        return rest | {key: other[key] for key in ("url", "path") if key in other}

    files: dict[str, Any] = {key: there(pin[key]) for key in ("sdist", "archive") if key in pin}
    files["wheels"] = list(filter(None, map(there, pin.get("wheels", []))))
    rest = {key: each for key, each in pin.items() if key not in files}
    return (
        rest | {key: each for key, each in files.items() if each} if any(files.values()) else None
    )


def _may_match(ours: Table, theirs: Table) -> bool:
    """A hash that the place does not state is checked by uv, as it installs the file."""
    known = (
        {"sha256": sha256(Path(theirs["path"]))} if "path" in theirs else theirs.get("hashes", {})
    )
    return all(known.get(kind, digest) == digest for kind, digest in ours["hashes"].items())
