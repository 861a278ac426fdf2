"""Other agents' names for dsh's tools and their arguments, in one table.

Hooks, matchers, subagents, skills and deny rules all read it, so they agree on what a name means.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError

_EDIT = "file_path old_string new_string"
# For each agent, a line for each of our tools: "its name, then its aliases", and its arguments, as
# `ours=theirs` where the two differ.
_TABLE: dict[str, dict[str, tuple[str, str]]] = {
    "claude-code": {
        "bash": (
            "Bash",
            "command description timeoutMs=timeout run_in_background "
            "outsideSandbox=dangerouslyDisableSandbox",
        ),
        "read": ("Read", "file_path offset limit"),
        "write": ("Write", "file_path content"),
        "edit": ("Edit MultiEdit", f"{_EDIT} replace_all"),
        "glob": ("Glob LS", "pattern path"),
        "grep": ("Grep", "pattern path include=glob context"),
        "subagent": ("Agent Task", "description prompt kind=subagent_type model"),
        "skill": ("Skill SlashCommand", "name=skill arguments=args"),
        "todo_write": ("TodoWrite", "todos"),
        "job_output": ("TaskOutput BashOutput", "job_id=task_id wait=block timeoutMs=timeout"),
        "job_kill": ("TaskStop KillShell", "job_id=task_id"),
        "web_fetch": ("WebFetch", "url"),
        "ask_user_question": ("AskUserQuestion", "questions"),
        "enter_plan_mode": ("EnterPlanMode", ""),
        "exit_plan_mode": ("ExitPlanMode", "plan"),
    },
    "codex": {
        "bash": ("Bash exec_command shell_command shell", "command"),
        "write": ("apply_patch Write Edit", ""),  # its input is a patch
        "edit": ("apply_patch Edit Write", ""),
        "subagent": ("spawn_agent Agent", "prompt=message kind=agent_type"),
        "todo_write": ("update_plan", ""),
        "ask_user_question": ("request_user_input", "questions"),
    },
    "cursor": {
        "bash": ("Shell", "command workdir=working_directory timeoutMs=timeout"),
        "read": ("Read", "file_path offset limit"),
        "write": ("Write", "file_path content"),
        "edit": ("Write StrReplace Edit", f"{_EDIT} replace_all"),
        "glob": ("Glob", "pattern=glob_pattern path=target_directory"),
        "grep": ("Grep", "pattern path include=glob"),
        "subagent": ("Task", "description prompt kind=subagent_type"),
        "todo_write": ("TodoWrite", "todos"),
        "web_fetch": ("WebFetch", "url"),
        "ask_user_question": ("AskQuestion", ""),
        "exit_plan_mode": ("CreatePlan", "plan"),
    },
    "copilot": {
        "bash": ("bash execute shell powershell runCommands runInTerminal", "command description"),
        "read": ("view read readFile", "file_path=path"),
        "write": (
            "create edit apply_patch editFiles createFile",
            "file_path=path content=file_text",
        ),
        "edit": (
            "edit apply_patch editFiles str_replace str_replace_editor",
            "file_path=path old_string=old_str new_string=new_str",
        ),
        "glob": ("glob search codebase fileSearch listDirectory", "pattern path"),
        "grep": ("grep rg search codebase textSearch", "pattern path include=glob"),
        "subagent": ("task agent custom-agent runSubagent", "description prompt kind=agent_type"),
        "skill": ("skill", "name=skill"),
        "todo_write": ("update_todo todo todos", ""),
        "job_output": ("read_bash getTerminalOutput", ""),
        "job_kill": ("stop_bash", ""),
        "job_list": ("list_bash", ""),
        "web_fetch": ("web_fetch web fetch", "url"),
        "ask_user_question": ("ask_user askQuestions", ""),
    },
    "gemini": {
        "bash": (
            "run_shell_command",
            "command description workdir=dir_path run_in_background=is_background",
        ),
        "read": ("read_file read_many_files", "file_path offset=start_line"),
        "write": ("write_file", "file_path content"),
        "edit": ("replace", f"{_EDIT} replace_all=allow_multiple"),
        "glob": ("glob list_directory", "pattern path=dir_path"),
        "grep": (
            "grep_search search_file_content",
            "pattern path=dir_path include=include_pattern context",
        ),
        "subagent": ("invoke_agent", "prompt kind=agent_name"),
        "skill": ("activate_skill", "name"),
        "todo_write": ("write_todos", ""),
        "web_fetch": ("web_fetch", "url=prompt"),  # its prompt holds the URLs
        "ask_user_question": ("ask_user", "questions"),
    },
    "kiro": {
        "bash": (
            "execute_bash shell execute_cmd",
            "command description=summary workdir=working_dir",
        ),
        "read": ("fs_read read fsRead", ""),  # its input is a list of operations
        "write": ("fs_write write fsWrite", "file_path=path content=file_text"),
        "edit": ("fs_write write fsWrite", "file_path=path old_string=old_str new_string=new_str"),
        "glob": ("glob", "pattern path"),
        "grep": ("grep", "pattern path include"),
        "subagent": ("use_subagent subagent", ""),
        "skill": ("readSteering", ""),
        "todo_write": ("todo_list todo", ""),
    },
}
# How each agent names a server's tool, and a pattern that reads such a name.
_SERVER_TOOLS = {
    "cursor": ("MCP:{tool}", r"MCP: ?(?P<tool>.+)"),
    "copilot": ("{server}-{tool}", r"(?P<server>[^/]+)/(?P<tool>.+)"),
    "gemini": ("mcp_{server}_{tool}", r"mcp_(?P<server>[^_]+)(_(?P<tool>.+))?"),
    "kiro": ("@{server}/{tool}", r"@(?P<server>[^/]+)(/(?P<tool>.+))?"),
}
_JOB_TOOLS = ("job_output", "job_kill", "job_list")
TOOLS = tuple(_TABLE["claude-code"])
_PATCH = re.compile(
    r"\*\*\* Begin Patch\n\*\*\* (?:Add|Update) File: (.+)\n(?:@@.*\n)?((?:[-+ ].*\n)*)"
    r"\*\*\* End Patch\s*"
)
# A server's or a tool's name that dsh had to change ends in a hash.
_SERVER_HASH, _TOOL_HASH = r"-[0-9a-f]{6}\Z", r"_[0-9a-f]{8}\Z"
_SERVER_STEM, _TOOL_STEM = 25, 55


class ForeignCall(NamedTuple):
    """One of dsh's calls, as another agent would have made it."""

    name: str
    input: dict[str, Any]


def foreign_names(agent: str, tool: str) -> list[str]:
    """Return an agent's name for one of our tools, then the aliases that its matchers may use."""
    if line := _TABLE[agent].get(tool):
        return line[0].split()
    if agent in _SERVER_TOOLS and tool.startswith("mcp__"):
        server, _, own = tool.removeprefix("mcp__").partition("__")
        return [_SERVER_TOOLS[agent][0].format(server=server, tool=own)]
    return [tool]


def foreign_call(agent: str, tool: str, args: Mapping[str, Any], workspace: Path) -> ForeignCall:
    """Turn one of our calls into an agent's. An argument that the agent lacks keeps our name."""
    name, given = foreign_names(agent, tool)[0], dict(args)
    if tool in ("read", "write", "edit") and isinstance(path := given.get("file_path"), str):
        # Hooks compare paths, so a relative spelling must not get a call past one.
        given["file_path"] = os.path.abspath(workspace / os.path.expanduser(path))
    if name == "apply_patch":
        return ForeignCall(name, {"command": _as_patch(tool, given)})
    theirs = foreign_arguments(agent, tool)
    return ForeignCall(name, {theirs.get(key, key): value for key, value in given.items()})


def our_arguments(
    agent: str, tool: str, args: Mapping[str, Any], changed: Mapping[str, Any]
) -> dict[str, Any]:
    """Turn an agent's changed input for a call back into our arguments. `args` are the call's.

    The input replaces the arguments that the agent knows of. The others stay as they were, and so
    does `description`, which only dsh requires.
    """
    if foreign_names(agent, tool)[0] == "apply_patch":
        return dict(args) | _from_patch(tool, args, changed.get("command"))
    if not (theirs := foreign_arguments(agent, tool)):
        return dict(changed)
    kept = {key: x for key, x in args.items() if key not in theirs or key == "description"}
    return kept | {ours: changed[their] for ours, their in theirs.items() if their in changed}


def our_calls(agent: str, name: str, given: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Turn an agent's call into ours, as tools and arguments: one for each file and change.

    A tool or an argument that dsh lacks keeps the agent's name.
    """
    if name == "apply_patch":
        return list(_changes_in(str(given.get("command", "")))) or [(name, dict(given))]
    if not (tools := [x for x in _TABLE[agent] if name in foreign_names(agent, x)]):
        return [(name, dict(given))]
    tool = "edit" if "edit" in tools and "old_string" in given else tools[0]
    ours = {theirs: our for our, theirs in foreign_arguments(agent, tool).items()}
    args = {ours.get(key, key): value for key, value in given.items()}
    match name, given:
        case "Bash", {"command": str(script)} if agent == "codex" and "apply_patch" in script:
            return [(tool, args), *_changes_in(script)]  # Codex applies such a patch itself
        case "MultiEdit", {"file_path": path, "edits": [_, *_] as edits}:
            return [(tool, {"file_path": path, **each}) for each in edits]
        case "read_many_files", {"include": [_, *_] as paths}:
            return [(tool, {"file_path": each}) for each in paths]
    return [(tool, args)]


def _changes_in(patch: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Read Codex's patch. Deleting a file, or moving one there, is an edit that changes no text."""
    _, *parts = re.split(r"(?m)^\s*\*\*\* (Add File|Update File|Delete File|Move to): (.+)$", patch)
    for verb, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        hunks = [x for x in re.split(r"(?m)^@@.*$", body) if _side(x, "+-")] or [""]
        for hunk in hunks:
            old, new = _side(hunk, "- "), _side(hunk, "+ ")
            if verb == "Add File":
                yield "write", {"file_path": path.strip(), "content": new}
            else:
                yield "edit", {"file_path": path.strip(), "old_string": old, "new_string": new}


def _side(hunk: str, signs: str) -> str:
    return "".join(f"{x[1:]}\n" for x in hunk.split("\n") if x and x[0] in signs)


def foreign_arguments(agent: str, tool: str) -> dict[str, str]:
    """Return an agent's name for each argument of one of our tools that it has too."""
    pairs = (each.partition("=") for each in _TABLE[agent].get(tool, ("", ""))[1].split())
    return {ours: theirs or ours for ours, _, theirs in pairs}


def _as_patch(tool: str, args: Mapping[str, Any]) -> str:
    def lines(sign: str, key: str) -> str:
        text = str(args.get(key, ""))
        return "".join(f"{sign}{line}\n" for line in text.removesuffix("\n").split("\n") if text)

    path = args.get("file_path", "")
    if tool == "write":
        change = f"Add File: {path}\n{lines('+', 'content')}"
    else:
        change = f"Update File: {path}\n@@\n{lines('-', 'old_string')}{lines('+', 'new_string')}"
    return f"*** Begin Patch\n*** {change}*** End Patch\n"


def _from_patch(tool: str, args: Mapping[str, Any], patch: object) -> dict[str, str]:
    if not (found := _PATCH.fullmatch(str(patch))):
        raise DshError("the changed patch is not one change to one file", "dsh can apply no other")

    def text(signs: str, key: str) -> str:
        whole = _side(found[2], signs)
        # A patch is made of whole lines, where our text may end inside one.
        return whole if str(args.get(key, "")).endswith("\n") else whole.removesuffix("\n")

    signs = {"content": "+"} if tool == "write" else {"old_string": "- ", "new_string": "+ "}
    return {"file_path": found[1]} | {key: text(each, key) for key, each in signs.items()}


def tools_named(
    name: str, tools: Collection[str], agent: str = "claude-code", plugin: str = ""
) -> list[str]:
    """Return those of `tools` that a name means, as dsh, Claude Code or `agent` spells it.

    `*` is a wildcard, and `mcp__SERVER` means all of a server's tools. The shell comes with the
    tools for its jobs. The servers of `plugin` are also found without the plugin's prefix.
    """
    pattern = name.lower()
    # VS Code puts a tool's set before its name: `edit/editFiles`.
    own = pattern.rpartition("/")[2] if agent == "copilot" else pattern
    ours = {
        tool
        for each, wanted in ((agent, own), ("claude-code", pattern))
        for tool, (names, _) in _TABLE[each].items()
        if wanted in names.lower().split()
    }
    ours |= {*_JOB_TOOLS} if "bash" in ours else set()
    server, wanted = _server_and_tool(name, agent)
    servers = [server, f"plugin_{plugin}_{server}"] if plugin and server != "*" else [server]

    def is_servers(tool: str) -> bool:
        _, its, *rest = tool.split("__", 2)
        is_server = any(_is_server(each, its) for each in servers)
        return bool(rest) and is_server and _is_tool(f"mcp__{its}__{wanted}", tool)

    return [
        tool
        for tool in tools
        if tool in ours
        or fnmatchcase(tool.lower(), pattern)
        or (server and tool.startswith("mcp__") and is_servers(tool))
    ]


def _server_and_tool(name: str, agent: str) -> tuple[str, str]:
    """Split the name of a server's tool. For any other name, the server is empty."""
    if name.lower().startswith("mcp__"):
        server, _, tool = name[len("mcp__") :].partition("__")
        return server, tool or "*"
    if agent in _SERVER_TOOLS and (found := re.fullmatch(_SERVER_TOOLS[agent][1], name)):
        return found.groupdict().get("server", "*"), found["tool"] or "*"
    return "", ""


def _is_server(written: str, ours: str) -> bool:
    """Whether two names mean one server. Claude Code's `plugin_PLUGIN_SERVER` is
    `PLUGIN_SERVER`."""
    if fnmatchcase(ours.lower(), written.lower()):
        return True
    if (joined := written.removeprefix("plugin_")) == written:
        return False
    stem = re.sub(_SERVER_HASH, "", ours)
    if any(fnmatchcase(_plain(each), _plain(joined)) for each in (ours, stem)):
        return True
    digest = hashlib.sha256(joined.encode(errors="replace")).hexdigest()[:6]
    return ours.lower() == f"{_plain(joined)[:_SERVER_STEM].rstrip('-')}-{digest}"


def _is_tool(written: str, ours: str) -> bool:
    if any(fnmatchcase(x.lower(), written.lower()) for x in (ours, re.sub(_TOOL_HASH, "", ours))):
        return True
    digest = hashlib.sha256(written.encode(errors="replace")).hexdigest()[:8]
    return ours == f"{written[:_TOOL_STEM]}_{digest}"


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9*]+", "-", name.lower())
