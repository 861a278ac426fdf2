"""What both plugin formats ask of an MCP server's entry. A bad one is left out alone."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats.description import Omission, Server

STDIO, HTTP = ("command", "args", "env", "cwd"), ("url", "headers")

NO_SSE = "dsh speaks stdio and streamable HTTP, and not the older SSE transport"

MAX_SERVERS = 100

_MAX_NAME = 32  # dsh-mcp-client's

_HEADER_NAME = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"

_CLIENTS_HEADERS = r"host|connection|content-(length|type)|transfer-encoding|accept|mcp-.*"


class Unsupported(DshError):
    """The entry is sound, and dsh cannot use it."""


def read_each(
    entries: Mapping[str, Any], read: Callable[[dict[str, Any]], Server]
) -> tuple[dict[str, Server], list[Omission]]:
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
    """The entry's `fields`, of which the first is required."""
    server = {key: entry[key] for key in fields if key in entry}
    if not server.get(fields[0]):
        raise DshError(f"it has no `{fields[0]}`")
    for key, value in server.items():
        is_sound, wanted = _SHAPES.get(key, (is_text, "a string"))
        if not is_sound(value):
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
        is_sound = parts.hostname and parts.port != 0 and re.fullmatch(r"https?://\S+", url)
    except ValueError:
        is_sound = False
    if not (is_sound and url.isprintable()):
        raise DshError("its `url` is not an absolute http or https URL")


def climbs_out(path: str) -> bool:
    return posixpath.normpath(f"./{path}").split("/")[0] == ".."


def qualified(plugin: str, server: str) -> str:
    """A name that no other plugin's server has. One that had to change ends in a hash."""
    name = f"{plugin}_{server}"
    if re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", name) and len(name) <= _MAX_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[: _MAX_NAME - 7].rstrip('-')}-{digest}"
