"""Keep one result from filling the log, the memory or a model's window."""

from typing import Any

from dsh.core.frozen import freeze
from dsh.core.llm.messages import ImageBlock, TextBlock
from dsh.core.redaction import cut_end
from dsh.core.session.results import ToolFailure, ToolResult

MAX_CHARS, MAX_IMAGES = 500_000, 8


def bounded(result: ToolResult) -> ToolResult:
    """Cut a result to size. A value that is too large is replaced by the text for the model."""
    content, value, error = result.content, result.value, result.error
    if images := [block for block in content if isinstance(block, ImageBlock)]:
        value = freeze(_without({image.data for image in images}, value))
    if len(text := result.text) > MAX_CHARS or len(images) > MAX_IMAGES:
        text = _cut(text) if len(text) > MAX_CHARS else text
        text += f"\n[output cut: the first {MAX_IMAGES} images]" * (len(images) > MAX_IMAGES)
        content = (TextBlock(text), *images[:MAX_IMAGES])
    if error and len(error.message) > MAX_CHARS:
        error = ToolFailure(error.code, _cut(error.message))
    if _exceeds(value, 2 * MAX_CHARS):
        value = text
    return ToolResult(result.call_id, result.name, content, value, error)


def _without(images: set[str], value: Any) -> Any:
    """Blank the images in a value. The content holds them, so the log would have them twice."""
    if isinstance(value, dict):
        return {key: _without(images, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without(images, each) for each in value]
    return "" if isinstance(value, str) and value in images else value


def _cut(text: str) -> str:
    kept = cut_end(text[:MAX_CHARS])
    return f"{kept}\n[output cut: the first {len(kept):,} of {len(text):,} characters are shown]"


def _exceeds(value: Any, limit: int) -> bool:
    """Whether a value has more than `limit` characters and items. Stops as soon as it knows."""
    pending = [value]
    for each in pending:
        limit -= len(each) if isinstance(each, str | list | dict) else 0
        if limit < 0:
            return True
        if isinstance(each, list | dict):
            pending += [*each, *each.values()] if isinstance(each, dict) else each
    return False
