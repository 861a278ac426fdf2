"""Tell a directory's formats from the files in it."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats.files import read_object

PYTHON, AGENT_PLUGIN, CLAUDE_CODE, SKILLS = "python", "agent-plugin", "claude-code", "skills"

TITLES = {
    PYTHON: "a Python project",
    AGENT_PLUGIN: "an Agent Plugin",
    CLAUDE_CODE: "a Claude Code plugin",
    SKILLS: "Agent Skills",
}

CLAUDE_MANIFEST = ".claude-plugin/plugin.json"

MARKETPLACE = ".claude-plugin/marketplace.json"

SCHEMAS = "https://agent-plugins.org/schemas/"

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

SKILL_FILES = ("SKILL.md", "skill.md")


def formats_of(root: Path) -> list[str]:
    """List the formats that a directory can be read in, the default first."""

    def has(*patterns: str) -> bool:
        return any(any(root.glob(pattern)) for pattern in patterns)

    plugins = [AGENT_PLUGIN] if is_agent_plugin(root) else []
    if os.path.lexists(root / CLAUDE_MANIFEST):
        plugins.append(CLAUDE_CODE)
    skills = [SKILLS] if skill_files(root, "", "skills/*/", "skills/*/*/") else []
    # Beside skills, a pyproject.toml may hold only a linter's settings for their scripts.
    if has("pyproject.toml", "setup.py") and (_declares_package(root) or not (plugins or skills)):
        return [PYTHON, *plugins, *skills]
    if not plugins and not skill_files(root, ""):
        if os.path.lexists(root / "plugin.json"):  # invalid, and its reader will say why
            plugins = [AGENT_PLUGIN]
        elif has("commands/*.md", "agents/*.md", ".mcp.json"):  # Claude Code needs no manifest
            plugins = [CLAUDE_CODE]
    if not skills and skill_files(root, "*/"):
        skills = [SKILLS]
    return plugins + skills


def skill_files(root: Path, *folders: str) -> list[Path]:
    """Find the SKILL.md files in `folders`: glob patterns that end in "/", or "" for the root."""
    return [path for each in folders for name in SKILL_FILES for path in root.glob(each + name)]


def nothing_to_add(root: Path, shown: str) -> DshError:
    if root.name == "marketplace.json" or os.path.exists(root / MARKETPLACE):
        return DshError(f"{shown} is a catalog of plugins", f"dsh catalog add {shown}")
    return DshError(
        f"{shown} holds no Python project, skill or plugin: it is no wheel or sdist, and has no "
        f"pyproject.toml, SKILL.md, skills/*/SKILL.md, plugin.json or {CLAUDE_MANIFEST}",
        "name the directory that has one of them; mount a single .py file from a patch",
    )


def is_agent_plugin(root: Path) -> bool:
    if os.path.isfile(root / "plugin.json"):
        with suppress(DshError):
            return str(read_object(root, "plugin.json").get("$schema")).startswith(SCHEMAS)
    return False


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
