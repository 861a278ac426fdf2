"""Claude Code plugins. Whatever is clear is read, and the manifest itself is optional."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats import servers
from dsh.plugin_manager.fetch.formats.agent_skills import skill_places
from dsh.plugin_manager.fetch.formats.description import Description, Omission, Server
from dsh.plugin_manager.fetch.formats.detect import CLAUDE_CODE, CLAUDE_MANIFEST, skill_files
from dsh.plugin_manager.fetch.formats.files import LEAVES, is_inside, one_line, read_object

# By their field in the manifest: what they are called, and where they lie if it names no place.
_UNUSED = {
    "hooks": ("hooks", "hooks/hooks.json"),
    "lspServers": ("language servers", ".lsp.json"),
    "outputStyles": ("output styles", "output-styles"),
    "themes": ("themes", "themes"),
    "monitors": ("monitors", "monitors/monitors.json"),
    "workflows": ("workflows", "workflows"),
    "settings": ("settings", "settings.json"),
    "channels": ("channels", ""),
    "experimental": ("experimental parts", ""),
}

_VARIABLE = r"\$\{([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\}"

_ROOT = r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}/"

_SUPPLIED = r"(CLAUDE_)?PLUGIN_(ROOT|DATA)|CLAUDE_PROJECT_DIR"

_REMOTE = ("http", "streamable-http", "streamablehttp", "streamable_http", "url")


def read(root: Path, listed: Mapping[str, Any]) -> Description:
    """`listed` is what a catalog says of it, which may stand in for the manifest."""
    own = read_object(root, CLAUDE_MANIFEST) if os.path.lexists(root / CLAUDE_MANIFEST) else {}
    catalog_rules = listed.get("strict") is False or not own
    manifest = {**own, **listed} if catalog_rules else {**listed, **own}
    left_out = [*_unused(root, manifest)]

    def places(field: str) -> list[str]:
        value = manifest.get(field) or []
        found = []
        for path in value if isinstance(value, list) else [value]:
            if why := _objection(root, path):
                what = path if isinstance(path, str) else "an entry"
                left_out.append(Omission(f"{what} of `{field}`", why))
            else:
                found.append(posixpath.normpath(path))
        return found

    # A manifest's skills add to the usual ones. A catalog's pick from a repository that it shares.
    usual = [] if listed.get("skills") and catalog_rules else skill_places(root)
    usual += ["."] if usual and skill_files(root, "") else []
    skills = [*usual, *(x.removesuffix("/SKILL.md") for x in places("skills"))]
    commands, agents = (places(x) if manifest.get(x) else [x] for x in ("commands", "agents"))
    servers, refused = read_servers(root, manifest)
    return Description(
        one_line(manifest.get("name")),
        one_line(manifest.get("version")),
        one_line(manifest.get("description")),
        skills=list(dict.fromkeys(skills)),
        commands=commands,
        agents=agents,
        servers=servers,
        left_out=[*left_out, *refused],
    )


def _objection(root: Path, path: object) -> str:
    if not isinstance(path, str):
        return "it is not a path"
    if posixpath.normpath(path).split("/")[0] in ("", "..") or not is_inside(root, path):
        return LEAVES
    return "" if os.path.exists(root / path) else "there is no such file or directory"


def _unused(root: Path, manifest: Mapping[str, Any]) -> Iterator[Omission]:
    for field, (title, place) in _UNUSED.items():
        if manifest.get(field) or (place and (root / place).exists()):
            yield Omission(f"its {title}", "they work only in Claude Code", False)
    if (root / "bin").is_dir():
        yield Omission("bin/ on the PATH", "its programs run only by their full paths", False)
    if isinstance(needs := manifest.get("dependencies"), list) and needs:
        names = (one_line(x.get("name") if isinstance(x, dict) else x) for x in needs)
        yield Omission("the plugins that it depends on", f"add {', '.join(names)} too", False)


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
