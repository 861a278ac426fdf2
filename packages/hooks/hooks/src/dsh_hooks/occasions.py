"""An occasion on which hooks run, and which hooks fit it. Pure."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from dsh import Session, ToolCall, ToolResult, foreign_names, tools_named
from dsh_hooks.config import EventName, Hook

# The fact that a matcher is tested against. Other events ignore a matcher.
_MATCHED = {
    "SessionStart": "source",
    "SessionEnd": "reason",
    "UserPromptExpansion": "command_name",
    "SubagentStart": "agent_type",
    "SubagentStop": "agent_type",
    "PreCompact": "trigger",
    "PostCompact": "trigger",
}
# Cursor has events that are about one kind of tool.
_TOOLS_OF_EVENT = {"Shell": "bash", "MCP": "mcp__.*", "ReadFile": "read", "FileEdit": "write|edit"}
_BEFORE_PROGRAM = r"""^((\w+=([^\s"']|"[^"]*"|'[^']*')*+|if|then|else|do|while|!|time|env) )*"""


class Occasion(NamedTuple):
    event: EventName
    session: Session | None
    facts: Mapping[str, Any] = {}
    """What the event adds to a hook's input, under Claude Code's names."""
    call: ToolCall | None = None
    result: ToolResult | None = None

    def redacted(self, redact: Callable[[Any], Any]) -> "Occasion":
        """Redact before any reshaping: in a patch or in nested JSON, a secret could be missed."""
        call = self.call and dataclasses.replace(self.call, args=redact(self.call.args))
        result = self.result and self.result.rewritten(redact)
        return self._replace(facts=redact(dict(self.facts)), call=call, result=result)


def fits(hook: Hook, occasion: Occasion, plugin: str) -> bool:
    if hook.event != _event_for(hook, occasion):
        return False
    if (call := occasion.call) is None:
        subject = str(occasion.facts.get(_MATCHED.get(hook.event, ""), ""))
        # A plugin's subagent or command may be named with or without the plugin.
        names = [subject, subject.rpartition(":")[2], f"{plugin}:{subject}"]
        return not (hook.condition or (subject and not _matches(hook.matcher, names)))
    if any(
        x in hook.native_event and not re.fullmatch(y, call.name)
        for x, y in _TOOLS_OF_EVENT.items()
    ):
        return False
    if "ShellExecution" in hook.native_event:
        return re.search(hook.matcher, str(call.args.get("command", ""))) is not None
    names = tool_names(hook.dialect, call.name, plugin)
    return _matches(hook.matcher, names) and _meets(hook.condition, call, plugin)


def tool_names(dialect: str, tool: str, plugin: str) -> list[str]:
    """Return the name that a hook is given for a tool, then the others that a matcher may use."""
    spellings = [tool]
    if tool.startswith("mcp__"):
        # dsh prefixes a plugin's server with the plugin. Claude Code adds more, the others nothing.
        longer = tool.replace("mcp__", "mcp__plugin_", 1)
        shorter = tool.replace(f"mcp__{plugin}_", "mcp__", 1)
        is_own = shorter != tool and not shorter.startswith("mcp___")
        own = [longer if dialect == "claude-code" else shorter] if is_own else []
        spellings = [*own, tool, longer]
    return [name for each in spellings for name in foreign_names(dialect, each)]


def exit_code(result: ToolResult) -> object:
    """Return the exit code of a `bash` call, or None."""
    is_command = result.name == "bash" and isinstance(result.value, Mapping)
    return result.value.get("exitCode") if is_command else None


def _event_for(hook: Hook, occasion: Occasion) -> str:
    """Agents differ on what a failure is. Only to Claude Code is a non-zero exit code one."""
    if (result := occasion.result) is None:
        return occasion.event
    if hook.dialect == "gemini":  # which has one event for both outcomes
        return "PostToolUse"
    has_failed = result.is_error or (hook.dialect == "claude-code" and exit_code(result))
    return "PostToolUseFailure" if has_failed else "PostToolUse"


def _matches(matcher: str, names: list[str]) -> bool:
    if re.fullmatch(r"[\w\s,|-]+", matcher):  # a list of exact names
        return any(each.strip() in names for each in re.split(r"[,|]", matcher))
    return any(re.search(matcher, name) for name in names)


def _meets(rule: str, call: ToolCall, plugin: str) -> bool:
    """Whether a call meets a rule such as `Bash(git push *)`. In doubt, it does."""
    tool, _, pattern = rule.removesuffix(")").partition("(")
    # A rule about `Edit` covers every tool that changes a file.
    named = "edit" if (tool, call.name) == ("Edit", "write") else call.name
    if tool and (named.startswith("job_") or not tools_named(tool, [named], plugin=plugin)):
        return tool in foreign_names("claude-code", named)
    if pattern and call.name == "bash":
        return _has_command(pattern, str(call.args.get("command", "")))
    if pattern and isinstance(path := call.args.get("file_path"), str):
        return _has_path(pattern, path, str(call.workspace))
    return True


def _has_command(pattern: str, script: str) -> bool:
    pattern = re.sub(r":\*$", " *", pattern)
    if " " in pattern.removesuffix(" *") and re.search(r"[$`]", script):
        return True  # an expansion could spell the later words
    wanted = [re.sub(r"[\[?]", r"[\g<0>]", each) for each in (pattern, pattern.removesuffix(" *"))]
    commands = [" ".join(each.split()) for each in re.split(r"[;&|\n(){}`]", script)]
    commands += [re.sub(_BEFORE_PROGRAM, "", each) for each in commands]
    return any(fnmatchcase(command, each) for command in commands for each in wanted)


def _has_path(pattern: str, path: str, workspace: str) -> bool:
    """As in a .gitignore, a pattern with no slash fits at any depth. `//` starts at the root."""
    whole = os.path.abspath(os.path.join(workspace, os.path.expanduser(path)))
    if "/" not in pattern:
        return fnmatchcase(os.path.basename(whole), pattern)
    if pattern.startswith(("//", "~/")):
        return fnmatchcase(whole, os.path.expanduser(pattern.removeprefix("/")).replace("**/", "*"))
    pattern, relative = re.sub(r"^\.?/", "", pattern), os.path.relpath(whole, workspace)
    return any(fnmatchcase(relative, each) for each in (pattern, pattern.replace("**/", "")))
