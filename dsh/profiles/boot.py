"""Boot a plan in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dsh.core.kernel.context import Context
from dsh.core.kernel.mounting import Kernel, Launch
from dsh.profiles import isolation, loading
from dsh.profiles.failure import Failure
from dsh.profiles.plan import Plan, boot_error, failed_row, skipped
from dsh.profiles.verbose import warn_of


@asynccontextmanager
async def booted(plan: Plan) -> AsyncIterator[Context]:
    """Mount every row, or none: a row that fails may be the user's security policy."""
    snapshot = plan.snapshot
    for warning in plan.warnings:
        warn_of(warning)
    if plan.faults:
        raise boot_error(snapshot, plan.faults[0])

    def failed(row: str, error: BaseException) -> None:
        fault = failed_row(plan, row, Failure.of(error))
        if not plan.rows[row].optional:
            raise boot_error(snapshot, fault) from None  # the fault has the traceback
        warn_of(skipped(fault))

    kernel = Kernel(Launch(snapshot.profile.home, Path.cwd(), plan.trusted_paths()))
    isolation.enter(snapshot.environment, snapshot.host.links)
    loading.never_cache(snapshot.editable_paths())
    try:
        await loading.mount(kernel, plan.steps.values(), failed)
        yield kernel.ctx
    finally:
        await kernel.dispose()
