"""A Claude Code plugin's MCP servers, from `.mcp.json` and from its manifest."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats import servers
from dsh.plugin_manager.fetch.formats.account import Omission
from dsh.plugin_manager.fetch.formats.detect import CLAUDE_CODE
from dsh.plugin_manager.fetch.formats.documents import is_inside, one_line, read_object
from dsh.plugin_manager.fetch.formats.layout import Server

_VARIABLE = r"\$\{([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\}"

_ROOT = r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}/"

_SUPPLIED = r"(CLAUDE_)?PLUGIN_(ROOT|DATA)|CLAUDE_PROJECT_DIR"

_REMOTE = ("http", "streamable-http", "streamablehttp", "streamable_http", "url")


def read_servers(
    root: Path, manifest: Mapping[str, Any]
) -> tuple[dict[str, Server], list[Omission]]:
    declared = manifest.get("mcpServers") or []
    sources = [".mcp.json"] if os.path.lexists(root / ".mcp.json") else []
    sources += declared if isinstance(declared, list) else [declared]
    entries: dict[str, Any] = {}
    unread = []
    for source in sources:
        try:
            document = read_object(root, source) if isinstance(source, str) else source
            table = document.get("mcpServers", document) if isinstance(document, dict) else None
            if not isinstance(table, dict):
                raise DshError("`mcpServers` must be an object, or the path of a JSON file")
            entries |= {name: each for name, each in table.items() if name != "$schema"}
        except DshError as error:
            unread.append(Omission("some MCP servers", error.message))
    found, left_out = servers.read_each(entries, lambda entry: _server(root, entry, manifest))
    return found, [*dict.fromkeys(unread), *left_out]


def required_variables(server: Server) -> list[str]:
    used = (name for name, default in _placeholders(server) if not default)
    return [name for name in used if name in server.get("variables", [])]


def _server(root: Path, entry: dict[str, Any], manifest: Mapping[str, Any]) -> Server:
    kind = one_line(entry.get("type")).lower() or ("http" if "url" in entry else "stdio")
    if kind not in ("stdio", *_REMOTE):
        raise servers.Unsupported(servers.NO_SSE if kind == "sse" else f"its type is {kind!r}")
    if entry.get("disabled") is True:
        raise servers.Unsupported("the plugin has it disabled")
    if needs := next((key for key in ("oauth", "headersHelper") if entry.get(key)), None):
        raise servers.Unsupported(f"it signs in with `{needs}`, which dsh does not have")
    entry = {key: _as_text(value, manifest) for key, value in entry.items() if value is not None}
    server = servers.checked(entry, servers.STDIO if kind == "stdio" else servers.HTTP)
    if kind == "stdio":
        _check_paths(root, server)
    elif "${" not in server["url"]:
        servers.check_url(server["url"])
    # They are listed, so that consent shows them even where it hides a header's value.
    names = {name for name, _ in _placeholders(server) if not re.fullmatch(_SUPPLIED, name)}
    return server | ({"variables": sorted(names)} if names else {}) | {"pluginFormat": CLAUDE_CODE}


def _as_text(value: Any, manifest: Mapping[str, Any]) -> Any:
    """With numbers as text, and each option that Claude Code would ask for as a variable."""

    def text(each: Any) -> Any:
        if isinstance(each, str):
            return re.sub(r"\$\{user_config\.([\w-]+)\}", lambda x: _option(x[1], manifest), each)
        return json.dumps(each) if isinstance(each, int | float) else each

    if isinstance(value, dict):
        return {key: text(each) for key, each in value.items()}
    return [text(each) for each in value] if isinstance(value, list) else text(value)


def _option(key: str, manifest: Mapping[str, Any]) -> str:
    plugin, name = (
        re.sub(r"[^A-Z0-9]", "_", one_line(x).upper()) for x in (manifest.get("name"), key)
    )
    name = name if name.startswith(plugin) else f"{plugin}_{name}"
    name = f"_{name}" if name[0].isdigit() else name
    options = manifest.get("userConfig")
    option = options.get(key) if isinstance(options, dict) else None
    if not isinstance(option, dict) or (option.get("required") and "default" not in option):
        return f"${{{name}}}"
    default = option.get("default", "")
    return f"${{{name}:-{default if isinstance(default, str) else json.dumps(default)}}}"


def _check_paths(root: Path, server: Server) -> None:
    for key in ("command", "cwd", "args", "env"):
        for text in _texts(server.get(key, [])):
            start = re.match(_ROOT, text)
            is_relative = key in ("command", "cwd") and not text.startswith(("/", "$", "~"))
            path = text[start.end() :] if start else text
            if (start or is_relative) and not is_inside(root, f"./{path}"):
                raise DshError(f"its `{key}` leads out of the plugin")


def _placeholders(server: Server) -> Iterator[tuple[str, str]]:
    for key in (*servers.STDIO, *servers.HTTP):
        for text in _texts(server.get(key, [])):
            yield from re.findall(_VARIABLE, text)


def _texts(value: str | list[str] | dict[str, str]) -> list[str]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value
