"""Start the editor's MCP servers, for this session alone."""

from collections.abc import Mapping
from typing import Any

import dsh_mcp_client
from pydantic import ValidationError

from dsh import Context, hide_secret, warn


async def start_servers(ctx: Context, servers: Mapping[str, Any]) -> None:
    usable = {}
    for name, server in servers.items():
        _hide_credentials(server.get("headers", {}))
        try:
            dsh_mcp_client.Config.model_validate({"servers": {name: server}})
        except ValidationError as error:  # one bad entry is no reason to go without the rest
            why = error.errors()[0]["msg"].removeprefix("Value error, ")
            warn(f"going on without the MCP server {name!r}: {why}", "see the editor's settings")
        else:
            usable[name] = server
    await ctx.plugin(dsh_mcp_client, {"servers": usable})


def _hide_credentials(headers: Mapping[str, str]) -> None:
    """Redact the bare token of an Authorization header.

    dsh already redacts the secrets in any config, but a server may echo this token without its
    scheme.
    """
    for name, value in headers.items():
        if name.lower() == "authorization":
            hide_secret(name, value.strip().rpartition(" ")[2])
