"""A call, the decisions that a policy can make about it, and its result."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsh.core.errors import DshError
from dsh.core.frozen import freeze
from dsh.core.llm.messages import TextBlock, to_json

if TYPE_CHECKING:
    from dsh.core.session.log import Session


class ToolError(DshError):
    """Raise this from `execute` to give the model an error that it can act on."""

    def __init__(self, message: str, code: str = "TOOL_ERROR") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    args: Mapping[str, Any]
    workspace: Path
    session: Session | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set on a time-out or an interrupt. A sync tool cannot be stopped, so it watches this."""


@dataclass(frozen=True)
class Allow:
    pass


@dataclass(frozen=True)
class Deny:
    reason: str


@dataclass(frozen=True)
class Ask:
    reason: str


Decision = Allow | Deny | Ask


@dataclass(frozen=True)
class ToolFailure:
    code: str
    message: str


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    content: Sequence[TextBlock]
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
        return "".join(block.text for block in self.content)

    def rewritten(self, rewrite: Callable[[Any], Any]) -> ToolResult:
        """With `rewrite`, a function from JSON to JSON, applied to all that came from the tool."""
        texts = [block.text for block in self.content]
        texts, value, message = rewrite([texts, self.value, self.error and self.error.message])
        error = self.error and ToolFailure(self.error.code, message)
        content = tuple(map(TextBlock, texts))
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
