"""The process in which a plan is tried: mount, rehearse a request, unload, and tell the parent."""

import asyncio
import faulthandler
import json
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, TextIO

from dsh.core.agent.commands import Commands
from dsh.core.context import new_kernel
from dsh.core.errors import DshError, describe
from dsh.core.kernel.config import schema_of
from dsh.core.kernel.events import PLUGIN_ERRORS
from dsh.core.kernel.importing import load_target, never_cache
from dsh.core.kernel.marks import marks_of, row_mark
from dsh.core.kernel.state import Surroundings
from dsh.core.redaction import redact
from dsh.isolated.host.row import GROUNDWORK, IsolatedRow
from dsh.plugin_manager.trial.orders import Orders
from dsh.plugin_manager.trial.overlay import cover
from dsh.plugin_manager.trial.request import load_host_libraries, rehearse_request
from dsh.plugin_manager.trial.watch import Watch
from dsh.profiles.boot import isolation, loading
from dsh.profiles.boot.failure import Failure
from dsh.profiles.host.host import Host


def serve(commands: int, report: int) -> None:
    with open(commands, "rb") as incoming, open(report, "w", buffering=1) as outgoing:
        host: Host = pickle.load(incoming)
        # The host's own plugins, while the parent is still waiting for uv.
        marks = {name: row_mark(load_target(x)) for name, x in host.dsh.plugins.items()}
        orders: Orders = pickle.load(incoming)
        with open(orders.stack_file, "w") as stack:
            faulthandler.enable(stack, all_threads=False)
            faulthandler.register(signal.SIGUSR1, stack, all_threads=False, chain=True)
            try:
                if _enter(orders, host, commands, outgoing):
                    asyncio.run(_Child(orders, outgoing, marks).run())
            except BrokenPipeError:
                _die_with_parent(commands, orders.scene.scratch)
            except BaseException:
                traceback.print_exc(file=stack)
                raise


def _enter(orders: Orders, host: Host, commands: int, report: TextIO) -> bool:
    scene = orders.scene
    if scene.covers:
        try:
            cover(scene.covers, scene.scratch)
        except OSError:
            _tell(report, "uncovered")
            return False
    else:
        os.environ["DSH_HOME"] = str(scene.home)
        sys.dont_write_bytecode = True  # some of it would land in the real home
    threading.Thread(target=_die_with_parent, args=(commands, scene.scratch), daemon=True).start()
    isolation.enter(scene.environment, host.links)
    never_cache(orders.editable_paths)
    return True


def _die_with_parent(commands: int, scratch: Path) -> None:
    os.read(commands, 1)
    shutil.rmtree(scratch, ignore_errors=True)  # it may hold a copy of the stored keys
    os.killpg(0, signal.SIGKILL)


def _tell(report: TextIO, *message: object) -> None:
    report.write(json.dumps(message) + "\n")


class _Child:
    def __init__(self, orders: Orders, report: TextIO, host_marks: dict[str, str | None]) -> None:
        self._orders, self._report, self._watch = orders, report, Watch()
        self._marked = {name: meaning for name, meaning in host_marks.items() if meaning}
        home, trusted = orders.scene.home, orders.trusted_paths
        self._kernel = new_kernel(
            Surroundings(
                home,
                Path.cwd(),
                trusted,
                True,
                orders.data,
                bundles=orders.bundles,
                disabled=orders.disabled,
            )
        )
        self._kernel.progress = lambda phase, entry: self._at(entry.id, phase)
        self._kernel.report = lambda problem: _tell(report, "leftover", redact(problem))
        self._injects: dict[str, list[str]] = {}
        self._marks: dict[str, Any] = {}
        self._isolated: list[IsolatedRow] = []

    async def run(self) -> None:
        orders, threads = self._orders, set(threading.enumerate())
        importing = [*sys.path, *sys.meta_path]
        if orders.mount:
            await loading.mount(self._kernel, orders.steps, self._failed, self._loaded)
        else:
            await self._import_only()
        _tell(self._report, "facts", self._facts())
        # A plugin that adds to the path brings libraries as surely as one that requires them.
        await self._request(orders.libraries or importing != [*sys.path, *sys.meta_path])
        await self._kernel.dispose()
        self._at("", "")
        await self._leftovers(threads)
        _tell(self._report, "aware", sorted(self._watch.aware))
        _tell(self._report, "used", list(self._watch.generations_used(orders.profile_names)))
        _tell(self._report, "done")
        threading.Event().wait()  # for the parent to end this process, or to die

    async def _import_only(self) -> None:
        steps = self._orders.steps
        for step in (each for each in steps if not each.isolation):
            self._at(step.id, "import")
            try:
                self._loaded(step.id, load_target(step.target))
            except PLUGIN_ERRORS as error:
                self._failed(step.id, error)
        if any(step.isolation for step in steps):  # even to import one takes its sandbox
            needed = [step for step in steps if step.isolation or step.id in GROUNDWORK]
            await loading.mount(self._kernel, needed, self._failed, self._loaded)

    def _at(self, row: str, phase: str) -> None:
        self._watch.row = row
        _tell(self._report, "at", row, phase)

    def _loaded(self, row: str, plugin: object) -> None:
        inject = getattr(plugin, "inject", ())
        if isinstance(inject, list | tuple | set | frozenset):
            self._injects[row] = sorted(map(str, inject))
        if isinstance(plugin, IsolatedRow):
            self._isolated.append(plugin)
            plugin.mounts = self._orders.mount
            if row in self._orders.describe:
                plugin.describe = lambda schema: _tell(self._report, "schema", row, schema)
            return
        self._marks[row] = marks_of(plugin).to_json()
        if row in self._orders.describe:
            _tell(self._report, "schema", row, schema_of(plugin))

    def _failed(self, row: str, error: BaseException) -> None:
        awaited = [name for name in self._injects.get(row, ()) if name not in self._kernel.services]
        _tell(self._report, "failed", row, Failure.of(error), awaited)

    def _facts(self) -> dict[str, Any]:
        ctx = self._kernel.ctx
        services = {name: by for name, (by, _) in self._kernel.services.items()}
        facts: dict[str, Any] = {"service": services, "inject": self._injects}
        facts["records"] = {k: v for row in self._isolated for k, v in row.records.items()}
        facts["marks"], facts["marked plugins"] = self._marks, self._marked
        facts["left out"] = self._kernel.left_out
        if isinstance(commands := ctx.get("commands"), Commands):
            facts["command"] = {f"/{name}": by for name, by in commands.owners().items()}
        try:
            facts["tool"] = ctx.tools.owners() if ctx.get("tools") else {}
            facts["route"] = ctx.llm.routes() if ctx.get("llm") else {}
            if self._orders.sandbox and ctx.get("sandbox"):
                facts["sandbox"] = ctx.get("sandbox").describe()
                if trouble := getattr(ctx.get("sandbox"), "trouble", lambda: None)():
                    facts["sandbox trouble"] = trouble.message, trouble.hint
        except Exception as error:  # a replaced service need not offer these
            facts["sandbox"] = None, [describe(error)]
        return facts

    async def _request(self, libraries: bool) -> None:
        self._at("", "request")
        try:
            if libraries:
                await load_host_libraries()
        except PLUGIN_ERRORS as error:
            _tell(self._report, "libraries failed", Failure.of(error))
        self._watch.offline = True
        try:
            await rehearse_request(self._kernel.ctx, self._orders.scene.scratch)
        except PLUGIN_ERRORS as error:
            # A DshError is a plugin's considered answer, such as that a key is missing.
            if not (self._watch.wanted_network or isinstance(error, DshError)):
                _tell(self._report, "request failed", Failure.of(error))
        finally:
            self._watch.offline = False

    async def _leftovers(self, threads: set[threading.Thread]) -> None:
        await asyncio.sleep(0)  # a task that was cancelled on unload gets to end
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            if not task.cancelling():
                name = getattr(task.get_coro(), "__qualname__", task.get_name())
                _tell(self._report, "leftover", f"the task {name} still runs after unload")
        for thread in set(threading.enumerate()) - threads:
            if not thread.name.startswith("asyncio_"):
                thread.join(0.2)
                if thread.is_alive():
                    problem = f"the thread {thread.name} still runs after unload"
                    _tell(self._report, "leftover", problem)
