"""Wrap a server's tool as a dsh tool."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from mcp.types import Tool

from dsh import ToolCall, ToolDefinition, ToolError, define_tool
from dsh_mcp_client.patterns import checkable
from dsh_mcp_client.results import OUTPUT, read_content
from dsh_mcp_client.server import Server

MAX_NAME_LENGTH = 64


def prefixed(server: str, tool: str) -> str:
    """Return a name that models accept. A changed name ends in a hash, so that none collide."""
    name = f"mcp__{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{plain[: MAX_NAME_LENGTH - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def remote_tool(server: Server, tool: Tool) -> ToolDefinition:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> object:
        result = await server.call(tool.name, args)
        content = read_content(result.content, result.structured_content)
        if result.is_error:
            raise ToolError(content.text or "the tool failed and gave no reason")
        return content.value

    # `readOnlyHint` is unverified, so it neither skips approval nor allows a parallel run.
    return define_tool(
        name=prefixed(server.name, tool.name),
        description=(tool.description or "").strip() or f"{tool.name}, of {server.name}",
        input_schema=checkable(tool.input_schema),
        output=OUTPUT,
        execute=execute,
        timeout=server.config.timeout_seconds,
    )
