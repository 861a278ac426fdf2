"""Read MCP servers as the agents of layouts.py write them. Each spells a few fields its own way."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats import servers
from dsh.plugin_manager.fetch.formats.description import Omission, Option, Server
from dsh.plugin_manager.fetch.formats.detect import SCHEMAS
from dsh.plugin_manager.fetch.formats.files import is_inside, one_line, read_object
from dsh.plugin_manager.fetch.formats.layouts import CLAUDE_CODE, Layout
from dsh.plugin_manager.fetch.formats.options import prefixed
from dsh.profiles.deployed import is_served

_VARIABLE = r"\$\{([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\}"

_ROOT = r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}/"

# dsh sets these variables itself.
_SUPPLIED = r"(CLAUDE_)?PLUGIN_(ROOT|DATA)|CLAUDE_PROJECT_DIR"

_REMOTE = ("http", "streamable-http", "streamablehttp", "streamable_http", "url", "sse")

_REMOTE_FIELDS = (*servers.HTTP, "headersHelper")

_SYNONYMS = {
    "httpUrl": "url",
    "serverUrl": "url",
    "http_headers": "headers",
    "http_headers_helper": "headersHelper",
    "transport": "type",
    "transportType": "type",
}

# Each with the client's field, and how many of its units make a second.
_TIMEOUTS = {
    "timeout": ("timeoutSeconds", 1000),
    "tool_timeout_sec": ("timeoutSeconds", 1),
    "startup_timeout_sec": ("startTimeoutSeconds", 1),
}

_TOOL_LISTS = {
    **dict.fromkeys(("includeTools", "enabled_tools", "tools"), "includeTools"),
    **dict.fromkeys(("excludeTools", "disabled_tools", "disabledTools"), "excludeTools"),
}

_NAMES_OF_VARIABLES = ("bearer_token_env_var", "env_http_headers", "env_vars")

_DESCRIPTIVE = ("name", "title", "description", "note", "icon", "icons")

_READ = {*servers.STDIO, *_REMOTE_FIELDS, *_SYNONYMS, *_TIMEOUTS, *_NAMES_OF_VARIABLES}
_READ |= {"type", "enabled", "disabled", *servers.OAUTH, *_TOOL_LISTS, *_DESCRIPTIVE}

_APPROVALS = ("autoApprove", "alwaysAllow", "trust")


def read(
    root: Path,
    sources: Sequence[Any],
    layout: Layout,
    manifest: Mapping[str, Any],
    options: Sequence[Option],
) -> tuple[dict[str, Server], list[Omission]]:
    """Read `sources`, each a path in the plugin or an inline table."""
    entries: dict[str, Any] = {}
    unread = []
    for source in sources:
        try:
            entries |= _entries(root, source)
        except DshError as error:
            unread.append(Omission("some MCP servers", error.message))
    # Gemini gives its settings to every server. The others name theirs in the entry.
    given = {x.key: _placeholder(x) for x in options if layout.options == "settings"}
    patterns = {**layout.placeholders, **_option_patterns(layout, manifest, options)}
    found, left_out = servers.read_each(
        entries, lambda entry: _server(root, entry, patterns, given, layout.redirect)
    )
    for server in found.values():
        used = [each for each in options if each.variable in server.get("variables", [])]
        marked = {
            "secrets": [each.variable for each in used if each.is_secret],
            "lists": [each.variable for each in used if each.is_list],
        }
        server |= {field: names for field, names in marked.items() if names}
    ignored = (each for name in found for each in _unread_fields(name, entries[name]))
    missing = (each for name, x in found.items() for each in _missing_files(root, name, x))
    return found, [*dict.fromkeys(unread), *left_out, *missing, *ignored]


def required_variables(found: Iterable[Server]) -> set[str]:
    """Return the variables that have no default, and that the user's environment may lack."""
    names = {
        name
        for server in found
        for name, default in _placeholders(server)
        if not default and name in server.get("variables", [])
    }
    return names - {"HOME", "PATH", "USER"}


def _entries(root: Path, source: Any) -> dict[str, Any]:
    document = read_object(root, source) if isinstance(source, str) else source
    wrappers = ("mcpServers", "mcp_servers", "servers") if isinstance(document, dict) else ()
    table = next((document[key] for key in wrappers if key in document), document)
    if not isinstance(table, dict):
        raise DshError("`mcpServers` must be an object, or the path of a JSON file")
    # A plugin may be a project too, whose .mcp.json also has what `dsh sync` deployed.
    entries = {k: each for k, each in table.items() if k != "$schema" and not is_served(k, each)}
    if str(document.get("$schema")).startswith(SCHEMAS):  # its servers start in the plugin
        local = {k: x for k, x in entries.items() if isinstance(x, dict) and "command" in x}
        entries |= {name: {"cwd": "${PLUGIN_ROOT}", **each} for name, each in local.items()}
    return entries


_Patterns = Mapping[str, str | Callable[[re.Match[str]], str]]


def _server(
    root: Path,
    written: dict[str, Any],
    patterns: _Patterns,
    settings: Mapping[str, str],
    redirect: str,
) -> Server:
    entry = {_SYNONYMS.get(k, k): value for k, value in written.items() if value is not None}
    kind = one_line(entry.get("type")).lower() or ("http" if "url" in entry else "stdio")
    if kind not in ("stdio", "local", *_REMOTE):
        raise servers.Unsupported(f"its type is {kind!r}")
    if entry.get("disabled") is True or entry.get("enabled") is False:
        raise servers.Unsupported("the plugin has it disabled")
    if entry.get("url") == "":
        raise servers.Unsupported("it is a placeholder, with an empty `url`")
    if "${user_config." in str(entry.get("headersHelper")):
        raise DshError("its `headersHelper` is shell code, and may not hold ${user_config.KEY}")
    oauth = _substituted(_oauth(entry, redirect), patterns) if kind in _REMOTE else {}
    entry = {key: _substituted(value, patterns) for key, value in entry.items()}
    entry = _with_named_variables(entry, settings)
    server = servers.checked(entry, _REMOTE_FIELDS if kind in _REMOTE else servers.STDIO)
    if "command" in server:
        _check_paths(root, server)
    elif "${" not in server["url"]:
        servers.check_url(server["url"])
    server |= ({"oauth": oauth} if oauth else {}) | ({"type": kind} if kind == "sse" else {})
    # List the variables, so that consent shows them even where it hides a header's value.
    names = {name for name, _ in _placeholders(server) if not re.fullmatch(_SUPPLIED, name)}
    if names:
        server["variables"] = sorted(names)
    return server | _timeouts(written) | _tool_lists(written) | {"pluginFormat": CLAUDE_CODE}


def _oauth(entry: Mapping[str, Any], redirect: str) -> dict[str, str]:
    oauth, _ = servers.oauth_settings(entry)
    if redirect and "clientId" in oauth and "redirectUri" not in oauth:
        port = oauth.pop("callbackPort", None)
        oauth["redirectUri"] = re.sub(r":\d+", f":{port}", redirect) if port else redirect
    return oauth


def _with_named_variables(entry: dict[str, Any], settings: Mapping[str, str]) -> dict[str, Any]:
    """Turn the fields in which Codex names variables into `env` and `headers`."""
    token, passed = entry.get("bearer_token_env_var", ""), entry.get("env_vars", [])
    by_header = entry.get("env_http_headers", {})
    if not (servers.is_text(token) and servers.is_list(passed) and servers.is_table(by_header)):
        raise DshError(f"its {', '.join(_NAMES_OF_VARIABLES)} must hold names of variables")
    env = {**settings, **{name: f"${{{name}:-}}" for name in passed}}
    headers = {header: f"${{{name}:-}}" for header, name in by_header.items()}
    headers |= {"Authorization": f"Bearer ${{{token}}}"} if token else {}
    for key, added in (("env", env), ("headers", headers)):
        if added and isinstance(entry.get(key, {}), dict):
            entry = entry | {key: added | entry.get(key, {})}
    return entry


def _timeouts(entry: Mapping[str, Any]) -> dict[str, float]:
    seconds = ((field, _seconds(key, entry.get(key))) for key, (field, _) in _TIMEOUTS.items())
    return {field: value for field, value in seconds if value}


def _seconds(key: str, value: Any) -> float | None:
    """Return None for what is no number, or is under a second, which means a mistaken unit."""
    with suppress(TypeError, ValueError, OverflowError):
        if 1 <= (seconds := float(value) / _TIMEOUTS[key][1]) < 1e9:
            return seconds
    return None


def _tool_lists(entry: Mapping[str, Any]) -> dict[str, list[str]]:
    found = {}
    for key, field in _TOOL_LISTS.items():
        names = entry.get(key) or []
        if key == "tools" and not servers.is_list(names):
            continue  # some describe their tools here
        if not servers.is_list(names):
            raise DshError(f"its `{key}` must be a list of strings")
        if names and "*" not in names:
            found[field] = names
    return found


def _missing_files(root: Path, name: str, server: Server) -> Iterator[Omission]:
    """Name a program that is not there. The server stays, since a hook may make the program."""
    scripts = (x for x in server.get("args", []) if re.search(r"\.([cm]?[jt]s|py|sh|jar)$", x))
    for word in (server.get("command", ""), *scripts):
        if (start := re.match(_ROOT, word)) and "${" not in (path := word[start.end() :]):
            why = f"the MCP server {name!r} runs it, but it is not there; it may need building"
            yield from [] if os.path.exists(root / path) else [Omission(path, why)]


def _unread_fields(name: str, entry: Mapping[str, Any]) -> Iterator[Omission]:
    with suppress(DshError):  # a local server's OAuth settings were not checked
        entry = {**entry, **{f"oauth.{key}": True for key in servers.oauth_settings(entry)[1]}}
    for key, value in entry.items():
        if value and key in _TIMEOUTS and not _seconds(key, value):
            yield Omission(f"`{key}` of the MCP server {name!r}", "it is not a second or more")
        if key in _READ or not value:
            continue
        why = "each call asks, until you allow it" if key in _APPROVALS else "dsh does not read it"
        yield Omission(f"`{key}` of the MCP server {name!r}", why, False)


def _option_patterns(
    layout: Layout, manifest: Mapping[str, Any], options: Sequence[Option]
) -> _Patterns:
    """Replace `${user_config.KEY}`, or the other agents' `${KEY}`, with the option's variable."""
    known = {each.key: _placeholder(each) for each in options}
    if layout.options != "userConfig":
        return {r"\$\{(\w+)\}": lambda x: known.get(x[1], x[0])}
    return {
        r"\$\{user_config\.([\w-]+)\}": lambda x: known.get(
            x[1], f"${{{prefixed(x[1], manifest)}}}"
        )
    }


def _placeholder(option: Option) -> str:
    default = "" if option.default is None else f":-{option.default}"
    return f"${{{option.variable}{default}}}"


def _substituted(value: Any, patterns: _Patterns) -> Any:
    """Turn numbers into text, and the agent's placeholders into the client's."""

    def text(each: Any) -> Any:
        if not isinstance(each, str):
            return json.dumps(each) if isinstance(each, int | float) else each
        for pattern, replacement in patterns.items():
            each = re.sub(pattern, replacement, each)
        return each

    if isinstance(value, dict):
        return {key: text(each) for key, each in value.items()}
    return [text(each) for each in value] if isinstance(value, list) else text(value)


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
    for key in (*servers.STDIO, *servers.HTTP, "oauth"):
        for text in _strings(server.get(key, [])):
            yield from re.findall(f"(?={_VARIABLE})", text)  # a default may name a variable too


def _strings(value: str | list[str] | dict[str, str]) -> list[str]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value
