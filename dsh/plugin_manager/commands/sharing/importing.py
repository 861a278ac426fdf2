"""`profile import`: give a profile the packages, the set values and the patch of an export."""

from __future__ import annotations

import copy
from pathlib import Path

from dsh.core.errors import DshError
from dsh.isolated.grants import allows
from dsh.plugin_manager.change import try_and_commit
from dsh.plugin_manager.commands.sharing.exported import exported_file, read_export
from dsh.plugin_manager.consent import granting, new_grants, require_consent
from dsh.plugin_manager.request import Request
from dsh.plugin_manager.resolve.indexes import recorded_origin
from dsh.plugin_manager.resolve.wheels import artifacts, is_installable, keep
from dsh.plugin_manager.store.environments import derive
from dsh.plugin_manager.store.problems import problems_of, refuse
from dsh.plugin_manager.store.transaction import Transaction
from dsh.plugin_manager.store.user_files import Merge, following, merge, record, recorded
from dsh.plugin_manager.summary import NOTHING, Outcome
from dsh.profiles.generation import Pins, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Manifest


def import_profile(transaction: Transaction, directory: Path, yes: bool) -> Outcome:
    profile, export, live = transaction.profile, read_export(directory), transaction.live
    source = target = live.manifest.imported
    base = recorded(profile, source) or {}
    merged = merge(profile, base, export.files)
    edits = _about_edits(profile, merged, export.directory)
    pins = {
        name: as_built_here(live.holder(name), kept_pins(profile, export.directory, each))
        for name, each in export.pins.items()
    }
    if has_already(live, export.manifest, pins) and not merged.changes:
        if export.files != base:
            record(profile, source, export.files)
        transaction.publish()
        return NOTHING._replace(warnings=edits)

    # Before anything is installed, since that is when build scripts run.
    asked = new_grants(live.manifest, export.manifest)
    builds = [granting(name, grant) for name, grant in asked if allows([grant], "build")]
    require_consent(profile, builds, yes)
    if export.files != base or merged.changes:
        target = transaction.pointer.last + 1
        record(profile, target, export.files)
    blank = transaction.blank(export.manifest._replace(imported=target))
    staged = derive(blank, pins, live, transaction.uv)
    refuse(staged, _problems(staged, pins))
    with following(profile, source, target, merged) as patch:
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


def _about_edits(profile: Profile, merged: Merge, directory: Path) -> list[DshError]:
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
