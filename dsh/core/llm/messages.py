"""Messages and their blocks, and their form in the log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal


@dataclass(frozen=True)
class TextBlock:
    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(frozen=True)
class ReasoningBlock:
    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str


@dataclass(frozen=True)
class ToolCallBlock:
    type: ClassVar[Literal["tool-call"]] = "tool-call"
    id: str
    name: str
    arguments: str
    """Raw JSON text, as the model wrote it."""


@dataclass(frozen=True)
class ToolResultBlock:
    type: ClassVar[Literal["tool-result"]] = "tool-result"
    call_id: str
    content: Sequence[TextBlock]
    is_error: bool = False


Block = TextBlock | ReasoningBlock | ToolCallBlock | ToolResultBlock
_BLOCKS: dict[str, Any] = {each.type: each for each in (TextBlock, ReasoningBlock, ToolCallBlock)}


@dataclass(frozen=True)
class Message:
    """A `tool` message holds one `ToolResultBlock`."""

    role: Literal["user", "assistant", "tool"]
    content: Sequence[Block]

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, TextBlock))


def to_json(value: Any) -> Any:
    """A block, a chunk or a sequence of them, as plain JSON."""
    if isinstance(value, (list, tuple)):
        return [to_json(each) for each in value]
    if not hasattr(value, "__dataclass_fields__"):
        return value
    tag = {"type": value.type} if hasattr(value, "type") else {}
    return tag | {name: to_json(each) for name, each in vars(value).items() if each is not None}


def blocks_from_json(content: Sequence[Mapping[str, Any]]) -> tuple[Any, ...]:
    return tuple(
        _BLOCKS[block["type"]](**{name: each for name, each in block.items() if name != "type"})
        for block in content
    )
