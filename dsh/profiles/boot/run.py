"""Boot a plan in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from dsh.core.context import Context, new_kernel
from dsh.core.errors import DshError
from dsh.core.kernel.importing import never_cache
from dsh.core.kernel.mounting import MissingService
from dsh.core.kernel.state import AddedPlugin, Surroundings
from dsh.core.terminal import show
from dsh.profiles.boot import interpreter, mount
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.plan import Plan, boot_error, failed_row, skipped
from dsh.profiles.boot.verbose import show_traceback, warn_of
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import short_name
from dsh.profiles.patches.parse import is_file_name


def enter(snapshot: Snapshot) -> None:
    """Switch this process to the profile's environment."""
    interpreter.enter([each.environment for each in snapshot.sides], snapshot.host.links)
    never_cache(path for each in snapshot.sides for path in each.editable_paths())


@asynccontextmanager
async def booted(plan: Plan, row: str = "dsh") -> AsyncIterator[Context]:
    """Mount every row, or none: a row that fails may be the user's security policy.

    Call `enter` first. The context's `data` is the directory of `row`.
    """
    snapshot = plan.snapshot
    for warning in plan.warnings:
        warn_of(warning)
    if plan.faults:
        raise boot_error(snapshot, plan.faults[0])

    def failed(row: str, error: BaseException) -> None:
        fault = failed_row(plan, row, Failure.of(error))
        if not plan.may_skip(row, lacks_service=isinstance(error, MissingService)):
            raise boot_error(snapshot, fault) from None  # the fault has the traceback
        warn_of(skipped(fault, plan.rows[row]))

    def explain(error: BaseException) -> str:
        if isinstance(error, DshError):
            return error.message
        show_traceback(error)
        return Failure.of(error).describe(plan.packages())

    profile, trusted = snapshot.users.profile, plan.trusted_paths()
    surroundings = Surroundings(
        profile.home, Path.cwd(), trusted, False, profile.data, explain, plan.bundles, plan.disabled
    )
    surroundings = surroundings._replace(command=profile.command, project=plan.project())
    surroundings = surroundings._replace(added_plugins=lambda: list(_added_plugins(plan)))
    kernel = new_kernel(surroundings, row, plan.steps[row].side if row in plan.steps else "")
    try:
        await mount.mount(kernel, plan.steps.values(), failed)
        for line in plan.notices(kernel.clashes):
            show(f"dsh: {line}")
        yield kernel.ctx
    finally:
        await kernel.dispose()


def _added_plugins(plan: Plan) -> Iterator[AddedPlugin]:
    steps = plan.steps.values()
    # Another dsh may have changed a converted plugin's grants, which take effect at once.
    grantees = {step.grantee.name: step.grantee for step in steps if step.grantee}
    for side in plan.snapshot.sides:
        for name, added in side.manifest.added.items():
            short, package = short_name(name, side.manifest.added), side.holder(name).package(name)
            confined, grants = side.is_confined(name), added.grants
            if confined is not None and short in grantees:
                confined = "all" not in (grants := tuple(grantees[short].grants()))
            version, of_project = package.version if package else "", side.profile.is_project
            yield AddedPlugin(short, version, added.enabled, of_project, confined, grants)
    for step in (each for each in steps if is_file_name(each.target)):
        yield AddedPlugin(step.target, of_project=step.side == "project")
