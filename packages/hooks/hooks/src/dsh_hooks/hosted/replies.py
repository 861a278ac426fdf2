"""Write what the hooks have decided in a host's own output. None of it approves a call. Pure."""

from dataclasses import dataclass
from typing import Any

from dsh_hooks.hosted.request import Host

Fields = dict[str, Any]

_TAKE_CONTEXT = ("SessionStart", "SubagentStart", "UserPrompt", "PreToolUse", "PostToolUse")
_CAN_BLOCK = ("UserPromptSubmit", "UserPromptExpansion", "Stop", "SubagentStop")
_CURSOR_ASKS = ("beforeShellExecution", "beforeMCPExecution")


@dataclass
class Reply:
    denial: str = ""
    """Why a call, a message or a stop is refused, or a result is withheld."""
    question: str = ""
    context: str = ""
    message: str = ""
    ending: str = ""
    """Why the whole turn is to end."""
    input: Fields | None = None
    output: str | None = None


def written_for(host: Host, reply: Reply, response: Any) -> Fields:
    """`response` is the result of the call, if there has been one, as the host gave it."""
    if host.kind == "PreToolUse":
        reply.denial = reply.denial or reply.ending
        can_ask = host.agent == "claude-code" or host.event in _CURSOR_ASKS
        if reply.question and not (reply.denial or can_ask):  # the host would just run the call
            reply.denial = f"{reply.question}. This agent cannot ask for a hook, so it is denied"
        reply.input = None if reply.denial else reply.input
    elif "Stop" in host.kind and reply.ending:
        reply.denial = ""
    write = {"cursor": _cursor, "gemini": _gemini}.get(host.agent, _claude_code)
    return _without_blanks(write(host, reply, response))


def _claude_code(host: Host, reply: Reply, response: Any) -> Fields:
    """Codex has the same fields, but ignores the whole of a reply with one that it lacks."""
    fields, own = _common(host, reply), Fields()
    is_codex = host.agent == "codex"
    if host.kind == "PreToolUse":
        verdict = "deny" if reply.denial else "ask" if reply.question else None
        own = {"permissionDecision": verdict, "updatedInput": reply.input}
        own["permissionDecisionReason"] = reply.denial or reply.question
        if is_codex:
            fields |= {"continue": None, "stopReason": None}
            # It takes a changed input only with this word, and still asks what it would have asked.
            own["permissionDecision"] = "allow" if reply.input is not None else verdict
    elif reply.output is not None and is_codex:
        fields |= {"decision": "block", "reason": reply.output or "(empty)"}
    elif reply.output is not None and host.kind == "PostToolUse":
        own["updatedToolOutput"] = _with_text(response, reply.output)
    elif reply.denial and (host.kind in _CAN_BLOCK or (host.kind == "PreCompact" and not is_codex)):
        fields |= {"decision": "block", "reason": reply.denial}
    return fields | _specific(host, reply, own)


def _gemini(host: Host, reply: Reply, response: Any) -> Fields:
    fields = _common(host, reply)
    if reply.output is not None:  # the reason for denying a result takes its place
        fields |= {"decision": "deny", "reason": reply.output or "(empty)"}
    elif reply.denial and host.kind in ("PreToolUse", *_CAN_BLOCK):
        fields |= {"decision": "deny", "reason": reply.denial}
    return fields | _specific(host, reply, {"tool_input": reply.input})


def _cursor(host: Host, reply: Reply, response: Any) -> Fields:
    if "Stop" in host.kind:
        return {"followup_message": reply.denial}
    if host.kind == "UserPromptSubmit" and (reason := reply.denial or reply.ending):
        return {"continue": False, "user_message": reason}
    is_gate = host.kind in ("PreToolUse", "SubagentStart") or host.event == "beforeReadFile"
    if is_gate and (reason := reply.denial or reply.question):
        verdict = "deny" if reply.denial else "ask"
        return {"permission": verdict, "user_message": reason, "agent_message": reason}
    output = None if reply.output is None else _with_text(response, reply.output)
    changes = {"updated_input": reply.input, "updated_mcp_tool_output": output}
    return {"additional_context": reply.context, **changes}


def _common(host: Host, reply: Reply) -> Fields:
    ending = {"continue": False, "stopReason": reply.ending} if reply.ending else {}
    is_advice = host.kind in ("SessionStart", "SubagentStart", "PostCompact", "SessionEnd")
    told = filter(None, [reply.message, reply.denial * is_advice])
    return {"systemMessage": "\n".join(told), **ending}


def _specific(host: Host, reply: Reply, own: Fields) -> Fields:
    context = reply.context if host.kind.startswith(_TAKE_CONTEXT) else ""
    own = _without_blanks({**own, "additionalContext": context})
    return {"hookSpecificOutput": {"hookEventName": host.event, **own}} if own else {}


def _with_text(response: Any, text: str) -> Any:
    """Put `text` in the place of a result's own. A host ignores a result of another shape."""
    match response:
        case {"stdout": _}:
            return {**response, "stdout": text, "stderr": ""}
        case {"file": dict(file)}:
            return {**response, "file": {**file, "content": text}}
        case {"content": content}:
            kept = {key: each for key, each in response.items() if key != "structuredContent"}
            return {**kept, "content": _with_text(content, text)}
        case list():
            return [{"type": "text", "text": text}]
    return text


def _without_blanks(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value not in (None, "")}
