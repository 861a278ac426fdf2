"""`dsh doctor`: look for what is wrong with a profile, and say how to fix each thing."""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.kernel.config_keys import folded
from dsh.plugin_manager.fetch.specs import spec_of
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.runtimes import NPM, each_lock, read_locks
from dsh.plugin_manager.resolve.wheels import artifacts, is_kept, kept_file, read_lock, sha256
from dsh.plugin_manager.store.launchers import directory_of
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.store.runtimes import is_intact, unlocked
from dsh.plugin_manager.store.shared_files import misplaced, recorded_files
from dsh.plugin_manager.trial.runner import TrialOptions, run_trial
from dsh.profiles.boot.plan import Plan, boot_error, make_plan
from dsh.profiles.boot.verbose import show_traceback
from dsh.profiles.generation import Snapshot, leads_to_host
from dsh.profiles.home import Profile
from dsh.profiles.host import fallback_directory
from dsh.profiles.packages import metadata_directories, short_name
from dsh.profiles.pointer import read_pointer
from dsh.profiles.project import Project


class Finding(NamedTuple):
    problem: str
    fix: str


class Report(NamedTuple):
    notes: list[str]
    findings: list[Finding]


def examine(profile: Profile) -> Report:
    try:
        live = open_profile(profile)
        findings = _examine_files(live)
    except (DshError, FileNotFoundError) as error:
        if not profile.exists():
            raise
        read_pointer(profile)  # a rollback needs the pointer, so its error comes first
        back = f"go back to an earlier generation: {profile.command('profile rollback')}"
        return Report([], [Finding(str(error), back)])
    plan = make_plan(live)
    trial = run_trial(plan, TrialOptions(sandbox=True))
    for problem in (*(boot_error(live, fault) for fault in trial.faults), *trial.warnings):
        show_traceback(problem)
        findings.append(Finding(problem.message, problem.hint or "correct or disable the row"))
    findings += [*_dropped_keys(plan), *_unconfined(plan)]
    if trial.facts.sandbox_trouble:
        findings.append(Finding(*trial.facts.sandbox_trouble))
    title = profile.title.removeprefix("the ")
    notes = [
        f"dsh {live.host.dsh.version} on Python {platform.python_version()}",
        f"{title}, generation {live.generation.name}, in {profile.directory}",
    ]
    left_out = [*plan.composition.left_out, *trial.facts.left_out]
    notes += [f"left out: {each}" for each in left_out]
    if trial.facts.sandbox:
        backend, guarantees = trial.facts.sandbox
        notes += [f"sandbox: {backend or 'none'}", *(f"  {each}" for each in guarantees)]
    for name, added in live.manifest.isolated.items():
        notes.append(f"isolated: {name}, granted {', '.join(added.grants) or 'nothing more'}")
    for name, added in live.manifest.requirements.items():
        if added.grants:
            notes.append(f"converted: {short_name(name)}, granted {', '.join(added.grants)}")
    return Report(notes, findings)


def with_project(report: Report, project: Project, home: Path) -> Report:
    """Add whether the project around the current directory is in step, and how its plugins are."""
    from dsh.plugin_manager.commands.projects import check

    notes, findings = [*report.notes, f"project in {project.root}"], [*report.findings]
    try:
        notes.append(f"  {check(project, home)}")
    except DshError as error:
        findings.append(Finding(error.message, error.hint or "run `dsh sync`"))
    if profile := project.profile(home):
        own = examine(profile)
        notes += (f"  {each}" for each in own.notes if each not in report.notes)
        findings += own.findings
    return Report(notes, [*dict.fromkeys(findings)])


def _examine_files(live: Snapshot) -> list[Finding]:
    checks = (_links, _environment, _packages)
    found = (x for part in live.parts() for check in checks for x in check(part))
    return list(dict.fromkeys([*found, *_runtimes(live)]))


def _runtimes(live: Snapshot) -> Iterator[Finding]:
    locks = read_locks(live.generation.runtimes_file)
    for name, label in unlocked(live, locks):
        fix = live.profile.command(f"plugin update {short_name(name, live.manifest.added)}")
        yield Finding(f"the pins of {label} are lost", fix)
    for name, label, lock in each_lock(locks):
        shown = short_name(name, live.manifest.added)
        if lock.problem:
            fix = f"plugin allow {shown} build" if lock.needs_build else f"plugin update {shown}"
            yield Finding(f"{shown} lacks {label}: {lock.problem}", live.profile.command(fix))
        elif not is_intact(directory_of(live.profile, lock)):
            yield Finding(f"a file of {label}, for {shown}, is missing or changed", _rebuild(live))
        elif lock.ecosystem == NPM and not shutil.which("node"):
            yield Finding(f"{shown} needs Node.js, and there is no node on PATH", "install Node.js")


def _links(live: Snapshot) -> Iterator[Finding]:
    """Report broken links to the host. Opening the profile has repaired all that it could."""
    fallback = fallback_directory(live.profile.home, live.host)
    for name, target in live.host.links.items():
        if not (fallback / name).exists():
            yield Finding(f"the host's {target} is missing", "reinstall dsh")
    if not leads_to_host(live.environment, live.profile.home, live.host):
        yield Finding("the environment does not lead to the host's packages", _rebuild(live))


def _environment(live: Snapshot) -> Iterator[Finding]:
    site, pins = live.environment.site_packages, live.inventory.pins
    graph = graph_of(live.manifest.requirements.values(), live.host, live.inventory.packages)
    for name, pin in read_lock(live.generation.lock_file).items():
        follows_host = name in live.host.packages or name in live.host.first_party
        version = pin.get("version")
        # The lock may come from another Python, whose markers select other packages or versions.
        demands = [edge.requirement.specifier for edge in graph.edges if edge.name == name]
        applies = demands and all(not version or x.contains(version, True) for x in demands)
        if applies and not follows_host and pins.get(name, {}).get("version") != version:
            yield Finding(f"{name} is not at the version that the lock has", _rebuild(live))
    present = metadata_directories(site)
    for name in sorted(present.keys() - pins.keys()):
        yield Finding(f"{name} is installed, but is not in the lock", _rebuild(live))
    for name, package in live.inventory.packages.items():
        if name not in present or present[name].stem.rpartition("-")[2] != package.version:
            yield Finding(
                f"{name}=={package.version} is in the lock, but not installed", _rebuild(live)
            )
        elif changed := next(_changed_files(present[name], package.shared), None):
            yield Finding(f"{changed} of {name} is missing or was changed", _rebuild(live))
    for path in misplaced(live.environment):
        yield Finding(f"{path}, which packages share, is missing or was changed", _rebuild(live))


def _changed_files(info: Path, shared: Collection[str]) -> Iterator[str]:
    for name, digest in recorded_files(info) if (info / "RECORD").exists() else [("RECORD", "?")]:
        algorithm, _, expected = digest.partition("=")
        path = info.parent / name
        # setuptools ships one of uv's lock files, which a clone may have left behind.
        if not digest or name in shared or path.name == ".lock":
            continue
        if not path.is_file():
            yield name
        # A script's first line was changed after uv had recorded it.
        elif not name.startswith("../") and algorithm in hashlib.algorithms_guaranteed:
            with open(path, "rb") as file:
                actual = hashlib.file_digest(file, algorithm)
            spellings = (base64.urlsafe_b64encode(actual.digest()).decode(), actual.hexdigest())
            if expected.rstrip("=") not in (each.rstrip("=") for each in spellings):
                yield name


def _packages(live: Snapshot) -> Iterator[Finding]:
    command = live.profile.command
    for name in live.manifest.requirements:
        if why := live.inventory.unfit.get(name):
            fix = f"{command(f'plugin update {name}')}, or {command(f'plugin remove {name}')}"
            yield Finding(f"{name} does not fit this dsh: {why}", fix)
    for name, pin in live.inventory.pins.items():
        for table in artifacts(pin):
            if is_kept(table):
                file = kept_file(live.profile, table)
                if not file.is_file() or sha256(file) != table["hashes"]["sha256"]:
                    problem = f"the kept copy of {name} is missing or damaged"
                    yield Finding(problem, command(f"plugin update {name}"))


def _rebuild(live: Snapshot) -> str:
    return live.profile.command("profile rebuild")


def _unconfined(plan: Plan) -> Iterator[Finding]:
    """Report each plugin that 0.2.0 added with a local server. An update confines and pins it."""
    live = plan.snapshot
    for name in sorted(plan.unconfined()):
        shown = short_name(name, live.manifest.added)
        try:
            spec = spec_of(live.manifest.added[name], live.profile.catalog_home, live.host)
            has_source = spec.kind in ("git", "url") or os.path.exists(spec.location)
        except (DshError, KeyError):
            has_source = False
        words = f"plugin update {shown}" if has_source else f"plugin revoke {shown} all"
        problem = f"the MCP servers of {shown} run unconfined, as an earlier dsh installed them"
        yield Finding(problem, live.profile.command(words))


def _dropped_keys(plan: Plan) -> Iterator[Finding]:
    """Report the keys that an override loses by not repeating them: config is replaced whole."""
    defaults = plan.snapshot.profile.command("--dump-default-config")
    for row in plan.rows.values():
        final, kept = row.setter("config", merged=False), {folded(key) for key in row.config}
        # Skip the layers from before the row got this plugin: their keys were for another.
        swaps = (i for i, t in enumerate(row.touches) if t.operation.fields.get("name") == row.name)
        for touch in row.touches[next(swaps) :]:
            earlier = touch.operation.fields.get("config", {})
            dropped = [key for key in earlier if folded(key) not in kept]
            if dropped and not row.disabled:
                yield Finding(
                    f"{final.operation.where} replaces the config of the row {row.id!r}, and so "
                    f"drops {', '.join(dropped)}, which {touch.layer.name} sets",
                    f"repeat those keys there; `{defaults}` shows them",
                )
