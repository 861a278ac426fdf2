"""Boot a plan in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dsh.core.context import Context, new_kernel
from dsh.core.errors import DshError
from dsh.core.kernel.importing import never_cache
from dsh.core.kernel.mounting import MissingService
from dsh.core.kernel.state import Surroundings
from dsh.core.terminal import show
from dsh.profiles.boot import interpreter, mount
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.plan import Plan, boot_error, failed_row, skipped
from dsh.profiles.boot.verbose import show_traceback, warn_of
from dsh.profiles.generation import Snapshot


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
    kernel = new_kernel(surroundings, row, plan.steps[row].side if row in plan.steps else "")
    try:
        await mount.mount(kernel, plan.steps.values(), failed)
        for line in plan.notices(kernel.clashes):
            show(f"dsh: {line}")
        yield kernel.ctx
    finally:
        await kernel.dispose()
