"""Run a trial boot of a plan in a child process, and turn its messages into faults."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.trial.filesystem import TrialFilesystem, with_copies, with_overlays
from dsh.plugin_manager.trial.process import (
    Facts,
    TrialOptions,
    TrialProcess,
    TrialRequest,
    first_process,
)
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan, failed_row, no_app, skipped
from dsh.profiles.boot.step import MountStep
from dsh.profiles.patches.values import with_stand_in

__all__ = ["Facts", "Trial", "TrialOptions", "run_trial"]

DEFAULT_SECONDS = 30.0

_PHASES = {"import": "on import", "apply": "in apply", "dispose": "on unload"}

# Only an overlay raises these: on renaming a directory, and on changing another group's file.
_OVERLAY_ERRORS = (os.strerror(errno.EXDEV), os.strerror(errno.EOVERFLOW))


@dataclass
class Trial:
    """The result of a trial."""

    faults: list[Fault] = field(default_factory=list)
    warnings: list[DshError] = field(default_factory=list)
    doubts: list[Fault] = field(default_factory=list)
    """The faults of rows that got a stand-in for an unset variable. The real value may work."""
    misconfigured: list[Fault] = field(default_factory=list)
    """The faults of optional rows that refused their config."""
    has_started: bool = False
    """If false, the process ended before it mounted any row, and the fields below are empty."""
    facts: Facts = field(default_factory=Facts)
    mounted: set[str] = field(default_factory=set)
    aware: set[str] = field(default_factory=set)
    """The rows that read `ctx.trial`."""
    leftovers: list[str] = field(default_factory=list)
    """The tasks, threads and errors that unloading left behind."""
    remembered: dict[str, list[int]] = field(default_factory=dict)
    """For each plugin that has saved a path into another generation, those generations."""
    schemas: dict[str, Any] = field(default_factory=dict)

    @property
    def may_hide_routes(self) -> bool:
        """Whether an adapter read `ctx.trial`, and so may register more in a real boot."""
        return any("llm" in self.facts.injects.get(row, ()) for row in self.aware)


@dataclass
class _Report:
    """The messages of one process."""

    row: str = ""
    phase: str = ""
    """With `row`, how far the process had come."""
    stopped: str | None = None
    """Why the process did not finish, if it did not."""
    stack: str = ""
    lacks_overlays: bool = False
    """The system refused the overlays, so the process tried nothing."""
    failed: list[tuple[str, Failure, list[str]]] = field(default_factory=list)
    """Each row that did not mount, its error, and the services that it was waiting for."""
    libraries_failed: Failure | None = None
    request_failed: Failure | None = None
    facts: Facts | None = None
    schemas: dict[str, Any] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    aware: list[str] = field(default_factory=list)
    used: list[tuple[str, int]] = field(default_factory=list)


def run_trial(plan: Plan, options: TrialOptions) -> Trial:
    """Find every fault of a plan. If a row ends or hangs the process, try again without it."""
    steps, trial = dict(plan.steps), Trial(list(plan.faults), list(plan.warnings))
    overlays = True
    while True:
        report = _attempt(plan, steps.values(), options, overlays)
        errors = "".join(failure.traceback for _, failure, _ in report.failed)
        if overlays and (report.lacks_overlays or any(x in errors for x in _OVERLAY_ERRORS)):
            overlays = False
        elif report.stopped and report.row in steps:
            failure = Failure(f"{_PHASES[report.phase]}, {report.stopped}", traceback=report.stack)
            fault = failed_row(plan, report.row, failure)
            # Even an optional row is a fault here: a real boot would not get past it either.
            is_doubt = steps.pop(report.row).unset and report.phase != "import"
            (trial.doubts if is_doubt else trial.faults).append(fault)
        else:
            _conclude(trial, plan, steps, report)
            return trial


def _attempt(
    plan: Plan, steps: Iterable[MountStep], options: TrialOptions, overlays: bool
) -> _Report:
    snapshot, profile, seconds = plan.snapshot, plan.snapshot.profile, _seconds()
    with (with_overlays if overlays else with_copies)(snapshot, options.is_staged) as filesystem:
        request = TrialRequest(
            filesystem,
            profile.home,
            [_step_for_trial(plan, step, filesystem, options) for step in steps],
            [path for each in snapshot.sides for path in each.editable_paths()],
            plan.trusted_paths(),
            {profile.directory.name, profile.directory.resolve().name},
            snapshot.users.profile._replace(home=filesystem.home).data,
            plan.project()._replace(data=profile._replace(home=filesystem.home).data),
            plan.bundles,
            plan.disabled,
            options,
        )
        process = TrialProcess() if first_process().used else first_process()
        with process.prepare(snapshot.host) as child:
            report = _listen(child.run(request, seconds))
        if report.stopped and request.stack_file.exists():
            report.stack = request.stack_file.read_text("utf-8", "replace")
    return report


def _step_for_trial(
    plan: Plan, step: MountStep, filesystem: TrialFilesystem, options: TrialOptions
) -> MountStep:
    """Move a step's paths into the trial's file system, and fill in its unset variables."""
    snapshot = plan.snapshot
    if isolation := step.isolation:
        records = None if options.sandbox else isolation.records  # `doctor` starts each one
        python = filesystem.interpreters.get(isolation.package, isolation.python)
        step = step._replace(
            isolation=isolation._replace(trial=True, records=records, python=python)
        )
    if step.unset:
        # The stand-in is a path in the home, so that whatever a plugin writes there is discarded.
        stand_in = str(snapshot.profile.home / "unset-variable")
        step = step._replace(config=with_stand_in(plan.rows[step.id].config, stand_in))
    if filesystem.home == snapshot.profile.home:
        return step
    places = {
        snapshot.environment.root: filesystem.environment.root,
        snapshot.profile.home: filesystem.home,
    }
    return step._replace(
        config=_moved(step.config, places),
        target=_moved(step.target, places),
        directory=step.directory and Path(_moved(str(step.directory), places)),
    )


def _moved(value: Any, places: dict[Path, Path]) -> Any:
    if isinstance(value, dict):
        return {key: _moved(each, places) for key, each in value.items()}
    if isinstance(value, list):
        return [_moved(each, places) for each in value]
    for real, copy in places.items():
        if isinstance(value, str) and f"{value}/".startswith(f"{real}/"):
            return f"{copy}{value.removeprefix(str(real))}"
    return value


def _listen(messages: Iterable[list[Any]]) -> _Report:
    report = _Report()
    for message in messages:
        match message:
            case ["at", row, phase]:
                report.row, report.phase = row, phase
            case ["stopped", why]:
                report.stopped = why
            case ["no overlays"]:
                report.lacks_overlays = True
            case ["failed", row, failure, awaited]:
                report.failed.append((row, Failure.from_json(failure), awaited))
            case ["libraries failed", failure]:
                report.libraries_failed = Failure.from_json(failure)
            case ["request failed", failure]:
                report.request_failed = Failure.from_json(failure)
            case ["facts", facts]:
                report.facts = Facts(*facts)
            case ["schema", row, schema]:
                report.schemas[row] = schema
            case ["leftover", problem]:
                report.leftovers.append(problem)
            case ["aware", owners]:
                report.aware = owners
            case ["used", generations]:
                report.used = generations
    return report


def _conclude(trial: Trial, plan: Plan, steps: dict[str, MountStep], report: _Report) -> None:
    """Fill in `trial` from the report of its last process, which tried `steps`."""
    if report.facts is None:
        why = str(report.stopped)
        message = f"the environment cannot start, before any row is mounted: {why}"
        hint = "a package's .pth file may do this"
        trial.faults.append(
            Fault("environment", None, (why,), message, hint, traceback=report.stack)
        )
        return
    trial.has_started, trial.facts = True, report.facts
    trial.leftovers, trial.schemas = report.leftovers, report.schemas
    trial.mounted = steps.keys() - {row for row, _, _ in report.failed}
    trial.aware = {row for row, step in steps.items() if step.owner in report.aware}
    for row, failure, awaited in report.failed:
        fault = failed_row(plan, row, failure)
        if awaited:
            fault = fault._replace(kind="service", causes=tuple(awaited))
        if plan.may_skip(row, lacks_service=bool(awaited)):
            trial.warnings.append(skipped(fault, plan.rows[row]))
            if failure.missing is not None:
                trial.misconfigured.append(fault)
        elif steps[row].unset and not awaited and row in trial.facts.injects:
            trial.doubts.append(fault)
        else:
            trial.faults.append(fault)
    # If the row `app` did not mount, its own fault says why.
    if "app" not in trial.facts.services and ("app" in trial.mounted or "app" not in plan.steps):
        trial.faults.append(Fault("app", None, ("",), no_app().message, no_app().hint))
    trial.faults += _request_faults(trial, plan, report)
    trial.faults += _borrowed_services(trial, plan) if plan.overlay else ()
    for row, number in sorted(report.used):
        if str(number) != plan.snapshot.generation.name:
            trial.remembered.setdefault(steps[row].package or steps[row].target, []).append(number)


def _borrowed_services(trial: Trial, plan: Plan) -> Iterator[Fault]:
    """Report each row of a project that mounts only thanks to one of this user's plugins."""
    users = {step.owner for step in plan.steps.values() if step.side == "user"}
    for row in (step.id for step in plan.steps.values() if step.side == "project"):
        for service in (x for x in trial.facts.injects.get(row, ()) if not plan.is_usual(x)):
            if (owner := trial.facts.services.get(service)) in users:
                what = f"it injects the service {service!r}, which only your own {owner} provides"
                yield failed_row(plan, row, Failure(what, "add that plugin to the project too"))


def _request_faults(trial: Trial, plan: Plan, report: _Report) -> Iterator[Fault]:
    """Report the errors that came after mounting, and that would fail every turn."""
    packages = plan.packages()
    failures = [report.libraries_failed]
    if report.stopped:
        failures.append(Failure(report.stopped, traceback=report.stack))
    if failure := report.request_failed:
        # Excuse a plugin that read `ctx.trial` or got a stand-in: it may have made no client.
        excused = (plan.steps[row] for row in trial.aware | {x.row or "" for x in trial.doubts})
        origin = failure.origin
        sources = {origin.file, origin.package(packages)} - {None} if origin else set()
        if not any({step.package, step.target} & sources for step in excused):
            failures.append(failure)
    for failure in filter(None, failures):
        package = failure.origin and failure.origin.package(packages)
        why = plan.snapshot.profile.command(f"plugin why {package}")
        hint = f"another version of {package} may work; see what needs it: {why}"
        cause = failure.describe(packages)
        message = f"every turn would fail at its first request: {cause}"
        yield Fault(
            "request",
            None,
            (cause,),
            message,
            hint if package else None,
            runs=package,
            traceback=failure.traceback,
        )


def _seconds() -> float:
    text = os.environ.get("DSH_TRIAL_TIMEOUT") or str(DEFAULT_SECONDS)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise DshError(f"DSH_TRIAL_TIMEOUT is {text!r}", "set it to a number of seconds above 0")
    return float(text)
