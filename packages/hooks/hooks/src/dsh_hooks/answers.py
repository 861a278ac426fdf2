"""Read what a hook has printed. The agents' fields do not clash, so one reader takes them all."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from dsh import cut_end
from dsh_hooks.config import Hook

Verdict = Literal["", "deny", "ask"]

MAX_TEXT = 20_000

BLOCKING_CODE = 2

# On these events, output that is not JSON is context for the model.
_TAKE_PLAIN_TEXT = ("SessionStart", "UserPromptSubmit", "UserPromptExpansion")
# There is no verdict that approves: `allow` says only that this hook has no objection.
_VERDICTS: dict[str, Verdict] = {"deny": "deny", "block": "deny", "ask": "ask"}


class Answer(NamedTuple):
    hook: Hook
    verdict: Verdict = ""
    reason: str = ""
    context: str = ""
    """Text for the model."""
    message: str = ""
    """Text for the user."""
    stop_reason: str | None = None
    """Not None if the whole turn is to end."""
    changed_input: Mapping[str, Any] | None = None
    changed_output: str | None = None

    @property
    def withholds(self) -> bool:
        """Whether it keeps a result from the model. Most hooks can only object to one."""
        return self.verdict == "deny" and self.hook.native_event in ("beforeReadFile", "AfterTool")


def parse(stdout: str) -> dict[str, Any] | None:
    try:
        document = json.loads(stdout) if stdout.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
    return document


def read_answer(hook: Hook, code: int, stdout: str, stderr: str) -> Answer:
    fields = parse(stdout) or {}
    specific = fields.get("hookSpecificOutput")
    specific = specific if isinstance(specific, dict) else {}
    fields |= specific

    def text(*keys: str) -> str:
        given = (fields.get(key) for key in keys)
        return _bounded(next((x for x in given if isinstance(x, str) and x.strip()), ""))

    said = {text(key).lower() for key in ("permissionDecision", "permission", "decision")}
    follow_up = text("followup_message")
    said |= {"deny"} if code == BLOCKING_CODE or follow_up else set()
    verdict: Verdict = next((ours for theirs, ours in _VERDICTS.items() if theirs in said), "")
    message = text("systemMessage", "user_message", "userMessage")
    reason = follow_up or text(
        "permissionDecisionReason", "reason", "agent_message", "agentMessage"
    )
    reason = reason or (_bounded(stderr) if code == BLOCKING_CODE else "")
    is_plain = code == 0 and hook.event in _TAKE_PLAIN_TEXT and parse(stdout) is None
    if hook.agent == "gemini" and code == 0 and parse(stdout) is None:  # it is for the user
        is_plain, message = False, _bounded(stdout)
    inputs = [fields.get(key) for key in ("updatedInput", "updated_input", "modifiedArgs")]
    outputs = ("updatedToolOutput", "updatedMCPToolOutput", "updated_mcp_tool_output")
    return Answer(
        hook,
        verdict,
        reason or (message if verdict else ""),  # a guard such as hookify's gives only a message
        _bounded(stdout) if is_plain else text("additionalContext", "additional_context"),
        message,
        text("stopReason") if fields.get("continue") is False else None,
        next((x for x in (*inputs, specific.get("tool_input")) if isinstance(x, dict)), None),
        next((as_text(fields[key]) for key in outputs if fields.get(key) is not None), None),
    )


def as_text(output: object) -> str:
    """Return a tool's output, in any agent's shape, as the text that the model reads."""
    match output:
        case str():
            return output
        case {"stdout": str(stdout), **rest}:
            return f"{stdout}\n{rest.get('stderr') or ''}".strip()
        case {"text": str(inner)} | {"content": inner} | {"file": inner} | {"llmContent": inner}:
            return as_text(inner)
        case [*blocks]:
            return "\n".join(map(as_text, blocks))
    return json.dumps(output, ensure_ascii=False)


def _bounded(text: str) -> str:
    text = text.strip().encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_TEXT else f"{cut_end(text[:MAX_TEXT])}\n[cut: it went on]"
