"""A repository's own hooks and servers, which a project can adopt as plugins.

They stay where Claude Code reads them, among the entries that `dsh sync` has put in the same files.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.profiles.deployed import is_sealed, is_served
from dsh.profiles.digests import tree_digest
from dsh.profiles.merges import has_markers, sides_of

HOOKS_FILE, SERVERS_FILE = ".claude/settings.json", ".mcp.json"

PLUGINS = {HOOKS_FILE: "repo-hooks", SERVERS_FILE: "repo-servers"}
"""The name of the plugin that each file becomes."""

CLAUDE_PATH = (
    r"""(?:(?P<root>\$\{?CLAUDE_PROJECT_DIR(?::-\.)?\}?)(?P<quote>\\?"?)/|(?<![^\s"'(])(?:\./)?)"""
    r"(?P<path>\.claude(?:/[\w@+-][\w.@+-]*)+)"
)
"""A path into the repository's .claude folder, as a command spells it."""

_SCRIPT = r"\.(sh|bash|py|[cm]?[jt]s|rb|pl|php)\Z"


def adopted_file(location: str | Path) -> str:
    """Return which of the two files a path is, or else ""."""
    return next((name for name in PLUGINS if f"/{location}".endswith(f"/{name}")), "")


def repository_of(file: Path) -> Path:
    return file.parents[adopted_file(file).count("/")]


def own_entries(file: Path) -> dict[str, Any]:
    """Return the hooks by event, or the servers by name, less those that dsh deployed."""
    data = file.read_bytes() if file.is_file() else b"{}"
    if not has_markers(text := data.decode(errors="replace")):
        return _own_entries(file, data)
    ours, theirs = (_own_entries(file, each.encode()) for each in sides_of(text))
    if ours != theirs:  # a sync mends only a conflict in dsh's entries
        raise DshError(f"{file} has a merge conflict", "resolve that, then run dsh sync")
    return ours


def _own_entries(file: Path, data: bytes) -> dict[str, Any]:
    try:
        settings = json.loads(data)
        if adopted_file(file) == SERVERS_FILE:
            servers = settings.get("mcpServers", {}).items()
            return {name: each for name, each in servers if not is_served(name, each)}
        events = {} if settings.get("disableAllHooks") is True else settings.get("hooks", {})
        own = {name: [x for x in groups if not is_sealed(x)] for name, groups in events.items()}
    except (ValueError, RecursionError, AttributeError, TypeError) as error:
        why = f": {error}" if isinstance(error, ValueError) else ""
        raise DshError(f"{file} is not as Claude Code reads it{why}", "correct it") from None
    return {name: groups for name, groups in own.items() if groups}


def scripts(file: Path) -> dict[str, str]:
    """Map each script in .claude that the entries name to what is pinned with it: its folder."""
    root, found = repository_of(file), {}
    for path in (each["path"] for each in re.finditer(CLAUDE_PATH, json.dumps(own_entries(file)))):
        is_inside = (root / path).resolve().is_relative_to(root.resolve())
        is_script = re.search(_SCRIPT, path) or os.access(root / path, os.X_OK)
        if is_inside and is_script and (root / path).is_file():
            found[path] = os.path.dirname(path) if path.count("/") > 1 else path
    return found


def adopted_digest(file: Path) -> str:
    """Hash what is adopted, so that no other change to the file calls for a sync."""
    root = repository_of(file)
    try:
        pinned = [tree_digest(root / each, root) for each in sorted({*scripts(file).values()})]
        return hashlib.sha256(json.dumps([own_entries(file), pinned]).encode()).hexdigest()
    except DshError:  # the sync will name the fault
        return ""
