"""The trial stage: try a generation, and refuse it for any fault that the live one does not have.

`verify` runs the trials and reads the files. `new_faults` decides, from plans and trials alone.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.kernel.marks import Marks
from dsh.isolated.host.records import write_records
from dsh.plugin_manager.loosenings import Rows, rows_of
from dsh.plugin_manager.trial.refusal import check_set_values, refusal, refuse_secrets
from dsh.plugin_manager.trial.runner import Trial, TrialOptions, run_trial
from dsh.plugin_manager.trial.untried import Tried, endangered
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan, boot_error, make_plan
from dsh.profiles.generation import Generation, Snapshot
from dsh.profiles.manifest import Setting
from dsh.profiles.packages import HOST_NAME, Package
from dsh.profiles.patches.layers import offered_rows
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.pointer import read_pointer

_RECORD_VERSION = 1

Claims = Mapping[str, Sequence[str]]
"""By row, the names that it registers, worded for messages: `the tool 'grep'`."""


class Verdict(NamedTuple):
    """A change that has passed its trial."""

    before: Plan | None
    after: Plan
    trial: Trial
    warnings: list[DshError]
    claims: Claims
    remembered: dict[str, list[int]]
    """For each plugin that has or may have saved a path into a generation, those generations."""


def verify(
    live: Snapshot | None,
    staged: Snapshot,
    typed: Sequence[Setting] = (),
    *,
    is_staged: bool = True,
) -> Verdict:
    """Boot `staged` as a trial, and raise for any fault that `live` does not have.

    `typed` are the values that the command sets. `is_staged` is false for a rollback, whose
    generation other processes may be using.
    """
    fresh = _new_packages(live, staged) if live and is_staged else []
    before = make_plan(live) if live else None
    after = make_plan(staged._replace(row_suppliers=_offered_rows(before, staged)))
    after = after._replace(
        snapshot=staged._replace(row_suppliers=_offered_rows(after, after.snapshot))
    )
    # A plan's faults need no trial, which would only add their consequences.
    if before and (faults := _unknown(after.faults, before.faults, fresh)):
        raise refusal(faults, after, before)

    options = TrialOptions(libraries=live is None or _changes_a_library(live, staged))
    describe = {x.row for x in typed} | changed_isolated_rows(before, after)
    trial = run_trial(after, options._replace(is_staged=is_staged, describe=describe))
    if typed:
        refuse_secrets(typed, trial.schemas)
    tried, recorded = Tried(after, trial), read_record(before).claims if before else {}
    if before:
        old = run_trial(before, options) if needs_live_trial(before, tried, fresh) else None
        if faults := new_faults(before, old, tried, fresh, recorded):
            raise refusal(faults, after, before)

    if is_staged and trial.facts.records:
        write_records(trial.facts.records)
    warnings = [*trial.warnings, *_remaining_faults(tried)]
    warnings += map(DshError, after.notices(trial.facts.clashes))
    if typed:
        warnings += check_set_values(after, trial, typed)
    return Verdict(before, after, trial, warnings, _claims(tried, recorded), _remembered(tried))


def needs_live_trial(before: Plan, after: Tried, fresh: Collection[str]) -> bool:
    """Whether the verdict depends on a trial of the live generation."""
    faults = [*after.trial.faults, *after.trial.doubts]
    if any(_blames(fault, fresh) for fault in faults):
        return False  # the change is refused in any case
    return bool(faults or before.faults or _lost_route(before, after))


def new_faults(
    before: Plan, live_trial: Trial | None, after: Tried, fresh: Collection[str], recorded: Claims
) -> list[Fault]:
    """List the faults for which to refuse a change.

    `live_trial` is the trial of `before`, if `needs_live_trial`. `fresh` are the packages that the
    change installs, and `recorded` are the claims in the live generation's record.
    """
    trial = after.trial
    faults = [*trial.faults, *trial.doubts]
    if live_trial is None:
        return _unknown(faults, before.faults, fresh)
    live = Tried(before, live_trial)
    known = [*live_trial.faults, *live_trial.doubts, *_unserved_route(live)]
    if unknown := _unknown(faults, known, fresh):
        return unknown
    # These faults end a trial early, so they would hide any fault in new code.
    fatal = [fault for fault in trial.faults if fault.kind in ("environment", "request")]
    if fatal and (fresh or after.plan.steps.keys() - before.steps.keys()):
        hint = "nothing new can be tried until that is mended; `dsh doctor` says how"
        return [fault._replace(hint=hint) for fault in fatal]
    if not (live_trial.has_started and trial.has_started):
        return []
    taken = _unknown(_names_taken(after, recorded), _names_taken(live, recorded))
    if faults := [*endangered(live, after), *taken]:
        return faults
    return [] if trial.may_hide_routes else _unknown(_lost_route(before, after), known)


def _unknown(
    faults: Iterable[Fault], known: Iterable[Fault], fresh: Collection[str] = ()
) -> list[Fault]:
    """Keep the faults that have a cause which no known fault has, or that lie in a new package."""
    causes = {identity for fault in known for identity in fault.identities()}
    return [fault for fault in faults if fault.identities() - causes or _blames(fault, fresh)]


def _blames(fault: Fault, packages: Collection[str]) -> bool:
    return fault.runs in packages or fault.package in packages


def _unserved_route(tried: Tried) -> list[Fault]:
    """Return a fault if no adapter serves the chosen route. The profile boots, but runs no task."""
    model = tried.plan.model()
    if model is None or (route := model[0]) in tried.trial.facts.served_routes:
        return []
    chooser = tried.plan.steps[MODEL_ROW].layer
    message = f"no adapter serves the route {route!r}, which {chooser} chooses"
    hint = "add one, or choose another with `dsh model PROVIDER/MODEL`"
    return [Fault("request", MODEL_ROW, (route,), message, hint)]


def _lost_route(before: Plan, after: Tried) -> list[Fault]:
    """As `_unserved_route`, but a user may remove or disable an adapter in order to replace it."""
    was, now = (
        {name for name, each in plan.snapshot.manifest.added.items() if each.enabled}
        for plan in (before, after.plan)
    )
    return [] if was - now else _unserved_route(after)


def _names_taken(tried: Tried, recorded: Claims) -> Iterator[Fault]:
    """Report each name that a mounted row has, and that an unmounted row had when it last ran."""
    claims, mounted = _claims(tried, recorded), tried.trial.mounted
    holders = {name: row for row in mounted for name in claims.get(row, ())}
    for row in sorted(claims.keys() - mounted):
        for name in holders.keys() & claims[row]:
            message = f"the row {holders[name]!r} takes {name} from the row {row!r}"
            hint = "only one of the two can be enabled"
            yield Fault("mount", row, (name,), f"{message}, which cannot be tried here", hint)


def _claims(tried: Tried, recorded: Claims) -> Claims:
    """Return each row's claims: from the trial if the row mounted, and else as recorded."""
    plan, trial = tried
    unmounted = plan.steps.keys() - trial.mounted
    claims = {row: list(recorded[row]) for row in sorted(unmounted) if row in recorded}
    rows = {step.owner: step.id for step in plan.steps.values()}
    for kind, name, owner in trial.facts.registered():
        if rows.get(owner) in trial.mounted:
            claims.setdefault(rows[owner], []).append(f"the {kind} {name!r}")
    return claims


def _remaining_faults(tried: Tried) -> list[DshError]:
    """Make warnings of the faults that do not refuse the change."""
    warnings = []
    for fault in tried.trial.faults:
        error = boot_error(tried.plan.snapshot, fault)
        state = "work" if fault.kind == "request" else "boot"
        message = f"the profile does not {state} yet: {error.message}"
        warnings.append(fault.error(message, error.hint))
    return warnings or [each.error(each.message, each.hint) for each in _unserved_route(tried)]


def _new_packages(live: Snapshot, staged: Snapshot) -> list[str]:
    """List the packages that the change installs. They must mount, whatever came before."""
    isolated = (name for name, x in staged.isolated.items() if x.pins != live.pins.get(name))
    return [*live.differences(staged.inventory.pins), *isolated]


def _changes_a_library(live: Snapshot, staged: Snapshot) -> bool:
    """Whether the change touches a module that a host library might import: any but a plugin's."""
    moved = {*live.differences(staged.inventory.pins), *staged.differences(live.inventory.pins)}
    packages = (each.inventory.packages.get(name) for each in (live, staged) for name in moved)
    return any(map(_holds_a_library, filter(None, packages)))


def _holds_a_library(package: Package) -> bool:
    targets = (*package.plugins.values(), *package.bundles.values())
    own = {target.replace(":", ".").partition(".")[0] for target in targets}
    return not own or any(name.partition(".")[0] not in own for name in package.imports)


def changed_isolated_rows(before: Plan | None, after: Plan) -> set[str]:
    """Return the isolated rows whose marks the trial must read, which starts their processes."""
    old, new = rows_of(before) if before else {}, rows_of(after)
    isolated = (step.id for step in after.steps.values() if step.isolation)
    return {row for row in isolated if not new[row].unchanged(old.get(row))}


def _offered_rows(plan: Plan | None, staged: Snapshot) -> dict[str, str]:
    """Return every row that a bundle has ever offered this profile, with the bundle's package."""
    row_suppliers = dict(staged.row_suppliers)
    for row in plan.rows.values() if plan else ():
        layer = row.touches[0].layer
        if layer.package not in (None, HOST_NAME) and layer.of_project == staged.profile.is_project:
            row_suppliers[row.id] = str(layer.package)
    return row_suppliers | offered_rows(staged, enabled=False)


def _remembered(tried: Tried) -> dict[str, list[int]]:
    """Return the generations to keep for each package or plugin file.

    A plugin that did not mount in the trial keeps the generations that it had.
    """
    plan, trial = tried
    snapshot = plan.snapshot
    if not snapshot.profile.exists():
        return trial.remembered
    pointer = read_pointer(snapshot.profile)
    own = (step for step in plan.steps.values() if step.side != "user")
    added = [step for step in own if step.package not in snapshot.host.packages]
    unused = snapshot.inventory.pins.keys() - {step.package for step in added}
    found = {name: {*numbers} for name, numbers in pointer.remembered.items() if name in unused}
    for step in added:
        name = step.package or step.target
        numbers = found.setdefault(name, set())
        numbers.update(trial.remembered.get(name, ()))
        if step.id not in trial.mounted:
            numbers.update(pointer.remembered.get(name, ()))
            if not plan.rows[step.id].optional:  # another shell may have run it in the live one
                numbers.add(pointer.live)
    return {name: sorted(numbers) for name, numbers in found.items() if numbers}


class Record(NamedTuple):
    """What trials have shown of a generation's rows, kept for when a row cannot be tried again."""

    claims: Claims
    rows: Rows


def read_record(plan: Plan) -> Record:
    """Read as much of the record as is sound. dsh 0.2.0 wrote only the claims, and no version."""
    claims, rows = {}, rows_of(plan)
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        data = json.loads(plan.snapshot.generation.claims_file.read_bytes())
        claims = {row: [*map(str, x)] for row, x in data["rows"].items() if isinstance(x, list)}
        for name, entry in data["marks"].items() if data["version"] == _RECORD_VERSION else ():
            if name in rows and entry["plugin"] == [rows[name].package, rows[name].name]:
                routes = None if entry["routes"] is None else tuple(map(str, entry["routes"]))
                rows[name] = rows[name]._replace(marks=Marks.from_json(entry), routes=routes)
    return Record(claims, rows)


def write_record(generation: Generation, record: Record) -> None:
    marks = {
        name: {"plugin": [row.package, row.name], "routes": row.routes, **row.marks.to_json()}
        for name, row in record.rows.items()
        if row.marks
    }
    data = {"version": _RECORD_VERSION, "rows": record.claims, "marks": marks}
    generation.claims_file.write_text(json.dumps(data), "utf-8")
