"""Step 2 of a change: build what the specs name, and say which packages are then wanted."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet

from dsh.core.errors import DshError
from dsh.core.terminal import warn
from dsh.plugin_manager.change.apply import Change
from dsh.plugin_manager.change.choosing import resolve_and_build
from dsh.plugin_manager.change.staging import stage
from dsh.plugin_manager.commands.placing import AS_IT_IS, Placement
from dsh.plugin_manager.formats.address import parse_address
from dsh.plugin_manager.install import indexes
from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.resolve.converting import convert
from dsh.plugin_manager.resolve.listings import looked_up
from dsh.plugin_manager.resolve.provenance import Provenance
from dsh.plugin_manager.resolve.sources import fetch, project_name
from dsh.plugin_manager.resolve.specs import Spec, reserved
from dsh.plugin_manager.resolve.wanted import Wanted
from dsh.profiles.generation.manifest import AddedPackage, Indexes
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.metadata.converted import is_converted
from dsh.profiles.metadata.package import normalized


def want(
    change: Change,
    specs: Sequence[Spec],
    *,
    disabled: bool = False,
    given: Indexes | None = None,
    placement: Placement = AS_IT_IS,
) -> Wanted:
    """Its `requirements` are all the profile's, isolated or not: `place` parts them."""
    live, given = change.live, given or change.uv.given
    requirements = dict(live.manifest.added)

    def source(name: str) -> Indexes:
        return indexes.overridden(Provenance(live.holder(name)).source(name), given)

    built: Pins = {}
    named: list[str] = []
    for spec in (looked_up(each, live.profile.home, live.host) for each in specs):
        name, commit, format = spec.name, "", ""
        if converted := convert(spec, live.profile, change.uv, requirements):
            pin, commit, format = converted
            name = pin["name"]
        elif spec.kind != "index":
            expected = placement.of(_expected(spec, requirements), requirements)
            uv = change.uv._replace(indexes=source(name)).granting(expected)
            pin, commit = fetch(spec, live.profile, live.host, uv)
            name = pin["name"]
            if is_converted(name):
                raise reserved(name)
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
        added = AddedPackage(
            name,
            spec.kind,
            spec.extras,
            spec.specifier,
            indexes.public(spec.location) if spec.kind in ("git", "url") else spec.location,
            commit,
            source(name),
            not disabled and (old is None or old.enabled),
            format,
            spec.catalog,
        )
        requirements[name] = placement.of(added, requirements)
    # One that was added by its path or URL is now asked of an index.
    before = live.manifest.added
    was_built = [name for name in named if name in before and before[name].kind != "index"]
    parted = [name for part in live.parts() for name in _parted(part, given, named)]
    moved = {name: source(name) for name in (*was_built, *parted) if name in named}
    return Wanted(requirements, built, named, moved=moved)


def _parted(part: Snapshot, given: Indexes, named: list[str]) -> Collection[str]:
    name = part.generation.isolated
    own = [each for each in named if each == name or not (name or each in part.isolated)]
    return Provenance(part).moved_by(given, own).keys() & own


def _expected(spec: Spec, added: Mapping[str, AddedPackage]) -> AddedPackage:
    """Which package a spec is, as far as that can be told before it is built.

    Failing that, it counts as an isolated one whose name it bears, so that no script of it runs.
    """
    place = _place(spec.location)
    same = (name for name, x in added.items() if x.location and _place(x.location) == place)
    last = normalized(re.sub(r"(-v?\d.*|\.tar\.gz|\.tgz|\.zip)$", "", Path(place).name))
    alike = last if last in added and added[last].isolated else ""
    name = spec.name or project_name(Path(spec.location)) or next(same, alike)
    return AddedPackage(name, spec.kind)


def _place(location: str) -> str:
    """The same for each ref of a repository."""
    if location.startswith("git+"):
        with suppress(DshError):
            address = parse_address(indexes.public(location))
            return f"{address.url.rstrip('/').removesuffix('.git')}/{address.subdirectory}"
    return indexes.public(location).partition("#")[0]


def try_on(change: Change, wanted: Wanted) -> tuple[Snapshot, list[DshError]]:
    """Resolve and build a generation that the profile will not switch to."""
    live, manifest = change.live, change.live.manifest.with_packages(wanted.added)
    built, _, warnings = resolve_and_build(
        live, wanted, change.uv, lambda pins: stage(change.transaction, live, manifest, pins)
    )
    change.inspect(*built)
    for warning in warnings:
        warn(warning.message, warning.hint)
    return built
