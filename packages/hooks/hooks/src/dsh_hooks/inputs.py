"""The JSON that a hook reads, in the shape that its own agent gives it. Pure."""

import json
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dsh import ToolResult, foreign_call
from dsh_hooks.config import Hook
from dsh_hooks.occasions import Occasion, exit_code, tool_names

Input = dict[str, Any]

_MODES = {"read-only": "plan", "workspace-write": "acceptEdits", "full-access": "bypassPermissions"}


def hook_input(
    hook: Hook,
    occasion: Occasion,
    plugin: str,
    workspace: Path,
    mode: str,
    transcript: Callable[..., str],
) -> Input:
    """`transcript(session)` returns the path of that session's transcript."""
    session, call = occasion.session, occasion.call
    given: Input = {
        "session_id": session.root.id if session else "",
        "transcript_path": transcript(session and session.root),
        "cwd": str(workspace),
        "permission_mode": _MODES.get(mode, "default"),
        "hook_event_name": hook.native_event or hook.event,
        **occasion.facts,
    }
    if hook.event == "SubagentStop":
        given.setdefault("agent_transcript_path", transcript(session))
    if call:
        given["tool_name"] = tool_names(hook.dialect, call.name, plugin)[0]
        given["tool_input"] = foreign_call(hook.dialect, call.name, call.args, workspace).input
        given["tool_use_id"] = call.id
    return _DIALECTS[hook.dialect](given, hook, occasion)


def _claude_code(given: Input, hook: Hook, occasion: Occasion) -> Input:
    if (result := occasion.result) and hook.event == "PostToolUseFailure":
        given |= {"error": _error(result), "is_interrupt": False}
    elif result:
        given["tool_response"] = _response(result)
    if hook.agent == "copilot":  # it adds these under Claude Code's names for the events
        given["timestamp"] = timestamp()
        if result:
            given["tool_result"] = {"result_type": "success", "text_result_for_llm": result.text}
    return given


def _codex(given: Input, hook: Hook, occasion: Occasion) -> Input:
    if result := occasion.result:
        given["error" if result.is_error else "tool_response"] = result.text
    return given | {"turn_id": _turn_id(occasion), "model": _model(occasion)}


def _gemini(given: Input, hook: Hook, occasion: Occasion) -> Input:
    if result := occasion.result:
        failure = {"error": {"message": _error(result)}} if result.is_error else {}
        given["tool_response"] = {"llmContent": result.text, "returnDisplay": result.text} | failure
    if hook.event == "Stop" and occasion.session:
        typed = (
            x for x in reversed(occasion.session.messages) if x.role == "user" and not x.origin
        )
        given["prompt"] = next((each.text for each in typed), "")
    if hook.event == "Stop":
        given["prompt_response"] = given.pop("last_assistant_message")
    return given | {"timestamp": timestamp()}


def _copilot(given: Input, hook: Hook, occasion: Occasion) -> Input:
    del given["hook_event_name"]
    if occasion.call:
        given["tool_args"] = json.dumps(given.pop("tool_input"), ensure_ascii=False)
    if (result := occasion.result) and result.is_error:
        given["error"] = _error(result)
    elif result:
        given["tool_result"] = {"resultType": "success", "textResultForLlm": result.text}
    given |= {"stop_reason": "end_turn"} if "Stop" in hook.event else {}
    given |= {"reason": "complete"} if hook.event == "SessionEnd" else {}
    given |= {"agent_name": given["agent_type"]} if "agent_type" in given else {}
    camel = {re.sub(r"_(.)", lambda x: x[1].upper(), key): value for key, value in given.items()}
    return camel | {"timestamp": int(time.time() * 1000)}


def _cursor(given: Input, hook: Hook, occasion: Occasion) -> Input:
    event, result, args = hook.native_event, occasion.result, given.get("tool_input", {})
    given |= {
        "conversation_id": given["session_id"],
        "generation_id": _turn_id(occasion),
        "model": _model(occasion),
        "workspace_roots": [given["cwd"]],
        "user_email": None,
    }
    if result and result.is_error:
        given |= {"error_message": _error(result), "failure_type": "error", "is_interrupt": False}
    elif result:
        output = json.dumps(_response(result), ensure_ascii=False)
        given |= {"tool_output": output, "duration": given.pop("duration_ms")}
    if "ShellExecution" in event:
        given |= {"command": args.get("command"), "sandbox": not args.get("outsideSandbox")}
        given |= {"output": result.text} if result else {}
    elif "MCPExecution" in event:
        given["tool_name"] = given["tool_name"].removeprefix("MCP:")
        given["tool_input"] = json.dumps(args, ensure_ascii=False)
        given |= {"result_json": given["tool_output"]} if result else {}
    elif event == "beforeReadFile" and result:
        given |= {"file_path": args.get("file_path"), "content": _lines(result), "attachments": []}
    elif event == "afterFileEdit":
        new = args.get("new_string", args.get("content"))
        edit = {"old_string": args.get("old_string", ""), "new_string": new}
        given |= {"file_path": args.get("file_path"), "edits": [edit]}
    elif event == "afterAgentResponse":
        given["text"] = given.pop("last_assistant_message")
    elif event == "beforeSubmitPrompt":
        given["attachments"] = []
    given |= {"status": "completed"} if "Stop" in hook.event else {}
    if "agent_type" in given:
        given |= {"subagent_type": given["agent_type"], "subagent_id": given["agent_id"]}
    return given


_DIALECTS = {
    "claude-code": _claude_code,
    "codex": _codex,
    "copilot": _copilot,
    "cursor": _cursor,
    "gemini": _gemini,
}


def timestamp(milliseconds: int | None = None) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000 if milliseconds else time.time(), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _response(result: ToolResult) -> object:
    """Return a result as the value that Claude Code's tool of that name would have."""
    match result.name, result.value:
        case "bash", {"stdout": stdout, "stderr": stderr, "timedOut": timed_out}:
            streams = {"stdout": stdout, "stderr": stderr, "exitCode": exit_code(result)}
            return streams | {"interrupted": timed_out, "isImage": False}
        case "write" | "edit", {"path": path}:
            return {"filePath": path, "success": True}
        case "read", {"path": path}:
            return {"type": "text", "file": {"filePath": path, "content": _lines(result)}}
        case str(name), _ if name.startswith("mcp__"):
            return [{"type": "text", "text": result.text}]
    return result.value


def _lines(result: ToolResult) -> str:
    """Return what `read` has read, without the lines' numbers."""
    value = result.value if isinstance(result.value, Mapping) else {}
    return "\n".join(value["lines"]) if "lines" in value else result.text


def _error(result: ToolResult) -> str:
    if result.error:
        return result.error.message
    return f"Exit code {exit_code(result)}\n{result.value['stdout']}{result.value['stderr']}"


def _turn_id(occasion: Occasion) -> str:
    root = occasion.session and occasion.session.root
    return f"{root.id}-{root.history.turns}" if root else str(occasion.facts.get("turn_id", ""))


def _model(occasion: Occasion) -> str:
    header = occasion.session and occasion.session.latest("request/header")
    return str(header["model"] if header else occasion.facts.get("model", ""))
