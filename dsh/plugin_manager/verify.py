"""Judge a staged generation: it is refused only for faults that the live one does not have."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.trial import Trial, run_trial
from dsh.plugin_manager.trial_process import TrialProcess
from dsh.profiles.compose import Fault
from dsh.profiles.departed import offered_rows
from dsh.profiles.package import HOST_NAME
from dsh.profiles.plan import Plan, boot_error, make_plan
from dsh.profiles.settings import MODEL_ROW
from dsh.profiles.snapshot import Snapshot


class Verdict(NamedTuple):
    before: Plan | None
    after: Plan
    warnings: list[DshError]


def verify(
    live: Snapshot | None,
    staged: Snapshot,
    process: TrialProcess | None,
    *,
    found: Collection[DshError] = (),
    untried: Collection[str] = (),
) -> Verdict:
    """`found` are problems that the caller has already seen the change bring.

    `untried` packages have new code, which must mount: if its row failed before as well, perhaps
    only for a variable that this shell lacks, that is no reason to let it in.
    """
    before = make_plan(live) if live else None
    after = make_plan(staged._replace(departed=_offered(before, staged)))
    after = after._replace(snapshot=staged._replace(departed=_offered(after, after.snapshot)))
    known = {fault.key for fault in before.faults} if before else set()

    def brought(faults: list[Fault]) -> list[Fault]:
        new = (f for f in faults if f.key not in known or {f.runs, f.package} & {*untried})
        return list(new) if before else []

    # These need no plugin code to be run, and a trial would only add their consequences.
    seen = [Fault(each.message, each.message, each.hint) for each in found]
    if faults := [*seen, *brought(after.faults)]:
        raise _refusal(faults, after, _still_named(faults[0], before))
    trial = run_trial(after, process)
    if before and brought(trial.faults):
        known |= {fault.key for fault in run_trial(before).faults}
    if faults := brought(trial.faults):
        raise _refusal(faults, after)
    errors = (boot_error(after.snapshot, fault) for fault in trial.faults)
    remaining = [DshError(f"the profile does not boot yet: {e.message}", e.hint) for e in errors]
    return Verdict(before, after, [*trial.warnings, *(remaining or _unserved(after, trial))])


def _unserved(plan: Plan, trial: Trial) -> list[DshError]:
    """The profile boots without an adapter for its model, but can run no task."""
    step = plan.steps.get(MODEL_ROW)
    route = step.config.get("provider") if step else None
    if step is None or route in trial.facts.get("route", {}):
        return []
    message = f"no adapter serves the route {route!r}, which {step.layer} chooses"
    return [DshError(message, "add one, or choose another with `dsh model PROVIDER/MODEL`")]


def _offered(plan: Plan | None, staged: Snapshot) -> dict[str, str]:
    """Every row that a bundle has offered this profile. It matters only while the row is away."""
    departed = dict(staged.departed)
    for row in plan.rows.values() if plan else ():
        if (package := row.touches[0].layer.package) not in (None, HOST_NAME):
            departed[row.id] = str(package)
    return departed | offered_rows(staged, enabled=False)


def _still_named(fault: Fault, before: Plan | None) -> str | None:
    """The hint for a row of the user's whose plugin the change would take away."""
    step = before.steps.get(fault.key.removeprefix("row ")) if before else None
    if step and step.package and not (fault.package or fault.runs):
        return f"that row needs {step.package}: first delete it, or give it `disabled: true`"
    return None


def _refusal(faults: list[Fault], plan: Plan, hint: str | None = None) -> DshError:
    first, more = faults[0], [f"\n  and {fault.message}" for fault in faults[1:4]]
    hint = hint or first.hint or "the plugin needs a fix: tell its author, or try another version"
    if first.missing and first.package in plan.snapshot.manifest.requirements:
        hint = _how_to_configure(first, plan)
    name = plan.snapshot.profile.name
    return DshError(
        f"refused, and the profile {name!r} is unchanged: {first.message}{''.join(more)}", hint
    )


def _how_to_configure(fault: Fault, plan: Plan) -> str:
    from dsh.profiles.yaml_writer import to_yaml

    profile, row = plan.snapshot.profile, plan.rows[fault.key.removeprefix("row ")]
    config = {**row.config, **{key.partition(".")[0]: "VALUE" for key in fault.missing}}
    lines = to_yaml([{"id": row.id, "config": config}]).splitlines()
    return "\n".join(
        [
            "it needs settings first:",
            f"  1. if it is not installed: {profile.command('plugin add --disabled SPEC')}",
            f"  2. add to {profile.patch_file}:",
            *(f"       {line}" for line in lines),
            f"  3. {profile.command(f'plugin enable {fault.package}')}",
        ]
    )
