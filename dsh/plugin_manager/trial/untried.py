"""Guard the rows that fail in this shell, but may work in another."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsh.plugin_manager.trial.runner import Trial
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.boot.step import MountStep
from dsh.profiles.generation import Snapshot
from dsh.profiles.metadata import walk


class Tried(NamedTuple):
    """A plan and its trial."""

    plan: Plan
    trial: Trial

    def untried(self) -> dict[str, Fault]:
        """Return the first fault of each row that has a plugin and cannot be tried here."""
        faults = reversed(self.trial.faults)  # so that a row's first fault is the one kept
        of_rows = (each for each in faults if each.kind != "layer")
        return {each.row: each for each in of_rows if each.row and each.row in self.plan.steps}


def endangered(before: Tried, after: Tried) -> Iterator[Fault]:
    """Report each row that cannot be tried and whose config or dependencies change."""
    still = after.untried()
    for row, fault in before.untried().items():
        if row in still:
            harm = next(_changed_dependencies(row, before, after), None)
        elif row not in after.plan.steps and _bundle_is_unchanged(row, before.plan, after.plan):
            harm = "the row itself"
        else:
            continue
        if harm:
            message = f"the change touches {harm}, and the row {row!r} cannot be tried here"
            yield fault._replace(
                message=f"{message}: {fault.message}", hint=_hint(fault, before.plan)
            )


def _changed_dependencies(row: str, before: Tried, after: Tried) -> Iterator[str]:
    """Name each thing that the row depends on and that the change alters."""
    old, new = before.plan, after.plan
    if (old.rows[row].name, old.rows[row].config) != (new.rows[row].name, new.rows[row].config):
        yield "its plugin or config"
    yield from (f"the package {name}" for name in _changed_packages(old.steps[row], old, new))
    for provider, service in _providers(row, before):
        if provider not in new.rows or new.rows[provider].disabled:
            yield f"the row {provider!r}, which may provide the service {service!r}"
        elif new.rows[provider].name != old.rows[provider].name:
            yield f"the plugin of the row {provider!r}, which may provide the service {service!r}"
        elif step := old.steps.get(provider):
            for name in _changed_packages(step, old, new):
                yield f"the package {name}, beneath the service {service!r}"


def _providers(row: str, tried: Tried) -> Iterator[tuple[str, str]]:
    """Yield (provider, service) for each row that may provide a service that `row` may inject."""
    plan, facts = tried.plan, tried.trial.facts
    owners = {step.owner: step.id for step in plan.steps.values()}
    absent = [x.id for x in plan.rows.values() if not (x.disabled or x.id in tried.trial.mounted)]
    # A plugin that cannot be imported may inject any service.
    for service in facts.injects.get(row, facts.services):
        if owner := facts.services.get(service):
            candidates = [owners[owner]] if owner in owners else []
        elif service in absent:
            candidates = [service]
        else:
            candidates = [x for x in absent if service not in facts.injects.get(x, ())]
        yield from ((each, service) for each in candidates if each != row)


def _changed_packages(step: MountStep, old: Plan, new: Plan) -> list[str]:
    """List the packages that a step depends on and that the change replaces or removes."""
    snapshot = old.snapshot.holder(step.package)
    if step.package in snapshot.host.packages:
        return []
    if step.package:
        requirement = snapshot.manifest.requirements.get(step.package)
        roots = [requirement.line if requirement else step.package]
    else:
        roots = _imported_by(Path(step.target), snapshot)
    beneath = {edge.name for edge in walk(roots, snapshot.package)}
    was, now = snapshot.inventory.pins, new.snapshot.holder(step.package).inventory.pins
    return sorted(name for name in beneath if was.get(name) != now.get(name))


def _imported_by(file: Path, snapshot: Snapshot) -> list[str]:
    """List the packages that a plugin file imports, since a file declares no requirements."""
    files = file.parent.rglob("*.py") if file.name == "__init__.py" else [file]
    modules = {name.partition(".")[0] for each in files for name in _module_names(each)}
    return [
        package.name
        for package in snapshot.inventory.packages.values()
        if any(name.partition(".")[0] in modules for name in package.imports)
    ]


def _module_names(file: Path) -> Iterator[str]:
    """Yield the modules of import statements, and the strings that `import_module` might get."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # the file runs in no shell
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=str(name), level=0) | ast.Constant(value=str(name)):
                yield name


def _bundle_is_unchanged(row: str, old: Plan, new: Plan) -> bool:
    """Whether the row's own bundle is as it was, so that another layer turned the row off."""
    name = old.rows[row].touches[0].layer.package or ""
    was, now = (
        (each.manifest.added.get(name), each.holder(name).inventory.pins.get(name))
        for each in (old.snapshot, new.snapshot)
    )
    return was == now and row in new.rows


def _hint(fault: Fault, plan: Plan) -> str:
    row = plan.rows[fault.row or ""]
    package, profile = row.touches[0].layer.package, plan.snapshot.profile
    where = f"with {', '.join(fault.causes)} set" if fault.kind == "variable" else "where it mounts"
    if package in plan.snapshot.manifest.added:
        off = profile.command(f"plugin disable {package}")
    else:
        off = f"`disabled: true` in {profile.patch_file}"
    return f"run the command {where}, or first turn the row off: {off}"
