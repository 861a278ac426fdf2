"""The trial boot: find every fault of a plan, with no plugin code in this process."""

from __future__ import annotations

import errno
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.trial.filesystem import TrialFilesystem, copied, covered
from dsh.plugin_manager.trial.process import TrialProcess, TrialRequest, first_process
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan, failed_row, no_app, skipped
from dsh.profiles.boot.step import Step
from dsh.profiles.patches.values import with_stand_in

DEFAULT_SECONDS = 30.0

_PHASES = {"import": "on import", "apply": "in apply", "dispose": "on unload"}

# What an overlay refuses and a disk allows: renaming a directory, changing another group's file.
_OVERLAY_ERRORS = (os.strerror(errno.EXDEV), os.strerror(errno.EOVERFLOW))


class TrialOptions(NamedTuple):
    libraries: bool = True
    """Also load the host's libraries, which import some of the profile's if they find them."""
    sandbox: bool = False
    is_staged: bool = False
    """No other process uses this generation."""
    describe: Collection[str] = ()
    """The rows whose config's schema is wanted."""
    mount: bool = True
    """If not, the plugins are only imported."""


@dataclass
class Trial:
    faults: list[Fault]
    warnings: list[DshError]
    doubts: list[Fault] = field(default_factory=list)
    """How rows failed that had a stand-in for an unset variable. The real value may do."""
    facts: dict[str, Any] = field(default_factory=dict)
    """For `tool`, `route` and `service`: each name, and its owner. `inject` is by row."""
    leftovers: list[str] = field(default_factory=list)
    mounted: set[str] = field(default_factory=set)
    aware: set[str] = field(default_factory=set)
    """The rows that looked at `ctx.trial`."""
    remembered: dict[str, list[int]] = field(default_factory=dict)
    """For each plugin that has saved a path into another generation, those generations."""
    schemas: dict[str, Any] = field(default_factory=dict)
    misconfigured: list[Fault] = field(default_factory=list)
    """How optional rows failed that refused their config."""


def run_trial(plan: Plan, scope: TrialOptions) -> Trial:
    """A row that ends or hangs the process is left out, and the rest are tried again."""
    steps, trial = dict(plan.steps), Trial(list(plan.faults), list(plan.warnings))
    overlays = True
    while True:
        report = _attempt(plan, list(steps.values()), scope, overlays)
        errors = "".join(failure.traceback for _, failure, _ in report.failed)
        if overlays and (report.uncovered or any(each in errors for each in _OVERLAY_ERRORS)):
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


def _attempt(plan: Plan, steps: list[Step], scope: TrialOptions, overlays: bool) -> Report:
    snapshot, seconds = plan.snapshot, _seconds()
    directory = snapshot.profile.directory
    with (covered if overlays else copied)(snapshot, scope.is_staged) as scene:
        orders = TrialRequest(
            scene,
            [_as_tried(plan, step, scene, scope) for step in steps],
            snapshot.editable_paths(),
            plan.trusted_paths(),
            {directory.name, directory.resolve().name},
            scope.libraries,
            scope.sandbox,
            snapshot.profile._replace(home=scene.home).data,
            plan.bundles,
            plan.disabled,
            set(scope.describe),
            scope.mount,
        )

        def at_home(text: str) -> str:
            return text.replace(str(scene.home), str(snapshot.profile.home))

        process = TrialProcess() if first_process().used else first_process()
        with process.prepare(snapshot.host) as child:
            report = listen(child.run(orders, seconds, at_home))
        if report.stopped and orders.stack_file.exists():
            report.stack = orders.stack_file.read_text("utf-8", "replace")
    return report


def _as_tried(plan: Plan, step: Step, scene: TrialFilesystem, scope: TrialOptions) -> Step:
    """The step with its paths inside the scene, and a stand-in for each unset variable."""
    snapshot = plan.snapshot
    if isolation := step.isolation:
        records = None if scope.sandbox else isolation.records  # `doctor` starts each one
        python = scene.interpreters.get(isolation.package, isolation.python)
        step = step._replace(
            isolation=isolation._replace(trial=True, records=records, python=python)
        )
    if step.unset:
        # A path, so that a plugin that takes the stand-in for one writes nowhere that lasts.
        stand_in = str(snapshot.profile.home / "unset-variable")
        step = step._replace(config=with_stand_in(plan.rows[step.id].config, stand_in))
    if scene.home == snapshot.profile.home:
        return step
    places = {snapshot.environment.root: scene.environment.root, snapshot.profile.home: scene.home}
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


def _conclude(trial: Trial, plan: Plan, steps: dict[str, Step], report: Report) -> None:
    if report.stopped and not report.facts:
        message = f"the environment cannot start, before any row is mounted: {report.stopped}"
        hint = "a package's .pth file may do this"
        cause = (report.stopped,)
        trial.faults.append(
            Fault("environment", None, cause, message, hint, traceback=report.stack)
        )
        return
    trial.facts, trial.leftovers, trial.schemas = report.facts, report.leftovers, report.schemas
    trial.mounted = steps.keys() - {row for row, _, _ in report.failed}
    trial.aware = {row for row, step in steps.items() if step.owner in report.aware}
    for row, failure, awaited in report.failed:
        fault = failed_row(plan, row, failure)
        if awaited:
            fault = fault._replace(kind="service", causes=tuple(awaited))
        if plan.rows[row].optional:
            trial.warnings.append(skipped(fault))
            trial.misconfigured += [] if failure.missing is None else [fault]
        elif steps[row].unset and not awaited and row in report.facts["inject"]:
            trial.doubts.append(fault)
        else:
            trial.faults.append(fault)
    # If the row `app` did not mount, its own fault says why.
    if "app" not in trial.facts["service"] and ("app" in trial.mounted or "app" not in plan.steps):
        trial.faults.append(Fault("app", None, ("",), no_app().message, no_app().hint))
    trial.faults += _request_faults(trial, plan, report)
    for row, number in sorted(report.used):
        if str(number) != plan.snapshot.generation.name:
            trial.remembered.setdefault(steps[row].package or steps[row].target, []).append(number)


def _request_faults(trial: Trial, plan: Plan, report: Report) -> Iterator[Fault]:
    packages = plan.snapshot.packages()
    failures = [report.libraries_failed]
    if report.stopped:
        failures.append(Failure(report.stopped, traceback=report.stack))
    if failure := report.request_failed:
        # One that knows of trials may have left its client unmade, as it is asked to.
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


@dataclass
class Report:
    row: str = ""
    phase: str = ""
    """With `row`, how far the process had come."""
    stopped: str | None = None
    """Why it did not finish, if it did not."""
    stack: str = ""
    uncovered: bool = False
    """The system gave it no overlays, so it tried nothing."""
    failed: list[tuple[str, Failure, list[str]]] = field(default_factory=list)
    """Each row that did not mount, its error, and the services that it was waiting for."""
    libraries_failed: Failure | None = None
    request_failed: Failure | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    schemas: dict[str, Any] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    aware: list[str] = field(default_factory=list)
    used: list[tuple[str, int]] = field(default_factory=list)


def listen(messages: Iterable[list[Any]]) -> Report:
    report = Report()
    for message in messages:
        match message:
            case ["at", row, phase]:
                report.row, report.phase = row, phase
            case ["stopped", why]:
                report.stopped = why
            case ["uncovered"]:
                report.uncovered = True
            case ["failed", row, failure, awaited]:
                report.failed.append((row, Failure.from_json(failure), awaited))
            case ["libraries failed", failure]:
                report.libraries_failed = Failure.from_json(failure)
            case ["request failed", failure]:
                report.request_failed = Failure.from_json(failure)
            case ["facts", facts]:
                report.facts = facts
            case ["schema", row, schema]:
                report.schemas[row] = schema
            case ["leftover", problem]:
                report.leftovers.append(problem)
            case ["aware", owners]:
                report.aware = owners
            case ["used", generations]:
                report.used = generations
    return report
