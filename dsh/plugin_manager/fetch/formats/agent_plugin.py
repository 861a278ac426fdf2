"""The reader of Agent Plugins 1.0.0.

Its specification allows no unknown fields, and says which faults reject the whole plugin and
which only a part.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dsh.core.errors import DshError
from dsh.core.proxies import is_loopback
from dsh.plugin_manager.fetch.formats import servers
from dsh.plugin_manager.fetch.formats.agent_skills import shadowed_skills
from dsh.plugin_manager.fetch.formats.description import Description, Omission, Server
from dsh.plugin_manager.fetch.formats.detect import AGENT_PLUGIN, PLUGIN_SCHEMA, SCHEMAS
from dsh.plugin_manager.fetch.formats.files import is_inside, read_object

MCP_SCHEMA = f"{SCHEMAS}1.0.0/mcp.schema.json"

_TEXT_FIELDS = ("version", "description", "homepage", "repository", "license")

_FIELDS = {"$schema", "name", "author", "keywords", "extensions", *_TEXT_FIELDS}

_NAME = r"(?!.*(--|\.\.))[a-z0-9]([a-z0-9.-]{0,62}[a-z0-9])?"

_SERVER_FIELDS = {"stdio": servers.STDIO, "streamable-http": servers.HTTP, "sse": servers.HTTP}


def read(root: Path, listed: Mapping[str, Any]) -> Description:
    manifest = read_object(root, "plugin.json")
    if fault := next(_faults(manifest), None):
        hint = "correct plugin.json"
        if "$schema" not in manifest:
            hint += "; if it is for Copilot, add it with --format copilot"
        if any(root.glob("skills/*/SKILL.md")):
            hint += "; --format skills takes its skills alone"
        raise DshError(fault, hint)
    found, left_out = _servers(root)
    return Description(
        manifest["name"],
        manifest.get("version", ""),
        manifest.get("description", ""),
        skills=shadowed_skills(root) or ["skills"],
        servers=found,
        left_out=[*_ignored(root, manifest), *left_out],
        sources=["plugin.json", "mcp.json"],
        is_strict=True,
    )


def _faults(manifest: dict[str, Any]) -> Iterator[str]:
    if (schema := manifest.get("$schema")) != PLUGIN_SCHEMA:
        has = "no $schema" if schema is None else f"the $schema {schema!r}"
        yield f"plugin.json has {has}, and dsh reads {PLUGIN_SCHEMA}"
    if not (isinstance(name := manifest.get("name"), str) and re.fullmatch(_NAME, name)):
        yield (
            "`name` in plugin.json must be 1 to 64 of a-z, 0-9, '-' and '.', with a letter or "
            "digit at each end, and no '--' or '..'"
        )
    for key in _TEXT_FIELDS:
        if not isinstance(manifest.get(key, ""), str):
            yield f"`{key}` in plugin.json must be a string"
    author = manifest.get("author", {})
    if not (servers.is_table(author) and author.keys() <= {"name", "email", "url"}):
        yield "`author` in plugin.json must be an object with only the strings name, email and url"
    if not servers.is_list(manifest.get("keywords", [])):
        yield "`keywords` in plugin.json must be a list of strings"


def _ignored(root: Path, manifest: dict[str, Any]) -> Iterator[Omission]:
    for key in sorted(manifest.keys() - _FIELDS):
        yield Omission(f"the field {key!r} of plugin.json", "the specification has no such field")
    if not isinstance(extensions := manifest.get("extensions", {}), dict):
        yield Omission("`extensions` of plugin.json", "it is not an object")
        extensions = {}
    folders = (each.name for each in root.glob("[a-z]*.*.*") if each.is_dir())
    for name in sorted({*extensions, *folders}):
        yield Omission(f"the extension {name}", "it is for another client", False)


def _servers(root: Path) -> tuple[dict[str, Server], list[Omission]]:
    if not os.path.lexists(root / "mcp.json"):
        return {}, []
    try:
        document = read_object(root, "mcp.json")
        if document.get("$schema") != MCP_SCHEMA:
            raise DshError(f"the $schema of mcp.json is not {MCP_SCHEMA}")
        if len(document) != 2 or not isinstance(document.get("mcpServers"), dict):
            raise DshError("mcp.json must have $schema, the object mcpServers, and nothing else")
    except DshError as error:
        return {}, [Omission("the MCP servers", error.message)]
    return servers.read_each(document["mcpServers"], lambda entry: _server(root, entry))


def _server(root: Path, entry: dict[str, Any]) -> Server:
    kind = entry.get("type")
    if not (isinstance(kind, str) and kind in _SERVER_FIELDS):
        raise DshError("its `type` must be stdio, streamable-http or sse")
    if unknown := entry.keys() - {"type", *_SERVER_FIELDS[kind]}:
        raise DshError(f"a {kind} server has no field {min(unknown)!r}")
    server = servers.checked(entry, _SERVER_FIELDS[kind])
    if kind == "stdio":
        _check_process(root, server)
    else:
        _check_endpoint(server["url"])
        server |= {"type": kind} if kind == "sse" else {}
    return server | {"pluginFormat": AGENT_PLUGIN}


def _check_process(root: Path, server: Server) -> None:
    command, cwd = server["command"], server.get("cwd", "./")
    if not (command.startswith("./") or re.fullmatch(r"[^\s/]+", command)):
        raise DshError("its `command` must be one program's name, or a path that starts with ./")
    if reserved := server.get("env", {}).keys() & {"PLUGIN_ROOT", "PLUGIN_DATA"}:
        raise DshError(f"its `env` sets {min(reserved)}, which is the client's to set")
    start, _, rest = cwd.partition("/")
    if not (cwd.startswith("./") or start in ("${PLUGIN_ROOT}", "${PLUGIN_DATA}")):
        raise DshError("its `cwd` must start with ./, ${PLUGIN_ROOT} or ${PLUGIN_DATA}")
    if not is_inside(root, command if "/" in command else "."):
        raise DshError("its `command` leads out of the plugin")
    climbs_out = posixpath.normpath(f"./{rest}").split("/")[0] == ".."
    if climbs_out or (start != "${PLUGIN_DATA}" and not is_inside(root, f"./{rest}")):
        raise DshError("its `cwd` leads out of the plugin")


def _check_endpoint(url: str) -> None:
    servers.check_url(url)
    parts = urlsplit(url)
    if "@" in parts.netloc or "#" in url:
        raise DshError("its `url` has a user name or a fragment")
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise DshError("its `url` must be https, unless the server is on this machine")
