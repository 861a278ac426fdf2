"""The reader of an unpacked MCPB bundle, or of a DXT, as those were first called."""

import re
import sys
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats import mcp_json
from dsh.plugin_manager.fetch.formats.description import Description, Omission, as_name
from dsh.plugin_manager.fetch.formats.detect import BUNDLE_MANIFEST
from dsh.plugin_manager.fetch.formats.files import one_line, read_object
from dsh.plugin_manager.fetch.formats.layouts import Layout
from dsh.plugin_manager.fetch.formats.options import read_options

SERVER = "mcp"
"""The name of the one server, within its plugin."""

_PLACEHOLDERS = {
    r"\$\{__dirname\}": "${PLUGIN_ROOT}",
    r"\$\{(/|pathSeparator)\}": "/",
    r"\$\{DESKTOP\}": "${HOME}/Desktop",
    r"\$\{DOCUMENTS\}": "${HOME}/Documents",
    r"\$\{DOWNLOADS\}": "${HOME}/Downloads",
}

_LAYOUT = Layout("", (), {}, options="userConfig", placeholders=_PLACEHOLDERS)


def read(root: Path) -> Description:
    manifest = read_object(root, BUNDLE_MANIFEST)
    if not as_name(name := one_line(manifest.get("name"))):
        raise DshError(f"{BUNDLE_MANIFEST} has no `name`", "its author must add one")
    platforms = _table(manifest, "compatibility").get("platforms") or [sys.platform]
    if isinstance(platforms, list) and sys.platform not in platforms:
        message = f"it runs on {', '.join(map(one_line, platforms))}, and this is {sys.platform}"
        raise DshError(message, "look for a bundle for this system")
    settings = _table(manifest, "user_config")
    options, left_out = read_options({"name": name, "userConfig": settings}, "userConfig")
    options = [
        each._replace(
            default=each.default and _translated(each.default),
            is_list=settings[each.key].get("multiple") is True,
        )
        for each in options
    ]
    entries = {"mcpServers": {SERVER: _entry(_table(manifest, "server"))}}
    servers, bad_servers = mcp_json.read(root, [entries], _LAYOUT, manifest, options)
    if manifest.get("prompts"):
        why = "dsh offers the prompts that the server itself lists"
        left_out.append(Omission("the prompts in its manifest", why, False))
    return Description(
        name,
        one_line(manifest.get("version")),
        one_line(manifest.get("description")),
        servers=servers,
        options=options,
        variables=sorted(mcp_json.required_variables(servers.values())),
        left_out=[*left_out, *bad_servers],
        sources=[BUNDLE_MANIFEST],
    )


def _entry(server: dict[str, Any]) -> dict[str, Any]:
    """Return the server as Claude Code would list it. Its relative paths start in the bundle."""
    entry = dict(_table(server, "mcp_config"))
    if not entry and server.get("type") == "uv":
        run = ["run", "--directory", "${__dirname}", server.get("entry_point")]
        entry = {"command": "uv", "args": run}
    entry |= _table(_table(entry, "platform_overrides"), sys.platform)
    entry.pop("platform_overrides", None)
    if entry.get("command") == "python":  # many systems have no command of that name
        entry["command"] = "python3"
    return {"cwd": "${PLUGIN_ROOT}"} | entry


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := parent.get(key) or {}, dict):
        raise DshError(f"`{key}` of {BUNDLE_MANIFEST} must be an object", "correct the file")
    return table


def _translated(text: str) -> str:
    for pattern, replacement in _PLACEHOLDERS.items():
        text = re.sub(pattern, replacement, text)
    return text
