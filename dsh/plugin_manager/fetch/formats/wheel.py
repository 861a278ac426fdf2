"""Write a plugin as a wheel of data, with a bundle whose rows offer its parts."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from dsh.plugin_manager.fetch.formats import account
from dsh.plugin_manager.fetch.formats.description import Server
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.formats.plugin import Plugin
from dsh.plugin_manager.fetch.formats.servers import qualified
from dsh.plugin_manager.resolve.wheels import sha256, write_wheel
from dsh.profiles.packages import PREFIX
from dsh.profiles.patches.yaml_writer import to_yaml

MCP_CLIENT = "dsh-mcp-client"

_NO_CODE = r".*\.md|plugin\.json|\.?mcp\.json|\.[a-z]+-plugin/\w+\.json"

_ABOUT = b"Wheel-Version: 1.0\nGenerator: dsh\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write(plugin: Plugin, name: str, directory: Path, *, linked: bool = False) -> Path:
    """The same bytes for the same plugin, wherever it lies. A `linked` one points to its source."""
    package, version = PREFIX + name, _version(plugin.description.version)
    module = package.replace("-", "_")
    lone = plugin.lone_skill
    folder = lone.name if lone else "plugin"  # a skill with no `name` is called after its folder
    metadata = ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}"]
    if summary := one_line(plugin.description.description or (lone and lone.description), 500):
        metadata.append(f"Summary: {summary}")
    metadata += [f"Requires-Dist: {MCP_CLIENT}"] if plugin.description.servers else []
    rows = _rows(plugin, name, str(plugin.root) if linked else folder, linked)
    info = f"{module}-{version}.dist-info"
    files: dict[str, bytes | Path] = {
        f"{info}/METADATA": "\n".join([*metadata, ""]).encode(),
        f"{info}/WHEEL": _ABOUT,
        f"{info}/entry_points.txt": f"[dsh.bundle]\n{package} = {module}\n".encode(),
        f"{module}/patch.yml": to_yaml([{"insert": rows}]).encode(),
        f"{module}/{account.FILE}": plugin.account(name).to_json(),
    }
    if not linked:
        files |= {f"{module}/{folder}/{path}": each for path, each in _content(plugin).items()}
    wheel = directory / f"{module}-{version}-py3-none-any.whl"
    write_wheel(wheel, info, files)
    return wheel


def _content(plugin: Plugin) -> dict[str, bytes | Path]:
    unreadable = {each.what for each in plugin.parts.unreadable}
    files = {path: file for path, file in plugin.tree.files.items() if path not in unreadable}
    # A wheel holds only files, and an empty directory may be where a server is to run.
    return {**files, **{f"{path}/.keep": b"" for path in plugin.tree.empty_directories}}


def _rows(plugin: Plugin, name: str, root: str, linked: bool) -> list[dict[str, Any]]:
    layout, parts, rows = plugin.description, plugin.parts, []
    if linked or parts.skills or parts.commands or parts.agents:
        places = {"skills": layout.skills, "commands": layout.commands, "agents": layout.agents}
        config = {"name": name, "root": root, **{k: list(each) for k, each in places.items()}}
        config["dataRow"] = f"mcp:{name}"  # even with no server, since an update may bring one
        rows.append({"id": f"skills:{name}", "name": "dsh-skill-folder", "config": config})
    if layout.servers:
        servers = {qualified(name, n): x | {"pluginRoot": root} for n, x in layout.servers.items()}
        local = [] if linked else [each for each in servers.values() if "command" in each]
        digest = _code_digest(plugin, local) if local else ""
        for server in local:
            server["codeDigest"] = digest
        rows.append({"id": f"mcp:{name}", "name": "mcp-client", "config": {"servers": servers}})
    return rows


def _code_digest(plugin: Plugin, servers: list[Server]) -> str:
    """Of the files that a server could run. With it in the row, new code needs consent anew."""
    named = {
        word.rpartition("/")[2] for x in servers for word in (x["command"], *x.get("args", []))
    }
    files = [
        (path, sha256(file))
        for path, file in sorted(plugin.tree.files.items())
        if not re.fullmatch(_NO_CODE, path) or path.rpartition("/")[2] in named
    ]
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()[:32]


def _version(text: str) -> str:
    """The plugin's own where Python's rules allow it; else 0, with its own as the local part."""
    text = text[:64]
    try:
        return str(Version(text))
    except InvalidVersion:
        words = re.findall(r"[a-z0-9]+", text.lower())
        return str(Version(f"0+{'.'.join(words)}")) if words else "0"
