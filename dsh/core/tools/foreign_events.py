"""Other agents' names for the events of hooks, and the entries by which one calls `dsh hook`."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dsh.core.tools.foreign import TOOLS, foreign_names, tools_named

HOSTS = {"claude-code": "Claude Code", "codex": "Codex", "cursor": "Cursor", "gemini": "Gemini CLI"}
"""The agents for which `dsh hook` can run a hook."""

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")

# These are Claude Code's names, which the other agents accept too.
EVENTS = (
    *("SessionStart", "UserPromptSubmit", "UserPromptExpansion", *TOOL_EVENTS, "Stop"),
    *("SubagentStart", "SubagentStop", "PreCompact", "PostCompact", "SessionEnd"),
)

_CAMEL_CASE = {
    "sessionStart": "SessionStart",
    "preToolUse": "PreToolUse",
    "postToolUse": "PostToolUse",
    "postToolUseFailure": "PostToolUseFailure",
    "subagentStart": "SubagentStart",
    "subagentStop": "SubagentStop",
    "preCompact": "PreCompact",
    "sessionEnd": "SessionEnd",
    "stop": "Stop",
}


NATIVE_EVENTS = {
    "cursor": {
        **_CAMEL_CASE,
        "beforeSubmitPrompt": "UserPromptSubmit",
        "beforeShellExecution": "PreToolUse",
        "beforeMCPExecution": "PreToolUse",
        "beforeReadFile": "PostToolUse",  # it is given the text, and may keep it from the model
        "afterShellExecution": "PostToolUse",
        "afterMCPExecution": "PostToolUse",
        "afterFileEdit": "PostToolUse",
        "afterAgentResponse": "AgentResponse",
    },
    "copilot": {**_CAMEL_CASE, "userPromptSubmitted": "UserPromptSubmit", "agentStop": "Stop"},
    "gemini": {
        "SessionStart": "SessionStart",
        "BeforeAgent": "UserPromptSubmit",
        "BeforeTool": "PreToolUse",
        "AfterTool": "PostToolUse",
        "AfterAgent": "Stop",
        "PreCompress": "PreCompact",
        "SessionEnd": "SessionEnd",
    },
}

# Cursor has events that are about one kind of tool.
_TOOLS_OF_EVENT = {"Shell": "Bash", "MCP": "mcp__", "ReadFile": "Read", "FileEdit": "Write|Edit"}
_NOT_IN_CODEX = ("UserPromptExpansion", "PostToolUseFailure")
_ANY_SERVERS_TOOL = {"cursor": "MCP:.*", "gemini": "mcp_.*"}
# dsh holds each hook to its own time. An entry's is only to be no shorter, with a boot on top.
_LONGEST_DEFAULT_SECONDS, _BOOT_SECONDS = 600, 30
_CODEX_END_SECONDS = 3  # it warns of any more for SessionEnd


class HookEntry(NamedTuple):
    """One call of `dsh hook`, which runs a plugin's hooks for one of an agent's events."""

    agent: str
    event: str
    """As the agent names it."""
    matcher: str
    """Empty for every occasion. It may let more through than the hooks want: dsh matches again."""
    seconds: int
    command: str
    background: bool

    def setting(self) -> dict[str, Any]:
        """Return the item for the list at `hooks.EVENT` in the agent's file."""
        matcher = {"matcher": self.matcher} if self.matcher else {}
        timeout = self.seconds * 1000 if self.agent == "gemini" else self.seconds
        handler = {"command": self.command, "timeout": timeout}
        if self.agent == "cursor":  # dsh holds each hook to its own limit on follow-ups
            return handler | matcher | ({"loop_limit": None} if self.event == "stop" else {})
        if self.background and self.agent == "claude-code":
            handler["async"] = True
        return {**matcher, "hooks": [{"type": "command", **handler}]}


def hook_entries(
    agent: str, plugin: str, hooks: Iterable[Mapping[str, Any]]
) -> tuple[list[HookEntry], list[str]]:
    """Return the entries with which `agent` runs a plugin's hooks, and the hooks' own names for
    the events that it lacks. `hooks` are the values of `hooks` in the config of the plugin's row.
    """
    groups: dict[tuple[str, bool], list[Mapping[str, Any]]] = {}
    lacking = []
    for hook in hooks:
        own, native = hook.get("agent", "claude-code"), hook.get("nativeEvent", "")
        events = host_events(agent, own, hook["event"], native)
        lacking += [] if events else [native or hook["event"]]
        for event in events:
            groups.setdefault((event, hook.get("background", False)), []).append(hook)
    entries = []
    for (event, background), group in groups.items():
        wanted = [_tools_wanted(agent, hook) for hook in group]
        matcher = "|".join(sorted({x for each in wanted for x in each})) if all(wanted) else ""
        longest = max(hook.get("timeoutSeconds") or _LONGEST_DEFAULT_SECONDS for hook in group)
        is_capped = (agent, event) == ("codex", "SessionEnd")
        seconds = _CODEX_END_SECONDS if is_capped else math.ceil(longest) + _BOOT_SECONDS
        command = f"dsh hook {agent} {plugin} {event}" + " --background" * background
        entries.append(HookEntry(agent, event, matcher, seconds, command, background))
    return entries, list(dict.fromkeys(lacking))


def host_events(host: str, agent: str, event: str, native_event: str = "") -> list[str]:
    """Return the events of `host` at which to run a hook that was written for `agent`."""
    if host == agent and native_event:
        return [native_event]
    if native_event == "beforeReadFile" and host == "codex":  # it reads files with commands
        return []
    ours = {
        "AfterTool": ["PostToolUse", "PostToolUseFailure"],
        "afterAgentResponse": ["Stop"],
    }.get(native_event, [event])
    if host == "gemini":
        ours = [each.removesuffix("Failure") for each in ours]
    if host not in NATIVE_EVENTS:
        return [each for each in ours if host != "codex" or each not in _NOT_IN_CODEX]
    # Of several names for an event, the first is the one for every tool.
    names = {each: name for name, each in reversed(NATIVE_EVENTS[host].items())}
    return [names[each] for each in ours if each in names]


def _tools_wanted(host: str, hook: Mapping[str, Any]) -> set[str]:
    """Return patterns for the host's tools that a hook may be about. Empty stands for all."""
    own, native = hook.get("agent", "claude-code"), hook.get("nativeEvent", "")
    kinds = [tools for word, tools in _TOOLS_OF_EVENT.items() if word in native]
    matcher = kinds[0] if kinds else hook.get("matcher", "")
    is_list = re.fullmatch(r"[\w\s,|-]+", matcher)
    if hook["event"] not in TOOL_EVENTS or not is_list or (kinds and host == own):
        return set()
    wanted = set()
    for name in filter(None, re.split(r"[\s,|]+", matcher)):
        if name.startswith("mcp_"):
            wanted.add(_ANY_SERVERS_TOOL.get(host, "mcp__.*"))
        else:
            ours = [x for x in tools_named(name, TOOLS, own) if not x.startswith("job_")]
            wanted |= {their for tool in ours for their in foreign_names(host, tool)} or {name}
    # Codex also takes a patch as a shell command.
    return wanted | {"Bash"} if "apply_patch" in wanted else wanted
