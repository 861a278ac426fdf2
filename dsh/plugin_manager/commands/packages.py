"""The changes that `dsh plugin` makes: each says which packages are wanted."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import partial

from dsh.core.errors import DshError
from dsh.plugin_manager.change.apply import Change, apply, resolve_and_apply
from dsh.plugin_manager.change.summary import Outcome
from dsh.plugin_manager.commands.placing import AS_IT_IS, FitsIsolated, Placement, isolate, place
from dsh.plugin_manager.commands.queries import known
from dsh.plugin_manager.commands.wanting import want
from dsh.plugin_manager.install import indexes
from dsh.plugin_manager.resolve.listings import spec_of
from dsh.plugin_manager.resolve.provenance import Provenance
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.specs import Spec
from dsh.plugin_manager.resolve.wanted import Wanted
from dsh.profiles.generation.manifest import AddedPackage
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.metadata.converted import full_name
from dsh.profiles.metadata.package import normalized
from dsh.profiles.patches.layers import layers_of


def add(
    change: Change,
    specs: Sequence[Spec],
    *,
    disabled: bool = False,
    placement: Placement = AS_IT_IS,
) -> Outcome:
    wanted = want(change, specs, disabled=disabled, placement=placement)
    label = f"add {' '.join([*wanted.named, *wanted.built])}"
    outcome, warnings = place(change, wanted, placement, partial(resolve_and_apply, label=label))
    return outcome._replace(warnings=[*warnings, *outcome.warnings])


def update(change: Change, names: Sequence[str]) -> Outcome:
    live = change.live
    chosen = [known(live, name, indirect=True) for name in names]
    isolated, warnings = dict(live.manifest.isolated), list[DshError]()
    for name in live.isolated:
        part = live.part(name)
        own = [each for each in chosen if each == name or _is_dependency(live, part, each)]
        if own or not names:
            wanted, lost = _updated(change._replace(live=part), own, not names)
            isolated[name], more = isolate(change, part, wanted, own)
            warnings += [*lost, *more]
    own = [x for x in chosen if x in live.manifest.requirements or x in live.inventory.pins]
    wanted, lost = _updated(change, own, not names)
    wanted = wanted._replace(requirements={**wanted.requirements, **isolated})
    finish = partial(resolve_and_apply, label=" ".join(["update", *chosen]), asked=own)
    try:
        outcome, _ = place(change, wanted, AS_IT_IS, finish)
    except FitsIsolated as conflict:
        specs = (word for each in conflict.packages for word in each.spec)
        words = ["plugin", "add", *conflict.options, *specs]
        conflict.offer(live.profile.command(shlex.join(words)))
        raise
    return outcome._replace(warnings=[*warnings, *lost, *outcome.warnings])


def _is_dependency(live: Snapshot, part: Snapshot, name: str) -> bool:
    return name in part.inventory.pins and name not in live.manifest.added


def _updated(change: Change, chosen: list[str], everything: bool) -> tuple[Wanted, list[DshError]]:
    """What an update wants of one environment, and why some packages must stay as they are."""
    live, requirements = change.live, change.live.manifest.requirements
    direct = [each for name, each in requirements.items() if name in chosen or everything]
    indirect = live.inventory.pins.keys() - requirements.keys()
    indirect = indirect if everything else indirect & {*chosen}
    provenance = Provenance(live)
    if everything:
        given = provenance.for_all(change.uv.given)
    else:
        given = indexes.without_reminders(change.uv.given, [each.indexes for each in direct])
    moved = provenance.moved_by(given, chosen or [each.name for each in direct])
    concerned = [*(each.name for each in direct), *sorted(indirect)]
    lost = {n: e for n in concerned if n not in moved and (e := provenance.lost_source(n))}
    specs = []
    for each in (each for each in direct if each.name not in lost):
        try:
            specs.append(spec_of(each, live.profile.home, live.host))
        except DshError as error:
            lost[each.name] = error
    if lost and not everything:
        raise next(iter(lost.values()))
    wanted = want(change, specs, given=given)
    return wanted._replace(upgrade={*wanted.named, *indirect}, moved=moved), [*lost.values()]


def remove(change: Change, names: Sequence[str]) -> Outcome:
    live = change.live
    chosen = [known(live, name) for name in names if not _just_removed(live, name)]
    remaining = {name: each for name, each in live.manifest.added.items() if name not in chosen}
    manifest = live.manifest.with_packages(remaining, f"remove {' '.join(chosen)}")
    graph = graph_of(manifest.requirements.values(), live.host, live.inventory.packages)
    needed = {edge.name for edge in graph.edges}
    pins = {name: pin for name, pin in live.inventory.pins.items() if name in needed}
    outcome = apply(change, manifest, pins)
    included = _included(live, remaining)
    stays = [
        f"~ {name} stays as a dependency, {included.get(name, 'with no rows')}"
        for name in chosen
        if name in pins
    ]
    return outcome._replace(lines=[*outcome.lines, *stays])


def set_enabled(change: Change, names: Sequence[str], enabled: bool) -> Outcome:
    live = change.live
    added = dict(live.manifest.added)
    chosen = [known(live, name) for name in names]
    for name in chosen:
        package = live.holder(name).package(name)
        if not enabled and package and not (live.has_bundle(name) or package.for_llm):
            raise DshError(
                f"{name} declares no dsh.bundle, so it has no layer to disable",
                f"set `disabled: true` on the row that mounts it, in {live.profile.patch_file}",
            )
        added[name] = added[name]._replace(enabled=enabled)
    label = f"{'enable' if enabled else 'disable'} {' '.join(chosen)}"
    outcome = apply(change, live.manifest.with_packages(added, label), live.inventory.pins)
    included = {} if enabled else _included(live, added)
    stays = [f"~ {name} stays in use, {included[name]}" for name in chosen if name in included]
    return outcome._replace(lines=[*outcome.lines, *stays])


def _included(live: Snapshot, added: dict[str, AddedPackage]) -> dict[str | None, str]:
    layers = layers_of(live, *(name for name, each in added.items() if each.enabled))
    return {layer.package: f"with its rows, since {layer.root} includes it" for layer in layers}


def _just_removed(live: Snapshot, given: str) -> bool:
    """A command that was killed after its switch can be repeated."""
    verb, *names = live.manifest.change.split()
    return verb == "remove" and full_name(normalized(given), names) in names
