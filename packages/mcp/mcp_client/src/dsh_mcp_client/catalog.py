"""A running server's lists of tools, prompts and resources, read page by page."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from dsh import DshError, define_tool
from dsh_mcp_client.patterns import checkable
from dsh_mcp_client.record import Catalog, Prompt, Tool

MAX_ITEMS = 1000
SECONDS_FOR_EXTRAS = 5


async def tools_of(client: Client) -> list[Tool]:
    listed = await _all(client.list_tools, "tools") if client.server_capabilities.tools else []
    return list(map(_tool, listed))


async def catalog_of(client: Client) -> Catalog:
    able = client.server_capabilities
    tools = await tools_of(client)
    prompts, resources, templates = await asyncio.gather(
        _extra(able.prompts, lambda: _all(client.list_prompts, "prompts")),
        # Most SDKs claim resources for every server, and a tool for an empty list only costs
        # tokens.
        _extra(able.resources, client.list_resources),
        _extra(able.resources, client.list_resource_templates),
    )
    has_resources = (resources and resources.resources) or (
        templates and templates.resource_templates
    )
    tells = bool(able.tools and able.tools.list_changed)
    pages = {
        "prompts/list": prompts and {"prompts": list(map(as_json, prompts))},
        "resources/list": resources and as_json(resources),
        "resources/templates/list": templates and as_json(templates),
    }
    prompts = list(map(_prompt, prompts or []))
    pages = {method: page for method, page in pages.items() if page}
    return Catalog(tools, prompts, bool(has_resources), client.instructions or "", tells, pages)


def as_json(message: Any) -> dict[str, Any]:
    return dict(message.model_dump(mode="json", by_alias=True, exclude_unset=True))


def _tool(listed: types.Tool) -> Tool:
    """Check the schema now, so that no boot from a record has to."""
    tool = Tool(listed.name, (listed.description or "").strip(), checkable(listed.input_schema))
    # Not its output schema, which a result need not fit once it is redacted or a policy changes it.
    extras = {k: x for k, x in as_json(listed).items() if k in ("title", "annotations", "icons")}
    is_changed = tool.schema != listed.input_schema
    tool = tool._replace(
        extras=extras | ({"inputSchema": listed.input_schema} if is_changed else {})
    )
    try:
        define_tool(name="it", description="it", input_schema=tool.schema, execute=lambda *_: None)
    except DshError as error:
        return tool._replace(
            problem=error.message.replace("`parameters` of the tool 'it'", "its schema")
        )
    return tool


def _prompt(listed: types.Prompt) -> Prompt:
    arguments = {each.name: bool(each.required) for each in listed.arguments or []}
    return Prompt(listed.name, listed.description or listed.title or "", arguments)


async def _extra(capability: object, fetch: Callable[[], Awaitable[Any]]) -> Any:
    """Fetch an optional list, or return None. A broken or slow list must not cost the tools."""
    if capability is None:
        return None
    try:
        return await asyncio.wait_for(fetch(), SECONDS_FOR_EXTRAS)
    except (MCPError, DshError, TimeoutError, ValueError):
        return None


async def _all(fetch: Callable[..., Awaitable[Any]], what: str) -> list[Any]:
    items: list[Any] = []
    cursors: list[str | None] = [None]
    while True:
        # An empty cursor is valid, but some servers use it to mean the end. If it is sent back,
        # they refuse it, return nothing, or start again.
        may_be_the_end = cursors[-1] == ""
        try:
            page = await fetch(cursor=cursors[-1])
        except MCPError as error:
            if may_be_the_end and not isinstance(error, ConnectionClosedError):
                return items
            raise
        found = getattr(page, what)
        if may_be_the_end and any(each in items for each in found[:1]):
            return items
        items += found
        if max(len(items), len(cursors)) > MAX_ITEMS:
            raise DshError(f"it lists more than {MAX_ITEMS} {what} or pages")
        if page.next_cursor is None or (page.next_cursor == "" and "" in cursors):
            return items
        if page.next_cursor in cursors:
            raise DshError(f"the pages of its list of {what} go round in a circle")
        cursors.append(page.next_cursor)
