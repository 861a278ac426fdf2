"""A trial's process: mount the rows, rehearse a model request, unload, and report to the parent."""

import asyncio
import faulthandler
import json
import os
import pickle
import re
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from dsh.core.agent.agents import Agents
from dsh.core.agent.commands import Commands
from dsh.core.agent.loop import Agent
from dsh.core.context import Context, new_kernel
from dsh.core.errors import DshError, describe
from dsh.core.kernel.config import schema_of
from dsh.core.kernel.events import PLUGIN_ERRORS
from dsh.core.kernel.importing import cache_in, load_target, never_cache
from dsh.core.kernel.marks import marks_of, row_mark
from dsh.core.kernel.state import Surroundings
from dsh.core.llm.chunks import BlockEnd, BlockStart, Chunk, Finish, TextDelta
from dsh.core.llm.contract import chunk_problem
from dsh.core.llm.messages import Message, TextBlock
from dsh.core.llm.routes import GenerateOptions
from dsh.core.redaction import redact
from dsh.core.session.log import Session
from dsh.isolated.host.row import REQUIRED_ROWS, IsolatedRow
from dsh.plugin_manager.trial.filesystem import mount_overlays
from dsh.plugin_manager.trial.process import Facts, TrialRequest
from dsh.profiles.boot import interpreter, mount
from dsh.profiles.boot.failure import Failure
from dsh.profiles.host import Host, fallback_directory

_NETWORK = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}

_MAX_BYTES_SEARCHED = 2**20


def serve(pipe: int, report: int) -> None:
    with open(pipe, "rb") as incoming, open(report, "w", buffering=1) as outgoing:
        host: Host = pickle.load(incoming)
        # This imports the host's plugins while the parent is still waiting for uv.
        marks = {name: row_mark(load_target(x)) for name, x in host.dsh.plugins.items()}
        request: TrialRequest = pickle.load(incoming)
        with open(request.stack_file, "w") as stack:
            faulthandler.enable(stack, all_threads=False)
            faulthandler.register(signal.SIGUSR1, stack, all_threads=False, chain=True)
            try:
                if _enter(request, host, pipe, outgoing):
                    asyncio.run(_Child(request, outgoing, marks).run())
            except BrokenPipeError:
                _die_with_parent(pipe, request.filesystem.scratch)
            except BaseException:
                traceback.print_exc(file=stack)
                raise


def _enter(request: TrialRequest, host: Host, pipe: int, report: TextIO) -> bool:
    """Enter the trial's file system and environment. Returns False if overlays are refused."""
    filesystem = request.filesystem
    if filesystem.overlays:
        try:
            mount_overlays(filesystem.overlays, filesystem.scratch)
        except OSError:
            _tell(report, "no overlays")
            return False
    else:
        os.environ["DSH_HOME"] = str(filesystem.home)
        sys.dont_write_bytecode = True  # some bytecode would land in the real home
    threading.Thread(target=_die_with_parent, args=(pipe, filesystem.scratch), daemon=True).start()
    interpreter.enter([*filter(None, [filesystem.environment, filesystem.beside])], host.links)
    fallback, copy = (fallback_directory(x, host) for x in (request.real_home, filesystem.home))
    cache_in(fallback, [str(fallback), str(copy), *host.links.values()])
    never_cache(request.editable_paths)
    return True


def _die_with_parent(pipe: int, scratch: Path) -> None:
    os.read(pipe, 1)
    shutil.rmtree(scratch, ignore_errors=True)  # it may hold a copy of the stored keys
    os.killpg(0, signal.SIGKILL)


def _tell(report: TextIO, *message: object) -> None:
    report.write(json.dumps(message) + "\n")


class _Child:
    def __init__(
        self, request: TrialRequest, report: TextIO, host_marks: dict[str, str | None]
    ) -> None:
        self._request, self._report, self._watch = request, report, Watch()
        self._options = request.options
        self._guards = {name: meaning for name, meaning in host_marks.items() if meaning}
        home, trusted = request.filesystem.home, request.trusted_paths
        self._kernel = new_kernel(
            Surroundings(
                home,
                Path.cwd(),
                trusted,
                True,
                request.data,
                bundles=request.bundles,
                disabled=request.disabled,
                project=request.project,
            )
        )
        self._kernel.progress = lambda phase, entry: self._at(entry.id, phase)
        self._kernel.report = lambda problem: _tell(report, "leftover", redact(problem))
        self._injects: dict[str, list[str]] = {}
        self._marks: dict[str, Any] = {}
        self._isolated: list[IsolatedRow] = []

    async def run(self) -> None:
        request, threads = self._request, set(threading.enumerate())
        importing = [*sys.path, *sys.meta_path]
        if self._options.mount:
            await mount.mount(self._kernel, request.steps, self._failed, self._loaded)
        else:
            await self._import_only()
        _tell(self._report, "facts", self._facts())
        # A plugin that extends the import path may bring libraries too.
        await self._rehearse(self._options.libraries or importing != [*sys.path, *sys.meta_path])
        await self._kernel.dispose()
        self._at("", "")
        await self._leftovers(threads)
        _tell(self._report, "aware", sorted(self._watch.aware))
        _tell(self._report, "used", list(self._watch.generations_used(request.profile_names)))
        _tell(self._report, "done")
        threading.Event().wait()  # for the parent to end this process, or to die

    async def _import_only(self) -> None:
        steps = self._request.steps
        for step in (each for each in steps if not each.isolation):
            self._at(step.id, "import")
            try:
                self._loaded(step.id, load_target(step.target))
            except PLUGIN_ERRORS as error:
                self._failed(step.id, error)
        if any(step.isolation for step in steps):  # importing these needs the sandbox
            needed = [step for step in steps if step.isolation or step.id in REQUIRED_ROWS]
            await mount.mount(self._kernel, needed, self._failed, self._loaded)

    def _at(self, row: str, phase: str) -> None:
        self._watch.row = row
        _tell(self._report, "at", row, phase)

    def _loaded(self, row: str, plugin: object) -> None:
        inject = getattr(plugin, "inject", ())
        if isinstance(inject, list | tuple | set | frozenset):
            self._injects[row] = sorted(map(str, inject))
        if isinstance(plugin, IsolatedRow):
            self._isolated.append(plugin)
            plugin.mounts = self._options.mount
            if row in self._options.describe:
                plugin.describe = lambda schema: _tell(self._report, "schema", row, schema)
            return
        self._marks[row] = marks_of(plugin).to_json()
        if row in self._options.describe:
            _tell(self._report, "schema", row, schema_of(plugin))

    def _failed(self, row: str, error: BaseException) -> None:
        awaited = [name for name in self._injects.get(row, ()) if name not in self._kernel.services]
        _tell(self._report, "failed", row, Failure.of(error), awaited)

    def _facts(self) -> Facts:
        ctx = self._kernel.ctx
        facts = Facts(
            services={name: owner for name, (owner, _) in self._kernel.services.items()},
            injects=self._injects,
            marks=self._marks,
            guards=self._guards,
            records={path: text for row in self._isolated for path, text in row.records.items()},
            left_out=self._kernel.left_out,
            clashes=self._kernel.clashes,
        )
        if isinstance(commands := ctx.get("commands"), Commands):
            facts = facts._replace(commands={f"/{x}": by for x, by in commands.owners().items()})
        try:
            facts = facts._replace(tools=ctx.tools.owners() if ctx.get("tools") else {})
            if ctx.get("llm"):
                own = ctx.llm.routes(fallbacks=False)
                fallbacks = [route for route in ctx.llm.routes() if route not in own]
                facts = facts._replace(routes=own, fallback_routes=fallbacks)
            if self._options.sandbox and (sandbox := ctx.get("sandbox")):
                facts = facts._replace(sandbox=sandbox.describe())
                if trouble := getattr(sandbox, "trouble", lambda: None)():
                    facts = facts._replace(sandbox_trouble=(trouble.message, trouble.hint))
        except Exception as error:  # a replaced service need not have these methods
            facts = facts._replace(sandbox=(None, [describe(error)]))
        return facts

    async def _rehearse(self, libraries: bool) -> None:
        self._at("", "request")
        try:
            if libraries:
                await load_host_libraries()
        except PLUGIN_ERRORS as error:
            _tell(self._report, "libraries failed", Failure.of(error))
        self._watch.offline = True
        try:
            await rehearse_request(self._kernel.ctx, self._request.filesystem.scratch)
        except PLUGIN_ERRORS as error:
            # A plugin raises DshError on purpose, for instance when a key is missing.
            if not (self._watch.wanted_network or isinstance(error, DshError)):
                _tell(self._report, "request failed", Failure.of(error))
        finally:
            self._watch.offline = False

    async def _leftovers(self, threads: set[threading.Thread]) -> None:
        await asyncio.sleep(0)  # let the tasks that were cancelled on unload end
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


class Watch:
    """Records which files rows open and who reads `ctx.trial`. It can also refuse connections."""

    def __init__(self) -> None:
        self.row = ""
        """The row whose code is running."""
        self.offline = False
        self.wanted_network = False
        self.aware: set[str] = set()
        """The owners that read `ctx.trial`, and so may have skipped part of their work."""
        self._opened: set[tuple[str, str]] = set()
        sys.addaudithook(self._audit)
        Context.trial = property(self._is_trial, lambda *_: None)  # type: ignore[assignment]

    def _is_trial(self, ctx: Context) -> bool:
        self.aware.add(ctx.owner)
        return True

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self.row and not isinstance(args[0], int):
            self._opened.add((self.row, os.fsdecode(args[0])))
        elif self.offline and event in _NETWORK:
            self.wanted_network = True
            raise ConnectionRefusedError("a trial makes no connection")

    def generations_used(self, profile_names: Collection[str]) -> Iterator[tuple[str, int]]:
        """Yield (row, generation) for each generation in the path or text of an opened file."""
        names = "|".join(map(re.escape, profile_names))
        pattern = re.compile(os.fsencode(rf"/(?:{names})/generations/(\d+)/envs/"))
        for row, path in [*self._opened]:
            text = os.fsencode(path)
            # Bytecode holds the path at which it was compiled, but Python ignores that path.
            if not path.endswith(".pyc") and os.path.isfile(path):
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    text += b"\n" + file.read(_MAX_BYTES_SEARCHED)
            yield from ((row, int(number)) for number in set(pattern.findall(text)))


async def load_host_libraries() -> None:
    """Import the libraries that a boot does not. They import optional packages, such as trio."""
    for library in ("jsonschema", "prompt_toolkit"):
        import_module(library)
    import httpx

    # httpx imports some modules only when it connects. Connecting to /dev/null always fails.
    nowhere = httpx.AsyncHTTPTransport(uds=os.devnull, verify=False)
    async with httpx.AsyncClient(transport=nowhere) as client:
        with suppress(httpx.ConnectError):
            await client.get("http://localhost")


async def rehearse_request(ctx: Context, scratch: Path) -> None:
    """Build a model request, and pass it and a canned answer through the listeners.

    The session has no observers, so no plugin mistakes this for a real turn.
    """
    model = ctx.get("agent-default-model")
    if not all(map(ctx.get, ("agent-default-model", "prompt", "tools"))):
        return
    if isinstance(ctx.get("agents"), Agents):
        session = Session(scratch / "trial.jsonl", ctx.workspace, lambda *_: None, lambda _: None)
        session.append("user/message", {"content": [{"type": "text", "text": "Hello"}]})
        agent = Agent(ctx, session, model, ctx.tools, None, None, 1)
        await agent.system_prompt()
        await ctx.waterfall("agent/pre-step", agent, last=lambda agent: None)
    messages = [Message("user", (TextBlock("Hello"),))]
    options = GenerateOptions(
        model.provider, model.model, ctx.prompt.render(), messages, ctx.tools.schemas()
    )
    async for chunk in await ctx.waterfall("llm/stream", options, last=_answer):
        if problem := chunk_problem(chunk):
            raise TypeError(f"a listener for llm/stream spoils the answer: {problem}")


async def _answer(options: GenerateOptions) -> AsyncIterator[Chunk]:
    yield BlockStart(0, "text")
    yield TextDelta(0, "Hello")
    yield BlockEnd(0, TextBlock("Hello"))
    yield Finish("stop")
