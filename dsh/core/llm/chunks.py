"""The seven chunks of a model's stream."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from dsh.core.llm.messages import ReasoningBlock, TextBlock, ToolCallBlock

FinishKind = Literal["stop", "tool-calls", "max-tokens", "aborted", "error"]


@dataclass(frozen=True)
class LlmFailure:
    code: str
    message: str
    retryable: bool = False
    retry_after: float | None = None
    """Seconds that the server asked the client to wait."""
    hint: str | None = None
    context_window: int | None = None
    """For `CONTEXT_OVERFLOW`: the window's size in tokens, if the server named it."""


@dataclass(frozen=True)
class BlockStart:
    type: ClassVar[Literal["block-start"]] = "block-start"
    index: int
    block_type: Literal["text", "reasoning", "tool-call"]


@dataclass(frozen=True)
class TextDelta:
    type: ClassVar[Literal["text-delta"]] = "text-delta"
    index: int
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    type: ClassVar[Literal["reasoning-delta"]] = "reasoning-delta"
    index: int
    text: str


@dataclass(frozen=True)
class ToolCallDelta:
    type: ClassVar[Literal["tool-call-delta"]] = "tool-call-delta"
    index: int
    id: str | None
    name: str | None
    arguments_delta: str


@dataclass(frozen=True)
class BlockEnd:
    type: ClassVar[Literal["block-end"]] = "block-end"
    index: int
    block: TextBlock | ReasoningBlock | ToolCallBlock


@dataclass(frozen=True)
class Usage:
    type: ClassVar[Literal["usage"]] = "usage"
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    """How many of `input_tokens` the provider's cache served."""


@dataclass(frozen=True)
class Finish:
    type: ClassVar[Literal["finish"]] = "finish"
    kind: FinishKind
    failure: LlmFailure | None = None


Chunk = BlockStart | TextDelta | ReasoningDelta | ToolCallDelta | BlockEnd | Usage | Finish
