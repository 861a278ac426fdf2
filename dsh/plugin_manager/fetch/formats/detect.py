"""Which formats a directory is in, as far as its layout tells."""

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
    """The one that is taken by default comes first."""

    def has(*patterns: str) -> bool:
        return any(any(root.glob(pattern)) for pattern in patterns)

    is_portable, is_claudes = is_agent_plugin(root), os.path.lexists(root / CLAUDE_MANIFEST)
    found = [AGENT_PLUGIN] * is_portable + [CLAUDE_CODE] * is_claudes
    skills = [SKILLS] * bool(skill_files(root, "", "skills/*/", "skills/*/*/"))
    # A pyproject.toml may hold only a linter's settings, for the scripts of some skills.
    if has(*PROJECT_FILES[:2]) and (_declares_package(root) or not (found or skills)):
        return [PYTHON, *found, *skills]
    if not found and not skill_files(root, ""):
        if os.path.lexists(root / "plugin.json"):  # so that its reader says what is wrong with it
            found = [AGENT_PLUGIN]
        elif has("commands/*.md", "agents/*.md", ".mcp.json"):  # Claude Code needs no manifest
            found = [CLAUDE_CODE]
    return found + (skills or [SKILLS] * bool(skill_files(root, "*/")))


def skill_files(root: Path, *folders: str) -> list[Path]:
    """`folders` are patterns that end in a slash; the root itself is the empty one."""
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
    if any((root / name).exists() for name in PROJECT_FILES[1:]):
        return True
    try:
        document = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
        return bool({"project", "build-system"} & {*document} or "poetry" in document["tool"])
    except KeyError:
        return False
    except (OSError, ValueError, TypeError):
        return True  # its build says what is wrong
