"""Offer one server to another agent, for `dsh serve SERVER`. Lists come from the record."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from dsh import Context, DshError, ToolResult
from dsh_mcp_client.output import EXCHANGE, Exchange
from dsh_mcp_client.registrations import Registrations
from dsh_mcp_client.server import Server
from dsh_mcp_client.tools import prefixed

Json = dict[str, Any]


class Served:
    def __init__(self, ctx: Context, server: Server, serving: Any) -> None:
        self._ctx, self._server, self._serving = ctx, server, serving
        self._registrations = Registrations(ctx, server, is_served=True)
        self.catch_up = self._registrations.catch_up

    @property
    def instructions(self) -> str:
        return self._server.catalog.instructions

    @property
    def methods(self) -> Mapping[str, Callable[[Json], Awaitable[Json]]]:
        pages = self._server.catalog.pages
        methods: dict[str, Callable[[Json], Awaitable[Json]]] = {"tools/call": self._call}
        if "prompts/list" in pages:
            methods["prompts/get"] = self._prompt
        if self._registrations.reader:
            methods["resources/read"] = self._read
        return methods | {x: partial(self._page, x) for x in pages if x.startswith("resources/")}

    def lists(self) -> Mapping[str, Json]:
        server, registered = self._server, self._ctx.tools.owners()
        if failure := server.known.failure:
            message = f"the MCP server {server.name!r} cannot be used: {failure.message}"
            raise DshError(message, failure.hint)
        tools = [
            {"name": x.name, "description": x.description, "inputSchema": x.schema, **x.extras}
            for x in server.catalog.tools
            if prefixed(server.name, x.name) in registered
        ]
        return {"tools/list": {"tools": tools}, **server.catalog.pages}

    async def _call(self, params: Json) -> Json:
        tool, args = prefixed(self._server.name, params["name"]), params.get("arguments") or {}
        result, own = await self._gated(tool, args, params["name"])
        return own or self._serving.as_result(result)

    async def _read(self, params: Json) -> Json:
        if not (isinstance(uri := params.get("uri"), str) and uri):
            raise DshError("a resource is read by its `uri`")
        result, own = await self._gated(self._registrations.reader, {"uri": uri}, "resources")
        if result.error:
            raise DshError(result.error.message)
        return own or {"contents": [{"uri": uri, "text": result.text}]}

    async def _gated(self, tool: str, args: object, name: str) -> tuple[ToolResult, Json | None]:
        """Also return the server's own answer, if the gates have let all of its text through."""
        EXCHANGE.set(exchange := Exchange(self._serving.reporter()))
        result: ToolResult = await self._serving.call(tool, args, name)
        passed = result.error.message if result.error else result.text
        is_whole = exchange.answer is not None and passed == exchange.text
        return result, self._redacted(exchange.answer) if is_whole else None

    async def _prompt(self, params: Json) -> Json:
        name, arguments = str(params.get("name")), params.get("arguments") or {}
        return await self._forward(lambda client: client.get_prompt(name, arguments))

    async def _page(self, method: str, params: Json) -> Json:
        if (cursor := params.get("cursor")) is None and not self._server.is_running:
            page: Json = self._redacted(self._server.catalog.pages[method])
            return page
        if method == "resources/list":
            return await self._forward(lambda client: client.list_resources(cursor=cursor))
        return await self._forward(lambda client: client.list_resource_templates(cursor=cursor))

    async def _forward(self, ask: Callable[[Any], Awaitable[Any]]) -> Json:
        answer: Json = self._redacted(await self._server.supervisor.forward(ask))
        return answer

    def _redacted(self, answer: Any) -> Any:
        """Redact an answer. Its base64 is redacted as the text that it holds, or left whole."""
        redact = self._ctx.credentials.redact
        match answer:
            case {"type": "image" | "audio", "data": str(data), **rest}:
                return {**redact(rest), "type": answer["type"], "data": data}
            case {"uri": _, "blob": str(blob)}:
                with suppress(ValueError):
                    text = base64.b64decode(blob).decode()
                    blob = base64.b64encode(redact(text).encode()).decode()
                return {**redact({**answer, "blob": ""}), "blob": blob}
            case dict():
                # Only these hold blocks. The rest goes whole, since a key may mark a secret.
                inner = ("content", "contents", "messages", "resource")
                blocks = {key: self._redacted(answer[key]) for key in inner if key in answer}
                return redact({k: x for k, x in answer.items() if k not in blocks}) | blocks
            case list():
                return [self._redacted(each) for each in answer]
        return redact(answer)
