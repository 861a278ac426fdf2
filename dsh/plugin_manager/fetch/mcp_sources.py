"""Fetch a single MCP server: `mcp:NAME` from a registry, a server.json, or an MCPB bundle."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from dsh.core.errors import DshError
from dsh.core.secrets import public
from dsh.core.terminal import progress, warn
from dsh.plugin_manager.fetch.archives import archive_location, fetch_archive, unpacked
from dsh.plugin_manager.fetch.formats.description import Omission, Server, as_name
from dsh.plugin_manager.fetch.formats.detect import (
    BUNDLE_MANIFEST,
    MCPB,
    SERVER_FILE,
    SERVER_JSON,
    server_format,
)
from dsh.plugin_manager.fetch.formats.files import (
    MAX_BYTES,
    MAX_MANIFEST_BYTES,
    OUTSIDE,
    Tree,
    check_size,
    is_inside,
    one_line,
    parse_object,
    read_object,
)
from dsh.plugin_manager.fetch.formats.mcp.mcpb import SERVER
from dsh.plugin_manager.fetch.formats.plugin import Plugin, read_plugin
from dsh.plugin_manager.fetch.git import check_online
from dsh.plugin_manager.fetch.web import download

OFFICIAL_REGISTRY = "https://registry.modelcontextprotocol.io"

_VARIABLE = "DSH_MCP_REGISTRY"

_SPEC = r"(?a)mcp:(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.+-]*))?(?:#registry=(\S+))?"


class Listing(NamedTuple):
    """A server in a registry. Its registry is stored with it, so that no update asks another."""

    name: str
    version: str
    registry: str

    @classmethod
    def parse(cls, location: str) -> "Listing":
        if not (found := re.fullmatch(_SPEC, location)):
            hint = "give the whole name from the registry, as in mcp:io.github.OWNER/NAME@1.0.0"
            raise DshError(f"{public(location)} is not the name of an MCP server", hint)
        return cls(found[1], found[2] or "latest", _base(found[3] or OFFICIAL_REGISTRY))

    @property
    def location(self) -> str:
        version = "" if self.version == "latest" else f"@{self.version}"
        registry = "" if self.registry == OFFICIAL_REGISTRY else f"#registry={self.registry}"
        return f"mcp:{self.name}{version}{registry}"


class Release(NamedTuple):
    document: dict[str, Any]
    status: str
    """`active`, `deprecated` or `deleted`."""


def registry_location(text: str) -> str:
    """Complete a typed `mcp:NAME` with the registry that is in use."""
    listing, chosen = Listing.parse(text), os.environ.get(_VARIABLE)
    is_open = chosen and "#" not in text
    return (listing._replace(registry=_base(chosen or "")) if is_open else listing).location


def _base(url: str) -> str:
    try:
        return re.sub(r"(/v0(\.1)?)?/*$", "", public(archive_location(url.strip(), "")))
    except DshError:
        message = "an MCP registry's address must start with https://, unless it is on this machine"
        raise DshError(message, f"correct {_VARIABLE}") from None


def release_of(listing: Listing, offline: bool) -> Release:
    check_online(listing.location, offline)
    base = listing.registry
    with suppress(DshError):  # a login is not stored, so the variable must still give it
        if _base(chosen := os.environ.get(_VARIABLE, "")) == base:
            base = base.replace("://", "".join(re.findall(r"://[^/]*@", chosen)) or "://", 1)
    path = f"/v0.1/servers/{quote(listing.name, safe='')}/versions/{quote(listing.version)}"
    try:
        data = download(base + path, MAX_MANIFEST_BYTES)
        answer = parse_object(data, "its answer", MAX_MANIFEST_BYTES)
        document = answer.get("server", answer)
        if not isinstance(document, dict) or document.get("name") != listing.name:
            raise DshError("its answer is not that server")
        if listing.version not in ("latest", document.get("version")):
            raise DshError("its answer is another version")
    except DshError as error:
        message = f"{listing.registry} gives no {listing.name}@{listing.version}: {error.message}"
        raise DshError(message, f"check the name and the version, and {_VARIABLE}") from error
    status = "active"
    with suppress(KeyError, TypeError):
        status = one_line(answer["_meta"]["io.modelcontextprotocol.registry/official"]["status"])
    return Release(document, status)


def fetch_server(location: str, target: Path, offline: bool) -> Path:
    """Put what `location` names into a new directory, and return the plugin's root."""
    if location.startswith("mcp:"):
        document, status = release_of(listing := Listing.parse(location), offline)
        if status == "deleted":
            raise DshError("its registry has withdrawn it", "that is done to spam and malware")
        if status == "deprecated":
            warn(f"its registry says that {listing.name} is deprecated")
        data = json.dumps(document, sort_keys=True).encode()
    elif "://" in location and server_format(location) != SERVER_JSON:
        check_online(location, offline)
        url, _, digest = location.partition("#sha256=")
        fragment = archive_location(url, digest).partition("#")[2]  # `url` keeps its login
        return _runnable(fetch_archive(f"{url}#{fragment}", target))
    elif "://" in location:
        check_online(archive_location(location, ""), offline)
        data = download(location, MAX_MANIFEST_BYTES)
    else:
        with open(location, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if not location.endswith(SERVER_FILE):
            return _runnable(unpacked(data, target))
    target.mkdir(parents=True)
    (target / SERVER_FILE).write_bytes(data)
    return target


def _runnable(root: Path) -> Path:
    """Let a bundle's program run. One that was packed on Windows has no modes."""
    manifest = read_object(root, BUNDLE_MANIFEST)
    with suppress(KeyError, TypeError, AttributeError, OSError):
        command = manifest["server"]["mcp_config"]["command"].removeprefix("${__dirname}/")
        if is_inside(root, command) and (root / command).is_file():
            (root / command).chmod(0o755)
    return root


def with_bundles(plugin: Plugin, scratch: Path, offline: bool, is_linked: bool) -> Plugin:
    """Unpack the bundles that a plugin names, and make their files and servers its own.

    One that cannot be downloaded refuses the plugin, or an update would drop its server.
    """
    for number, location in enumerate(plugin.description.bundles):
        shown, is_remote = one_line(public(location), 200), "://" in location
        try:
            if is_linked:
                raise DshError("-e links only the plugin's own files; add it without -e")
            if not (is_remote or is_inside(plugin.root, location)):
                raise DshError(OUTSIDE)
            if not (is_remote or os.path.isfile(plugin.root / location)):
                raise DshError("there is no such file")
        except DshError as error:
            plugin = _without(plugin, shown, error)
            continue
        if is_remote:
            progress(f"Fetching {shown}")
        source = location if is_remote else str(plugin.root / location)
        try:
            root = fetch_server(source, scratch / "bundles" / str(number), offline)
        except DshError as error:
            raise DshError(f"its bundle {shown}: {error.message}", error.hint) from error
        try:
            plugin = _joined(plugin, read_plugin(root, MCPB), location)
        except DshError as error:
            plugin = _without(plugin, shown, error)
    check_size(len(files := plugin.tree.files), sum(x.stat().st_size for x in files.values()))
    return plugin._replace(description=plugin.description._replace(bundles=()))


def _without(plugin: Plugin, bundle: str, error: DshError) -> Plugin:
    left_out = [*plugin.description.left_out, Omission(f"the bundle {bundle}", error.message)]
    return plugin._replace(description=plugin.description._replace(left_out=left_out))


def _joined(plugin: Plugin, bundle: Plugin, location: str) -> Plugin:
    about, more = plugin.description, bundle.description
    name = as_name(more.name) if about.agent else SERVER
    folder = f".bundles/{name}"
    if name in about.servers or os.path.lexists(plugin.root / folder):
        raise DshError(f"the plugin has another server called {name}")
    if not more.servers:
        raise DshError(more.left_out[-1].why)
    # The archive itself stays out, or the wheel would hold its content twice.
    files = {k: x for k, x in plugin.tree.files.items() if k != os.path.normpath(location)}
    tree = Tree(
        files | {f"{folder}/{path}": file for path, file in bundle.tree.files.items()},
        [*plugin.tree.empty_directories, *(f"{folder}/{x}" for x in bundle.tree.empty_directories)],
        [*plugin.tree.left_out, *bundle.tree.left_out],
    )
    about = about._replace(
        servers={**about.servers, name: _moved(more.servers[SERVER], folder)},
        options=[*about.options, *more.options],
        variables=sorted({*about.variables, *more.variables}),
        left_out=[*about.left_out, *more.left_out],
    )
    return plugin._replace(description=about, tree=tree)


def _moved(server: Server, folder: str) -> Server:
    """Return a bundle's server with its paths from the root of the plugin that holds it."""
    if "/" in (command := server.get("command", "")) and not command.startswith(("/", "$", "~")):
        server = server | {"command": f"${{PLUGIN_ROOT}}/{command}"}
    moved: Server = json.loads(
        json.dumps(server).replace("${PLUGIN_ROOT}", f"${{PLUGIN_ROOT}}/{folder}")
    )
    return moved
