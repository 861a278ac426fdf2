"""Register with dsh's services what an isolated plugin has registered in its process."""

import asyncio
import json
from collections.abc import Callable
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
from dsh.isolated.host import tools
from dsh.isolated.host.adapter import RemoteAdapter
from dsh.isolated.host.child import Child, patience
from dsh.isolated.setting import Isolation

MAX_OFFER_BYTES = 2 << 20
MAX_SECTION_CHARS = 200_000
_COMMAND_SECONDS = 600


class Offers:
    def __init__(self, ctx: Context, isolation: Isolation, child: Child) -> None:
        self._ctx, self._isolation, self._child = ctx, isolation, child
        self._held: dict[str, list[Disposer]] = {}
        self._unheard: list[tuple[Session, Event]] = []
        self.current: list[Any] = []

    def take(self, offer: list[Any], is_new: bool = True) -> None:
        """Bring the registrations in line with `offer`. One that is not new was checked before."""
        try:
            self._match(offer, is_new)
        except BaseException:
            self._match(self.current, False)  # or a bad offer would take a policy away
            raise
        self.current = offer

    def _match(self, offer: list[Any], is_new: bool) -> None:
        wanted = {json.dumps(each): each for each in offer}
        if sum(map(len, wanted)) > MAX_OFFER_BYTES:
            raise DshError(f"it registers over {MAX_OFFER_BYTES >> 20} MiB of schemas and text")
        for key in self._held.keys() - wanted.keys():
            for undo in self._held.pop(key):
                undo()
        for key, entry in wanted.items():
            if key not in self._held:
                self._held[key] = self._register(freeze(entry), is_new)

    def _register(self, entry: Any, is_new: bool) -> list[Disposer]:
        ctx, child = self._ctx, self._child
        match entry:
            case ["tool", str(name), dict(details)]:
                tool = tools.remote_tool(child, name, details, is_new)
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
            case ["protect", str(path), _]:  # what a confined plugin runs is confined too
                return [ctx.protect(Path(path))] if "all" in self._isolation.grants else []
        raise ValueError("it is no registration")

    def _starter(self, name: str) -> Callable[[ToolCall, Next[Any]], Any]:
        async def around(call: ToolCall, next: Next[Any]) -> Any:
            if call.name != name:
                return await next()
            # Before the tool's own time begins.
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
                given = await self._child.ask("section", patience(), agent.session, name=name)
                text = freeze(str(given)[:MAX_SECTION_CHARS])
            except DshError as error:
                if self._isolation.trial:
                    raise RuntimeError(error.message) from None  # it is no considered answer
                text = ""
                warn(
                    f"the prompt goes without the section {name!r} of {ctx.owner}: {error.message}"
                )
            return await next()

        return [ctx.prompt.add(name, lambda: text), ctx.on("agent/prompt", fetch)]

    async def _command(self, name: str, text: str, agent: Agent) -> str | None:
        child = self._child
        child.shown.commanded.append(agent)
        try:
            shown = await child.ask(
                "command", _COMMAND_SECONDS, agent.session, name=name, text=text
            )
        finally:
            child.shown.commanded.remove(agent)
        return None if shown is None else str(shown)

    def _observe(self, session: Session, event: Event) -> Any:
        """Events go in batches, one at a time, so that they stay in order and hold no turn up."""
        self._unheard.append((session, event))
        return self._deliver() if len(self._unheard) == 1 else None

    async def _deliver(self) -> None:
        try:
            while batch := self._unheard[:]:
                events = [[self._child.shown.id_of(session), event] for session, event in batch]
                await self._child.ask("observe", patience(), batch[0][0], events=events)
                del self._unheard[: len(batch)]
        except DshError as error:
            warn(f"{self._ctx.owner} failed on session/event: {error.message}")
            await asyncio.sleep(1)  # or each chunk of an answer would start another process
        finally:
            self._unheard.clear()
