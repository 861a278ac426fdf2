"""A server's tools as dsh's tools: their names, their results, and the question before a call."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from mcp.types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
    Tool,
)

from dsh import (
    Ask,
    Context,
    DshError,
    ToolCall,
    ToolDefinition,
    ToolError,
    define_tool,
    redact,
    warn,
)
from dsh_mcp_client.connection import Connection

MAX_NAME_LENGTH = 64
MAX_RESULT_LENGTH = 50_000


def register(ctx: Context, server: Connection, tools: list[Tool]) -> None:
    asking: set[str] = set()

    reason = (
        f"the MCP server {server.name!r} runs outside the sandbox, "
        "and its `allow` setting does not cover this tool"
    )
    ctx.tools.guard(lambda call: Ask(reason) if call.name in asking else None)
    for tool in tools:
        try:
            definition = _define(server, tool)
            ctx.tools.register(definition)
        except DshError as error:
            warn(f"left out the tool {tool.name!r} of the MCP server {server.name!r}: {error}")
            continue
        if not server.config.allows(tool.name):
            asking.add(definition.name)
    if isinstance(server.config.allow, list):
        for name in sorted(set(server.config.allow) - {tool.name for tool in tools}):
            warn(
                f"`allow` names {name!r}, but the MCP server {server.name!r} has no such tool",
                f"use the server's own names, without the prefix {prefixed(server.name, '')}",
            )


def prefixed(server: str, tool: str) -> str:
    """A name that models accept. One that had to change ends in a hash, so none collide."""
    name = f"mcp__{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{plain[: MAX_NAME_LENGTH - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _define(server: Connection, tool: Tool) -> ToolDefinition:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> str:
        result = await server.call(tool.name, args)
        text: str = redact(_text(result))  # before the cut, which could leave half of a key
        if len(text) > MAX_RESULT_LENGTH:
            text = f"{text[:MAX_RESULT_LENGTH]}\n[cut: {len(text):,} characters in all]"
        if result.is_error:
            raise ToolError(text or "the tool failed and gave no reason")
        return text

    # `readOnlyHint` is only the server's word, so it earns neither a pass nor a parallel run.
    return define_tool(
        name=prefixed(server.name, tool.name),
        description=(tool.description or "").strip() or f"{tool.name}, of {server.name}",
        input_schema=tool.input_schema,
        execute=execute,
        timeout=server.config.timeout_seconds,
    )


def _text(result: CallToolResult) -> str:
    parts = [_block_text(block) for block in result.content]
    has_text = any(isinstance(block, TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:  # else the text repeats it
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)


def _block_text(block: ContentBlock) -> str:
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink():
            return f"[link: {block.uri}]"
        case EmbeddedResource():
            return f"[left out: the binary resource {block.resource.uri}]"
    return f"[left out: {block.mime_type}]"
