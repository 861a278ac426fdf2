"""Tell the model how dsh differs from what a plugin's text takes for granted."""

import re
from collections.abc import Collection, Iterator

from dsh import Commands, Context, foreign_arguments, foreign_names, printable, tools_named
from dsh.builtin.skills.folders import Folder

_MAX_NAMED = 8
_PLAN_TOOLS = {"enter_plan_mode", "exit_plan_mode"}
# Tools that texts often count on, and which a profile may lack.
_LACKING = re.compile(
    r"\b(AskUserQuestion|WebFetch|WebSearch|NotebookEdit|(?:Enter|Exit)(?:PlanMode|Worktree)"
    r"|Task(?:Create|Update)|ask_user|request_user_input|web_fetch|google_web_search)\b"
)


def about_tools(text: str, folder: Folder, tools: Collection[str]) -> list[str]:
    """Return a line on the names of other agents' tools that a text uses, if it uses any."""
    if not _PLAN_TOOLS.isdisjoint(tools):  # each is offered in the other's absence
        tools = {*tools, *_PLAN_TOOLS}
    renamed = dict(_renamed(text, folder, tools))
    lacking = [x for x in dict.fromkeys(_LACKING.findall(text)) if x not in {*tools, *renamed}]
    pairs = ", ".join(f"{theirs} is {ours}" for theirs, ours in renamed.items())
    parts = [pairs, lacking and f"there is no {' or '.join(lacking)}"]
    said = "; ".join(each for each in parts if isinstance(each, str) and each)
    return [f"It names another agent's tools. Here, {said}."] if said else []


def _renamed(text: str, folder: Folder, tools: Collection[str]) -> Iterator[tuple[str, str]]:
    words = {*re.findall(r"\w+", text)}
    # Skills in no plugin's format are mostly written for one of these two.
    for agent in dict.fromkeys([folder.agent or "codex", "claude-code"]):
        for tool in sorted(tools):
            for name in foreign_names(agent, tool):
                if name in words and name.lower() not in tools and _is_tool(name, text):
                    ours = [each for each in sorted(tools) if name in foreign_names(agent, each)]
                    yield name, " or ".join(f"`{each}`" for each in ours)
            if (kind := foreign_arguments(agent, tool).get("kind", "")) in words:
                yield kind, f"`kind` of `{tool}`"
    for name in sorted(x for x in words.union(re.findall(r"mcp__[\w-]+", text)) if "__" in x):
        ours = tools_named(name, tools, plugin=folder.name) if name.startswith("mcp__") else []
        if len(ours) == 1 and ours != [name] and name.count("__") > 1:
            yield name, f"`{ours[0]}`"


def _is_tool(name: str, text: str) -> bool:
    """Whether a word is meant as a tool's name. `Task` and `shell` mostly are not."""
    is_coined = re.search(r"_|[a-z][A-Z]", name)
    return bool(is_coined or re.search(rf"\b{name}(?:[`*]* tool|\()", text))


def about_missing_parts(ctx: Context, folder: Folder) -> list[str]:
    """Return a line on the parts of a plugin that are not there. A whole plugin has none."""
    hooks_row, servers, left_out = folder.parts
    silent = _unnamed(servers, ctx.tools.owners()) if servers else []
    if silent and isinstance(commands := ctx.get("commands"), Commands):
        silent = _unnamed(silent, commands.names())  # a server may have only prompts
    missing = ["its hooks (not running)"] if hooks_row and hooks_row not in ctx.rows else []
    missing += [f"its MCP server {each} (it offers no tools now)" for each in silent]
    missing += [f"{each} (not installed)" for each in left_out]
    if not missing:
        return []
    more = f", and {len(missing) - _MAX_NAMED} more" * (len(missing) > _MAX_NAMED)
    named = printable(", ".join(missing[:_MAX_NAMED]))
    advice = "If a task needs that, tell the user, and never say that it is in effect."
    return [f"The plugin {folder.name} lacks {named}{more}. {advice}"]


def _unnamed(servers: Collection[str], names: Collection[str]) -> list[str]:
    """Return the servers to which none of these tools or commands belongs."""
    return [each for each in servers if not tools_named(f"mcp__{each}", names)]
