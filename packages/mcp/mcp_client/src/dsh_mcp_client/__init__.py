"""`mcp-client`: the tools, resources and prompts of MCP servers, behind dsh's own gates."""

import asyncio
import logging
from contextlib import suppress
from contextvars import ContextVar
from itertools import compress
from typing import NamedTuple

from dsh import Agent, Context, Disposer, DshError, Next, warn
from dsh_mcp_client.config import Config, ServerConfig

__all__ = ["Config", "apply", "eager", "inject", "wants"]

inject = ["credentials", "tools"]
wants = ["commands", "permissions", "prompt", "sandbox"]
eager = True  # its tools are whatever the servers list today


class Entry(NamedTuple):
    ctx: Context
    name: str
    config: ServerConfig


LISTED: ContextVar[list[Entry]] = ContextVar("LISTED")
"""Set by `dsh mcp`, for which each row lists its servers here, and starts none."""


async def apply(ctx: Context, config: Config) -> None:
    if (listed := LISTED.get(None)) is not None:
        listed += [Entry(ctx, name, each) for name, each in config.servers.items()]
        return
    enabled = {name: each for name, each in config.servers.items() if not each.disabled}
    if not enabled:
        return
    # The SDK is slow to import. A trial still imports it, to check that it can be imported.
    from dsh_mcp_client.registrations import Registrations
    from dsh_mcp_client.server import Server

    if ctx.trial:
        return

    async def has_started(server: Server) -> bool:
        try:
            await server.start()
        except DshError as error:  # one server that is down must not stop dsh
            warn(
                f"going on without the MCP server {server.name!r}: {error}",
                error.hint or f"check its entry under `servers` in {ctx.layer}",
            )
            return server.sign_in_needed is not None  # its tools come after a sign-in
        return True

    async def catch_up(agent: Agent, next: Next[None]) -> None:
        await asyncio.gather(*(each.catch_up() for each in registrations))
        await next()

    ctx.effect(_quiet_sdk)
    servers: list[Server] = []
    ctx.on("dispose", lambda: asyncio.gather(*(server.stop() for server in servers)))
    servers.extend(Server(ctx, name, each) for name, each in enabled.items())
    started = await asyncio.gather(*map(has_started, servers))
    # In the config's order, whichever was first to start, so that the prompt is always the same.
    registrations = [Registrations(ctx, server) for server in compress(servers, started)]
    with suppress(DshError):  # an isolated plugin lacks this event, and keeps its first lists
        ctx.on("agent/pre-step", catch_up)


def _quiet_sdk() -> Disposer:
    """Silence the SDK's loggers, or Python prints their tracebacks and any server text in them."""
    handler, loggers = logging.NullHandler(), [logging.getLogger(x) for x in ("mcp", "client")]
    for logger in loggers:
        logger.addHandler(handler)

    def undo() -> None:
        for logger in loggers:
            logger.removeHandler(handler)

    return undo
