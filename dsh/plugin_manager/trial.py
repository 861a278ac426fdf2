"""The trial boot: find every fault of a plan, with no plugin code in this process."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.trial_process import TrialProcess
from dsh.profiles.compose import Fault
from dsh.profiles.plan import NO_APP, Plan, row_fault, skipped

DEFAULT_SECONDS = 30.0
_PHASES = {"import": "on import", "apply": "in apply", "dispose": "on unload"}


class Trial(NamedTuple):
    faults: list[Fault]
    warnings: list[DshError]
    facts: dict[str, Any]
    """For `tool`, `route` and `service`: each name, and the row that registered it."""
    leftovers: list[str]


def run_trial(plan: Plan, process: TrialProcess | None = None, *, sandbox: bool = False) -> Trial:
    """A row that ends or hangs the process is left out, and the rest are tried again."""
    snapshot, steps = plan.snapshot, dict(plan.steps)
    request = {
        "environment": snapshot.environment,
        "editable_paths": snapshot.editable_paths(),
        "launch": (snapshot.profile.home, Path.cwd(), plan.trusted_paths()),
        "sandbox": sandbox,
    }
    fatal: list[Fault] = []
    while True:
        trial = Trial([*plan.faults, *fatal], list(plan.warnings), {}, [])
        with process if process and not process.used else TrialProcess.of(snapshot.host) as child:
            messages = child.run(request | {"steps": list(steps.values())}, _seconds())
            stopped = _listen(plan, messages, trial)
        if stopped is None:
            if "app" not in trial.facts["service"] and not trial.faults:
                trial.faults.append(Fault("app", NO_APP.message, NO_APP.hint))
            return trial
        row_id, cause = stopped
        if row_id not in steps:
            message = f"the environment cannot start, before any row is mounted: {cause}"
            trial.faults.append(Fault("environment", message, "a package's .pth file may do this"))
            return trial
        # Even an optional row is a fault here: a real boot would not get past it either.
        fatal.append(row_fault(plan.rows[row_id], steps.pop(row_id).package, cause))


def _listen(plan: Plan, messages: Any, trial: Trial) -> tuple[str, str] | None:
    """Fill in `trial`. Returns the row and the cause if the process did not finish."""
    row_id = phase = ""
    for kind, *details in messages:
        if kind == "at":
            row_id, phase = details
        elif kind == "facts":
            trial.facts.update(details[0])
        elif kind == "leftover":
            trial.leftovers.append(details[0])
        elif kind == "stopped":
            return row_id, f"{_PHASES[phase]}, {details[0]}" if phase else details[0]
        else:
            row = plan.rows[details[0]]
            fault = row_fault(row, plan.steps[row.id].package, *details[1:])
            if row.optional:
                trial.warnings.append(skipped(fault))
            else:
                trial.faults.append(fault)
    return None


def _seconds() -> float:
    text = os.environ.get("DSH_TRIAL_TIMEOUT") or str(DEFAULT_SECONDS)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise DshError(f"DSH_TRIAL_TIMEOUT is {text!r}", "set it to a number of seconds above 0")
    return float(text)
