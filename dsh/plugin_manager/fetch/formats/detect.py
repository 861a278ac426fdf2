"""Tell a directory's formats from the files in it."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.catalogs.stored import FILES as CATALOG_FILES
from dsh.plugin_manager.fetch.formats.files import MAX_MANIFEST_BYTES, read_object
from dsh.plugin_manager.fetch.formats.layouts import CLAUDE_CODE, COPILOT, COPILOT_FOLDER, LAYOUTS

PYTHON, AGENT_PLUGIN, SKILLS = "python", "agent-plugin", "skills"
SERVER_JSON, MCPB = "server-json", "mcpb"

TITLES = {
    PYTHON: "a Python project",
    AGENT_PLUGIN: "an Agent Plugin",
    **{name: layout.title for name, layout in LAYOUTS.items()},
    SKILLS: "Agent Skills",
    SERVER_JSON: "an MCP server",
    MCPB: "an MCP bundle",
}

MANIFESTS = tuple(file for layout in LAYOUTS.values() for file in layout.manifests)

SCHEMAS = "https://agent-plugins.org/schemas/"

PLUGIN_SCHEMA = f"{SCHEMAS}1.0.0/plugin.schema.json"

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

SERVER_FILE, BUNDLE_MANIFEST = "server.json", "manifest.json"

SKILL_FILES = ("SKILL.md", "skill.md")

# An Agent Plugin has only skills and servers, so these are there for another manifest.
_BEYOND_PORTABLE = ("commands", "agents", "hooks", "rules", "GEMINI.md", "POWER.md", COPILOT_FOLDER)


def formats_of(root: Path) -> list[str]:
    """List the formats that a directory can be read in, the default first."""

    def has(*patterns: str) -> bool:
        return any(any(root.glob(pattern)) for pattern in patterns)

    plugins = _declared_formats(root)
    skills = [SKILLS] if skill_files(root, "", "skills/*/", "skills/*/*/") else []
    servers = _server_formats(root)
    # Beside skills, a pyproject.toml may hold only a linter's settings for their scripts.
    has_more = plugins or skills or servers
    if has("pyproject.toml", "setup.py") and (_declares_package(root) or not has_more):
        plugins += servers
        # Beside a manifest, a package that offers dsh nothing is the plugin's server or scripts.
        is_first = not plugins or _declares_entry_point(root)
        return [PYTHON, *plugins, *skills] if is_first else [*plugins, PYTHON, *skills]
    if not plugins and not skill_files(root, ""):
        if os.path.lexists(root / "plugin.json"):  # invalid, and its reader will say why
            plugins = [AGENT_PLUGIN]
        elif has("commands/*.md", "agents/*.md", ".mcp.json", "hooks/hooks.json"):
            plugins = [CLAUDE_CODE]  # Claude Code needs no manifest
    if not skills and skill_files(root, "*/"):
        skills = [SKILLS]
    return plugins + skills + servers


def server_format(location: str) -> str:
    """Return the format of a location that is one server's file or name, or else ""."""
    path = re.split("[?#]", location)[0] if "://" in location else location
    if location.startswith("git+"):
        return ""
    if location.startswith("mcp:") or path.endswith(SERVER_FILE):
        return SERVER_JSON
    return MCPB if path.endswith((".mcpb", ".dxt")) else ""


def _server_formats(root: Path) -> list[str]:
    """Other programs use these files' names too, so go by their words. A reader reports a fault.

    server.json comes first, since it names a published package, and a bundle may need a build.
    """
    signs = {
        SERVER_JSON: (SERVER_FILE, rb'"(packages|remotes)"\s*:|server\.schema\.json'),
        MCPB: (BUNDLE_MANIFEST, rb'"(mcp_config|entry_point|dxt_version|mcpb_version)"\s*:'),
    }
    found = []
    for format, (name, sign) in signs.items():
        if os.path.isfile(root / name):
            with open(root / name, "rb") as file:
                found += [format] if re.search(sign, file.read(MAX_MANIFEST_BYTES)) else []
    return found


def _declared_formats(root: Path) -> list[str]:
    """List the formats whose manifests are there, in order of preference."""

    def has(*names: str) -> bool:
        return any(os.path.lexists(root / name) for name in names)

    shared: dict[str, Any] = {}  # plugin.json may be an Agent Plugin's, Copilot's or anybody's
    with suppress(DshError):
        shared = read_object(root, "plugin.json") if has("plugin.json") else {}
    schema = str(shared.get("$schema", ""))
    has_more = has("commands", "hooks", "hooks.json", ".mcp.json", "rules")
    is_copilots = has("agents", COPILOT_FOLDER) or (
        not schema and (has_more or shared.keys() & LAYOUTS[COPILOT].places.keys())
    )
    found = [
        name
        for name, layout in LAYOUTS.items()
        if has(*(x for x in layout.manifests if x != "plugin.json" or (shared and is_copilots)))
    ]
    if not schema.startswith(SCHEMAS):
        return found
    is_first = schema == PLUGIN_SCHEMA and not has(*_BEYOND_PORTABLE)
    found.insert(0 if is_first else len(found), AGENT_PLUGIN)
    # Copilot reads more of an Agent Plugin than the specification allows.
    return [*found, COPILOT] if has_more and COPILOT not in found else found


def skill_files(root: Path, *folders: str) -> list[Path]:
    """Find the SKILL.md files in `folders`: glob patterns that end in "/", or "" for the root."""
    return [path for each in folders for name in SKILL_FILES for path in root.glob(each + name)]


def nothing_to_add(root: Path, shown: str) -> DshError:
    if root.name == "marketplace.json" or any(os.path.exists(root / x) for x in CATALOG_FILES):
        return DshError(f"{shown} is a catalog of plugins", f"dsh catalog add {shown}")
    return DshError(
        f"{shown} holds no Python project, skill or plugin: it is no wheel or sdist, and has no "
        f"pyproject.toml, SKILL.md, skills/*/SKILL.md, {SERVER_FILE} or manifest "
        f"({', '.join(MANIFESTS)})",
        "name the directory that has one of them; mount a single .py file from a patch",
    )


def _declares_package(root: Path) -> bool:
    if (root / "setup.py").exists() or (root / "setup.cfg").exists():
        return True
    try:
        document = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
        return bool({"project", "build-system"} & {*document} or "poetry" in document["tool"])
    except KeyError:
        return False
    except (OSError, ValueError, TypeError):
        return True  # the build will report the broken file


def _declares_entry_point(root: Path) -> bool:
    """Look for the name of a group of dsh's as text, since a setup.py cannot be parsed for it."""
    files = (root / name for name in PROJECT_FILES if (root / name).is_file())
    return any(re.search(rb"\bdsh\.(plugins|bundle|cli)\b", file.read_bytes()) for file in files)


def is_agent_plugin(root: Path) -> bool:
    return AGENT_PLUGIN in _declared_formats(root)
