"""`profile import`: make a profile match an export or, with `--check`, list the differences."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from dsh.core.errors import DshError
from dsh.core.grants import allows
from dsh.plugin_manager.change import try_and_commit
from dsh.plugin_manager.commands.sharing.directory import Export, exported_file, read_export
from dsh.plugin_manager.commands.sharing.export import portable
from dsh.plugin_manager.consent import granting, new_grants, require_consent
from dsh.plugin_manager.request import Request
from dsh.plugin_manager.resolve.indexes import locations, recorded_origin
from dsh.plugin_manager.resolve.runtimes import moves, read_locks, with_packages
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    fingerprints,
    is_installable,
    keep,
    read_lock,
)
from dsh.plugin_manager.store.environments import derive
from dsh.plugin_manager.store.migrations import with_known_origins
from dsh.plugin_manager.store.problems import problems_of, refuse
from dsh.plugin_manager.store.runtimes import import_runtimes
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
from dsh.profiles.manifest import SHARED, AddedPackage, Manifest, read_manifest
from dsh.profiles.packages import short_name
from dsh.profiles.patches.config_diff import set_differences, shown
from dsh.profiles.patches.parse import read_patch
from dsh.profiles.patches.values import UNSET, dotted
from dsh.profiles.pointer import read_pointer


def import_profile(transaction: Transaction, directory: Path, yes: bool) -> Outcome:
    profile, export, live = transaction.profile, read_export(directory), transaction.live
    source = target = live.manifest.imported
    base = read_record(profile, source) or {}
    update = plan_file_update(profile, base, export.files)
    edits = _check_edits(profile, update, export.directory)
    pins = {
        name: _with_local_builds(live.holder(name), _keep_wheels(profile, export.directory, each))
        for name, each in export.pins.items()
    }
    pins = {name: with_known_origins(each, live.pins.get(name, {})) for name, each in pins.items()}
    runtimes = with_packages(
        export.runtimes, lambda lock: _keep_wheels(profile, export.directory, lock.packages)
    )
    has_runtimes = runtimes == read_locks(live.generation.runtimes_file)
    if _is_imported(live, export.manifest, pins) and has_runtimes and not update.changes:
        if export.files != base:
            write_record(profile, source, export.files)
        transaction.publish()
        return NOTHING._replace(warnings=edits)

    # Ask for `build` grants now, since build scripts run during the install.
    asked = new_grants(live.manifest, export.manifest)
    builds = [granting(name, grant) for name, grant in asked if allows([grant], "build")]
    require_consent(profile, builds, yes)
    if export.files != base or update.changes:
        target = transaction.pointer.last + 1
        write_record(profile, target, export.files)
    blank = transaction.blank(export.manifest._replace(imported=target))
    staged = derive(blank, pins, live, transaction.uv)
    refuse(staged, _problems(staged, pins))
    import_runtimes(staged, runtimes, transaction.uv)
    with pending_file_update(profile, source, target, update) as patch:
        staged = staged._replace(row_suppliers=staged.row_suppliers | export.departed, patch=patch)
        outcome = try_and_commit(transaction, staged, Request("import", yes=yes), builds)
    return outcome._replace(surprises=()).with_more(update.lines(), edits)


def _keep_wheels(profile: Profile, directory: Path, pins: Pins) -> Pins:
    """Copy an export's wheels into the profile. Returns the pins, with the new paths."""
    pins = copy.deepcopy(pins)
    for table in (table for pin in pins.values() for table in artifacts(pin) if "path" in table):
        table.update(keep(profile, exported_file(directory, table)))
    return pins


def _with_local_builds(live: Snapshot, pins: Pins) -> Pins:
    """Replace each pin whose wheels suit another Python with the one an earlier import found."""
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


def _is_imported(live: Snapshot, manifest: Manifest, pins: dict[str, Pins]) -> bool:
    """Whether an import would write the same generation again, apart from the host's packages.

    This is stricter than `drift_of`, which ignores where the same files come from.
    """

    def state(manifest: Manifest, pins: dict[str, Pins]) -> object:
        own = {
            (environment, name): pin
            for environment, each in pins.items()
            for name, pin in each.items()
            if name not in _host_of(environment, live.host).packages
            and not _comes_with_dsh(name, live.host, manifest.part(environment))
        }
        return [*manifest.added.values()], manifest.config, own

    return state(live.manifest, live.pins) == state(manifest, pins)


def _host_of(environment: str, host: Host) -> Host:
    """Return the host as an environment sees it: an isolated plugin borrows only dsh itself."""
    return host if environment == SHARED else host.lending(())


def _comes_with_dsh(name: str, host: Host, manifest: Manifest) -> bool:
    """Whether this dsh supplies its own build of a package, whichever build the export had."""
    added = manifest.requirements.get(name)
    return name in host.first_party and (added is None or added.kind == "host")


def _problems(staged: Snapshot, pins: dict[str, Pins]) -> list[DshError]:
    """Check the staged generation's metadata, and give hints that suit an import."""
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


def _check_edits(profile: Profile, update: FileUpdate, directory: Path) -> list[DshError]:
    """Refuse to overwrite the user's edits. Returns a warning for each edited file that stays."""
    if update.conflicts:
        name = update.conflicts[0]
        raise DshError(
            f"{profile.directory / name} has changes of your own, and dsh never writes over it; "
            f"{directory / name} is another",
            "move yours away first, or import into a new profile with --profile NAME",
        )
    hint = "to take the export's, move yours away and import again"
    message = "{} keeps your edits, since the export has not changed it"
    return [DshError(message.format(profile.directory / name), hint) for name in update.edited]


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
    """List how a profile differs from an export. Nothing is built or written."""
    export = read_export(directory)
    if not profile.exists():
        return [Drift("profile", profile.name, None, "one")]
    live = Generation.of(profile, read_pointer(profile).live)
    manifest, host = read_manifest(live.manifest_file), scan_host()
    drift = []
    for name in dict.fromkeys([*manifest.environments, *export.manifest.environments]):
        here = there = Manifest({}), Pins()
        if name in manifest.environments:
            here = manifest.part(name), read_lock(live.part(name).lock_file)
        if name in export.pins:
            there = export.manifest.part(name), export.pins[name]
        note = "" if name == SHARED else f" (isolated, for {name})"
        for each in _package_drift(_host_of(name, host), here, there):
            drift.append(each._replace(name=each.name + note))
    ours = read_locks(live.runtimes_file)
    for name in sorted(ours.keys() | export.runtimes.keys()):
        for package, was, now in moves(ours.get(name, {}), export.runtimes.get(name, {})):
            shown = f"{package} (pinned for {short_name(name)})"
            drift.append(Drift("package", shown, was or None, now or None))
    drift += _value_drift(manifest, export.manifest)
    drift += _file_drift(profile, manifest, export)
    return drift


def _package_drift(
    host: Host, here: tuple[Manifest, Pins], export: tuple[Manifest, Pins]
) -> Iterator[Drift]:
    (ours, our_pins), (theirs, their_pins) = ((x.requirements, pins) for x, pins in (here, export))
    # Skip a dependency that only this profile pins: the export's host supplied it.
    for name in sorted({*ours, *theirs, *their_pins} - host.packages.keys()):
        shown = short_name(name, {*ours, *theirs})
        mine, other = our_pins.get(name, {}), their_pins.get(name, {})
        version, exported = (pin.get("version", "one") if pin else None for pin in (mine, other))
        is_supplied = _comes_with_dsh(name, host, export[0])
        if name in ours and ours[name].kind == "editable":
            yield Drift("package", shown, ours[name].source, exported)
        elif version != exported and not (is_supplied and mine and other):
            yield Drift("package", shown, version, exported)
        elif not is_supplied and _is_another_build(mine, other):
            yield Drift("package", shown, version, "another build")
        elif ours.get(name) != theirs.get(name):
            was = _requirement_text(portable(ours[name], mine)) if name in ours else None
            if was != (now := _requirement_text(theirs[name]) if name in theirs else None):
                yield Drift("requirement", shown, was, now)
    orders = [[name for name in x if name in ours and name in theirs] for x in (ours, theirs)]
    if orders[0] != orders[1]:
        yield Drift("order", "of bundles", " ".join(orders[0]), " ".join(orders[1]))


def _is_another_build(ours: LockEntry, theirs: LockEntry) -> bool:
    mine, other = fingerprints(ours), fingerprints(theirs)
    # Wheels for another Python always differ, so they do not count.
    return bool(other) and mine.isdisjoint(other) and is_installable(theirs)


def _requirement_text(added: AddedPackage) -> str:
    notes = [] if added.enabled else ["disabled"]
    notes += filter(None, [added.location, *locations(added.indexes)])
    notes += [f"allowed {grant}" for grant in sorted(added.grants)]
    if added.indexes.prerelease:
        notes.append(f"prerelease {added.indexes.prerelease}")
    if added.indexes.exclude_newer:
        notes.append(f"exclude-newer {added.indexes.exclude_newer}")
    return f"{added.line} ({', '.join(notes)})" if notes else added.line


def _value_drift(ours: Manifest, theirs: Manifest) -> Iterator[Drift]:
    for row, key, *values in set_differences(ours.config, theirs.config):
        here, export = (None if each is UNSET else shown(each, key) for each in values)
        yield Drift("set", dotted((row, *key)), here, export)


def _file_drift(profile: Profile, manifest: Manifest, export: Export) -> Iterator[Drift]:
    base = read_record(profile, manifest.imported) or {}
    update = plan_file_update(profile, base, export.files)
    for name in sorted({*update.changes, *update.edited, *update.conflicts}):
        here = there = None
        if name not in update.changes:
            here = "edited"
        elif own_content(profile, name) is not None:
            here = "as imported"
        if name not in base:
            there = "new"
        elif name in export.files:
            there = "unchanged" if base[name] == export.files[name] else "changed"
        yield Drift("file", name, here, there)
    patch = profile.patch_file
    if PATCH not in {*base, *export.files} and patch.exists() and read_patch(patch):
        yield Drift("file", PATCH, "edited", None)
