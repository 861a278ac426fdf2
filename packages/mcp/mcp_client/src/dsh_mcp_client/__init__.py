"""`mcp-client`: the tools, resources and prompts of MCP servers, behind dsh's own gates."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from dsh import Agent, Context, CustomEvent, DshError, Next, build_config
from dsh_mcp_client.record import Known, Record
from dsh_mcp_client.registrations import Registrations
from dsh_mcp_client.server import Server, terms_of

if TYPE_CHECKING:
    from dsh_mcp_client.config import Config, ServerConfig

__all__ = ["Config", "apply", "builds_config", "eager", "inject", "wants"]

inject = ["credentials", "tools"]
wants = ["checkpoints", "commands", "permissions", "prompt", "sandbox"]
eager = True  # its tools are whatever the servers list today
builds_config = True  # a config that has a record was valid, and pydantic is slow to import


class Entry(NamedTuple):
    ctx: Context
    name: str
    config: ServerConfig


LISTED: ContextVar[list[Entry]] = ContextVar("LISTED")
"""Set by `dsh mcp`, for which each row lists its servers here, and starts none."""
AFRESH = ContextVar("AFRESH", default=False)
"""Set by `dsh mcp refresh`, for which no row relies on its record."""


async def apply(ctx: Context, given: Mapping[str, Any]) -> None:
    @cache
    def config() -> Config:
        from dsh_mcp_client.config import Config

        built: Config = build_config(Config, given)
        return built

    async def catch_up(agent: Agent, next: Next[None]) -> None:
        await asyncio.gather(*(each.catch_up() for each in registrations))
        await next()

    def report(add: Callable[[str, list[str]], None]) -> None:
        from dsh_mcp_client.report import lines_about

        enabled = {server.name: server for server in servers}
        for name in config().servers:
            add(name, lines_about(ctx, enabled.get(name)))

    if not given:
        return
    if (listed := LISTED.get(None)) is not None:
        listed += [Entry(ctx, name, each) for name, each in config().servers.items()]
        return
    record = Record(ctx, given)
    if not AFRESH.get():
        record.read()
    if not record.servers:
        enabled = {name: each for name, each in config().servers.items() if not each.disabled}
        record.servers = {name: Known(terms_of(each)) for name, each in enabled.items()}
    if ctx.trial:
        if record.servers:
            import_module("dsh_mcp_client.supervisor")  # to check that the SDK can be imported
        return
    serving = ctx.get("serving")  # of `dsh serve SERVER`
    names = [name for name in record.servers if not serving or name == serving.server]
    servers = [Server(ctx, name, record, config) for name in names]
    ctx.on("dispose", lambda: asyncio.gather(*(server.stop() for server in servers)))
    await asyncio.gather(*(server.boot() for server in servers))
    if serving and servers:
        from dsh_mcp_client.served import Served

        serving.offer = Served(ctx, servers[0], serving)
        return
    # In the config's order, whichever was first to start, so that the prompt is always the same.
    registrations = [Registrations(ctx, server) for server in servers]
    with suppress(DshError):  # an isolated plugin lacks this event, and keeps its first lists
        ctx.on("agent/pre-step", catch_up)
        ctx.on(CustomEvent("dsh-reports/servers"), report)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "Config":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("dsh_mcp_client.config").Config
