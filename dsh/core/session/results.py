"""The result of a tool call, which every call in a log has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dsh.core.frozen import freeze
from dsh.core.llm.messages import ImageBlock, TextBlock, to_json


@dataclass(frozen=True)
class ToolFailure:
    code: str
    message: str


@dataclass(frozen=True)
class ToolResult:
    """A call's outcome. Change it with `dataclasses.replace`.

    If a `tools/post-execute` listener changes only `value` or `error`, dsh renders `content` again.
    """

    call_id: str
    name: str
    content: Sequence[TextBlock | ImageBlock]
    value: Any = None
    error: ToolFailure | None = None

    @classmethod
    def failed(cls, call_id: str, name: str, code: str, message: str) -> ToolResult:
        content = (TextBlock(f"Error ({code}): {message}"),)
        return cls(call_id, name, content, error=ToolFailure(code, message))

    @property
    def is_error(self) -> bool:
        return self.error is not None

    @property
    def text(self) -> str:
        """What the model reads."""
        return "".join(block.text for block in self.content if isinstance(block, TextBlock))

    def rewritten(self, rewrite: Callable[[Any], Any]) -> ToolResult:
        """Return a copy with `rewrite`, from JSON to JSON, applied to the tool's output."""
        texts = [block.text for block in self.content]
        texts, value, message = rewrite([texts, self.value, self.error and self.error.message])
        error = self.error and ToolFailure(self.error.code, message)
        pairs = zip(self.content, texts, strict=True)
        content = tuple(TextBlock(new) if isinstance(old, TextBlock) else old for old, new in pairs)
        return ToolResult(self.call_id, self.name, content, freeze(value), error)

    def event_data(self) -> dict[str, Any]:
        outcome = {"error": to_json(self.error)} if self.error else {"value": self.value}
        return {
            "call_id": self.call_id,
            "name": self.name,
            "is_error": self.is_error,
            "content": to_json(self.content),
            **outcome,
        }
