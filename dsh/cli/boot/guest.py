"""What `dsh serve` and `dsh hook` share: another agent starts them, and few rows boot."""

import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from dsh.cli import common
from dsh.cli.boot.plan import BootOptions, plan_boot
from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.boot.step import MountStep
from dsh.profiles.project import find_project


class Visit(NamedTuple):
    """The directory in which an agent has started dsh."""

    plan: Plan
    project_rows: Collection[str] | None = None
    """The rows that the project's plugins bring. None outside a project."""
    manifest: str = ""
    """dsh.toml, as it was synced."""
    notice: str = ""
    """Set if the project is not synced."""

    def deploys_to(self) -> list[str]:
        return list(tomllib.loads(self.manifest).get("agents", []))


def visit(options: BootOptions) -> Visit:
    home = common.home()
    if (project := find_project(Path.cwd())) is None:
        return Visit(plan_boot(options))
    profile, synced = project.profile(home), project.synced(home)
    plan = make_plan(open_profile(profile)) if profile else plan_boot(options)
    added = plan.snapshot.manifest.added if profile else {}
    rows = [row.id for row in plan.rows.values() if row.touches[0].layer.root in added]
    state = "has changed since it was synced" if synced else "is not synced, so its plugins are off"
    notice = f"the dsh project in {project.root} {state}: run `dsh sync` there"
    manifest = synced.files.manifest if synced else ""
    return Visit(plan, rows, manifest, "" if project.is_synced(home) else notice)


def only(plan: Plan, steps: Iterable[MountStep], unneeded: Collection[str]) -> Plan:
    """Return a plan that mounts `steps`. A fault in an `unneeded` row does not stop it."""
    faults = [each for each in plan.faults if each.row not in unneeded]
    return plan._replace(steps={step.id: step for step in steps}, faults=faults)
