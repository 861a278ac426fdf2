"""Which of its parent's tools a kind of subagent gets. Its lists are written for Claude Code."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dsh.builtin.tool_names import tools_named

# A name in a line with commas, or in a YAML list of either style; then any `(git diff:*)`.
_ENTRY = re.compile(r"([\w*][\w*.:-]*)(\([^)]*\))?")


class Own(NamedTuple):
    """The name of the plugin that a list comes from."""

    written: str
    """In its manifest."""
    installed: str


def narrowed(
    tools: Sequence[str], allowed: str, disallowed: str, own: Own | None = None
) -> list[str]:
    """dsh cannot hold a tool to a part, as in `Bash(git:*)`, so either list then takes it away."""
    whole = [name for name, part in _entries(allowed) if part in ("", "(*)")]
    granted = {x for name in whole for x in _named(name, tools, own)}
    denied = {x for name, _ in _entries(disallowed) for x in _named(name, tools, own)}
    return [tool for tool in tools if (not allowed or tool in granted) and tool not in denied]


def unmatched(tools: Sequence[str], listed: str, own: Own | None = None) -> list[str]:
    return [name for name, _ in _entries(listed) if not _named(name, tools, own)]


def _entries(text: str) -> list[tuple[str, str]]:
    return _ENTRY.findall(re.sub(r"(^|\s)#.*", "", text))


def _named(name: str, tools: Sequence[str], own: Own | None) -> set[str]:
    spellings = [name]
    if own and name.startswith("mcp__"):
        # Its own server, with the plugin's name as its author knew it or with none.
        server = name.removeprefix("mcp__").removeprefix(f"plugin_{own.written}_")
        spellings += [f"mcp__plugin_{own.installed}_{server}"] * (not server.startswith("*"))
    return {tool for each in spellings for tool in tools_named(each, tools)}
