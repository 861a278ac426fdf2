"""The checks on an MCP server's entry that all formats share."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats.description import Omission, Server

STDIO, HTTP = ("command", "args", "env", "cwd"), ("url", "headers")

OAUTH = ("oauth", "auth", "scopes", "oauthScopes", "oauthClientId", "oauth_resource")

MAX_SERVERS = 100

_MAX_NAME = 32  # dsh-mcp-client's limit

_HEADER_NAME = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"

# The MCP client sets these itself, so a plugin's values are dropped.
_CLIENTS_HEADERS = r"host|connection|content-(length|type)|transfer-encoding|accept|mcp-.*"

LOOPBACK = r"http://(localhost|127\.0\.0\.1|\[::1\])"
_SAFE_URL = rf"(https://[\w.-]+|{LOOPBACK})(:\d{{1,5}})?([/?][^\s#]*)?", "an https URL"

# The client's OAuth settings, each with the pattern of its value and the words for that.
_OAUTH_FIELDS = {
    "clientId": (".+", "a string"),
    "clientSecret": (".+", "a string"),
    "scopes": (".+", "a list of strings"),
    "callbackPort": (r"[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d", "a port"),
    "redirectUri": (LOOPBACK + r":\d{1,5}(/[^\s{]*)?", "an address on this machine, with a port"),
    "authServerMetadataUrl": (
        rf"(?=.*/\.well-known/(oauth-authorization-server|openid-configuration)){_SAFE_URL[0]}",
        "an issuer's https URL under .well-known",
    ),
    **dict.fromkeys(("resource", "authorizationUrl", "tokenUrl"), _SAFE_URL),
}


class Unsupported(DshError):
    """The entry is valid, but dsh cannot use it."""


def read_each(
    entries: Mapping[str, Any], read: Callable[[dict[str, Any]], Server]
) -> tuple[dict[str, Server], list[Omission]]:
    """Apply a format's `read` to each entry. A bad entry is left out, and the others are kept."""
    found: dict[str, Server] = {}
    left_out = []
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise DshError("it is not an object")
            if len(found) == MAX_SERVERS:
                raise DshError(f"a plugin may have {MAX_SERVERS} servers")
            found[name] = read(entry)
        except DshError as error:
            is_fault = not isinstance(error, Unsupported)
            left_out.append(Omission(f"the MCP server {name!r}", error.message, is_fault))
    return found, left_out


def checked(entry: Mapping[str, Any], fields: Sequence[str]) -> Server:
    """Return the entry's `fields`, with their types checked. The first field is required."""
    server = {key: entry[key] for key in fields if key in entry}
    if not server.get(fields[0]):
        raise DshError(f"it has no `{fields[0]}`")
    for key, value in server.items():
        is_valid, wanted = _SHAPES.get(key, (is_text, "a string"))
        if not is_valid(value):
            raise DshError(f"its `{key}` must be {wanted}")
    if any(not name or "=" in name for name in server.get("env", {})):
        raise DshError("its `env` has a name that no variable can have")
    if "headers" in server:
        server["headers"] = _headers(server["headers"])
    return server


def is_text(value: object) -> bool:
    return isinstance(value, str) and not re.search(r"[\0\ud800-\udfff]", value)


def is_list(value: object) -> bool:
    return isinstance(value, list) and all(map(is_text, value))


def is_table(value: object) -> bool:
    return isinstance(value, dict) and is_list([*value, *value.values()])


_SHAPES = {
    "args": (is_list, "a list of strings"),
    "env": (is_table, "an object of strings"),
    "headers": (is_table, "an object of strings"),
}


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (re.fullmatch(_HEADER_NAME, name) and re.fullmatch(r"[\t -~]*", value)):
            raise DshError(f"its header {name!r} is not valid in HTTP")
    if len({name.lower() for name in headers}) < len(headers):
        raise DshError("it gives one header twice")
    return {k: v for k, v in headers.items() if not re.fullmatch(_CLIENTS_HEADERS, k.lower())}


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.hostname and parts.port != 0 and re.fullmatch(r"https?://\S+", url)
    except ValueError:
        is_valid = False
    if not (is_valid and url.isprintable()):
        raise DshError("its `url` is not an absolute http or https URL")


def oauth_settings(entry: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Return an entry's OAuth settings as the client spells them, and the keys that it lacks."""
    written = {key: entry[key] for key in OAUTH if key in entry}
    for table in ("oauth", "auth"):
        if isinstance(written.get(table), dict):
            written |= written.pop(table)
    fields = {name.lower(): name for name in _OAUTH_FIELDS} | {"callbackurl": "redirectUri"}
    found, unread = {}, []
    for key, value in written.items():
        if not value or value in (True, "oauth"):  # such as `enabled`: dsh signs in when asked to
            continue
        if not (field := fields.get(key.replace("_", "").lower().removeprefix("oauth"))):
            unread.append(key)
            continue
        text = " ".join(value) if is_list(value) else str(value) if type(value) is int else value
        if field == "redirectUri" and is_text(text) and "://" not in text:  # Kiro's HOST:PORT
            text = f"http://{'127.0.0.1' * text.startswith(':')}{text}"
        pattern, wanted = _OAUTH_FIELDS[field]
        if not (is_text(text) and re.fullmatch(pattern, text)) or text == "0":
            raise DshError(f"its `{key}` must be {wanted}")
        found[field] = text
    if len(pair := found.keys() & {"authorizationUrl", "tokenUrl"}) == 1:
        del found[min(pair)]
        unread += pair
    return found, unread


def command_words(servers: Iterable[Server]) -> list[str]:
    """Return the commands and arguments that the servers run on this machine."""
    words = []
    for server in servers:
        words += [server["command"], *server.get("args", [])] if "command" in server else []
        words += re.findall(r"""[^\s"']+""", server.get("headersHelper", ""))
    return words


def qualified(plugin: str, server: str) -> str:
    """Prefix a server's name with its plugin's. A name that must be altered ends in a hash."""
    name = f"{plugin}_{server}"
    if re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", name) and len(name) <= _MAX_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[: _MAX_NAME - 7].rstrip('-')}-{digest}"
