"""Decide which of a project's plugins must be installed anew, and fetch those."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.terminal import counted
from dsh.plugin_manager.fetch.formats.description import as_name
from dsh.plugin_manager.fetch.git import FETCHES
from dsh.plugin_manager.fetch.packages import project_name
from dsh.plugin_manager.project.lock import Entry, Lock
from dsh.plugin_manager.project.manifest import Declared, Mistake, Plugin
from dsh.plugin_manager.project.sources import Source, Sources
from dsh.plugin_manager.project.state import State
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import PREFIX, full_name


class Item(NamedTuple):
    """One plugin of the new generation."""

    name: str
    """As dsh.toml has it. For a Python package that is being added, only a guess."""
    plugin: Plugin
    entry: Entry | None = None
    """The pins that it is held to."""
    source: Source | None = None
    """None if the installed package stays."""
    is_typed: bool = False
    """The user's command asks for it, rather than the repository."""
    is_added: bool = False


def installed_package(live: Snapshot, name: str) -> AddedPackage | None:
    return live.manifest.added.get(full_name(name, live.manifest.added))


class Selection:
    """The plugins that `declared` asks for, with those that they depend on."""

    def __init__(
        self, state: State, declared: Declared, lock: Lock, live: Snapshot, sources: Sources
    ) -> None:
        self._state, self._declared, self._lock = state, declared, lock
        self._live, self._sources, self._edited = live, sources, {*state.edited()}
        self.catalogs = {
            x: pin for x in declared.catalogs if (pin := lock.catalog_for(x, declared))
        }

    def pin_catalogs(self, updated: Collection[str]) -> None:
        for name in self._declared.catalogs:
            if name in updated or name not in self.catalogs:
                with about("catalogs", name):
                    self.catalogs[name] = self._sources.catalog_pin(name)

    def items(self, added: Sequence[Item], updated: Collection[str]) -> list[Item]:
        """`added` are the command's new plugins, which take the place of their namesakes."""
        found: dict[str, Item] = {}
        new = [each._replace(name=_name_of(each)) for each in self._fetched(added)]
        names = [each.name for each in new]
        for name in (each for each in names if each and names.count(each) > 1):
            raise DshError(f"{name} is given twice", "name each package once")
        plugins = self._declared.plugins
        pending = [self._item(x, plugins[x], updated) for x in plugins if x not in names]
        batch = [*self._fetched(pending), *new]
        while batch:
            known = {*found, *(each.name for each in batch)}
            found = {each.name or each.plugin.source: each for each in batch} | found
            needed = {
                name: self._item(name, Plugin(source), updated, parent.is_typed)
                for parent in batch
                for source in dependencies_of(parent)
                if (name := as_name(source.partition("@")[0])) not in known
            }
            batch = self._fetched([*needed.values()])
        return [*found.values()]

    def _item(
        self, name: str, plugin: Plugin, updated: Collection[str], is_typed: bool = False
    ) -> Item:
        state, package = self._state, installed_package(self._live, name)
        was = state.installed.plugins.get(name, Plugin(package.catalog) if package else None)
        old_catalog = state.installed.catalogs.get(plugin.catalog)
        new_catalog = self._declared.catalogs.get(plugin.catalog)
        is_known = plugin.is_installed_as(was) and old_catalog == new_catalog
        entry = None if name in updated else self._lock.entry_for(name, plugin, self._declared)
        if package and is_known:  # one that was edited in the repository is asked about again
            paths = [package.location, *self._sources.catalog_paths(plugin.catalog)]
            is_known = self._edited.isdisjoint(paths)
        if package and is_known and entry and entry == state.installed_lock.plugins.get(name):
            return Item(name, plugin, entry)
        wanted, is_typed = plugin, is_typed and not entry
        if package and is_known and name in updated:
            # Nobody is asked first, so it must not turn into Python code, or leave its sandbox.
            wanted, is_typed = plugin._replace(format=plugin.format or package.format), True
            plugin = plugin._replace(isolated=package.isolated or plugin.isolated)
        with about("plugins", name):
            commit = self.catalogs[plugin.catalog].commit if plugin.catalog else ""
            source = self._sources.find(name, wanted, entry, commit)
        return Item(name, plugin, entry, source, is_typed)

    def _fetched(self, items: Sequence[Item]) -> list[Item]:
        def fetch(item: Item) -> Item:
            if item.source is None:
                return item
            with about("plugins", "" if item.is_added else item.name):
                return item._replace(source=self._sources.fetch(item.source, item.entry))

        with ThreadPoolExecutor(FETCHES) as threads:
            done = threads.map(fetch, items)
            return [next(done) for _ in counted(items, lambda item: f"Fetching {item.name}")]


def dependencies_of(item: Item) -> Sequence[str]:
    """The lock's word counts only for an installed plugin, whose entry dsh wrote or checked."""
    if item.source is None:
        return item.entry.dependencies if item.entry else ()
    converted = item.source.converted
    return tuple(each.catalog for each in converted.dependencies) if converted else ()


def _name_of(item: Item) -> str:
    assert item.source is not None
    spec, converted = item.source.spec, item.source.converted
    if converted:
        return str(converted.pin["name"]).removeprefix(PREFIX)
    return spec.name or (project_name(item.source.path) if spec.kind == "path" else "")


@contextmanager
def about(table: str, name: str) -> Iterator[None]:
    """Tie an error to its entry in dsh.toml."""
    try:
        yield
    except DshError as error:
        if not name:
            raise
        raise Mistake((table, name), f"{name}: {error.message}", error.hint) from error
