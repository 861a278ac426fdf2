"""A real kernel with the core services, driven from plain synchronous tests."""

from __future__ import annotations

import asyncio
import functools
import inspect
import itertools
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeVar, cast

import dsh
from dsh.core.agent.loop import Agent, Content, ModelChoice
from dsh.core.context import Context, new_kernel
from dsh.core.errors import DshError, did_you_mean
from dsh.core.grants import checked
from dsh.core.kernel.state import Entry, Surroundings
from dsh.core.llm.assembler import BlockAssembler
from dsh.core.llm.chunks import Chunk, LlmFailure
from dsh.core.llm.messages import Message, TextBlock
from dsh.core.llm.routes import GenerateOptions, LlmAdapter
from dsh.core.redaction import REDACTOR
from dsh.core.session.log import Event, Session
from dsh.core.session.results import ToolResult
from dsh.core.tools.calls import ToolCall
from dsh.core.with_profile import IN_PROFILE
from dsh.isolated.host.row import IsolatedRow
from dsh.isolated.setting import Isolation
from dsh.testing.streams import check_stream

if TYPE_CHECKING:
    import click
    from click.testing import Result

T = TypeVar("T")

_SERVICES = ("tools", "llm", "sessions", "prompt", "approval", "credentials", "dsh-commands")


class Turn(NamedTuple):
    kind: str
    text: str
    failure: LlmFailure | None
    events: list[Event]
    session: Session

    def data(self, event_type: str) -> list[Mapping[str, Any]]:
        """The data of each event of this type."""
        return [event.data for event in self.events if event.type == event_type]

    @property
    def results(self) -> list[Mapping[str, Any]]:
        """The data of each `tool/result`. Assert on these: a script's final text never varies."""
        return self.data("tool/result")


class Harness:
    def __init__(
        self,
        home: Path,
        workspace: Path,
        *,
        trial: bool = False,
        trusted_paths: Sequence[Path] = (),
        config: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """Mount the core rows. `config` is keyed by row, as in `{"agents": {"maxSteps": 3}}`."""
        self.home, self.workspace = home.resolve(), workspace.resolve()
        self._loop = asyncio.Runner()
        self._kernel = new_kernel(
            Surroundings(self.home, self.workspace, tuple(trusted_paths), trial)
        )
        self._numbers = itertools.count()
        self._entries: dict[str, Entry] = {}
        self._failures: list[str] = []
        self._kernel.report = self._failures.append
        self.ctx = self._kernel.ctx
        rows = {"agent-default-model": {"provider": "lab-scripted", "model": "lab-echo-1"}}
        for name in (*_SERVICES, "agent-default-model", "agents"):
            self.mount(name, (config or {}).get(name, rows.get(name)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self.run(self._kernel.dispose())
        REDACTOR.forget()  # one test's secrets are not the next one's
        self._raise_cleanup_failures()

    def run(self, work: Awaitable[T]) -> T:
        """Await something on the loop that the plugins live on."""

        async def wait() -> T:
            return await work

        return self._loop.run(wait())

    def mount(
        self,
        plugin: object,
        config: Mapping[str, Any] | None = None,
        *,
        isolated: bool = False,
        allow: Sequence[str] = (),
    ) -> str:
        """Mount a module, an object or an entry-point name. Returns a handle for `unmount`.

        Mounted again, a plugin has the same `ctx.data`, as it would after a restart. `isolated`
        runs it in a sandboxed process, with the grants in `allow`.
        """
        name = plugin if isinstance(plugin, str) else getattr(plugin, "__name__", "plugin")
        loaded = _load(plugin) if isinstance(plugin, str) else plugin
        if isolated:
            for service in ("permissions", "sandbox"):
                if self.ctx.get(service) is None:
                    self.mount(service)
            loaded = _isolated_row(name, loaded, allow, self.ctx.trial)
        handle = f"{name}#{next(self._numbers)}"
        entry = Entry(name, f"plugin {name!r}", lambda: loaded, config or {}, "the test")
        self._entries[handle] = entry
        self.run(self._kernel.mount([entry], _raise))
        return handle

    def unmount(self, handle: str) -> None:
        for mount in list(self._kernel.mounted.values()):
            if mount.entry is self._entries.get(handle):
                self.run(mount.dispose())
        self._raise_cleanup_failures()

    def answer(self, approve: bool) -> list[str]:
        """Answer every request for approval from now on. The list fills with their reasons."""
        reasons: list[str] = []

        def answerer(call: ToolCall, reason: str) -> bool:
            reasons.append(reason)
            return approve

        self.ctx.approval.answer_with(answerer)
        return reasons

    def call(self, name: str, args: Mapping[str, Any] | str | None = None) -> ToolResult:
        """Call a tool through all the gates. A string is sent as raw JSON."""
        return self.run(self.ctx.tools.call(name, {} if args is None else args))

    def turn(
        self,
        task: Content = "test",
        *,
        calls: Sequence[tuple[str, Mapping[str, Any] | str]] = (),
        final_text: str = "done",
        model: str | None = None,
        session: Session | None = None,
        agent: Agent | None = None,
    ) -> Turn:
        """Run a turn of a script that makes `calls`, one per step, or of `model` (ROUTE/NAME)."""
        script = {"toolCalls": [{"name": n, "args": a} for n, a in calls], "finalText": final_text}
        scripted = None if model else self.mount("scripted-llm", script)
        provider, _, name = (model or "lab-scripted/lab-echo-1").partition("/")
        events: list[Event] = []

        def note(of: Session, event: Event) -> None:
            if agent and of is agent.session:  # skip the events of its subagents
                events.append(event)

        stop = self.ctx.on("session/event", note)
        try:
            choice = ModelChoice(provider, name, "the test")
            agent = agent or self.ctx.agents.create(session, choice)
            agent.model = choice
            return Turn(*self.run(agent.run(task)), events, agent.session)
        finally:
            stop()
            if scripted:
                self.unmount(scripted)

    def agent(self, **options: Any) -> Agent:
        """Create an agent for `turn` and `command`, with the options of `ctx.agents.create`."""
        scripted = self.mount("scripted-llm")
        try:
            return self.ctx.agents.create(**options)
        finally:
            self.unmount(scripted)

    def command(self, line: str, agent: Agent | None = None) -> str | None:
        """Run a slash command, and return what it shows."""
        return self.run(self.ctx.commands.run(line, agent or self.agent()))

    def cli(self, command: click.Command, *args: str) -> Result:
        """Run a `dsh.cli` command. `@with_profile` passes the context of the latest `mount`."""
        from click.testing import CliRunner

        def call(function: Callable[[Context], Any]) -> Any:
            result = function(cast(Context, [*self._kernel.mounted.values()][-1].root.ctx))
            return self.run(result) if inspect.isawaitable(result) else result

        token = IN_PROFILE.set(call)
        try:
            return CliRunner().invoke(command, args, catch_exceptions=False)
        finally:
            IN_PROFILE.reset(token)

    def stream(
        self, adapter: LlmAdapter | str, options: GenerateOptions | None = None
    ) -> BlockAssembler:
        """Read one stream from an adapter or a route, and check it with `check_stream`."""
        route = adapter if isinstance(adapter, str) else "test"
        source = self.ctx.llm.require(adapter) if isinstance(adapter, str) else adapter
        request = options or GenerateOptions(
            route, "test", "", [Message("user", [TextBlock("hi")])]
        )

        async def read() -> list[Chunk]:
            return [chunk async for chunk in source.stream(request)]

        return check_stream(self.run(read()))

    def _raise_cleanup_failures(self) -> None:
        if self._failures:
            message = "; ".join(self._failures)
            self._failures.clear()
            raise AssertionError(message)


def _raise(entry: Entry, error: BaseException) -> NoReturn:
    raise error


@functools.cache
def _load(name: str) -> object:
    from importlib_metadata import entry_points

    plugins = entry_points(group="dsh.plugins")
    if name not in plugins.names:
        raise DshError(f"no installed plugin is named {name!r}{did_you_mean(name, plugins.names)}")
    return plugins[name].load()


def _isolated_row(name: str, plugin: Any, allow: Sequence[str], trial: bool) -> IsolatedRow:
    """Wrap a plugin to run as `dsh plugin add --isolated` would, on the test's own packages."""
    module = plugin if isinstance(plugin, ModuleType) else sys.modules.get(plugin.__module__)
    found = (key for key, each in vars(module or object).items() if each is plugin)
    attribute = "" if module is plugin else next(found, None)
    if module is None or attribute is None or not (file := getattr(module, "__file__", None)):
        message = "another process must import an isolated plugin, and cannot find this one"
        raise DshError(message, "mount a module, or an object at the top level of one")
    path = [os.path.abspath(each) for each in sys.path]
    top = Path(file).parents[module.__name__.count(".") + file.endswith("__init__.py")]
    # pytest may import a test's file under a name that another process cannot import.
    target = f"{module.__name__ if str(top) in path else file}:{attribute}"
    code = [*map(Path, path), Path(sys.prefix), Path(dsh.__file__).parent, Path(file).parent]
    grants = [checked(each, Path.cwd()) for each in allow]
    isolation = Isolation(
        name.rpartition(".")[2],
        Path(sys.executable),
        grants,
        [each for each in code if not Path.home().is_relative_to(each)],
        path=path,
        allow=f"dsh plugin allow {name.rpartition('.')[2]}",
        trial=trial,
    )
    return IsolatedRow(name, target, isolation)
