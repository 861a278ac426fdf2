"""Keep one result from filling the log, the memory or a model's window."""

from typing import Any

from dsh.core.llm.messages import TextBlock
from dsh.core.redaction import cut_end
from dsh.core.tools.calls import ToolFailure, ToolResult

MAX_CHARS = 500_000


def bounded(result: ToolResult) -> ToolResult:
    """A value that is too large gives way to the text that the model reads."""
    content, value, error = result.content, result.value, result.error
    if sum(len(block.text) for block in content) > MAX_CHARS:
        content = (TextBlock(_cut(result.text)),)
    if error and len(error.message) > MAX_CHARS:
        error = ToolFailure(error.code, _cut(error.message))
    if _exceeds(value, 2 * MAX_CHARS):
        value = "".join(block.text for block in content)
    return ToolResult(result.call_id, result.name, content, value, error)


def _cut(text: str) -> str:
    kept = cut_end(text[:MAX_CHARS])
    return f"{kept}\n[output cut: the first {len(kept):,} of {len(text):,} characters are shown]"


def _exceeds(value: Any, limit: int) -> bool:
    """Whether it has more characters and items than `limit`. Stops as soon as it knows."""
    pending = [value]
    for each in pending:
        limit -= len(each) if isinstance(each, str | list | dict) else 0
        if limit < 0:
            return True
        if isinstance(each, list | dict):
            pending += [*each, *each.values()] if isinstance(each, dict) else each
    return False
