"""`dsh-serve`: the app of `dsh serve`, which offers tools to an MCP client through dsh's gates.

It also provides the service `serving`, with which a row can offer an MCP server in place of the
plugins' tools. So it injects nothing, and mounts before that row.
"""

import itertools
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from dsh import (
    Always,
    Context,
    DshError,
    ImageBlock,
    Invocation,
    Question,
    ToolCall,
    ToolCallBlock,
    ToolError,
    ToolResult,
    __version__,
)
from dsh.builtin.apps.serve.peer import INVALID_PARAMS, NO_METHOD, Json, Peer, Refusal

__all__ = ["Config", "apply"]

# The newest first. A client of a later version falls back to the handshake of these.
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
# Some clients accept a form with no fields unseen.
_FORM = {
    "type": "object",
    "properties": {"always": {"type": "boolean", "title": "Do not ask again", "default": False}},
}

Reporter = Callable[[Json], None]


@dataclass(frozen=True)
class Config:
    owners: list[str] = field(default_factory=list)
    """The plugins whose tools are offered, as `ctx.tools.owners()` names them."""
    server: str = ""
    """The MCP server to offer instead."""
    approve: list[str] = field(default_factory=list)
    """The tools for which the client's own approval answers dsh's questions."""
    notice: str = ""
    """What the client's model should tell its user."""


class Offer(Protocol):
    @property
    def instructions(self) -> str: ...

    @property
    def methods(self) -> Mapping[str, Callable[[Json], Awaitable[Json]]]:
        """What answers each request, other than for a list."""

    def lists(self) -> Mapping[str, Json]:
        """Return the result of each request for a list, such as `tools/list`."""

    async def catch_up(self) -> None:
        """Called after a request that may have changed the lists."""


def apply(ctx: Context, config: Config) -> None:
    serving = Serving(ctx, config)
    ctx.provide("serving", serving)
    ctx.provide("app", serving)


class Serving:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config, self.server = ctx, config, config.server
        self.offer: Offer | None = None if config.server else PluginTools(ctx, config.owners, self)
        self._client: Json = {}
        self._token: ContextVar[object] = ContextVar("progress token", default=None)
        self._asked_as: dict[str, str] = {}
        """The client's name for the tool of each call that is under way."""
        self._reporters: dict[str, Reporter] = {}

    async def run(self, invocation: Invocation) -> int:
        ctx = self._ctx
        if self.offer is None or invocation.stdin is None:
            hint = f"see the servers: {ctx.command('mcp list')}"
            raise DshError(f"no row offers the MCP server {self.server!r}", hint)
        self._offer, self._lists = self.offer, self.offer.lists()
        if approval := ctx.get("approval"):
            approval.answer_with(self._ask)
        ctx.on("tools/output", self._on_output)
        self._peer = Peer(invocation.stdout, self._answer, ctx.explain)
        await self._peer.run(invocation.stdin)
        return 0

    async def call(self, tool: str, arguments: object, asked_as: str) -> ToolResult:
        """Make the client's call through the gates."""
        key = f"mcp-{os.urandom(6).hex()}"
        self._asked_as[key], self._reporters[key] = asked_as, self.reporter()
        try:
            return await self._ctx.tools.run_beside(ToolCallBlock(key, tool, json.dumps(arguments)))
        finally:
            del self._asked_as[key], self._reporters[key]

    def reporter(self) -> Reporter:
        """Return a function that tells the client of the current request's progress."""
        token, steps = self._token.get(), itertools.count(1)

        def report(progress: Json) -> None:
            if token is not None:
                told = {"progress": next(steps), **self._ctx.credentials.redact(progress)}
                self._peer.notify("notifications/progress", {**told, "progressToken": token})

        return report

    def as_result(self, result: ToolResult) -> Json:
        content = [
            {"type": "image", "mimeType": each.media_type, "data": each.data}
            if isinstance(each, ImageBlock)
            else {"type": "text", "text": each.text}
            for each in result.content
        ]
        # Clients prefer the value to the text, so it goes only where it says no more and no less.
        is_plain = isinstance(result.value, dict) and [x.get("text") for x in content] == [
            json.dumps(result.value, ensure_ascii=False)
        ]
        structured = {"structuredContent": result.value} if is_plain else {}
        return {"content": content, "isError": result.is_error, **structured}

    async def _answer(self, method: str, params: Json) -> Json:
        if method == "initialize":
            return self._initialize(params)
        if method == "ping":
            return {}
        if method == "tools/call":
            self._check_offered(params.get("name"))
        if answer := self._offer.methods.get(method):
            meta = params.get("_meta")
            self._token.set(meta.get("progressToken") if isinstance(meta, dict) else None)
            # A plugin in the place of dsh's own may lack the method.
            if refresh := getattr(self._ctx.get("permissions"), "refresh", None):
                refresh()
            try:
                return await answer(params)
            finally:
                self._ctx.spawn(self._tell_changes())
        if method in self._lists:
            listed: Json = self._ctx.credentials.redact(self._offer.lists().get(method, {}))
            return listed
        raise Refusal(NO_METHOD, f"there is no method {method}")

    def _initialize(self, params: Json) -> Json:
        able, asked = params.get("capabilities"), params.get("protocolVersion")
        self._client = able if isinstance(able, dict) else {}
        text = "\n\n".join(filter(None, [self._config.notice, self._offer.instructions]))
        return {
            "protocolVersion": asked if asked in _VERSIONS else _VERSIONS[0],
            "capabilities": {x.partition("/")[0]: {"listChanged": True} for x in self._lists},
            "serverInfo": {"name": self.server or "dsh", "version": __version__},
            **({"instructions": self._ctx.credentials.redact(text)} if text else {}),
        }

    def _check_offered(self, name: object) -> None:
        names = [each["name"] for each in self._offer.lists()["tools/list"]["tools"]]
        if name not in names:
            missing = f"there is no tool {name!r}; the tools are: {', '.join(names) or 'none'}"
            raise Refusal(INVALID_PARAMS, ". ".join(filter(None, [missing, self._config.notice])))

    async def _tell_changes(self) -> None:
        await self._offer.catch_up()
        before, self._lists = self._lists, {**self._lists, **self._offer.lists()}
        for kind in {x.partition("/")[0] for x in before if before[x] != self._lists[x]}:
            self._peer.notify(f"notifications/{kind}/list_changed", {})

    def _on_output(self, call: ToolCall, text: str) -> None:
        if report := self._reporters.get(call.id):
            report({"message": text})

    async def _ask(self, call: ToolCall, question: Question) -> bool | Always:
        name = self._asked_as.get(call.id, call.name)
        if name in self._config.approve:
            return True
        words = " ".join(filter(None, ["serve", self.server, f"--approve {name}"]))
        way = (
            f"the user can have the client start `{self._ctx.command(words)}`, "
            "or save an approval in `dsh chat` in this directory"
        )
        modes = self._client.get("elicitation")
        if not isinstance(modes, dict) or (modes and "form" not in modes):
            cannot = "this needs approval, and this client cannot ask for it"
            raise ToolError(f"{question} ({cannot}). To allow it, {way}", "DENIED")
        args = json.dumps(self._ctx.credentials.redact(call.args), ensure_ascii=False)
        lines = [f"Allow this call of {name}? dsh asks because {question}", args, question.diff]
        form = {"message": "\n".join(filter(None, lines)), "requestedSchema": _FORM}
        match await self._peer.ask("elicitation/create", form):
            case {"action": "accept", "content": {"always": True}}:
                return Always()
            case {"action": "accept"}:
                return True
        # With no user at hand, a client declines by itself.
        raise ToolError(f"declined: {question}. If the client asked nobody, {way}", "DENIED")


class PluginTools:
    """The offer of plain `dsh serve`."""

    instructions = ""

    def __init__(self, ctx: Context, owners: list[str], serving: Serving) -> None:
        self._ctx, self._owners, self._serving = ctx, owners, serving
        self.methods = {"tools/call": self._call}

    def lists(self) -> Mapping[str, Json]:
        tools = self._ctx.tools
        names = sorted(name for name, owner in tools.owners().items() if owner in self._owners)
        listed = [
            {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": {"type": "object", **tool.parameters.json},
                "annotations": {"readOnlyHint": not tool.writes},
            }
            for tool in map(tools.definition, names)
        ]
        return {"tools/list": {"tools": listed}}

    async def catch_up(self) -> None:
        """A plugin registers its own changes."""

    async def _call(self, params: Json) -> Json:
        name, serving = params["name"], self._serving
        return serving.as_result(await serving.call(name, params.get("arguments") or {}, name))
