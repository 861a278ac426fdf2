"""`profile import`: give a profile the packages, the set values and the patch of an export."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from dsh.core.errors import DshError
from dsh.isolated.grants import allows
from dsh.plugin_manager.change import try_and_commit
from dsh.plugin_manager.commands.sharing.directory import Export, exported_file, read_export
from dsh.plugin_manager.commands.sharing.export import portable
from dsh.plugin_manager.config_diff import set_differences, shown
from dsh.plugin_manager.consent import granting, new_grants, require_consent
from dsh.plugin_manager.request import Request
from dsh.plugin_manager.resolve.indexes import locations, recorded_origin
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    fingerprints,
    is_installable,
    keep,
    read_lock,
)
from dsh.plugin_manager.store.environments import derive
from dsh.plugin_manager.store.problems import problems_of, refuse
from dsh.plugin_manager.store.transaction import Transaction
from dsh.plugin_manager.store.user_files import (
    PATCH,
    FileUpdate,
    own_content,
    pending_file_update,
    plan_file_update,
    read_record,
    write_record,
)
from dsh.plugin_manager.summary import NOTHING, Outcome
from dsh.profiles.generation import Generation, LockEntry, Pins, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.host_scan import scan_host
from dsh.profiles.manifest import AddedPackage, Manifest, read_manifest
from dsh.profiles.packages import short_name
from dsh.profiles.patches.parse import read_patch
from dsh.profiles.patches.values import UNSET, dotted
from dsh.profiles.pointer import read_pointer


def import_profile(transaction: Transaction, directory: Path, yes: bool) -> Outcome:
    profile, export, live = transaction.profile, read_export(directory), transaction.live
    source = target = live.manifest.imported
    base = read_record(profile, source) or {}
    merged = plan_file_update(profile, base, export.files)
    edits = _about_edits(profile, merged, export.directory)
    pins = {
        name: as_built_here(live.holder(name), kept_pins(profile, export.directory, each))
        for name, each in export.pins.items()
    }
    if has_already(live, export.manifest, pins) and not merged.changes:
        if export.files != base:
            write_record(profile, source, export.files)
        transaction.publish()
        return NOTHING._replace(warnings=edits)

    # Before anything is installed, since that is when build scripts run.
    asked = new_grants(live.manifest, export.manifest)
    builds = [granting(name, grant) for name, grant in asked if allows([grant], "build")]
    require_consent(profile, builds, yes)
    if export.files != base or merged.changes:
        target = transaction.pointer.last + 1
        write_record(profile, target, export.files)
    blank = transaction.blank(export.manifest._replace(imported=target))
    staged = derive(blank, pins, live, transaction.uv)
    refuse(staged, _problems(staged, pins))
    with pending_file_update(profile, source, target, merged) as patch:
        staged = staged._replace(departed=staged.departed | export.departed, patch=patch)
        outcome = try_and_commit(transaction, staged, Request("import", yes=yes), builds)
    return outcome._replace(surprises=()).with_more(merged.lines(), edits)


def kept_pins(profile: Profile, directory: Path, pins: Pins) -> Pins:
    """An export's pins, with its files copied into the profile."""
    pins = copy.deepcopy(pins)
    for table in (table for pin in pins.values() for table in artifacts(pin) if "path" in table):
        table.update(keep(profile, exported_file(directory, table)))
    return pins


def as_built_here(live: Snapshot, pins: Pins) -> Pins:
    """Where the export's files suit another Python, an earlier import may have found ours."""
    ours = {
        name: live.inventory.pins[name] for name in pins.keys() & live.inventory.packages.keys()
    }
    return pins | {
        name: pin
        for name, pin in ours.items()
        if not is_installable(pins[name])
        and recorded_origin(pin)
        and all(pin.get(field) == pins[name].get(field) for field in ("version", "tool"))
    }


def has_already(live: Snapshot, manifest: Manifest, pins: dict[str, Pins]) -> bool:
    """What this host supplies is its own, whatever the export's host had."""

    def own(part: str, pins: Pins) -> Pins:
        supplied = {*(() if part else live.host.packages), *live.host.first_party}
        return {name: pin for name, pin in pins.items() if name not in supplied}

    ours, theirs = (
        ([*each.added.values()], each.config, {part: own(part, x[part]) for part in x})
        for each, x in ((live.manifest, live.pins), (manifest, pins))
    )
    return ours == theirs


def _problems(staged: Snapshot, pins: dict[str, Pins]) -> list[DshError]:
    """What the staged generation's metadata shows to be wrong, with hints that suit an import."""
    hint = (
        "check the export, and that its indexes can be reached: --index gives a password, and "
        "--find-links or --default-index another place with the same files"
    )
    unfit = {why for part in staged.parts() for why in part.inventory.unfit.values()}
    found = problems_of(staged, None)
    problems = [DshError(each.message, hint) if each.message in unfit else each for each in found]
    foreign = [
        name
        for part in staged.parts()
        for name, pin in sorted(pins[part.generation.isolated].items())
        if name in part.inventory.pins.keys() - part.inventory.packages and not is_installable(pin)
    ]
    if foreign:
        message = f"the export has {', '.join(foreign)} only for another Python or platform"
        hint = "import where the index can be reached, or export on a machine like this one"
        problems.insert(0, DshError(message, hint))
    return problems


def _about_edits(profile: Profile, merged: FileUpdate, directory: Path) -> list[DshError]:
    """Refuse to write over a file of the user's. Returns a warning for each that can stay."""
    for name in merged.conflicts:
        raise DshError(
            f"{profile.directory / name} has changes of your own, and dsh never writes over it; "
            f"{directory / name} is another",
            "move yours away first, or import into a new profile with --profile NAME",
        )
    hint = "to take the export's, move yours away and import again"
    message = "{} keeps your edits, since the export has not changed it"
    return [DshError(message.format(profile.directory / name), hint) for name in merged.edited]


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
    base = read_record(profile, manifest.imported) or {}
    merged = plan_file_update(profile, base, export.files)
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
