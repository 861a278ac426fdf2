"""The child's handlers for dsh's requests to a mounted plugin."""

import asyncio
import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from dsh.core.errors import DshError, describe
from dsh.core.frozen import NotJson, freeze
from dsh.core.kernel.events import PLUGIN_ERRORS, Events, resolved
from dsh.core.llm.chunks import Finish
from dsh.core.llm.contract import chunk_problem
from dsh.core.llm.messages import ImageBlock, TextBlock, messages_from_json, to_json
from dsh.core.llm.routes import GenerateOptions
from dsh.core.tools.approval import joined
from dsh.core.tools.calls import Allow, Ask, Deny, ToolCall, ToolError
from dsh.core.tools.definition import ToolDefinition
from dsh.core.tools.runner import Runner
from dsh.isolated.child.pipe import Pipe
from dsh.isolated.child.proxies import Agent, Session, event_from
from dsh.isolated.child.services import Services
from dsh.isolated.wire import Message


class Requests:
    """Each public method answers the request of its name."""

    def __init__(self, pipe: Pipe, services: Services, events: Events, workspace: Path) -> None:
        self._pipe, self._services, self._events = pipe, services, events
        self._workspace = workspace
        self._sessions: dict[str, Any] = {}
        self.cancels: WeakValueDictionary[int, threading.Event] = WeakValueDictionary()

    async def execute(self, request: Message) -> Any:
        tool, call = self._tool(request), self._call(request)
        runner = Runner(float("inf"))  # dsh enforces the timeout
        try:
            value = await runner.call(tool, self._arguments(tool, request), call, exclusive=False)
        except asyncio.CancelledError:
            call.cancelled.set()
            await runner.settled()  # until a sync tool's thread ends, the call is not over
            raise
        try:
            return freeze(value)
        except NotJson as error:
            raise _broke_contract(tool, f"its value is not lossless JSON: {error}") from None

    async def render(self, request: Message) -> Any:
        tool = self._tool(request)
        content = tool.render(self._arguments(tool, request), freeze(request["value"]))
        blocks = await resolved(content)
        is_list = isinstance(blocks, list | tuple)
        is_sound = is_list and all(isinstance(x, TextBlock | ImageBlock) for x in blocks)
        return to_json(blocks) if is_sound else None

    async def classify(self, request: Message) -> bool:
        tool = self._tool(request)
        assert tool.is_concurrency_safe is not None
        return await resolved(tool.is_concurrency_safe(self._arguments(tool, request))) is True

    async def guard(self, request: Message) -> Any:
        call, questions = self._call(request), []
        for guard in [*self._services.tools._guards]:
            if isinstance(reason := await resolved(guard(call)), Ask):
                questions.append(reason)
            elif reason is not None:
                unclear = f"a guard returned {reason!r}; it must return a reason or None, or Ask"
                return ["deny", reason if reason and isinstance(reason, str) else unclear]
        ask = joined(call, questions)
        return ["ask", ask.reason, *ask.always] if questions else ["allow", ""]

    async def decide(self, request: Message) -> Any:
        kind, reason = request["rest"]
        rest = {"allow": Allow(), "ask": Ask(reason), "deny": Deny(reason)}[kind]
        call = self._call(request)
        match await self._events.waterfall("tools/pre-execute", call, last=lambda call: rest):
            case Allow():
                return ["allow", ""]
            case Ask(reason, always):
                return ["ask", str(reason), *map(str, always)]
            case Deny(reason):
                return ["deny", str(reason)]
        return ["deny", "a tools/pre-execute listener returned no Allow, Deny or Ask"]

    async def observe(self, request: Message) -> None:
        for session, event in request["events"]:
            self._events.emit("session/event", self._session(session), event_from(event))

    async def section(self, request: Message) -> str:
        _, section = self._services.prompt._sections.get(request["name"], ("", ""))
        return section if isinstance(section, str) else section()

    async def command(self, request: Message) -> str | None:
        _, command = self._services.commands._commands.get(request["name"], ("", None))
        if command is None:
            raise DshError(f"the plugin no longer has the command /{request['name']}")
        agent: Any = Agent(self._pipe, self._session(request["session"]))
        shown = await resolved(command.handler(request["text"], agent))
        return None if shown is None else str(shown)

    async def stream(self, request: Message) -> None:
        fields = request["options"]
        messages, tools = messages_from_json(fields["messages"]), freeze(fields["tools"])
        options = GenerateOptions(**fields | {"messages": messages, "tools": tools})
        stream: Any = self._services.llm.require(options.provider).stream(options)
        try:
            async for chunk in stream:
                problem = chunk_problem(chunk)
                self._pipe.send(id=request["id"], item=problem or to_json(chunk))
                if problem or isinstance(chunk, Finish):
                    break
                await asyncio.sleep(0)  # let a cancel in, even if the adapter never awaits
        finally:
            with suppress(*PLUGIN_ERRORS):
                await stream.aclose()

    def _tool(self, request: Message) -> ToolDefinition:
        if (held := self._services.tools._tools.get(request["name"])) is None:
            raise ToolError(
                f"the plugin no longer has the tool {request['name']!r}", "UNKNOWN_TOOL"
            )
        return held[1]

    def _arguments(self, tool: ToolDefinition, request: Message) -> Any:
        if tool.model is None:
            return freeze(request["args"])
        try:
            return tool.model.model_validate_json(json.dumps(request["args"]))
        except PLUGIN_ERRORS as error:
            message = f"the arguments do not fit {tool.name}: {describe(error)}"
            raise ToolError(message, "INVALID_ARGS") from None

    def _call(self, request: Message) -> ToolCall:
        args, session = freeze(request["args"]), self._session(request["session"])
        call = ToolCall(request["call"], request["name"], args, self._workspace, session)
        self.cancels[request["id"]] = call.cancelled
        return call

    def _session(self, id: str | None) -> Any:
        """Return one object per session id, since plugins key their state by session."""
        return id and self._sessions.setdefault(id, Session(self._pipe, id))


def _broke_contract(tool: ToolDefinition, problem: str) -> DshError:
    message = f"the tool {tool.name!r} broke its output contract: {problem}"
    return ToolError(message, "INVALID_TOOL_OUTPUT")
