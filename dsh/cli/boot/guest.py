"""What `dsh serve` and `dsh hook` share: another agent starts them, and few rows boot."""

import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

from dsh.cli import common
from dsh.cli.boot.project import project_notice
from dsh.core.redaction import REDACTOR, reserve_key
from dsh.core.secrets import in_config
from dsh.profiles.boot.plan import Plan
from dsh.profiles.boot.step import MountStep
from dsh.profiles.project import find_project


def is_in_project() -> bool:
    return find_project(Path.cwd()) is not None


def sync_notice() -> str:
    """Say that the project is not synced, if so."""
    return (project_notice(common.home()) or "") if is_in_project() else ""


def deployed_agents() -> list[str]:
    """Return the agents that the last sync wrote settings for."""
    project = find_project(Path.cwd())
    synced = project and project.synced(common.home())
    return list(tomllib.loads(synced.files.manifest).get("agents", [])) if synced else []


def only(plan: Plan, steps: Iterable[MountStep], unneeded: Collection[str]) -> Plan:
    """Return a plan that mounts `steps`. A fault in an `unneeded` row does not stop it."""
    for step in plan.steps.values():  # a row's secrets are secrets though it does not mount
        REDACTOR.learn(in_config(dict(step.config)))
        for name in step.keys:
            reserve_key(name)
    faults = [each for each in plan.faults if each.row not in unneeded]
    return plan._replace(steps={step.id: step for step in steps}, faults=faults)
