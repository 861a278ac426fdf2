"""Write a plugin as a wheel with no Python code, whose bundle has rows for the plugin's parts."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from dsh.plugin_manager.fetch.formats import account
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.formats.hooks import by_name, hook_words
from dsh.plugin_manager.fetch.formats.plugin import Plugin
from dsh.plugin_manager.fetch.formats.servers import command_words, qualified
from dsh.plugin_manager.fetch.launchers import find_needs
from dsh.plugin_manager.resolve.runtimes import NEEDS_FILE
from dsh.plugin_manager.resolve.wheels import sha256, write_wheel
from dsh.profiles.packages import PREFIX
from dsh.profiles.patches.yaml_writer import to_yaml

MCP_CLIENT, HOOKS = "dsh-mcp-client", "dsh-hooks"

_NOT_CODE = r".*\.md|plugin\.json|\.?mcp\.json|\.[a-z]+-plugin/\w+\.json"

_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: dsh\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write(plugin: Plugin, name: str, directory: Path, *, linked: bool = False) -> Path:
    """Write the wheel, reproducibly. A `linked` wheel points to the source, and copies no file."""
    package, version = PREFIX + name, version_of(plugin.description.version)
    module = package.replace("-", "_")
    skill = plugin.root_skill
    folder = skill.name if skill else "plugin"  # a skill with no `name` is called after its folder
    metadata = ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}"]
    if summary := one_line(plugin.description.summary or (skill and skill.description), 500):
        metadata.append(f"Summary: {summary}")
    if plugin.description.servers:
        metadata.append(f"Requires-Dist: {MCP_CLIENT}>=0.3")  # the first to confine a server
    if plugin.description.hooks:
        metadata.append(f"Requires-Dist: {HOOKS}")
    rows = _rows(plugin, name, str(plugin.root) if linked else folder, linked)
    info = f"{module}-{version}.dist-info"
    files: dict[str, bytes | Path] = {
        f"{info}/METADATA": "\n".join([*metadata, ""]).encode(),
        f"{info}/WHEEL": _WHEEL_FILE,
        f"{info}/entry_points.txt": f"[dsh.bundle]\n{package} = {module}\n".encode(),
        f"{module}/patch.yml": to_yaml([{"insert": rows}]).encode(),
        f"{module}/{account.FILE}": plugin.account(name).to_json(),
    }
    place, is_all = str(plugin.root) if linked else f"{module}/{folder}", len(rows) == 1
    needs = find_needs(
        plugin.description,
        plugin.tree.files,
        place,
        is_all and len(plugin.description.servers) == 1,
    )
    if needs.runtimes or needs.unpinned:
        files[f"{module}/{NEEDS_FILE}"] = needs.to_json()
    if not linked:
        files |= {f"{module}/{folder}/{path}": each for path, each in _content(plugin).items()}
    wheel = directory / f"{module}-{version}-py3-none-any.whl"
    write_wheel(wheel, info, files)
    return wheel


def _content(plugin: Plugin) -> dict[str, bytes | Path]:
    unreadable = {each.what for each in plugin.unreadable}
    files = {path: file for path, file in plugin.tree.files.items() if path not in unreadable}
    # A wheel holds only files, and an empty directory may be where a server is to run.
    return {**files, **{f"{path}/.keep": b"" for path in plugin.tree.empty_directories}}


def _rows(plugin: Plugin, name: str, root: str, linked: bool) -> list[dict[str, Any]]:
    about, rows = plugin.description, []
    if (
        linked
        or plugin.skills
        or plugin.commands
        or plugin.agents
        or about.rules
        or plugin.programs
    ):
        places = {"skills": about.skills, "commands": about.commands, "agents": about.agents}
        config = {"name": name, "root": root, **{k: list(each) for k, each in places.items()}}
        config["dataRow"] = f"mcp:{name}"  # even with no server, since an update may bring one
        config |= {key: each for key, each in _about_text(plugin, name).items() if each}
        rows.append({"id": f"skills:{name}", "name": "dsh-skill-folder", "config": config})
    if about.hooks:
        config = _about_hooks(plugin, name, root, linked)
        rows.append({"id": f"hooks:{name}", "name": "hooks", "config": config})
    if about.servers:
        servers = {qualified(name, n): x | {"pluginRoot": root} for n, x in about.servers.items()}
        local = [each for each in servers.values() if command_words([each])]
        if local and not linked:
            digest = _code_digest(plugin, command_words(local))
            for server in local:
                server["codeDigest"] = digest
        rows.append({"id": f"mcp:{name}", "name": "mcp-client", "config": {"servers": servers}})
    return rows


def _about_text(plugin: Plugin, name: str) -> dict[str, Any]:
    """Return what the row of the plugin's text needs beside its places."""
    about = plugin.description
    rules = [each._asdict() | {"globs": list(each.globs)} for each in about.rules]
    options = {
        each.key: {"secret": True}
        if each.is_secret
        else {"variable": each.variable, "default": each.default}
        for each in about.options
    }
    return {
        "agent": about.agent,
        "rules": [{key: value for key, value in each.items() if value} for each in rules],
        "options": options,
        "programs": plugin.programs,
        "hooksRow": f"hooks:{name}" if about.hooks else "",
        "servers": [qualified(name, each) for each in about.servers],
        "leftOut": [one_line(each.what, 200) for each in (*about.left_out, *plugin.unreadable)],
    }


def _about_hooks(plugin: Plugin, name: str, root: str, linked: bool) -> dict[str, Any]:
    about = plugin.description
    source = {"root": root, "dataRow": f"mcp:{name}"}
    source |= {} if linked else {"codeDigest": _code_digest(plugin, hook_words(about.hooks))}
    options = {
        each.key: {"variable": each.variable, "default": each.default, "secret": each.is_secret}
        for each in about.options
    }
    config = {"name": name, "hooks": by_name(about.hooks), "source": source, "options": options}
    return {key: value for key, value in config.items() if value}


def _code_digest(plugin: Plugin, words: list[str]) -> str:
    """Hash the files that a command could run. The row has the hash, so new code needs consent."""
    named = {word.rpartition("/")[2] for word in words}
    files = [
        (path, sha256(file))
        for path, file in sorted(plugin.tree.files.items())
        if not re.fullmatch(_NOT_CODE, path) or path.rpartition("/")[2] in named
    ]
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()[:32]


def version_of(text: str) -> str:
    """Return the plugin's version if it is valid in Python, or else `0+` and its words."""
    text = text[:64]
    try:
        return str(Version(text))
    except InvalidVersion:
        words = re.findall(r"[a-z0-9]+", text.lower())
        return str(Version(f"0+{'.'.join(words)}")) if words else "0"
