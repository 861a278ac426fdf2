"""Check that a single chunk is well formed. An adapter may be anyone's code."""

from typing import get_args

from dsh.core.llm.chunks import (
    BlockEnd,
    BlockStart,
    Finish,
    FinishKind,
    LlmFailure,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from dsh.core.llm.messages import ProviderData, ReasoningBlock, TextBlock, ToolCallBlock


def chunk_problem(chunk: object) -> str | None:
    match chunk:
        case (
            BlockStart(int(), "text" | "reasoning" | "tool-call")
            | TextDelta(int(), str())
            | ReasoningDelta(int(), str())
            | ToolCallDelta(int(), str() | None, str() | None, str())
            | BlockEnd(int(), TextBlock(str()))
            | BlockEnd(int(), ReasoningBlock(str(), None | ProviderData(str(), str())))
            | BlockEnd(int(), ToolCallBlock(str(), str(), str(), None | ProviderData(str(), str())))
            | Usage(int(), int(), int())
        ):
            return None
        case Finish(kind, None | LlmFailure(str(), str())) if kind in get_args(FinishKind):
            return None
    return f"{repr(chunk)[:200]} is not one of the seven chunks, with fields of the right types"


def chunk_size(chunk: object) -> int:
    """Count the characters in a well-formed chunk."""
    fields = vars(chunk.block if isinstance(chunk, BlockEnd) else chunk)
    values = (x.data if isinstance(x, ProviderData) else x for x in fields.values())
    return sum(len(value) for value in values if isinstance(value, str))
