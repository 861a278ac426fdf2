"""Answer questions about a profile's packages, without importing any of them."""

from typing import Any

from dsh.core.errors import DshError, did_you_mean
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import HOST_NAME, full_name, normalized, short_name


def known(live: Snapshot, given: str, *, indirect: bool = False) -> str:
    """Find the added package, or with `indirect` also the dependency, that a typed name means."""
    added, profile = live.manifest.added, live.profile
    name = full_name(normalized(given), added)
    is_pinned = any(name in part.inventory.pins for part in live.parts())
    if name in added or (indirect and is_pinned):
        return name
    if name in live.host.dsh.bundles or name in live.host.packages:
        hint = f"to turn off one of its rows, set `disabled: true` on it in {profile.patch_file}"
        raise DshError(f"{name} is part of dsh itself", hint)
    if is_pinned:
        message = f"{name} was not added to the profile; another package needs it"
        raise DshError(message, f"see which: {profile.command(f'plugin why {name}')}")
    raise DshError(
        f"{profile.title} has no package {given!r}" + did_you_mean(name, map(short_name, added)),
        f"see what it has: {profile.command('plugin list')}",
    )


def summary(live: Snapshot, name: str) -> dict[str, Any]:
    live = live.holder(name)
    requirement, package = live.manifest.requirements.get(name), live.package(name)
    return {
        "name": short_name(name, live.manifest.requirements),
        "version": package.version if package else live.inventory.pins.get(name, {}).get("version"),
        "source": requirement.source if requirement else "a dependency",
        "bundle": live.has_bundle(name),
        "enabled": requirement is not None and requirement.enabled,
        "isolated": bool(live.generation.isolated),
        "grants": list(requirement.grants) if requirement else [],
    }


def _where(live: Snapshot, name: str) -> Snapshot:
    """Find the environment that has a package. Of several, the shared one comes first."""
    if name in live.isolated or live.package(name):
        return live.holder(name)
    return next((part for part in live.parts() if name in part.inventory.pins), live)


def details(live: Snapshot, given: str) -> dict[str, Any]:
    from dsh.profiles.patches.layers import layers_of

    name = known(live, given, indirect=True)
    live = _where(live, name)
    requirement, package = live.manifest.requirements.get(name), live.package(name)
    every = layers_of(live, name)
    layers = [layer for layer in every if layer.package == name]
    operations = [each for layer in layers for each in layer.operations]
    errors = (layer.error.message for layer in layers if layer.error)
    optional = {
        "location": requirement and requirement.catalog and requirement.location,
        "commit": requirement and requirement.commit,
        "includes": [layer.package for layer in every if layer.package != name],
        "commands": package and not live.generation.isolated and list(package.commands),
        "asks_for": requirement and [x for x in requirement.needs if x not in requirement.grants],
        **(_conversion(live, requirement) if requirement and requirement.format else {}),
        "problem": live.inventory.unfit.get(name) or next(errors, None),
    }
    converted = requirement if requirement and requirement.format else None
    return {
        **summary(live, name),
        **({"confined": "all" not in converted.in_force} if converted else {}),
        **_source(live, name),
        "rows": [each.id for each in operations if "name" in each.fields and not each.replace],
        "changes": [each.id for each in operations if "name" not in each.fields or each.replace],
        "plugins": list(package.plugins) if package else [],
        "requires": package.requires if package else [],
        **{key: value for key, value in optional.items() if value},
    }


def _conversion(live: Snapshot, added: AddedPackage) -> dict[str, Any]:
    from dsh.plugin_manager.fetch.formats.account import account_of
    from dsh.plugin_manager.runtime_changes import pin_account

    about: dict[str, Any] = {"format": added.format, "package": added.name}
    if account := account_of(live, added.name):
        about |= account._asdict() | {"title": None}
        pins = pin_account(live, added.name)
        left_out = [f"{each.what}: {each.why}" for each in account.left_out]
        return about | pins | {"left_out": [*left_out, *pins["left_out"]]}
    return about


def _source(live: Snapshot, name: str) -> dict[str, Any]:
    """Give the index's URL, where `plugin list` only says "index", and who needs a dependency."""
    from dsh.core.secrets import public
    from dsh.plugin_manager.resolve.indexes import Provenance
    from dsh.plugin_manager.resolve.wheels import artifacts

    provenance, requirement = Provenance(live), live.manifest.requirements.get(name)
    file = next(artifacts(live.inventory.pins.get(name, {})), {})
    if requirement and requirement.kind != "index":
        source = requirement.source
    elif name in live.host.first_party:
        source = "bundled with dsh"
    else:
        source = str(provenance.origin(name) or public(file.get("url", "")) or "a kept wheel")
    needing = [short_name(each.name, live.manifest.added) for each in provenance.owners(name)]
    users = {} if requirement else {"needed_by": needing}
    return {"source": source, **users}


def reasons(live: Snapshot, given: str) -> dict[str, Any]:
    """The shortest chain from each direct requirement, and from dsh, that leads to a package."""
    from dsh.profiles.metadata import walk

    name = full_name(normalized(given), live.manifest.added)
    live = _where(live, name)
    package = live.package(name)
    if package is None:
        raise DshError(
            f"neither the profile nor the host has a package {given!r}"
            + did_you_mean(name, [*live.inventory.packages, *live.host.packages]),
            f"see what was added: {live.profile.command('plugin list')}",
        )
    chains = []
    # What a plugin reaches only through dsh is told once, in dsh's own chain.
    beside_dsh = {**live.inventory.packages, **live.host.packages}
    del beside_dsh[HOST_NAME]
    walks = [walk([each.line], beside_dsh.get) for each in live.manifest.requirements.values()]
    for edges in (*walks, walk([HOST_NAME], live.package)):
        paths: dict[str | None, list[str]] = {None: []}
        for edge in edges:
            paths.setdefault(edge.name, [*paths[edge.parent], edge.line.partition(";")[0].strip()])
        chains += [paths[name]] if name in paths else []
    supplier = "host" if name in live.host.packages else "profile"
    supplier = f"isolated plugin {owner}" if (owner := live.generation.isolated) else supplier
    name, added = short_name(name, live.manifest.added), live.manifest.added
    chains = [[short_name(each, added) for each in chain] for chain in chains]
    return {"name": name, "version": package.version, "supplier": supplier, "chains": chains}
