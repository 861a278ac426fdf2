"""Build a project's plugins into a staged generation, and write down the lock that it has."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.terminal import counted
from dsh.plugin_manager.change import build
from dsh.plugin_manager.fetch.formats.detect import PYTHON
from dsh.plugin_manager.fetch.packages import package_of
from dsh.plugin_manager.fetch.placement import offering_isolation
from dsh.plugin_manager.project import pins
from dsh.plugin_manager.project.lock import Entry, Lock, as_locked
from dsh.plugin_manager.project.selection import Item, about, dependencies_of, installed_package
from dsh.plugin_manager.request import Fetched, Goal, Placement, Release, Request, Wanted, goal_of
from dsh.plugin_manager.resolve.conflicts import Conflict
from dsh.plugin_manager.resolve.resolver import Resolved
from dsh.plugin_manager.resolve.runtimes import read_locks
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.store.problems import problems_of, refuse
from dsh.plugin_manager.store.runtimes import stage_runtimes
from dsh.plugin_manager.store.transaction import Transaction
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import PREFIX
from dsh.profiles.project import LOCK


class Update(NamedTuple):
    """Whose pins a command gives up."""

    plugins: Collection[str] = ()
    packages: Collection[str] = ()
    """Dependencies."""
    catalogs: Collection[str] = ()


class Staged(NamedTuple):
    snapshot: Snapshot
    goal: Goal
    resolved: Resolved
    items: dict[str, Item]
    """By package."""


def stage(
    store: Transaction, items: Sequence[Item], lock: Lock, request: Request, update: Update
) -> Staged:
    live, uv = store.live, store.uv
    by_package, fetched, altered = dict[str, Item](), dict[str, Fetched](), []
    for item in counted(items, lambda item: f"Reading {item.name}"):
        if item.source:
            package = _fetched(item, live, request, uv)
            fetched[name := package.added.name] = package
        elif old := installed_package(live, item.name):
            altered.append(old._replace(grants=item.plugin.allow, enabled=item.plugin.enabled))
            name = old.name
            if item.plugin.allow and not old.has_grants:
                with about("plugins", item.name):
                    raise DshError("it has all your rights", "give it `isolated = true`")
        by_package[name] = item._replace(name=name.removeprefix(PREFIX))
    if len({each.name for each in by_package.values()}) < len(by_package):
        raise DshError("two plugins would have one name", "remove the one that is there first")
    whole = request._replace(altered=altered, removed=live.manifest.added.keys() - by_package)
    goal = goal_of(live.manifest, whole, [*fetched.values()])
    ordered = {name: goal.manifest.added[name] for name in by_package}
    goal = goal._replace(manifest=goal.manifest.with_packages(ordered, goal.manifest.change))
    snapshot, resolved = _built(store, goal, by_package, lock, update)

    # Only a command can take up what an author asks for, since it writes that into dsh.toml.
    added = dict(snapshot.manifest.added)
    for name, item in by_package.items():
        if not (item.is_added or item.name in update.plugins):
            added[name] = added[name]._replace(grants=item.plugin.allow)
    manifest = snapshot.manifest.with_packages(added, snapshot.manifest.change)
    snapshot = snapshot._replace(manifest=manifest)
    if live.manifest.has_converted or manifest.has_converted:
        before = read_locks(live.generation.runtimes_file)
        for name, item in by_package.items():
            if item.source and item.entry:
                with about("plugins", item.name):
                    before[name] = pins.locks_of(
                        snapshot, name, item.entry, before.get(name, {}), uv
                    )
        updated = [name for name, item in by_package.items() if item.name in update.plugins]
        stage_runtimes(snapshot, live, goal, uv, updated, before)
    return Staged(snapshot, goal, resolved, by_package)


def _fetched(item: Item, live: Snapshot, request: Request, uv: Uv) -> Fetched:
    """Get a plugin's wheel. What dsh.toml gives is placed as it would be on a new machine."""
    assert item.source is not None
    spec, pinned, converted = item.source.spec, item.source.pinned, item.source.converted
    old = installed_package(live, item.name)
    if item.is_added:
        package = package_of(pinned, converted, live, live.manifest.added, request, uv)
    else:
        others = {name: each for name, each in live.manifest.added.items() if each != old}
        without = live._replace(manifest=live.manifest.with_packages(others))
        placement = Placement(item.plugin.isolated, item.plugin.allow)
        wanted = Request("", placement=placement, enabled=item.plugin.enabled)
        own = pins.for_here(item.entry.packages).get(spec.name) if item.entry else None
        if own and spec.kind == "index":  # its author's wish is read from this release
            pinned = pinned._replace(specifier=f"=={own.version}")
        with about("plugins", item.name):
            package = package_of(pinned, converted, without, others, wanted, uv)
        is_moved = old and (old.kind, old.indexes[:3]) != (spec.kind, package.added.indexes[:3])
        package = package._replace(is_moved=bool(is_moved and not package.pin))
    location = next(iter(item.source.paths), None) or item.source.shown
    added = package.added._replace(location=location, specifier=spec.specifier)
    return package._replace(added=added._replace(needs=old.needs if old else ()))


def _built(
    store: Transaction, goal: Goal, items: Mapping[str, Item], lock: Lock, update: Update
) -> tuple[Snapshot, Resolved]:
    """Resolve with the lock's versions. They move only for a plugin that is new or was edited."""
    live = store.live
    may_move = any(x.source and (x.source.paths or not x.entry) for x in items.values())
    may_move = may_move or bool([*lock.disagreements()])
    with offering_isolation(live, goal._replace(fetched=_added(goal, items)), store.uv):
        try:
            staged, resolved = build(store, _held(goal, live, items, lock, update, True))
        except Conflict as conflict:
            if not may_move:
                command = store.profile.command("plugin update")
                conflict.hint = f"the versions in {LOCK} do not fit here; to move them: {command}"
                raise
            staged, resolved = build(store, _held(goal, live, items, lock, update, False))
        refuse(staged, problems_of(staged, live, goal.fetched))
    return staged, resolved


def _added(goal: Goal, items: Mapping[str, Item]) -> list[Fetched]:
    return [each for each in goal.fetched if items[each.added.name].is_added]


def _held(
    goal: Goal, live: Snapshot, items: Mapping[str, Item], lock: Lock, update: Update, strict: bool
) -> Goal:
    """Have each environment prefer the lock's releases or, if `strict`, take no others."""
    wanted = dict[str, Wanted]()
    for environment, base in goal.wanted.items():
        own = [items[x] for x in base.requirements]
        installed = live.part(environment).inventory.pins
        free = {*update.packages, *update.plugins}
        locked = _releases([lock.plugins.get(each.name) for each in own], free)
        fixed = _releases([each.entry for each in own], free)
        locked |= fixed
        # An installed release that the lock allows is held, which needs no index.
        wrong = [x for x in fixed.values() if not pins.covers(x, installed.get(x.name))]
        indirect = installed.keys() - base.requirements.keys()
        upgrade = {x.name for x in wrong} & (indirect | {*base.named}) & installed.keys()
        upgrade |= (indirect & {*update.packages}) | ({*base.named} & {*update.plugins})
        excluded = pins.constraints_of(each._replace(marker="") for each in wrong) if strict else []
        wanted[environment] = base._replace(upgrade=upgrade, excluded=excluded, locked=locked)
    return goal._replace(wanted=wanted)


def _releases(entries: Sequence[Entry | None], but: Collection[str]) -> dict[str, Release]:
    releases = pins.for_here(x for entry in reversed(entries) if entry for x in entry.packages)
    return {name: each for name, each in releases.items() if name not in but}


def entries_of(staged: Staged, lock: Lock, update: Update, uv: Uv) -> dict[str, Entry]:
    """Return the staged generation's pins, as the lock has them. What still applies is kept."""
    snapshot, entries = staged.snapshot, {}
    runtimes = read_locks(snapshot.generation.runtimes_file)
    free = {*update.plugins, *update.packages}
    preferred = {x.name: x for e in lock.plugins.values() for x in e.packages if x.name not in free}
    for name, item in staged.items.items():
        added, old = snapshot.manifest.added[name], item.entry
        entry = _identity(item, added.commit, added.isolated)
        if added.format:
            found = pins.runtimes_of(snapshot, name, runtimes.get(name, {}), entry.runtimes)
            entry = entry._replace(runtimes=found)
        elif added.kind != "host" and (
            package := snapshot.holder(name).inventory.packages.get(name)
        ):
            requires = tuple(sorted(package.requires))
            is_same = old and (old.requires, old.isolated) == (requires, added.isolated)
            packages = pins.packages_of(snapshot, name, old if is_same else None, preferred, uv)
            entry = entry._replace(requires=requires, packages=packages)
        entries[item.name] = entry
    return entries


def _identity(item: Item, commit: str, isolated: bool) -> Entry:
    source, plugin = item.source, item.plugin
    if source is None:
        assert item.entry is not None
        return item.entry
    entry = Entry(as_locked(plugin.source), tuple(plugin.indexes), isolated)._replace(
        dependencies=dependencies_of(item), runtimes=item.entry.runtimes if item.entry else {}
    )
    if source.spec.kind == "path":
        return entry
    entry = entry._replace(
        commit=commit, catalog_commit=source.catalog_commit, sha256=source.sha256
    )
    if converted := source.converted:
        return entry._replace(format=converted.format, version=converted.release)
    return entry._replace(format=PYTHON if source.spec.kind == "git" else "")
