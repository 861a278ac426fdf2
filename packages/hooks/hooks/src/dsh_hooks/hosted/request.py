"""Read a host's input as dsh's occasions, from which any agent's input can be written. Pure."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsh import TextBlock, ToolCall, ToolResult, our_calls
from dsh_hooks.answers import as_text
from dsh_hooks.config import EventName
from dsh_hooks.occasions import Occasion

# Each fact under Claude Code's name, then the other hosts' names for it.
_FACTS = (
    *("session_id conversation_id", "turn_id generation_id", "duration_ms duration"),
    *("agent_id subagent_id", "agent_type subagent_type"),
    "last_assistant_message prompt_response summary",
    *("cwd", "permission_mode", "model", "prompt", "source", "reason", "trigger"),
    *("custom_instructions", "compact_summary", "stop_hook_active", "loop_count"),
    *("command_name", "command_args", "expansion_type", "command_source"),
)
_GEMINI_CONTEXT = r"(?s)\A<hook_context>.*?</hook_context>\s*"
_DEFAULTS: dict[str, dict[str, Any]] = {
    "SessionStart": {"source": "startup"},
    "PostToolUse": {"duration_ms": 0},
    "PostToolUseFailure": {"duration_ms": 0},
}


@dataclass(frozen=True)
class Host:
    agent: str = "claude-code"
    event: str = ""
    """As the host names it."""
    kind: EventName = "SessionStart"
    """As dsh names it."""
    background: bool = False
    notice: str = ""
    """What dsh has to tell the host's user."""


class Request:
    def __init__(self, host: Host, given: Mapping[str, Any]) -> None:
        self._host, self.given = host, given
        self.facts = _DEFAULTS.get(host.kind, {}) | {
            names[0]: given[name]
            for names in map(str.split, _FACTS)
            for name in reversed(names)
            if given.get(name) not in (None, "")
        }
        if host.agent == "gemini" and "prompt" in self.facts:  # it puts hooks' context first
            self.facts["prompt"] = re.sub(_GEMINI_CONTEXT, "", str(self.facts["prompt"]))
        if "agent_type" in self.facts:
            self.facts.setdefault("agent_id", "")
        self.response = given.get("tool_response", _decoded(given.get("tool_output", "")))
        self._tool, self.tool_input = self._call()

    def note_stop(self, continuations: int, last_answer: Callable[[object], str]) -> None:
        """Add the facts of a stop that this host does not give."""
        facts = self.facts
        facts.setdefault("loop_count", max(continuations, 1) * bool(facts.get("stop_hook_active")))
        facts["stop_hook_active"] = facts["loop_count"] > 0
        if "last_assistant_message" not in facts:
            facts["last_assistant_message"] = last_answer(self.given.get("transcript_path"))

    def occasions(self, plugin: str, workspace: Path) -> list[Occasion]:
        kind, found = self._host.kind, []
        if "ToolUse" not in kind:
            return [Occasion(kind, None, self.facts)]
        # Codex spells a server's `-` as `_`.
        tool = self._tool.replace(f"mcp__{plugin.replace('-', '_')}_", f"mcp__{plugin}_", 1)
        key, cwd = str(self.given.get("tool_use_id", "")), workspace / self.facts.get("cwd", "")
        for name, args in our_calls(self._host.agent, tool, self.tool_input):
            if name in ("read", "write", "edit") and isinstance(args.get("file_path"), str):
                args["file_path"] = str(cwd / Path(args["file_path"]).expanduser())
            call = ToolCall(key, name, args, workspace)
            result = None if kind == "PreToolUse" else self._result(call)
            found.append(Occasion(kind, None, self.facts, call, result))
        return found

    def _call(self) -> tuple[str, dict[str, Any]]:
        """Return the host's tool and its input. A server's tool gets dsh's kind of name."""
        given, event = self.given, self._host.event
        name, args = str(given.get("tool_name", "")), _decoded(given.get("tool_input", {}))
        args = args if isinstance(args, dict) else {"input": args}
        match given:
            case {"command": command} if "ShellExecution" in event:
                return "Shell", {"command": command}
            case {"file_path": path} if event in ("beforeReadFile", "afterFileEdit"):
                return "Read" if event == "beforeReadFile" else "Write", {"file_path": path}
            case {"mcp_context": {"server_name": server, "tool_name": tool}}:
                return f"mcp__{server}__{tool}", args
        if "MCPExecution" in event or name.startswith("MCP:"):  # Cursor may not name the server
            server, _, tool = name.removeprefix("MCP:").rpartition(":")
            return f"mcp__{given.get('mcp_server_name') or server or 'server'}__{tool}", args
        return name, args

    def _result(self, call: ToolCall) -> ToolResult:
        response = self.response
        fields = response if isinstance(response, dict) else {}
        failure = fields.get("error") if self._host.agent == "gemini" else None
        if failure or self._host.kind == "PostToolUseFailure":
            cause = failure or self.given.get("error") or self.given.get("error_message") or ""
            message = cause.get("message", "") if isinstance(cause, dict) else cause
            return ToolResult.failed(call.id, call.name, "TOOL_ERROR", str(message))
        text, value = as_text(fields.get("output", response)), response
        if call.name == "bash":
            shown = fields.get("returnDisplay")  # Gemini's text for its model has more around it
            text = shown if isinstance(shown, str) and shown and shown in text else text
            streams = {"stdout": fields.get("stdout", text), "stderr": fields.get("stderr", "")}
            value = streams | {"timedOut": False, "exitCode": fields.get("exitCode")}
        elif call.name in ("read", "write", "edit"):
            value = {"path": call.args.get("file_path")}
        return ToolResult(call.id, call.name, (TextBlock(text),), value)


def _decoded(value: Any) -> Any:
    """Cursor gives some objects as JSON in a string."""
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value
