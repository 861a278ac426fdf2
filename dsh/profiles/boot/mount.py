"""Hand a plan's steps to the kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from dsh.core.context import Context
from dsh.core.kernel.importing import load_target
from dsh.core.kernel.mounting import Kernel
from dsh.core.kernel.state import Entry
from dsh.core.redaction import reserve_key
from dsh.profiles.boot.step import MountStep


async def mount(
    kernel: Kernel[Context],
    steps: Iterable[MountStep],
    failed: Callable[[str, BaseException], None],
    loaded: Callable[[str, object], None] = lambda row, plugin: None,
) -> None:
    def load(step: MountStep) -> object:
        plugin = plugin_of(step)
        loaded(step.id, plugin)
        return plugin

    entries = []
    for step in steps:
        for name in step.keys:
            reserve_key(name)
        entry = Entry(step.id, step.owner, partial(load, step), step.config, step.layer)
        entry = entry._replace(directory=step.directory, yields=step.yields)
        entries.append(entry._replace(grantee=step.grantee, side=step.side))
    await kernel.mount(entries, lambda entry, error: failed(entry.id, error))


def plugin_of(step: MountStep) -> object:
    if step.isolation is None:
        return load_target(step.target)
    from dsh.isolated.host.row import IsolatedRow  # most profiles have none

    return IsolatedRow(step.id, step.target, step.isolation)
