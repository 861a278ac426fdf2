"""Wrap a server's tools as dsh tools, and its resources as one tool that lists and reads them."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mcp import Client, MCPError
from mcp.types import Resource, ResourceTemplate, Tool

from dsh import ToolCall, ToolDefinition, ToolError, define_tool
from dsh_mcp_client.patterns import checkable
from dsh_mcp_client.results import MAX_RESULT_LENGTH, OUTPUT, cut, read_content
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


def resource_tool(server: Server, name: str) -> ToolDefinition:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> object:
        if uri := args.get("uri"):
            result = await server.request(lambda client: client.read_resource(uri))
            return read_content(result.contents).value
        return await server.request(lambda client: _page(client, args.get("cursor")))

    return define_tool(
        name=name,
        description=f"Read a resource of the MCP server {server.name}. With no uri, list them.",
        parameters={
            "uri": {"type": "string", "description": "A listed URI, or a template filled in"},
            "cursor": {"type": "string", "description": "To go on with the list"},
        },
        output=OUTPUT,
        execute=execute,
        timeout=server.config.timeout_seconds,
    )


async def _page(client: Client, cursor: str | None) -> str:
    page = await client.list_resources(cursor=cursor)
    lines = [_line(str(each.uri), each) for each in page.resources]
    if cursor is None:
        with suppress(MCPError):  # many servers lack the method
            templates = (await client.list_resource_templates()).resource_templates
            lines[:0] = [_line(f"template {each.uri_template}", each) for each in templates]
    more = "" if page.next_cursor is None else f'\n[more with the cursor "{page.next_cursor}"]'
    return (cut("\n".join(lines), MAX_RESULT_LENGTH) or "(no resources)") + more


def _line(address: str, resource: Resource | ResourceTemplate) -> str:
    about = (resource.title or resource.name, resource.mime_type, resource.description)
    return " ".join(" | ".join(filter(None, dict.fromkeys((address, *about)))).split())
