"""One server, from its start to its stop."""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import anyio
from mcp import Client, MCPError
from mcp.types import CONNECTION_CLOSED, CallToolResult, Tool

from dsh import Context, DshError, ToolError, redact, without_passwords
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.transports import Endpoint

MAX_TOOLS = 1000
STDERR_BYTES_READ = 2**16
STDERR_LINES_SHOWN = 5


class Connection:
    """The SDK's scopes must be left by the task that entered them, so each server has its own."""

    def __init__(self, ctx: Context, name: str, config: ServerConfig) -> None:
        self.name, self.config = name, config
        self.endpoint = Endpoint(ctx, config)
        self._client: Client | None = None
        # Servers chatter on stderr. It is kept off the terminal, and quoted when one fails.
        self._stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115  (closed by `stop`)
        self._fault: Exception | None = None
        self._scope = anyio.CancelScope()
        self._listed: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._serve())

    async def tools(self) -> list[Tool]:
        """Wait for the server to start, or stop it and raise DshError."""
        seconds = self.config.start_timeout_seconds
        await self._until(self._listed, seconds)
        if self._listed.done():
            return self._listed.result()
        if not self._task.done():
            self._fault = DshError(
                f"it gave no list of tools in {seconds:g} s",
                "if it is only slow, raise its startTimeoutSeconds",
            )
            self._scope.cancel()
        hint = self._fault.hint if isinstance(self._fault, DshError) else None
        raise DshError(self._explain(self._fault), hint)

    async def call(self, tool: str, args: Mapping[str, Any]) -> CallToolResult:
        if self._client is None:
            raise self._unavailable(self._fault)
        request = asyncio.create_task(self._client.call_tool(tool, dict(args)))
        try:
            await self._until(request, None)
            if not request.done():
                raise self._unavailable(self._fault)
        finally:
            request.cancel()
        try:
            return request.result()
        except Exception as error:
            if isinstance(error, MCPError) and error.code == CONNECTION_CLOSED:
                raise self._unavailable(error) from None
            raise ToolError(self.endpoint.explain(_phrase(error)), "MCP_ERROR") from None

    async def stop(self) -> None:
        """The SDK closes a process's input, then kills its group, and bounds each wait."""
        self._scope.cancel()
        await asyncio.wait([self._task])
        self._stderr.close()

    async def _serve(self) -> None:
        try:
            with self._scope:
                async with Client(self.endpoint.open(self._stderr), cache=None) as client:
                    self._client = client
                    self._listed.set_result(await _all_tools(client))
                    await anyio.sleep_forever()
        except Exception as error:
            self._fault = error
        finally:
            self._client = None

    async def _until(self, outcome: asyncio.Future[Any], seconds: float | None) -> None:
        either = [outcome, self._task]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    def _unavailable(self, error: Exception | None) -> ToolError:
        lost = f"the MCP server {self.name!r} is gone, and the call's outcome is unknown"
        return ToolError(f"{lost}: {self._explain(error)}", "MCP_UNAVAILABLE")

    def _explain(self, error: Exception | None) -> str:
        text = self.endpoint.explain(_phrase(error)) if error else "it was stopped"
        if self._stderr.closed:
            return text
        log = self._stderr.fileno()
        os.lseek(log, max(0, os.fstat(log).st_size - STDERR_BYTES_READ), os.SEEK_SET)
        said = redact(os.read(log, STDERR_BYTES_READ).decode(errors="replace"))
        last = " | ".join(said.strip().splitlines()[-STDERR_LINES_SHOWN:])[-1000:]
        return f"{text}; its last output: {without_passwords(last)}" if last else text


async def _all_tools(client: Client) -> list[Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: list[Tool] = []
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        tools += page.tools
        if max(len(tools), len(cursors)) > MAX_TOOLS:
            raise DshError(f"it lists more than {MAX_TOOLS} tools or pages")
        if not page.next_cursor:
            return tools
        if page.next_cursor in cursors:
            raise DshError("the pages of its list of tools go round in a circle")
        cursors.append(page.next_cursor)


def _phrase(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_phrase, error.exceptions))
    return str(error) or type(error).__name__
