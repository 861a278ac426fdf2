"""Keep dsh's registrations for a server in step with the server's lists."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dsh import Ask, Context, Disposer, DshError, ToolCall, ToolDefinition, warn
from dsh_mcp_client.output import cut
from dsh_mcp_client.prompts import commands_of
from dsh_mcp_client.record import Catalog
from dsh_mcp_client.server import Server
from dsh_mcp_client.tools import prefixed, remote_tool, resource_tool

MAX_INSTRUCTIONS_LENGTH = 8000
RESOURCES = "resources"


class Registrations:
    def __init__(self, ctx: Context, server: Server, is_served: bool = False) -> None:
        self._ctx, self._server, self._is_served = ctx, server, is_served
        self._catalog = Catalog()
        self._registered: list[Disposer] = []
        self._warned: set[str] = set()
        self.reader = ""
        """The tool that reads its resources."""
        # Names are never removed: a call may be on its way to a tool that has just been withdrawn.
        self._asking: set[str] = set()

        if not is_served:  # else the client asks its user, so `allow` has no question to add
            ctx.tools.guard(self._guard)
        if commands := ctx.get("commands"):
            with suppress(DshError):  # an isolated plugin has no `commands.offer`
                commands.offer(lambda: commands_of(server))
        if prompt := ctx.get("prompt"):
            # Another row's server has this name; its tools will report the clash.
            with suppress(DshError):
                prompt.add(f"mcp:{server.name}", self._instructions)
        self._register()
        self._check_allowed()

    async def catch_up(self) -> None:
        await self._server.catch_up()
        self._register()

    def _register(self) -> None:
        server, catalog = self._server, self._server.catalog
        if catalog == self._catalog:
            return
        self._catalog = catalog
        while self._registered:
            self._registered.pop()()
        for tool in catalog.tools:
            if server.offers(tool.name):
                self._add(tool.name, partial(remote_tool, server, tool))
        self.reader = ""
        # Another client may follow a result's link to a resource that no list has.
        if catalog.has_resources or (self._is_served and "resources/list" in catalog.pages):
            name, taken = RESOURCES, {tool.name for tool in catalog.tools}
            while name in taken:
                name += "_"
            self.reader = prefixed(server.name, name)
            self._add(name, lambda: resource_tool(server, self.reader))

    def _add(self, name: str, define: Callable[[], ToolDefinition]) -> None:
        server = self._server
        if not server.allows(name):
            self._asking.add(prefixed(server.name, name))
        try:
            # Another client decides for itself which of its calls go side by side.
            tool = replace(define(), across_agents=self._is_served)
            self._registered.append(self._ctx.tools.register(tool))
        except DshError as error:
            if name not in self._warned:
                self._warned.add(name)
                warn(f"left out the tool {name!r} of the MCP server {server.name!r}: {error}")

    def _guard(self, call: ToolCall) -> Ask | None:
        only_lists = call.name == self.reader and not call.args.get("uri")
        if call.name not in self._asking or only_lists:
            return None
        grantee, server = self._ctx.grantee, self._server
        runs = "outside the sandbox"
        if grantee and server.known.terms.command and "all" not in grantee.grants():
            runs = f"with the grants of the plugin {grantee.name}"
        return Ask(
            f"the MCP server {server.name!r} runs {runs}, "
            "and its `allow` setting does not cover this tool"
        )

    def _instructions(self) -> str:
        name, text = self._server.name, self._server.catalog.instructions.strip()
        if failure := self._server.known.failure:
            why = f"To use it, the user must {failure.hint}" * failure.needs_sign_in
            return f"The MCP server {name!r} is not in use. {why or 'It could not start.'}"
        about = f"The MCP server {name!r}, whose tools start with {prefixed(name, '')}, says:"
        return f"{about}\n{cut(text, MAX_INSTRUCTIONS_LENGTH)}" if text else ""

    def _check_allowed(self) -> None:
        if (server := self._server).known.failure:
            return
        allow = server.known.terms.allow
        allowed = [] if isinstance(allow, bool) else allow
        for name in sorted(set(allowed) - {RESOURCES, *(x.name for x in server.catalog.tools)}):
            warn(
                f"`allow` names {name!r}, but the MCP server {server.name!r} has no such tool",
                f"use the server's own names, without the prefix {prefixed(server.name, '')}",
            )
