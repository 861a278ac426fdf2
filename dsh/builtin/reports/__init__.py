"""`dsh-reports`: the commands `/usage`, `/mcp` and `/plugins`.

The MCP client has a row for each plugin with servers, and may not be installed. So `/mcp` is here,
and those rows answer an event.
"""

import asyncio
from collections.abc import Iterator

from dsh import AddedPlugin, Agent, Commands, Context, CustomEvent

inject = ["sessions"]
wants = ["commands"]

SERVERS = CustomEvent("dsh-reports/servers")
"""Each listener gets a function to call with a server's name, and its lines of the report."""


def apply(ctx: Context) -> None:
    async def usage(text: str, agent: Agent) -> str:
        from dsh.builtin.reports.usage import context_line, token_lines

        lines = await asyncio.to_thread(token_lines, ctx.sessions, agent.session.id)
        return "\n".join([*lines, *context_line(ctx, agent)])

    def mcp(text: str, agent: Agent) -> str:
        servers: list[tuple[str, list[str]]] = []
        ctx.emit(SERVERS, lambda name, lines: servers.append((name, lines)))
        listed = [f"{name}: " + "\n  ".join(lines) for name, lines in sorted(servers)]
        add = f"`{ctx.command('plugin add SPEC')}` adds a server, or a plugin that has some"
        return "\n".join(listed) or f"No MCP servers.\n{add}; then /reload"

    def plugins(text: str, agent: Agent) -> str:
        listed = [line for each in ctx.added_plugins() for line in _plugin_lines(each)]
        add = f"`{ctx.command('plugin add SPEC')}` adds one; then /reload"
        return "\n".join([*(listed or ["No plugins."]), add])

    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        commands.fall_back("usage", usage, "Show the tokens used, and how full the context is")
        commands.fall_back("mcp", mcp, "List the MCP servers, with their state and tools")
        commands.fall_back("plugins", plugins, "List the plugins, with their grants")


def _plugin_lines(plugin: AddedPlugin) -> Iterator[str]:
    notes = ["this project's"] * plugin.of_project + ["disabled"] * (not plugin.enabled)
    yield f"{plugin.name} {plugin.version}".rstrip() + f" ({', '.join(notes)})" * bool(notes)
    if plugin.confined:
        yield f"  in a sandbox; grants: {', '.join(plugin.grants) or 'none'}"
    else:
        yield "  only text" if plugin.confined is None else "  runs with all your rights"
