"""The transport to a server that the user set up, or 0.2.0 installed. It gets only the
secrets that its row names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TextIO

from mcp import StdioServerParameters, stdio_client

from dsh import Context, network_variables, redact, without_passwords
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.local.process import parameters
from dsh_mcp_client.placeholders import expand, required_key
from dsh_mcp_client.plugin_servers import PluginServer
from dsh_mcp_client.remote import phrase
from dsh_mcp_client.watched import Watched


class Unconfined(Watched):
    def __init__(self, ctx: Context, config: ServerConfig) -> None:
        self._ctx, self._config = ctx, config

    def explain(self, error: BaseException) -> str:
        return without_passwords(redact(phrase(error)))

    @asynccontextmanager
    async def open(self, stderr: TextIO) -> AsyncIterator[Any]:
        """Open the transport, and yield the SDK's pair of streams."""
        async with self._watch(stdio_client(_with_network(self._process()), stderr)) as pair:
            yield pair

    def _process(self) -> StdioServerParameters:
        ctx, config = self._ctx, self._config
        if config.plugin_root is not None:
            return PluginServer(ctx, config, config.plugin_root).parameters()
        keys = {name: required_key(ctx, name) for name in config.keys}
        env = {name: expand(ctx, config, value) for name, value in config.env.items()}
        return parameters(ctx, config, env | keys)


def _with_network(process: StdioServerParameters) -> StdioServerParameters:
    """Add the proxy variables, since `npx` and `uvx` download the server.

    The row's own variable wins, in upper or lower case.
    """
    own = process.env or {}
    taken = {name.lower() for name in own}
    inherited = {name: x for name, x in network_variables().items() if name.lower() not in taken}
    return process.model_copy(update={"env": inherited | own})
