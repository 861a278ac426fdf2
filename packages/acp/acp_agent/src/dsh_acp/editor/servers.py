"""The editor's MCP servers, as the config of `mcp-client`."""

import itertools
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from acp import schema

_NAME_CHARS = 32


def servers_of(servers: Sequence[Any], workspace: Path) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for server in servers:
        entry: dict[str, Any]
        if isinstance(server, schema.McpServerStdio):
            env = {each.name: each.value for each in server.env}
            entry = {"command": server.command, "args": server.args, "env": env}
            entry["cwd"] = str(workspace)
        else:  # mcp-client reports a type that it does not support
            headers = {each.name: each.value for each in getattr(server, "headers", ())}
            entry = {"type": server.type, "url": getattr(server, "url", ""), "headers": headers}
        # The editor has expanded what it meant to, and `${KEY}` must not fetch a key of dsh's.
        config[_name(server.name, config)] = entry | {"placeholders": False}
    return config


def _name(given: str, taken: Container[str]) -> str:
    """Return an unused server name that is valid inside a tool's name."""
    plain = "_".join(re.findall(r"[A-Za-z0-9-]+", given)) or "server"
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (plain[: _NAME_CHARS - len(ending)].rstrip("_") + ending for ending in endings)
    return next(name for name in names if name not in taken)
