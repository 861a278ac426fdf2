"""`profile import --check`: how a profile differs from an export. Nothing is built or written."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from dsh.plugin_manager.commands.sharing.export import portable
from dsh.plugin_manager.commands.sharing.exported import Export, read_export
from dsh.plugin_manager.config_diff import set_differences, shown
from dsh.plugin_manager.resolve.indexes import locations
from dsh.plugin_manager.resolve.wheels import fingerprints, is_installable, read_lock
from dsh.plugin_manager.store.user_files import PATCH, merge, own_content, recorded
from dsh.profiles.generation import Generation, LockEntry, Pins
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.host_scan import scan_host
from dsh.profiles.manifest import AddedPackage, Manifest, read_manifest
from dsh.profiles.packages import short_name
from dsh.profiles.patches.parse import read_patch
from dsh.profiles.patches.values import UNSET, dotted
from dsh.profiles.pointer import read_pointer


class Drift(NamedTuple):
    kind: Literal["profile", "package", "requirement", "order", "set", "file"]
    name: str
    here: str | None
    """None if the profile lacks it."""
    export: str | None

    def __str__(self) -> str:
        here, export = (each or "none" for each in (self.here, self.export))
        return f"{self.kind} {self.name}: {here} here, {export} in the export"


def drift_of(profile: Profile, directory: Path) -> list[Drift]:
    export = read_export(directory)
    if not profile.exists():
        return [Drift("profile", profile.name, None, "one")]
    live = Generation.of(profile, read_pointer(profile).live)
    manifest, host = read_manifest(live.manifest_file), scan_host()
    packages = []
    for name in dict.fromkeys([*manifest.environments, *export.manifest.environments]):
        here = there = Manifest({}), Pins()
        if name in manifest.environments:
            here = manifest.part(name), read_lock(live.part(name).lock_file)
        if name in export.pins:
            there = export.manifest.part(name), export.pins[name]
        found = package_drift(host.lending(()) if name else host, here, there)
        packages += [
            x._replace(name=f"{x.name} (isolated, for {name})") if name else x for x in found
        ]
    return [
        *packages,
        *_set_values(manifest, export.manifest),
        *_files(profile, manifest, export),
    ]


def package_drift(
    host: Host, here: tuple[Manifest, Pins], export: tuple[Manifest, Pins]
) -> Iterator[Drift]:
    (ours, our_pins), (theirs, their_pins) = ((x.requirements, pins) for x, pins in (here, export))
    # A dependency that only this profile has is one that the export's host supplied.
    for name in sorted({*ours, *theirs, *their_pins} - host.packages.keys()):
        shown = short_name(name, {*ours, *theirs})
        mine, other = our_pins.get(name, {}), their_pins.get(name, {})
        versions = (
            mine.get("version", "one") if mine else None,
            other.get("version", "one") if other else None,
        )
        is_hosts = name in host.first_party and (name not in theirs or theirs[name].kind == "host")
        if name in ours and ours[name].kind == "editable":
            yield Drift("package", shown, ours[name].source, versions[1])
        elif versions[0] != versions[1] and not (is_hosts and mine and other):
            yield Drift("package", shown, *versions)
        elif not is_hosts and _is_another_build(mine, other):
            yield Drift("package", shown, versions[0], "another build")
        elif ours.get(name) != theirs.get(name):
            was = _as_added(portable(ours[name], mine)) if name in ours else None
            if was != (now := _as_added(theirs[name]) if name in theirs else None):
                yield Drift("requirement", shown, was, now)
    orders = [[name for name in x if name in ours and name in theirs] for x in (ours, theirs)]
    if orders[0] != orders[1]:
        yield Drift("order", "of bundles", " ".join(orders[0]), " ".join(orders[1]))


def _is_another_build(ours: LockEntry, theirs: LockEntry) -> bool:
    mine, other = fingerprints(ours), fingerprints(theirs)
    # Files that were made for another Python cannot be the same.
    return bool(other) and mine.isdisjoint(other) and is_installable(theirs)


def _as_added(each: AddedPackage) -> str:
    indexes = each.indexes
    notes = [*["disabled"] * (not each.enabled), each.location, *locations(indexes)]
    notes += [f"allowed {grant}" for grant in sorted(each.grants)]
    notes += [indexes.prerelease and f"prerelease {indexes.prerelease}"]
    notes += [indexes.exclude_newer and f"exclude-newer {indexes.exclude_newer}"]
    return each.line + (f" ({', '.join(filter(None, notes))})" if any(notes) else "")


def _set_values(ours: Manifest, theirs: Manifest) -> Iterator[Drift]:
    for row, key, *values in set_differences(ours.config, theirs.config):
        here, export = (None if each is UNSET else shown(each, key) for each in values)
        yield Drift("set", dotted((row, *key)), here, export)


def _files(profile: Profile, manifest: Manifest, export: Export) -> Iterator[Drift]:
    base = recorded(profile, manifest.imported) or {}
    merged = merge(profile, base, export.files)
    for name in sorted({*merged.changes, *merged.edited, *merged.conflicts}):
        if name not in merged.changes:
            here: str | None = "edited"
        else:
            here = "as imported" if own_content(profile, name) is not None else None
        state = (
            "new"
            if name not in base
            else "unchanged"
            if base[name] == export.files.get(name)
            else "changed"
        )
        yield Drift("file", name, here, state if name in export.files else None)
    if PATCH not in {*base, *export.files} and _has_rows(profile):
        yield Drift("file", PATCH, "edited", None)


def _has_rows(profile: Profile) -> bool:
    return profile.patch_file.exists() and bool(read_patch(profile.patch_file))
