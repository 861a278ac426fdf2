"""What `/mcp` says of a server. It is neither started nor contacted."""

from dsh import Context
from dsh_mcp_client.server import Server


def lines_about(ctx: Context, server: Server | None) -> list[str]:
    """Return the state, and then the details. None stands for a server that is disabled."""
    if server is None:
        return ["disabled"]
    login = ctx.command(f"mcp login {server.name}")
    if failure := server.known.failure:
        if failure.needs_sign_in:
            return ["needs a sign-in", f"to sign in: {login}"]
        return [f"failed: {failure.message}", f"hint: {failure.hint}"]
    tools = [each.name for each in server.catalog.tools if server.offers(each.name)]
    state = "connected" if server.is_running else "ready; it starts at its first call"
    listed = f"{len(tools)} tool{'s' * (len(tools) > 1)}: {', '.join(tools)}"
    signing_in = [] if server.known.terms.command else [f"to sign in: {login}"]
    return [state, listed if tools else "no tools", *signing_in]
