"""Judge a staged generation: it is refused only for causes that the live one does not have."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import read_derived
from dsh.isolated.host.records import write_records
from dsh.plugin_manager.consent import Rows, but_for_typed, loosenings, widened
from dsh.plugin_manager.trial.marks import compare, to_describe
from dsh.plugin_manager.trial.refusal import refusal
from dsh.plugin_manager.trial.runner import Trial, TrialOptions, run_trial
from dsh.plugin_manager.trial.untried import Tried, endangered
from dsh.plugin_manager.trial.values import check_typed, refuse_secrets
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan, boot_error, make_plan
from dsh.profiles.generation import Generation, Snapshot
from dsh.profiles.manifest import Setting
from dsh.profiles.packages import HOST_NAME, Package
from dsh.profiles.patches.layers import offered_rows
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.pointer import read_pointer

Claims = dict[str, list[str]]
"""By row, names as messages word them: `the tool 'grep'`."""


class Verdict(NamedTuple):
    before: Plan | None
    after: Plan
    trial: Trial
    warnings: list[DshError]
    loosenings: list[str]
    """What the user must consent to."""
    claims: Claims
    remembered: dict[str, list[int]]
    """For each plugin that has or may have saved a path into a generation, those generations."""
    rows: Rows
    """With the marks and routes that the trial found."""


def verify(
    live: Snapshot | None,
    staged: Snapshot,
    typed: Sequence[Setting] = (),
    *,
    is_staged: bool = True,
) -> Verdict:
    """The trial stage: boot `staged`, and raise for any fault that `live` does not have.

    `typed` values are on the command line, and so need no further consent. `is_staged` is false
    for a rollback, whose generation other processes may be using.
    """
    fresh = _new_code(live, staged) if live and is_staged else []
    before = make_plan(live) if live else None
    after = make_plan(staged._replace(departed=_offered(before, staged)))
    after = after._replace(snapshot=staged._replace(departed=_offered(after, after.snapshot)))

    # These need no plugin code to be run, and a trial would only add their consequences.
    if before and (faults := _brought(after.faults, before.faults, fresh)):
        raise refusal(faults, after, before)
    scope = TrialOptions(libraries=live is None or _moves_a_library(live, staged))
    describe = {x.row for x in typed} | to_describe(before, after)
    trial = run_trial(after, scope._replace(is_staged=is_staged, describe=describe))
    if typed:
        refuse_secrets(typed, trial.schemas)
    claims = claims_of(before, after, trial)
    if before and (faults := _harm(before, after, trial, scope, fresh, claims)):
        raise refusal(faults, after, before)
    if is_staged and (records := trial.facts.get("records")):
        write_records(records)
    remaining = [_not_yet(after, fault) for fault in trial.faults]
    unserved = [each.error(each.message, each.hint) for each in _unserved(after, trial)]
    warnings = [*trial.warnings, *(remaining or unserved)]
    warnings += check_typed(after, trial, typed) if typed else []
    # With no live generation to read, the measure is a profile with no plugins.
    measure = before or make_plan(after.snapshot.without_plugins())
    judged = but_for_typed(measure, after, typed)
    change = compare(measure, judged, trial)
    reasons = [*loosenings(change), *widened(measure, judged)]
    remembered = remembered_by(after, trial)
    return Verdict(before, after, trial, warnings, reasons, claims, remembered, change.after)


def _new_code(live: Snapshot, staged: Snapshot) -> list[str]:
    """The packages that must mount, whatever their old code did."""
    isolated = (name for name, x in staged.isolated.items() if x.pins != live.pins.get(name))
    return [*live.differences(staged.inventory.pins), *isolated]


def _harm(
    before: Plan,
    after: Plan,
    trial: Trial,
    scope: TrialOptions,
    fresh: Collection[str],
    claims: Claims,
) -> list[Fault]:
    """What the change breaks, or may. The live generation is tried only if that is in question."""
    faults = [*trial.faults, *trial.doubts]
    unserved = [] if _drops_a_bundle(before, after) else list(_unserved(after, trial))
    if any({fault.runs, fault.package} & {*fresh} for fault in faults):
        return _brought(faults, before.faults, fresh)
    if not faults and not unserved and not before.faults:
        return []
    old = run_trial(before, scope)
    known = [*old.faults, *old.doubts, *_unserved(before, old)]
    if brought := _brought(faults, known, fresh):
        return brought
    # These end a trial at their first error, so they would hide what new code does after it.
    blinding = [fault for fault in trial.faults if fault.kind in ("environment", "request")]
    if blinding and (fresh or after.steps.keys() - before.steps.keys()):
        hint = "nothing new can be tried until that is mended; `dsh doctor` says how"
        return [fault._replace(hint=hint) for fault in blinding]
    if not (old.facts and trial.facts):
        return []
    taken = taken_meanwhile(claims_of(before, before, old), old)
    faults = list(endangered(Tried(before, old), Tried(after, trial)))
    faults += _brought(taken_meanwhile(claims, trial), taken, ())
    # An adapter that knows of trials may register nothing in one.
    may_serve = any("llm" in trial.facts["inject"].get(row, ()) for row in trial.aware)
    return faults or ([] if may_serve else _brought(unserved, known, ()))


def _brought(faults: Iterable[Fault], old: Iterable[Fault], fresh: Collection[str]) -> list[Fault]:
    known = {identity for fault in old for identity in fault.identities()}
    return [x for x in faults if x.identities() - known or {x.runs, x.package} & {*fresh}]


def _unserved(plan: Plan, trial: Trial) -> Iterator[Fault]:
    """The profile boots without an adapter for its model, but can run no task."""
    if (model := plan.model()) and (route := model[0]) not in trial.facts.get("route", {}):
        chooser = plan.steps[MODEL_ROW].layer
        message = f"no adapter serves the route {route!r}, which {chooser} chooses"
        hint = "add one, or choose another with `dsh model PROVIDER/MODEL`"
        yield Fault("request", MODEL_ROW, (route,), message, hint)


def _drops_a_bundle(before: Plan, after: Plan) -> bool:
    """Whoever removes or disables an adapter means to be without it, and is only warned."""
    was, now = (
        {name for name, each in plan.snapshot.manifest.added.items() if each.enabled}
        for plan in (before, after)
    )
    return bool(was - now)


def _moves_a_library(live: Snapshot, staged: Snapshot) -> bool:
    """Whether the change touches any module but plugins' own, which no host library imports."""
    moved = {*live.differences(staged.inventory.pins), *staged.differences(live.inventory.pins)}
    packages = (each.inventory.packages.get(name) for each in (live, staged) for name in moved)
    return any(map(_holds_a_library, filter(None, packages)))


def _holds_a_library(package: Package) -> bool:
    targets = (*package.plugins.values(), *package.bundles.values())
    own = {target.replace(":", ".").partition(".")[0] for target in targets}
    return not own or any(name.partition(".")[0] not in own for name in package.imports)


def _not_yet(plan: Plan, fault: Fault) -> DshError:
    error = boot_error(plan.snapshot, fault)
    state = "work" if fault.kind == "request" else "boot"
    return fault.error(f"the profile does not {state} yet: {error.message}", error.hint)


def _offered(plan: Plan | None, staged: Snapshot) -> dict[str, str]:
    """Every row that a bundle has offered this profile. It matters only while the row is away."""
    departed = dict(staged.departed)
    for row in plan.rows.values() if plan else ():
        if (package := row.touches[0].layer.package) not in (None, HOST_NAME):
            departed[row.id] = str(package)
    return departed | offered_rows(staged, enabled=False)


def claims_of(before: Plan | None, after: Plan, trial: Trial) -> Claims:
    record = before and read_derived(before.snapshot.generation.claims_file, rows=dict)
    old = record["rows"] if record else {}
    unmounted = after.steps.keys() - trial.mounted
    claims = {row: old[row] for row in sorted(unmounted) if isinstance(old.get(row), list)}
    rows = {step.owner: step.id for step in after.steps.values()}
    for kind in ("tool", "route", "service", "command"):
        for name, owner in trial.facts.get(kind, {}).items():
            if rows.get(owner) in trial.mounted:
                claims.setdefault(rows[owner], []).append(f"the {kind} {name!r}")
    return claims


def write_claims(generation: Generation, claims: Claims) -> None:
    generation.claims_file.write_text(json.dumps({"rows": claims}), "utf-8")


def taken_meanwhile(claims: Claims, trial: Trial) -> Iterator[Fault]:
    """A name that one row has now, and another will want wherever it mounts."""
    holders = {name: row for row in trial.mounted for name in claims.get(row, ())}
    for row in sorted(claims.keys() - trial.mounted):
        for name in holders.keys() & claims[row]:
            message = f"the row {holders[name]!r} takes {name} from the row {row!r}"
            hint = "only one of the two can be enabled"
            yield Fault("mount", row, (name,), f"{message}, which cannot be tried here", hint)


def remembered_by(plan: Plan, trial: Trial) -> dict[str, list[int]]:
    """By package, or by path for a plugin file. One that was not tried keeps what it had."""
    snapshot = plan.snapshot
    if not snapshot.profile.exists():
        return trial.remembered
    pointer = read_pointer(snapshot.profile)
    theirs = [step for step in plan.steps.values() if step.package not in snapshot.host.packages]
    unused = snapshot.inventory.pins.keys() - {step.package for step in theirs}
    found = {name: {*numbers} for name, numbers in pointer.remembered.items() if name in unused}
    for step in theirs:
        name = step.package or step.target
        numbers = found.setdefault(name, set())
        numbers.update(trial.remembered.get(name, ()))
        if step.id not in trial.mounted:
            numbers.update(pointer.remembered.get(name, ()))
            if not plan.rows[step.id].optional:  # in another shell, it has run in the live one
                numbers.add(pointer.live)
    return {name: sorted(numbers) for name, numbers in found.items() if numbers}
