"""Boot a plan in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dsh.core.kernel.context import Context
from dsh.core.kernel.mounting import Kernel, Launch
from dsh.core.terminal import warn
from dsh.profiles import isolation, loading
from dsh.profiles.plan import Plan, boot_error, row_fault, skipped


@asynccontextmanager
async def booted(plan: Plan) -> AsyncIterator[Context]:
    """Mount every row, or none: a row that fails may be the user's security policy."""
    snapshot = plan.snapshot
    for warning in plan.warnings:
        warn(warning.message, warning.hint)
    if plan.faults:
        raise boot_error(snapshot, plan.faults[0])

    def failed(failure: loading.Failure, error: BaseException) -> None:
        row = plan.rows[failure.row]
        fault = row_fault(row, plan.steps[row.id].package, *failure[1:])
        if not row.optional:
            raise boot_error(snapshot, fault) from error
        warn(skipped(fault).message)

    kernel = Kernel(Launch(snapshot.profile.home, Path.cwd(), plan.trusted_paths()))
    isolation.enter(snapshot.environment, snapshot.host.links)
    loading.never_cache(snapshot.editable_paths())
    try:
        await loading.mount(kernel, plan.steps.values(), failed)
        yield kernel.ctx
    finally:
        await kernel.dispose()
