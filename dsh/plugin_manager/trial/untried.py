"""Guard the rows that cannot be tried in this shell. They may well mount in another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsh.plugin_manager.trial.runner import Trial
from dsh.profiles.boot.faults import Fault
from dsh.profiles.boot.plan import Plan
from dsh.profiles.boot.step import Step
from dsh.profiles.generation import Snapshot
from dsh.profiles.metadata import walk


class Tried(NamedTuple):
    plan: Plan
    trial: Trial

    def untried(self) -> dict[str, Fault]:
        """Each row that has a plugin and did not mount as it would in earnest, and why not."""
        faults = reversed(self.trial.faults)  # so that a row's first fault is the one kept
        of_rows = (each for each in faults if each.kind != "layer")
        return {each.row: each for each in of_rows if each.row and each.row in self.plan.steps}


def endangered(before: Tried, after: Tried) -> Iterator[Fault]:
    """A fault for each such row from under which the change takes or moves something."""
    still = after.untried()
    for row, fault in before.untried().items():
        if row in still:
            harm = next(_changed_beneath(row, before, after), None)
        elif row not in after.plan.steps and _bundle_is_unchanged(row, before.plan, after.plan):
            harm = "the row itself"
        else:
            continue
        if harm:
            message = f"the change touches {harm}, and the row {row!r} cannot be tried here"
            yield fault._replace(
                message=f"{message}: {fault.message}", hint=_way_out(fault, before.plan)
            )


def _changed_beneath(row: str, before: Tried, after: Tried) -> Iterator[str]:
    old, new = before.plan, after.plan
    if (old.rows[row].name, old.rows[row].config) != (new.rows[row].name, new.rows[row].config):
        yield "its plugin or config"
    yield from (f"the package {name}" for name in _moved(old.steps[row], old, new))
    for provider, service in _providers(row, before):
        if provider not in new.rows or new.rows[provider].disabled:
            yield f"the row {provider!r}, which may provide the service {service!r}"
        elif new.rows[provider].name != old.rows[provider].name:
            yield f"the plugin of the row {provider!r}, which may provide the service {service!r}"
        elif step := old.steps.get(provider):
            for name in _moved(step, old, new):
                yield f"the package {name}, beneath the service {service!r}"


def _providers(row: str, tried: Tried) -> Iterator[tuple[str, str]]:
    """Each row that does or may provide a service that `row` does or may inject."""
    plan, facts = tried.plan, tried.trial.facts
    owners = {step.owner: step.id for step in plan.steps.values()}
    absent = [x.id for x in plan.rows.values() if not (x.disabled or x.id in tried.trial.mounted)]
    # A plugin that cannot be imported has not said what it injects.
    for service in facts["inject"].get(row, facts["service"]):
        if owner := facts["service"].get(service):
            candidates = [owners[owner]] if owner in owners else []
        elif service in absent:
            candidates = [service]
        else:
            candidates = [x for x in absent if service not in facts["inject"].get(x, ())]
        yield from ((each, service) for each in candidates if each != row)


def _moved(step: Step, old: Plan, new: Plan) -> list[str]:
    """The packages beneath a step that the change replaces or removes."""
    snapshot = old.snapshot.holder(step.package)
    if step.package in snapshot.host.packages:
        return []
    if step.package:
        requirement = snapshot.manifest.requirements.get(step.package)
        roots = [requirement.line if requirement else step.package]
    else:
        roots = _named_in(Path(step.target), snapshot)
    beneath = {edge.name for edge in walk(roots, snapshot.package)}
    was, now = snapshot.inventory.pins, new.snapshot.holder(step.package).inventory.pins
    return sorted(name for name in beneath if was.get(name) != now.get(name))


def _named_in(file: Path, snapshot: Snapshot) -> list[str]:
    """A plugin file declares nothing, so any package whose module it names is taken as needed."""
    files = file.parent.rglob("*.py") if file.name == "__init__.py" else [file]
    words = {x for each in files for x in re.findall(r"\w+", each.read_text("utf-8", "replace"))}
    return [
        package.name
        for package in snapshot.inventory.packages.values()
        if any(name.partition(".")[0] in words for name in package.imports)
    ]


def _bundle_is_unchanged(row: str, old: Plan, new: Plan) -> bool:
    """If so, and the row is gone, another bundle took it: it may be the app, or the adapter."""
    name = old.rows[row].touches[0].layer.package or ""
    was, now = (
        (each.manifest.added.get(name), each.holder(name).inventory.pins.get(name))
        for each in (old.snapshot, new.snapshot)
    )
    return was == now and row in new.rows


def _way_out(fault: Fault, plan: Plan) -> str:
    row = plan.rows[fault.row or ""]
    package, profile = row.touches[0].layer.package, plan.snapshot.profile
    where = f"with {', '.join(fault.causes)} set" if fault.kind == "variable" else "where it mounts"
    if package in plan.snapshot.manifest.added:
        off = profile.command(f"plugin disable {package}")
    else:
        off = f"`disabled: true` in {profile.patch_file}"
    return f"run the command {where}, or first turn the row off: {off}"
