"""Wrap a server's tools as dsh tools, and its resources as one tool that lists and reads them."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from dsh import DshError, ToolCall, ToolDefinition, define_tool
from dsh_mcp_client.output import OUTPUT
from dsh_mcp_client.record import Tool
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
        return (await server.supervisor.call(tool.name, args)).value

    if tool.problem:
        raise DshError(tool.problem)
    # `readOnlyHint` is unverified, so it neither skips approval nor allows a parallel run.
    return define_tool(
        name=prefixed(server.name, tool.name),
        description=tool.description or f"{tool.name}, of {server.name}",
        input_schema=tool.schema,
        check_schema=False,
        output=OUTPUT,
        execute=execute,
        timeout=server.known.terms.timeout,
    )


def resource_tool(server: Server, name: str) -> ToolDefinition:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> object:
        if uri := args.get("uri"):
            return (await server.supervisor.read_resource(uri)).value
        return await server.supervisor.list_resources(args.get("cursor"))

    return define_tool(
        name=name,
        description=f"Read a resource of the MCP server {server.name}. With no uri, list them.",
        parameters={
            "uri": {"type": "string", "description": "A listed URI, or a template filled in"},
            "cursor": {"type": "string", "description": "To go on with the list"},
        },
        output=OUTPUT,
        execute=execute,
        timeout=server.known.terms.timeout,
    )
