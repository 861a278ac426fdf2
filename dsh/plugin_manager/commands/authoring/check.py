"""`plugin check`: install a package in a throwaway profile, lint it, mount it and run its tests."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.terminal import warn
from dsh.plugin_manager.change import build
from dsh.plugin_manager.commands.authoring.lint import lint
from dsh.plugin_manager.commands.doctor import Finding
from dsh.plugin_manager.fetch.formats.account import Account, account_of
from dsh.plugin_manager.fetch.packages import fetch
from dsh.plugin_manager.fetch.specs import looked_up, parse_spec
from dsh.plugin_manager.hidden_text import hidden_in_plugin
from dsh.plugin_manager.request import Placement, Request, Spec, goal_of
from dsh.plugin_manager.resolve.conflicts import Conflict
from dsh.plugin_manager.resolve.resolver import resolve_environment, resolve_isolated
from dsh.plugin_manager.resolve.uv import Uv, with_options
from dsh.plugin_manager.store.environments import apply_pins
from dsh.plugin_manager.store.problems import problems_of
from dsh.plugin_manager.store.transaction import Transaction, transaction
from dsh.plugin_manager.trees import clone, delete
from dsh.plugin_manager.trial.runner import Facts, TrialOptions, run_trial
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.boot.verbose import show_traceback
from dsh.profiles.generation import FALLBACK_PTH, Snapshot, link_to
from dsh.profiles.home import Profile
from dsh.profiles.host import open_host
from dsh.profiles.manifest import SHARED, Manifest
from dsh.profiles.packages import HOST_NAME, short_name
from dsh.profiles.patches.layers import Overrides, asked_by
from dsh.profiles.patches.yaml_writer import to_yaml

_LOAD_COMMAND = """
import click, pkgutil, sys
assert isinstance(pkgutil.resolve_name(sys.argv[1]), click.Command), "it is no click command"
"""


class Isolability(NamedTuple):
    possible: bool
    detail: str = ""
    """The obstacle or, if isolation is possible, its conditions."""

    def __str__(self) -> str:
        verdict = f"It {'can' if self.possible else 'cannot'} be isolated"
        return f"{verdict}: {self.detail}" if self.detail else verdict


class Check(NamedTuple):
    package: str
    adds: list[str]
    findings: list[Finding]
    isolation: Isolability | None
    """None if the package has no plugin to isolate, or fails to mount even without isolation."""


def check_package(
    text: str,
    patches: list[Path],
    test: bool,
    others: Sequence[str],
    format: str,
    catalogs: Path,
    **options: Any,
) -> Check:
    """Check the spec `text`, after adding `others`. `catalogs` is the user's own home."""
    with tempfile.TemporaryDirectory(prefix="dsh-check-") as home:
        profile = Profile(Path(home).resolve(), "check")
        host = open_host(profile)
        *first, spec = (looked_up(parse_spec(x, host), catalogs, host) for x in (*others, text))
        spec = spec._replace(format=format)
        if test and not (spec.kind == "path" and os.path.isdir(spec.location)):
            raise DshError("--test needs the project's directory", "give it as ./DIR")
        with transaction(profile, host, create=True) as opened:
            opened.uv = with_options(opened.uv, **options)
            staged, name = _stage(opened, [*first, spec])
            faults = problems_of(staged, opened.live)
            own = staged.holder(name)
            if (package := own.inventory.packages.get(name)) is None:
                raise DshError(f"{name} is part of the host, not a plugin", "name a plugin package")
            findings = [Finding(each.message, each.hint or "") for each in faults]
            account = account_of(staged, name)
            if account and test:
                message = f"--test runs a Python package's tests, and this is {account.title}"
                raise DshError(message, "leave it out")
            adds, trial_findings = _try_rows(staged, name, patches)
            findings += _converted_faults(account) if account else lint(own, package)
            for each in hidden_in_plugin(staged, name) if account else ():
                fix = "delete it: the model reads it, and a person does not see it"
                findings.append(Finding(f"it has hidden Unicode at {each}", fix))
            findings += trial_findings
            adds += _converted_additions(account) if account else []
            isolation = None
            if name in staged.isolated:
                isolation = Isolability(True, "it must be, since it does not fit the host's pins")
            elif not account:
                findings += _load_commands(staged, name)
                if (package.plugins or package.bundles) and not trial_findings:
                    isolation = _try_isolated(staged, name, [*patches, _spare_patch(staged)])
            if isolation and not isolation.possible and asked_by(staged, name).isolated:
                problem = f"it asks to be isolated, but {isolation.detail}"
                findings.append(Finding(problem, "do without that, or delete `isolated: true`"))
            if test:
                python = _with_test_tools(staged, name, Path(spec.location), opened.uv)
                findings += _run_tests(python, Path(spec.location), profile.home / "tests")
    return Check(f"{short_name(name)}=={package.version}", adds, findings, isolation)


def _stage(store: Transaction, specs: list[Spec]) -> tuple[Snapshot, str]:
    """Install the specs, isolating the last only if it fits no other way. Also returns its name."""
    live, request = store.live, Request("check", specs=specs, placement=Placement(False))
    *others, last = fetch(live, request, store.uv)
    try:
        staged, resolved = build(store, goal_of(live.manifest, request, [*others, last]))
    except Conflict as conflict:
        last = last._replace(added=last.added._replace(isolated=True, grants=("build",)))
        try:
            staged, resolved = build(store, goal_of(live.manifest, request, [*others, last]))
        except DshError:
            raise conflict from None
    for warning in resolved.warnings:
        warn(warning.message, warning.hint)
    return staged, last.added.name


def _spare_patch(staged: Snapshot) -> Path:
    """Return the patch that gives a row to each plugin that the package does not mount itself."""
    return staged.profile.home / "plugins-with-no-row.yml"


def _try_rows(staged: Snapshot, name: str, patches: list[Path]) -> tuple[list[str], list[Finding]]:
    """Mount a package's rows and its other plugins. Returns its additions, and the findings."""
    package = staged.holder(name).inventory.packages[name]
    plan = make_plan(staged, Overrides(patches))
    used = {step.target for step in plan.steps.values()}
    spare = {f"check-{n}": n for n, target in package.plugins.items() if target not in used}
    extra = _spare_patch(staged)
    extra.write_text(
        to_yaml([{"id": row, "name": plugin} for row, plugin in spare.items()]), "utf-8"
    )
    plan = make_plan(staged, Overrides([*patches, extra]))
    trial = run_trial(plan, TrialOptions(is_staged=True))
    findings = []
    for fault in trial.faults:
        # A plugin that has no row of its own may well need config that only its user can give.
        if fault.missing and fault.row in spare:
            continue
        show_traceback(fault.error(fault.message, fault.hint))
        configure = "give it the config in a patch, with --patch FILE" if fault.missing else None
        findings.append(Finding(fault.message, configure or fault.hint or "mend the plugin"))
    findings += [Finding(each.message, each.hint or "mend the row") for each in trial.warnings]
    undo = 'stop it in ctx.on("dispose", ...), or do not start it when ctx.trial is true'
    findings += [Finding(leftover, undo) for leftover in trial.leftovers]
    return list(_additions(plan, name, trial.facts)), findings


def _load_commands(staged: Snapshot, name: str) -> Iterator[Finding]:
    """Import each of the package's `dsh.cli` commands, which a trial boot does not."""
    for command, target in staged.inventory.packages[name].commands.items():
        words = [str(staged.environment.python), "-Ic", _LOAD_COMMAND, target]
        done = subprocess.run(
            words, capture_output=True, errors="replace", stdin=subprocess.DEVNULL
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            fix = "name a click command in its dsh.cli entry point, as module:object"
            yield Finding(f"`dsh {command}` cannot be loaded: {cause}", fix)


def _additions(plan: Plan, name: str, facts: Facts) -> Iterator[str]:
    package = plan.snapshot.holder(name).inventory.packages[name]
    yield from (f"plugin {each}" for each in package.plugins)
    yield from (f"command dsh {each}" for each in package.commands)
    for row in plan.rows.values():
        if any(touch.layer.package == name for touch in row.touches):
            own = row.touches[0].layer.package == name
            yield f"row {row.id}" if own else f"a change to the row {row.id}"
    owners = {step.owner for step in plan.steps.values() if step.package == name}
    yield from (f"{kind} {each}" for kind, each, owner in facts.registered() if owner in owners)


def _converted_additions(account: Account) -> Iterator[str]:
    yield from (f"skill {each}" for each in account.skills)
    yield from (f"command /{each}" for each in account.commands)
    yield from (f"MCP server {each}, which a check does not start" for each in account.servers)
    yield from (f"subagent {each}" for each in account.agents)
    yield from (f"hook on {each}, which a check does not run" for each in account.hooks)
    yield from (f"rule {each}" for each in account.rules)
    yield from (f"program {each}" for each in account.programs)
    yield from (f"not {x.what}: {x.why}" for x in account.left_out if not x.is_fault)


def _converted_faults(account: Account) -> Iterator[Finding]:
    for each in (each for each in account.left_out if each.is_fault):
        yield Finding(f"dsh leaves out {each.what}: {each.why}", "correct it, or delete it")


def _try_isolated(staged: Snapshot, name: str, patches: list[Path]) -> Isolability:
    """Mount the package's rows in a sandbox, on a clone of the shared environment."""
    package, needs = staged.inventory.packages[name], asked_by(staged, name).needs
    added = staged.manifest.added[name]._replace(isolated=True, grants=needs)
    others = {other: each for other, each in staged.inventory.packages.items() if other != name}
    isolated = staged._replace(
        manifest=staged.manifest.with_packages({**staged.manifest.added, name: added}),
        inventories={SHARED: staged.inventory._replace(packages=others), name: staged.inventory},
        newly_isolated=[name],
    )
    environment = isolated.part(name).environment
    environment.root.parent.mkdir(parents=True)
    try:
        clone(staged.environment.root, environment.root)
        (environment.site_packages / FALLBACK_PTH).unlink()
        link_to(environment, staged.profile.home, staged.host)
        trial = run_trial(
            make_plan(isolated, Overrides(patches)), TrialOptions(False, is_staged=True)
        )
    finally:
        delete(environment.root.parent.parent)
    for fault in (x for x in trial.faults if name in (x.runs, x.package) and not x.missing):
        cause, hint = fault.causes[0] if fault.kind == "mount" else fault.message, fault.hint or ""
        if "--allow" in hint:
            return Isolability(True, f"{cause}; ask for that with `needs` on its row")
        return Isolability(False, cause)
    notes = [f"it asks for {', '.join(needs)}"] if needs else []
    notes += [f"`dsh {command}` is then left out" for command in package.commands]
    return Isolability(True, "; ".join(notes))


def _with_test_tools(staged: Snapshot, name: str, project: Path, uv: Uv) -> Path:
    """Install pytest and the `dev` and `test` groups beside the package. Returns that Python."""
    part = staged.holder(name)
    specs = {spec.name: spec for spec in _test_requirements(project, part)}
    more = [spec for each, spec in specs.items() if each not in part.manifest.requirements]
    request = Request("test", specs=more, placement=Placement(False))
    wanted = goal_of(Manifest({}), request, fetch(staged, request, uv)).wanted[SHARED]
    wanted = wanted._replace(requirements={**part.manifest.requirements, **wanted.requirements})
    if name in staged.isolated:
        resolution, _ = resolve_isolated(staged, name, wanted, uv)
    else:
        resolution = resolve_environment(staged, wanted, uv)
    return apply_pins(part, resolution.pins, uv).environment.python


def _test_requirements(project: Path, live: Snapshot) -> list[Spec]:
    pyproject = project / "pyproject.toml"
    document = tomllib.loads(pyproject.read_text("utf-8-sig")) if pyproject.exists() else {}
    groups = document.get("dependency-groups", {})
    lines = ["pytest>=8.2", *groups.get("dev", []), *groups.get("test", [])]
    host = re.compile(rf"{HOST_NAME}(?![\w.-])")  # the host supplies it
    return [parse_spec(x, live.host) for x in lines if isinstance(x, str) and not host.match(x)]


def _run_tests(python: Path, project: Path, home: Path) -> Iterator[Finding]:
    """Run pytest on the installed wheel."""
    environment = {each: value for each, value in os.environ.items() if each != "PYTHONPATH"}
    environment["DSH_HOME"] = str(home)
    # Left to itself, pytest would take settings from whatever project lies above this one.
    own = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
    config = next((str(project / name) for name in own if (project / name).exists()), os.devnull)
    words = ["-q", "-p", "no:cacheprovider", "-c", config]
    words += [f"--rootdir={project}", f"--confcutdir={project}"]
    # With the tests' directories last on the path, or not on it, the wheel is what they import.
    if not re.search(rb"import-mode\W+importlib", Path(config).read_bytes()):
        words.append("--import-mode=append")
    command = [str(python), "-P", "-m", "pytest", *words]
    status = subprocess.run(command, cwd=project, env=environment, stdout=sys.stderr).returncode
    if status == 5:  # pytest collected nothing
        yield Finding(
            "the package has no tests", "add tests/test_*.py, using the `harness` fixture"
        )
    elif status:
        yield Finding("its tests fail", "see pytest's output above")
