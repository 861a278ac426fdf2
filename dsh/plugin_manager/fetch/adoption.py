"""Lay out a repository's own hooks or servers as a Claude Code plugin, with their scripts."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats.files import gather
from dsh.profiles import adopted


def as_plugin(file: Path, directory: Path) -> Path:
    name, entries = adopted.adopted_file(file), adopted.own_entries(file)
    is_hooks, plugin = name == adopted.HOOKS_FILE, adopted.PLUGINS[name]
    if not entries:
        message = f"{file} has no {'hooks' if is_hooks else 'servers'} of its own"
        raise DshError(message, f"if it had, and they are gone, take {plugin} out of dsh.toml")
    scripts, root = adopted.scripts(file), directory / plugin
    tree = gather(adopted.repository_of(file), [*scripts.values()], {}, node_modules=True)
    for path, source in tree.files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path)

    def pinned(value: Any, is_shell: bool = False) -> Any:
        """Have each command run the plugin's copy of its script."""
        if isinstance(value, dict):
            has_shell = is_hooks and "args" not in value
            return {key: pinned(each, has_shell) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(pinned, value))

        def copy(found: re.Match[str]) -> str:
            variable = "${CLAUDE_PLUGIN_ROOT}" + (found["quote"] or "")
            start = f'"{variable}"' if is_shell and not found["root"] else variable
            return f"{start}/{found['path']}" if found["path"] in scripts else found[0]

        return re.sub(adopted.CLAUDE_PATH, copy, value) if isinstance(value, str) else value

    manifest = {"name": plugin, "hooks" if is_hooks else "mcpServers": pinned(entries)}
    (root / ".claude-plugin").mkdir(parents=True)
    (root / ".claude-plugin/plugin.json").write_text(json.dumps(manifest))
    return root
