"""Register with dsh's services what an isolated plugin has registered in its process."""

import asyncio
import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dsh.core.agent.loop import Agent
from dsh.core.context import Context
from dsh.core.errors import DshError
from dsh.core.frozen import freeze
from dsh.core.kernel.scope import Disposer, Next
from dsh.core.session.log import Event, Session
from dsh.core.terminal import warn
from dsh.core.tools.calls import ToolCall, ToolError
from dsh.core.tools.definition import ToolDefinition
from dsh.isolated.host import tools
from dsh.isolated.host.adapter import RemoteAdapter
from dsh.isolated.host.child import Child, plugin_timeout
from dsh.isolated.setting import Isolation

MAX_BYTES = 2 << 20
MAX_SECTION_CHARS = 200_000
_COMMAND_SECONDS = 600


def can_start_process(entries: list[Any]) -> bool:
    """Whether using any of these starts the process. If not, a stale cache would go unnoticed."""
    return any(
        kind != "protect" and not (kind == "section" and isinstance(details, str))
        for kind, _, details in entries
    )


class Registrations:
    """One row's registrations. Each entry is `[kind, name, details]`."""

    def __init__(self, ctx: Context, isolation: Isolation, child: Child) -> None:
        self._ctx, self._isolation, self._child = ctx, isolation, child
        self._disposers: dict[str, list[Disposer]] = {}
        self._undelivered: list[tuple[Session, Event]] = []
        self._unconfirmed: list[Any] | None = None
        """The cached entries, until the process has reported its own."""
        self._outdated: set[str] = set()
        """The tools whose cached definitions proved wrong."""
        self.current: list[Any] = []

    def restore(self, cached: list[Any]) -> None:
        """Register entries from the cache. Their schemas were checked before they were stored."""
        self._sync(cached, is_cached=True)
        self.current = self._unconfirmed = cached

    def update(self, entries: list[Any]) -> None:
        """Replace the registrations with those that the process reports."""
        cached = self._unconfirmed
        try:
            if cached is not None and cached != entries:
                names = {name for kind, name, _ in cached if kind == "tool"}
                self._outdated = {
                    x for x in names if [*_checks(cached, x)] != [*_checks(entries, x)]
                }
                self._sync([])  # so that no cached definition stays registered
            self._sync(entries)
        except BaseException:
            # Go back, or a bad report would take a policy away.
            self._sync(self.current, is_cached=cached is not None)
            raise
        self.current, self._unconfirmed = entries, None

    def _sync(self, entries: list[Any], is_cached: bool = False) -> None:
        wanted = {json.dumps(each): each for each in entries}
        if sum(map(len, wanted)) > MAX_BYTES:
            raise DshError(f"it registers over {MAX_BYTES >> 20} MiB of schemas and text")
        for key in self._disposers.keys() - wanted.keys():
            for undo in self._disposers.pop(key):
                undo()
        for key, entry in wanted.items():
            if key not in self._disposers:
                self._disposers[key] = self._register(freeze(entry), is_cached)

    def _register(self, entry: Any, is_cached: bool) -> list[Disposer]:
        ctx, child = self._ctx, self._child
        match entry:
            case ["tool", str(name), dict(details)]:
                tool = tools.remote_tool(child, name, details, check_schemas=not is_cached)
                tool = self._unless_outdated(tool) if is_cached else tool
                return [ctx.tools.register(tool), ctx.on("tools/execute", self._starter(name))]
            case ["guard", _, _]:
                return [ctx.tools.guard(partial(tools.guard, child))]
            case ["listener", "tools/pre-execute", _]:
                return [ctx.on("tools/pre-execute", partial(tools.decide, child))]
            case ["listener", "session/event", _]:
                return [ctx.on("session/event", self._observe)]
            case ["route", str(name), [bool(vision), None | int() as window]]:
                return [ctx.llm.register_adapter([name], RemoteAdapter(child, vision, window))]
            case ["section", str(name), str(text)]:
                return [ctx.prompt.add(name, text[:MAX_SECTION_CHARS])]
            case ["section", str(name), None]:
                return self._changing_section(name)
            case ["command", str(name), str(help)]:
                return [ctx.commands.register(name, partial(self._command, name), help)]
            case ["protect", str(path), _]:  # a sandboxed plugin's subprocesses are sandboxed too
                return [ctx.protect(Path(path))] if "all" in self._isolation.grants else []
        raise ValueError("it is no registration")

    def _unless_outdated(self, tool: ToolDefinition) -> ToolDefinition:
        """Make a cached tool refuse a call that was checked against the wrong schema or policy."""

        async def execute(args: Any, call: ToolCall) -> Any:
            if self._unconfirmed is not None:
                await self._child.started(call.session)
            if tool.name in self._outdated:
                raise ToolError(
                    f"not run: the plugin {self._isolation.package} has changed its tools or "
                    "policies since they were listed; look at the tools again, and repeat the call"
                )
            return await tool.execute(args, call)

        return dataclasses.replace(tool, execute=execute)

    def _starter(self, name: str) -> Callable[[ToolCall, Next[Any]], Any]:
        async def around(call: ToolCall, next: Next[Any]) -> Any:
            if call.name != name:
                return await next()
            # Start the process here, so that the start does not count against the tool's timeout.
            await self._child.started(call.session, afresh=True)
            try:
                return await next()
            except ToolError as error:
                if error.code == "TIMEOUT":
                    error.message += f", in the isolated plugin {self._isolation.package}"
                raise

        return around

    def _changing_section(self, name: str) -> list[Disposer]:
        ctx, text = self._ctx, ""

        async def fetch(agent: Agent, next: Next[str]) -> str:
            nonlocal text
            try:
                given = await self._child.ask("section", plugin_timeout(), agent.session, name=name)
                text = freeze(str(given)[:MAX_SECTION_CHARS])
            except DshError as error:
                if self._isolation.trial:
                    # Not a DshError, which a trial takes for deliberate.
                    raise RuntimeError(error.message) from None
                text = ""
                warn(
                    f"the prompt goes without the section {name!r} of {ctx.owner}: {error.message}"
                )
            return await next()

        return [ctx.prompt.add(name, lambda: text), ctx.on("agent/prompt", fetch)]

    async def _command(self, name: str, text: str, agent: Agent) -> str | None:
        child = self._child
        child.sessions.commanding_agents.append(agent)
        try:
            shown = await child.ask(
                "command", _COMMAND_SECONDS, agent.session, name=name, text=text
            )
        finally:
            child.sessions.commanding_agents.remove(agent)
        return None if shown is None else str(shown)

    def _observe(self, session: Session, event: Event) -> Any:
        """Queue an event.

        One batch is sent at a time, so events keep their order and block no turn.
        """
        self._undelivered.append((session, event))
        return self._deliver() if len(self._undelivered) == 1 else None

    async def _deliver(self) -> None:
        try:
            while batch := self._undelivered[:]:
                events = [[self._child.sessions.id_of(session), event] for session, event in batch]
                await self._child.ask("observe", plugin_timeout(), batch[0][0], events=events)
                del self._undelivered[: len(batch)]
        except DshError as error:
            warn(f"{self._ctx.owner} failed on session/event: {error.message}")
            await asyncio.sleep(1)  # or each chunk of an answer would start another process
        finally:
            self._undelivered.clear()


def _checks(entries: list[Any], tool: str) -> Iterator[Any]:
    """Yield the entries that decide whether and how a call of `tool` runs."""
    for entry in entries:
        match entry:
            case ["tool", name, dict(details)] if name == tool:
                yield details | {"description": ""}
            case ["guard", _, _] | ["listener", "tools/pre-execute", _]:
                yield entry
