"""The process in which a plan is tried: mount, dispose, run no task, and tell the parent."""

import asyncio
import importlib
import json
import os
import pickle
import signal
import threading
from typing import Any, TextIO

from dsh.core.errors import describe
from dsh.core.kernel.mounting import Kernel, Launch
from dsh.profiles import isolation, loading
from dsh.profiles.host import Host


def serve(orders: int, report: int) -> None:
    with open(orders, "rb") as incoming, open(report, "w", buffering=1) as outgoing:
        host: Host = pickle.load(incoming)
        # The host's own plugins, while the parent is still waiting for uv.
        for target in host.dsh.plugins.values():
            importlib.import_module(target.partition(":")[0])
        request = pickle.load(incoming)
        threading.Thread(target=_die_with_parent, args=(orders,), daemon=True).start()
        isolation.enter(request["environment"], host.links)
        loading.never_cache(request["editable_paths"])
        asyncio.run(_try(request, outgoing))


def _die_with_parent(orders: int) -> None:
    os.read(orders, 1)
    os.killpg(0, signal.SIGKILL)


async def _try(request: dict[str, Any], report: TextIO) -> None:
    def tell(*message: object) -> None:
        report.write(json.dumps(message) + "\n")

    kernel = Kernel(Launch(*request["launch"])._replace(trial=True))
    kernel.progress = lambda phase, entry: tell("at", entry.id, phase)
    kernel.report = lambda problem: tell("leftover", problem)
    threads = set(threading.enumerate())
    await loading.mount(kernel, request["steps"], lambda failure, _: tell("failed", *failure))
    tell("facts", _facts(kernel, request["sandbox"]))
    await kernel.dispose()
    await asyncio.sleep(0)  # a task that was cancelled on unload gets to end
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        if not task.cancelling():
            name = getattr(task.get_coro(), "__qualname__", task.get_name())
            tell("leftover", f"the task {name} still runs after unload")
    for thread in set(threading.enumerate()) - threads:
        if not thread.name.startswith("asyncio_"):
            thread.join(0.2)
            if thread.is_alive():
                tell("leftover", f"the thread {thread.name} still runs after unload")
    tell("done")
    os._exit(0)


def _facts(kernel: Kernel, with_sandbox: bool) -> dict[str, Any]:
    ctx = kernel.ctx
    facts: dict[str, Any] = {"service": {name: by for name, (by, _) in kernel.services.items()}}
    try:
        facts["tool"] = ctx.tools.owners() if ctx.get("tools") else {}
        facts["route"] = ctx.llm.routes() if ctx.get("llm") else {}
        if with_sandbox and ctx.get("sandbox"):
            facts["sandbox"] = ctx.get("sandbox").describe()
    except Exception as error:  # a replaced service need not offer these
        facts["sandbox"] = None, [describe(error)]
    return facts
