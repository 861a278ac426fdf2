"""The reader of Claude Code plugins. It is lenient, and the manifest is optional."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats import servers
from dsh.plugin_manager.fetch.formats.agent_skills import skill_places
from dsh.plugin_manager.fetch.formats.description import Description, Omission, Server
from dsh.plugin_manager.fetch.formats.detect import CLAUDE_CODE, CLAUDE_MANIFEST, skill_files
from dsh.plugin_manager.fetch.formats.files import OUTSIDE, is_inside, one_line, read_object

# By the manifest's field: the part's name in messages, and its default path.
_UNSUPPORTED = {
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

# dsh sets these variables itself.
_SUPPLIED = r"(CLAUDE_)?PLUGIN_(ROOT|DATA)|CLAUDE_PROJECT_DIR"

_REMOTE = ("http", "streamable-http", "streamablehttp", "streamable_http", "url")


def read(root: Path, listed: Mapping[str, Any]) -> Description:
    """Read a plugin. `listed` is its catalog entry, which adds to the manifest or overrides it."""
    own = read_object(root, CLAUDE_MANIFEST) if os.path.lexists(root / CLAUDE_MANIFEST) else {}
    catalog_wins = listed.get("strict") is False or not own
    manifest = {**own, **listed} if catalog_wins else {**listed, **own}
    left_out = [*_unsupported(root, manifest)]

    def places(field: str) -> list[str]:
        value = manifest.get(field) or []
        found = []
        for path in value if isinstance(value, list) else [value]:
            if why := _why_unusable(root, path):
                what = path if isinstance(path, str) else "an entry"
                left_out.append(Omission(f"{what} of `{field}`", why))
            else:
                found.append(posixpath.normpath(path))
        return found

    # A manifest's `skills` add to the usual places. A catalog's replace them, since its entries
    # may each pick a few skills from one repository.
    usual = [] if listed.get("skills") and catalog_wins else skill_places(root)
    if usual and skill_files(root, ""):
        usual.append(".")
    skills = [*usual, *(x.removesuffix("/SKILL.md") for x in places("skills"))]
    commands, agents = (places(x) if manifest.get(x) else [x] for x in ("commands", "agents"))
    found, refused = _read_servers(root, manifest)
    return Description(
        one_line(manifest.get("name")),
        one_line(manifest.get("version")),
        one_line(manifest.get("description")),
        agent="claude-code",
        skills=list(dict.fromkeys(skills)),
        commands=commands,
        agents=agents,
        servers=found,
        variables=_required_variables(found.values()),
        left_out=[*left_out, *refused],
    )


def _why_unusable(root: Path, path: object) -> str:
    if not isinstance(path, str):
        return "it is not a path"
    if posixpath.normpath(path).split("/")[0] in ("", "..") or not is_inside(root, path):
        return OUTSIDE
    return "" if os.path.exists(root / path) else "there is no such file or directory"


def _unsupported(root: Path, manifest: Mapping[str, Any]) -> Iterator[Omission]:
    for field, (title, place) in _UNSUPPORTED.items():
        if manifest.get(field) or (place and (root / place).exists()):
            yield Omission(f"its {title}", "they work only in Claude Code", False)
    if (root / "bin").is_dir():
        yield Omission("bin/ on the PATH", "its programs run only by their full paths", False)
    if isinstance(needs := manifest.get("dependencies"), list) and needs:
        names = (one_line(x.get("name") if isinstance(x, dict) else x) for x in needs)
        yield Omission("the plugins that it depends on", f"add {', '.join(names)} too", False)


def _read_servers(
    root: Path, manifest: Mapping[str, Any]
) -> tuple[dict[str, Server], list[Omission]]:
    """Read the MCP servers in .mcp.json, and those that the manifest holds or names."""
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


def _required_variables(found: Iterable[Server]) -> list[str]:
    """List the variables that have no default, and that the user's environment may lack."""
    names = {
        name
        for server in found
        for name, default in _placeholders(server)
        if not default and name in server.get("variables", [])
    }
    return sorted(names - {"HOME", "PATH", "USER"})


def _server(root: Path, entry: dict[str, Any], manifest: Mapping[str, Any]) -> Server:
    kind = one_line(entry.get("type")).lower() or ("http" if "url" in entry else "stdio")
    if kind not in ("stdio", *_REMOTE):
        raise servers.Unsupported(servers.NO_SSE if kind == "sse" else f"its type is {kind!r}")
    if entry.get("disabled") is True:
        raise servers.Unsupported("the plugin has it disabled")
    if needs := next((key for key in ("oauth", "headersHelper") if entry.get(key)), None):
        raise servers.Unsupported(f"it signs in with `{needs}`, which dsh does not have")
    entry = {
        key: _substituted(value, manifest) for key, value in entry.items() if value is not None
    }
    server = servers.checked(entry, servers.STDIO if kind == "stdio" else servers.HTTP)
    if kind == "stdio":
        _check_paths(root, server)
    elif "${" not in server["url"]:
        servers.check_url(server["url"])
    # List the variables, so that consent shows them even where it hides a header's value.
    names = {name for name, _ in _placeholders(server) if not re.fullmatch(_SUPPLIED, name)}
    if names:
        server["variables"] = sorted(names)
    return server | {"pluginFormat": CLAUDE_CODE}


def _substituted(value: Any, manifest: Mapping[str, Any]) -> Any:
    """Turn numbers into text, and each `${user_config.KEY}` into an environment variable."""

    def text(each: Any) -> Any:
        if isinstance(each, str):
            return re.sub(
                r"\$\{user_config\.([\w-]+)\}", lambda x: _option_placeholder(x[1], manifest), each
            )
        return json.dumps(each) if isinstance(each, int | float) else each

    if isinstance(value, dict):
        return {key: text(each) for key, each in value.items()}
    return [text(each) for each in value] if isinstance(value, list) else text(value)


def _option_placeholder(key: str, manifest: Mapping[str, Any]) -> str:
    """Return `${PLUGIN_KEY}`, or `${PLUGIN_KEY:-default}` if the option may be left unset."""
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
        for text in _strings(server.get(key, [])):
            start = re.match(_ROOT, text)
            is_relative = key in ("command", "cwd") and not text.startswith(("/", "$", "~"))
            path = text[start.end() :] if start else text
            if (start or is_relative) and not is_inside(root, f"./{path}"):
                raise DshError(f"its `{key}` leads out of the plugin")


def _placeholders(server: Server) -> Iterator[tuple[str, str]]:
    """Yield the name and the `:-default` of each `${...}` in a server's entry."""
    for key in (*servers.STDIO, *servers.HTTP):
        for text in _strings(server.get(key, [])):
            yield from re.findall(_VARIABLE, text)


def _strings(value: str | list[str] | dict[str, str]) -> list[str]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value
