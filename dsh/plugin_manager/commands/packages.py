"""`dsh plugin update`, `remove`, `enable`, `disable`, `allow` and `revoke`, each as a request.

`add` needs no code here: its specs and options are a request already.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from dsh.core.errors import DshError, did_you_mean
from dsh.plugin_manager.change import apply
from dsh.plugin_manager.commands.queries import known
from dsh.plugin_manager.fetch.placement import FitsIsolated
from dsh.plugin_manager.fetch.specs import spec_of
from dsh.plugin_manager.request import Placement, Request, Spec, Wanted
from dsh.plugin_manager.resolve.indexes import Provenance, without_reminders
from dsh.plugin_manager.store.transaction import Transaction
from dsh.plugin_manager.summary import Outcome
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage, Indexes
from dsh.profiles.packages import full_name, normalized, short_name
from dsh.profiles.patches.layers import layers_of


def update(store: Transaction, request: Request) -> Outcome:
    """Update the packages that the request names or, if it names none, all."""
    request, warnings = update_request(store, request)
    try:
        outcome = apply(store, request)
    except FitsIsolated as conflict:
        words = (word for each in conflict.packages for word in each.spec)
        conflict.offer(
            store.profile.command(shlex.join(["plugin", "add", *conflict.options, *words]))
        )
        raise
    return outcome.with_more(warnings=warnings)


def update_request(store: Transaction, request: Request) -> tuple[Request, list[DshError]]:
    """Fill in what to fetch and resolve again. Also says why some packages cannot be."""
    store.find_origins()
    live, specs, updates, warnings = store.live, list[Spec](), {}, list[DshError]()
    names = [known(live, name, indirect=True) for name in request.names or ()]
    for part in live.parts():
        # A plugin's name means the plugin, not another environment's dependency of that name.
        dependencies = part.inventory.pins.keys() - live.manifest.added.keys()
        own = [x for x in names if x in part.manifest.requirements or x in dependencies]
        if own or not names:
            more, wanted, lost = _update_of(part, own, store.uv.given)
            specs, updates[part.generation.isolated] = [*specs, *more], wanted
            warnings += lost
    return request._replace(names=names, specs=specs, updates=updates), warnings


def _update_of(
    part: Snapshot, names: list[str], given: Indexes
) -> tuple[list[Spec], Wanted, list[DshError]]:
    """What to fetch and resolve again in one environment, and why some packages cannot be."""
    requirements, provenance = part.manifest.requirements, Provenance(part)
    direct = [each for name, each in requirements.items() if name in names or not names]
    indirect = (part.inventory.pins.keys() - requirements.keys()) & {
        *(names or part.inventory.pins)
    }
    if names:
        given = without_reminders(given, [each.indexes for each in direct])
    else:
        given = provenance.for_all(given)
    moved = provenance.moved_by(given, names or [each.name for each in direct])
    concerned = [*(each.name for each in direct), *sorted(indirect)]
    lost = {n: error for n in concerned if n not in moved and (error := provenance.lost_source(n))}
    specs = []
    for each in (each for each in direct if each.name not in lost):
        try:
            specs.append(spec_of(each, part.profile.home, part.host)._replace(given=given))
        except DshError as error:
            lost[each.name] = error
    if lost and names:
        raise next(iter(lost.values()))
    upgrade = {*(spec.name for spec in specs if spec.kind == "index"), *indirect}
    return specs, Wanted(upgrade=upgrade, moved=moved, asked=names), [*lost.values()]


def remove(store: Transaction, given: Sequence[str], yes: bool) -> Outcome:
    live = store.live
    names = [known(live, name) for name in given if not _just_removed(live, name)]
    outcome = apply(store, Request("remove", names, removed=names, yes=yes))
    included = _included(live, {n: x for n, x in live.manifest.added.items() if n not in names})
    gone = {each.name for each in outcome.packages if each.new is None}
    return outcome.with_more(
        f"~ {name} stays as a dependency, {included.get(name, 'with no rows')}"
        for name in names
        if name in live.inventory.pins and short_name(name, live.inventory.pins) not in gone
    )


def set_enabled(store: Transaction, given: Sequence[str], enabled: bool, yes: bool) -> Outcome:
    live = store.live
    names = [known(live, name) for name in given]
    for name in () if enabled else names:
        package = live.holder(name).package(name)
        if package and not (live.has_bundle(name) or package.for_llm):
            raise DshError(
                f"{name} declares no dsh.bundle, so it has no layer to disable",
                f"set `disabled: true` on the row that mounts it, in {live.profile.patch_file}",
            )
    altered = {name: live.manifest.added[name]._replace(enabled=enabled) for name in names}
    verb = "enable" if enabled else "disable"
    outcome = apply(store, Request(verb, names, altered=[*altered.values()], yes=yes))
    included = {} if enabled else _included(live, {**live.manifest.added, **altered})
    return outcome.with_more(f"~ {x} stays in use, {included[x]}" for x in names if x in included)


def allow(store: Transaction, name: str, grants: Sequence[str], yes: bool) -> Outcome:
    added = _with_grants(store.live, name)
    held = store.live.manifest.added[added.name].grants  # what 0.2.0 added keeps no `all` unasked
    altered = added._replace(grants=tuple(dict.fromkeys([*held, *grants])))
    typed = Placement(True, grants)
    return apply(store, Request("allow", [added.name], placement=typed, altered=[altered], yes=yes))


def revoke(store: Transaction, name: str, grants: Sequence[str], yes: bool) -> Outcome:
    added = _with_grants(store.live, name)
    shown = short_name(added.name, store.live.manifest.added)
    for grant in (each for each in grants if each not in added.grants):
        raise DshError(
            f"{shown} has no grant {grant!r}{did_you_mean(grant, added.grants)}",
            f"its grants: {', '.join(added.grants) or 'none'}",
        )
    altered = added._replace(grants=tuple(each for each in added.grants if each not in grants))
    outcome = apply(store, Request("revoke", [added.name], altered=[altered], yes=yes))
    if "all" not in altered.grants:
        return outcome
    command = store.profile.command(f"plugin revoke {shown} all")
    return outcome.with_more(warnings=[DshError(f"{shown} still runs unconfined", command)])


def _with_grants(live: Snapshot, given: str) -> AddedPackage:
    added = live.manifest.added[known(live, given)]
    if added.format:
        return added._replace(confined=True, grants=tuple(added.in_force))
    if not added.isolated:
        command = live.profile.command(shlex.join(["plugin", "add", "--isolated", *added.spec]))
        raise DshError(
            f"{added.name} is not isolated, so it has no grants", f"isolate it: {command}"
        )
    return added


def _included(live: Snapshot, added: dict[str, AddedPackage]) -> dict[str | None, str]:
    layers = layers_of(live, *(name for name, each in added.items() if each.enabled))
    return {layer.package: f"with its rows, since {layer.root} includes it" for layer in layers}


def _just_removed(live: Snapshot, given: str) -> bool:
    """A command that was killed after its switch can be repeated."""
    verb, *names = live.manifest.change.split()
    return verb == "remove" and full_name(normalized(given), names) in names
