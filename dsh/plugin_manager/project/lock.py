"""dsh.lock: its format, the mending of a merge, and whether it is in step with dsh.toml.

Each plugin has one table with all of its pins, so that two branches seldom touch the same lines.
The lock is untrusted. It names no place to fetch a plugin or a Python package from: its versions,
commits and hashes only narrow down what dsh.toml leads to.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import tomli_w
from packaging.markers import Marker

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats.detect import TITLES
from dsh.plugin_manager.project.manifest import Declared, Plugin
from dsh.plugin_manager.request import Release
from dsh.plugin_manager.resolve.runtimes import NPM, check_entry, digest_of
from dsh.profiles.generation import Pins
from dsh.profiles.merges import has_markers, sides_of
from dsh.profiles.project import LOCK, MANIFEST

VERSION = 1

_HEADING = "# dsh writes this file. Commit it; after a merge, `dsh sync` mends it.\n"

_COMMIT = r"([0-9a-f]{40}|[0-9a-f]{64})?"

# These values go into commands and uv's input.
_PATTERNS = {
    "name": r"[a-z0-9]+(-[a-z0-9]+)*",
    "version": r"(\w[\w.!+-]*)?",
    "commit": _COMMIT,
    "catalog_commit": _COMMIT,
    "sha256": r"([0-9a-f]{64})?",
    "format": "|".join([*TITLES, ""]),
}


class Runtime(NamedTuple):
    """The pins of a uvx or npx server, or of a plugin's own requirements."""

    need: str
    """The digest of what was asked for."""
    packages: Sequence[Release] = ()
    direct: Sequence[str] = ()
    """With the next two, the fields of an npm runtime."""
    manifest: Mapping[str, Any] = {}
    npm: Pins = {}


class Entry(NamedTuple):
    """One plugin's pins. A plugin in the repository has no commit or hash, since git pins it."""

    source: str
    """With `indexes`, what dsh.toml said, to tell when that changes."""
    indexes: Sequence[str] = ()
    isolated: bool = False
    format: str = ""
    version: str = ""
    commit: str = ""
    catalog_commit: str = ""
    sha256: str = ""
    dependencies: Sequence[str] = ()
    """The plugins that it needs, as NAME@CATALOG."""
    requires: Sequence[str] = ()
    """What a Python package requires, to tell when `packages` must be resolved again."""
    packages: Sequence[Release] = ()
    runtimes: Mapping[str, Runtime] = {}

    def is_for(self, plugin: Plugin) -> bool:
        is_same = (self.source, [*self.indexes]) == (as_locked(plugin.source), plugin.indexes)
        return is_same and (not self.format or plugin.format in ("", self.format))


class CatalogPin(NamedTuple):
    source: str
    commit: str = ""


class Lock(NamedTuple):
    catalogs: Mapping[str, CatalogPin] = {}
    plugins: Mapping[str, Entry] = {}

    def catalog_for(self, name: str, declared: Declared) -> CatalogPin | None:
        pin = self.catalogs.get(name)
        return pin if pin and pin.source == as_locked(declared.catalogs.get(name, "")) else None

    def entry_for(self, name: str, plugin: Plugin, declared: Declared) -> Entry | None:
        """Return a plugin's entry, unless dsh.toml has given the plugin another source."""
        entry = self.plugins.get(name)
        has_catalog = not plugin.catalog or self.catalog_for(plugin.catalog, declared)
        return entry if entry and entry.is_for(plugin) and has_catalog else None

    def disagreements(self) -> Iterator[str]:
        """Two branches may pin different versions of a package that their plugins must share."""
        versions: dict[tuple[str, str], str] = {}
        for each in (x for e in self.plugins.values() if not e.isolated for x in e.packages):
            if versions.setdefault((each.name, each.marker), each.version) != each.version:
                yield f"{LOCK} has two versions of {each.name}"


def as_locked(source: str) -> str:
    """A repository on this machine is named by a digest, so that the lock holds no whole path."""
    return f"digest:{digest_of(source)}" if "file://" in source else source


def text_of(lock: Lock) -> str:
    blocks = [_HEADING + f"version = {VERSION}\n"]
    for kind, tables in lock._asdict().items():
        blocks += (tomli_w.dumps({kind: {name: _table(tables[name])}}) for name in sorted(tables))
    return "\n".join(blocks)


def read(text: str, declared: Declared) -> Lock:
    """Parse a lock. If it has merge markers, keep each side's entries that still apply."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if not has_markers(text):
        return _parse(text) if text.strip() else Lock()
    sides = []
    for side in sides_of(text):
        with suppress(_Damaged):
            sides.append(_parse(side))
    if not sides:
        return _parse(text)
    return merged(declared, *sides)


def merged(declared: Declared, *locks: Lock) -> Lock:
    """Take each entry from the first lock in which it suits dsh.toml, or else that has it."""
    catalogs, plugins = dict[str, CatalogPin](), dict[str, Entry]()
    for lock in reversed(locks):
        plugins |= lock.plugins
    for lock in reversed(locks):
        catalogs |= {x: pin for x in lock.catalogs if (pin := lock.catalog_for(x, declared))}
        for name, entry in lock.plugins.items():
            if lock.entry_for(name, declared.plugins.get(name, Plugin(entry.source)), declared):
                plugins[name] = entry
    # An entry that a catalog's former source gave must not pass for the new source's.
    for name, entry in list(plugins.items()):
        catalog = Plugin(entry.source).catalog
        if catalog and not any(
            x.plugins.get(name) == entry and x.catalog_for(catalog, declared) for x in locks
        ):
            del plugins[name]
    return Lock(catalogs, plugins)


def drift(declared: Declared, text: str) -> list[str]:
    """Say how a lock is out of step with dsh.toml, as far as the two files show."""
    if has_markers(text):
        return [f"{LOCK} has merge markers"]
    if not text.strip():
        return [f"there is no {LOCK}"] if declared.plugins or declared.catalogs else []
    lock, found = read(text, declared), []
    for name in {**declared.catalogs, **lock.catalogs}:
        if not lock.catalog_for(name, declared):
            found.append(_difference(f"the catalog {name}", name, declared.catalogs, lock.catalogs))
    needed = {source for entry in lock.plugins.values() for source in entry.dependencies}
    for name in {**declared.plugins, **lock.plugins}:
        if plugin := declared.plugins.get(name):
            entry = lock.entry_for(name, plugin, declared)
            is_in_step = entry is not None and plugin.isolated in (None, entry.isolated)
        else:
            is_in_step = lock.plugins[name].source in needed
        if not is_in_step:
            found.append(_difference(name, name, declared.plugins, lock.plugins))
    return [*found, *lock.disagreements()]


def out_of_step(causes: Sequence[str]) -> DshError:
    message = f"{LOCK} is out of step with {MANIFEST}:" + "".join(f"\n  {x}" for x in causes)
    return DshError(message, f"run `dsh sync`, and commit {LOCK}")


def _difference(shown: str, name: str, wanted: Mapping[str, Any], pins: Mapping[str, Any]) -> str:
    if name not in wanted:
        return f"{LOCK} has {shown}, and {MANIFEST} does not"
    return f"{shown} has changed in {MANIFEST}" if name in pins else f"{LOCK} lacks {shown}"


class _Damaged(DshError):
    def __init__(self, why: object) -> None:
        hint = f"restore it with `git checkout {LOCK}`, or delete it; then run `dsh sync`"
        super().__init__(f"{LOCK} is damaged: {why}", hint)


_Record = TypeVar("_Record", Release, Runtime, Entry, CatalogPin)


def _parse(text: str) -> Lock:
    try:
        document = tomllib.loads(text)
        if type(version := document.get("version")) is not int:
            raise ValueError("it has no version")
        if version > VERSION:
            message = f"{LOCK} has version {version}, and this dsh reads up to {VERSION}"
            raise DshError(message, "upgrade dsh; the file was left as it is")
        catalogs = {k: _record(CatalogPin, x) for k, x in document.get("catalogs", {}).items()}
        return Lock(catalogs, {k: _entry(x) for k, x in document.get("plugins", {}).items()})
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise _Damaged(error) from None


def _entry(table: dict[str, Any]) -> Entry:
    runtimes = {label: _record(Runtime, each) for label, each in table.get("runtimes", {}).items()}
    for path, package in (item for each in runtimes.values() for item in each.npm.items()):
        if "archive" in package:  # that would name a file of this machine
            raise ValueError(f"{path} has an `archive`")
        check_entry(NPM, path, package)
    return _record(Entry, table)._replace(runtimes=runtimes)


def _record(kind: type[_Record], table: dict[str, Any]) -> _Record:
    fields: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in kind._fields:
            raise ValueError(f"it has the unknown key {key!r}")
        fields[name] = value = tuple(value) if isinstance(value, list) else value
        if name == "packages":
            fields[name] = tuple(_record(Release, each) for each in value)
            continue
        texts = value if isinstance(value, tuple) else [value] if isinstance(value, str) else []
        is_valid = all(
            re.fullmatch(_PATTERNS.get(name, ".*"), x) and x.isprintable() for x in texts
        )
        if not is_valid or type(value) is not type(kind._field_defaults.get(name, "")):
            raise ValueError(f"{key} cannot be {value!r}")
    if kind._fields[0] not in fields:
        raise ValueError(f"an entry has no {kind._fields[0]}")
    if "marker" in fields:
        Marker(fields["marker"]).evaluate()
    return kind(**fields)


def _table(value: Any) -> Any:
    """Return a record as TOML's values, without the fields that have their defaults."""
    if hasattr(value, "_asdict"):
        return {k.replace("_", "-"): _table(x) for k, x in value._asdict().items() if x}
    if isinstance(value, Mapping):
        return {key: _table(value[key]) for key in sorted(value)}
    return [*map(_table, value)] if isinstance(value, list | tuple) else value
