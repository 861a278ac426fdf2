"""List the kinds of subagent, and choose their tools from lists written for other agents."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh import SkillFile, ToolError, tools_named
from dsh.builtin.shared.messages import Warnings, list_entry
from dsh.builtin.skills import AgentFile, Folder, tool_entries

_LIST_CHARS, _DESCRIPTION_CHARS = 8000, 400
_LISTS = ("tools", "disallowedTools")
# Plugins name these kinds, which their own agents have built in.
_GENERAL, _READERS = ("general-purpose", "generalpurpose", "generalist"), ("explore", "plan")
_READ_ONLY = "Only read and search. Change nothing."
_INTRODUCTION = "For a task that fits one of these, give `subagent` its name as `kind`:"


class PluginName(NamedTuple):
    """The name of the plugin that a list comes from."""

    written: str
    """As written in its manifest."""
    installed: str
    agent: str = "claude-code"
    """The agent whose names for tools the list uses."""


def tools_for(kind: AgentFile, tools: Sequence[str]) -> list[str]:
    """Return those of the parent's `tools` that this kind of subagent gets."""
    allowed, disallowed = (kind.file.fields.get(each, "") for each in _LISTS)
    return narrowed(tools, allowed, disallowed, _plugin_name(kind))


def warn_of_unknown_tools(kind: AgentFile, tools: Sequence[str], warnings: Warnings) -> None:
    """Warn of names that match no tool: a misspelling in `disallowedTools` would allow the tool."""
    for field in _LISTS:
        if names := ", ".join(
            unmatched(tools, kind.file.fields.get(field, ""), _plugin_name(kind))
        ):
            message = f"`{field}` of the subagent {kind.names[0]} has names of no tool: {names}"
            warnings.once(message, f"hold {kind.path} against `dsh tools`")


def _plugin_name(kind: AgentFile) -> PluginName:
    written, manifest = kind.folder.name, kind.folder.root / ".claude-plugin/plugin.json"
    if kind.folder.is_plugins:
        with suppress(OSError, ValueError, KeyError, TypeError):
            written = json.loads(manifest.read_bytes())["name"]
    agent = kind.folder.agent or "claude-code"
    return PluginName(re.sub(r"[^\w-]", "_", str(written)), kind.folder.name, agent)


def narrowed(
    tools: Sequence[str], allowed: str, disallowed: str, plugin: PluginName | None = None
) -> list[str]:
    """Filter tools by the two lists.

    A partial entry such as `Bash(git:*)` removes the tool in either list, since dsh cannot enforce
    the restriction.
    """
    whole = [name for name, part in tool_entries(allowed) if part in ("", "(*)")]
    granted = {x for name in whole for x in _named(name, tools, plugin)}
    denied = {x for name, _ in tool_entries(disallowed) for x in _named(name, tools, plugin)}
    return [tool for tool in tools if (not allowed or tool in granted) and tool not in denied]


def unmatched(tools: Sequence[str], listed: str, plugin: PluginName | None = None) -> list[str]:
    return [name for name, _ in tool_entries(listed) if not _named(name, tools, plugin)]


def _named(name: str, tools: Sequence[str], plugin: PluginName | None) -> set[str]:
    if plugin is None:
        return {*tools_named(name, tools)}
    # The plugin's own server may be written with the name that the plugin had at first.
    spellings = {
        name,
        name.replace(f"mcp__plugin_{plugin.written}_", f"mcp__plugin_{plugin.installed}_"),
    }
    return {
        x for each in spellings for x in tools_named(each, tools, plugin.agent, plugin.installed)
    }


def listing(kinds: Sequence[AgentFile]) -> str:
    chars = min(_LIST_CHARS // len(kinds), _DESCRIPTION_CHARS)
    # Many descriptions go on with whole dialogues, as examples.
    abouts = (each.file.description.partition("<example>")[0].strip() for each in kinds)
    names = (each.names[-1 if each.names[0] in _READERS else 0] for each in kinds)
    lines = (list_entry(name, about, chars) for name, about in zip(names, abouts, strict=True))
    return "\n".join([_INTRODUCTION, *lines])


def choose(name: str, kinds: Sequence[AgentFile]) -> AgentFile | None:
    if name in _READERS:  # first, so that no file can give these names the right to write
        fields = {"disallowedTools": "Write, Edit, Agent", "readonly": "true"}
        file = SkillFile(name, "", fields, "")
        return AgentFile([name], file, "", Folder("dsh", Path("/"), []), lambda _: _READ_ONLY)
    by_file = (each for each in kinds if name == each.file.name)  # as `plugin add` lists them
    if kind := next((each for each in kinds if name in each.names), None) or next(by_file, None):
        return kind
    if name in _GENERAL:
        return None
    known = ", ".join(each.names[0] for each in kinds) or "none"
    raise ToolError(f"there is no kind {name!r}; leave it out, or use: {known}", "INVALID_ARGS")
