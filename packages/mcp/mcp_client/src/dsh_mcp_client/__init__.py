"""`mcp-client`: the tools of MCP servers, behind the same gates as any other tool."""

import asyncio
import logging

from dsh import Context, Disposer, DshError, warn
from dsh_mcp_client.config import Config

__all__ = ["Config", "apply", "inject"]

inject = ["credentials", "tools"]


async def apply(ctx: Context, config: Config) -> None:
    if not config.servers:
        return
    # The SDK is slow to import. A trial does import it, to find out that it can.
    from dsh_mcp_client.connection import Connection
    from dsh_mcp_client.tools import register

    if ctx.trial:
        return

    async def start(server: Connection) -> None:
        try:
            register(ctx, server, await server.tools())
        except DshError as error:  # a server that is down today is no reason for dsh to be
            warn(
                f"going on without the MCP server {server.name!r}: {error}",
                error.hint or f"check its entry under `servers` in {ctx.layer}",
            )

    ctx.effect(_quiet_sdk)
    servers: list[Connection] = []
    ctx.on("dispose", lambda: asyncio.gather(*(server.stop() for server in servers)))
    servers.extend(Connection(ctx, name, server) for name, server in config.servers.items())
    await asyncio.gather(*map(start, servers))


def _quiet_sdk() -> Disposer:
    """With no handler, Python prints the SDK's tracebacks, and whatever a server put in them."""
    handler, loggers = logging.NullHandler(), [logging.getLogger(x) for x in ("mcp", "client")]
    for logger in loggers:
        logger.addHandler(handler)

    def undo() -> None:
        for logger in loggers:
            logger.removeHandler(handler)

    return undo
