"""The changes that `dsh plugin` makes: each says which packages are wanted."""

from __future__ import annotations

import os
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from dsh.core.errors import DshError
from dsh.plugin_manager import indexes
from dsh.plugin_manager.apply import Change, switch_to
from dsh.plugin_manager.fitness import graph_of
from dsh.plugin_manager.lockfile import Pins
from dsh.plugin_manager.outcome import Outcome
from dsh.plugin_manager.queries import known
from dsh.plugin_manager.resolver import Wanted, resolve
from dsh.plugin_manager.sources import fetch
from dsh.plugin_manager.specs import Spec
from dsh.plugin_manager.staging import stage
from dsh.plugin_manager.uv import progress
from dsh.profiles.manifest import Indexes, Manifest, Requirement
from dsh.profiles.package import normalized
from dsh.profiles.snapshot import Snapshot


def add(change: Change, specs: Sequence[Spec], *, disabled: bool = False) -> Outcome:
    wanted = want(change, specs, disabled=disabled)
    return _apply(change, wanted, f"add {' '.join([*wanted.named, *wanted.built])}")


def update(change: Change, names: Sequence[str]) -> Outcome:
    live = change.live
    chosen = [known(live, name, indirect=True) for name in names]
    direct = [each for n, each in live.manifest.requirements.items() if n in chosen or not names]
    lost = {each.name: error for each in direct if (error := _lost_source(live, each))}
    if lost and names:
        raise next(iter(lost.values()))
    found = (each for each in direct if each.name not in lost)
    wanted = want(
        change, [Spec(r.kind, r.name, tuple(r.extras), r.specifier, r.location) for r in found]
    )
    everything = live.inventory.pins.keys() - live.manifest.requirements.keys()
    upgrade = {*wanted.named, *(everything & {*chosen} if names else everything)}
    outcome = _apply(change, wanted._replace(upgrade=upgrade), " ".join(["update", *chosen]))
    return outcome._replace(warnings=[*lost.values(), *outcome.warnings])


def remove(change: Change, names: Sequence[str]) -> Outcome:
    live = change.live
    chosen = [known(live, name) for name in names if not _just_removed(live, name)]
    remaining = {n: each for n, each in live.manifest.requirements.items() if n not in chosen}
    needed = {
        e.name for e in graph_of(remaining.values(), live.host, live.inventory.packages).edges
    }
    pins = {name: pin for name, pin in live.inventory.pins.items() if name in needed}
    outcome = switch_to(change, Manifest(remaining, f"remove {' '.join(chosen)}"), pins)
    stays = [f"~ {name} stays as a dependency, with no rows" for name in chosen if name in pins]
    return outcome._replace(lines=[*outcome.lines, *stays])


def set_enabled(change: Change, names: Sequence[str], enabled: bool) -> Outcome:
    live = change.live
    requirements = dict(live.manifest.requirements)
    chosen = [known(live, name) for name in names]
    for name in chosen:
        if not enabled and live.package(name) and not live.has_bundle(name):
            raise DshError(
                f"{name} declares no dsh.bundle, so it has no layer to disable",
                f"set `disabled: true` on the row that mounts it, in {live.profile.patch_file}",
            )
        requirements[name] = requirements[name]._replace(enabled=enabled)
    label = f"{'enable' if enabled else 'disable'} {' '.join(chosen)}"
    return switch_to(change, Manifest(requirements, label), live.inventory.pins)


def want(change: Change, specs: Sequence[Spec], *, disabled: bool = False) -> Wanted:
    """Build what the specs name, and put them among the profile's requirements."""
    live = change.live
    requirements = dict(live.manifest.requirements)
    built: Pins = {}
    named: list[str] = []
    for spec in specs:
        name, commit = spec.name, ""
        if spec.kind != "index":
            old = requirements.get(name)
            recalled = indexes.combine(change.uv.indexes, [old.indexes] if old else [])
            pin, commit = fetch(spec, live.profile, live.host, change.uv._replace(indexes=recalled))
            name = pin["name"]
            if name in live.host.packages:
                message = f"{name} is part of the host, and a profile cannot have another copy"
                raise DshError(message, "to change it, reinstall dsh")
            fits = SpecifierSet(spec.specifier).contains(pin["version"], prereleases=True)
            if spec.kind == "host" and not fits:
                message = f"this dsh carries {name} {pin['version']}, not {spec.specifier}"
                raise DshError(message, "leave the version out, or add another build by its path")
        if name in built or name in named:
            raise DshError(f"{name} is given twice", "name each package once")
        if spec.kind == "index":
            named.append(name)
        else:
            built[name] = pin
        old = requirements.get(name)
        requirements[name] = Requirement(
            name,
            spec.kind,
            spec.extras,
            spec.specifier,
            indexes.public(spec.location) if spec.kind in ("git", "url") else spec.location,
            commit,
            indexes.to_remember(change.uv.indexes, old.indexes if old else Indexes()),
            not disabled and (old is None or old.enabled),
        )
    return Wanted(requirements, built, named)


def try_on(change: Change, wanted: Wanted) -> tuple[Snapshot, list[DshError]]:
    """Resolve and build a generation that the profile will not switch to."""
    pins = resolve(change.live, wanted, change.uv)
    return stage(change.transaction, change.live, Manifest(dict(wanted.requirements)), pins)


def _lost_source(live: Snapshot, each: Requirement) -> DshError | None:
    if each.kind not in ("path", "editable") or os.path.exists(each.location):
        return None
    why = f"{each.location} is gone" if each.location else "it came as a wheel in an import"
    hint = f"to give it one: {live.profile.command('plugin add SPEC')}"
    return DshError(f"{each.name} has no source to update from: {why}", hint)


def _just_removed(live: Snapshot, given: str) -> bool:
    """A command that was killed after its switch can be repeated."""
    verb, *names = live.manifest.change.split()
    return verb == "remove" and normalized(given) in names


def _apply(change: Change, wanted: Wanted, label: str) -> Outcome:
    progress("Resolving")
    uv = change.uv._replace(preload=("dsh.profiles.scan", "email.parser", "email.policy"))
    pins = resolve(change.live, wanted, uv)
    return switch_to(change, Manifest(dict(wanted.requirements), label), pins)
