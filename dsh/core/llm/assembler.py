"""The one place where chunks become a message."""

from dsh.core.llm.chunks import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from dsh.core.llm.messages import Block, Message, ReasoningBlock, TextBlock, ToolCallBlock


class _Draft:
    def __init__(self, block_type: str) -> None:
        self.block_type = block_type
        self.parts: list[str] = []
        self.id = self.name = ""
        self.final: Block | None = None

    def block(self) -> Block:
        if self.final is not None:
            return self.final
        text = "".join(self.parts)
        if self.block_type == "tool-call":
            return ToolCallBlock(self.id, self.name, text)
        return ReasoningBlock(text) if self.block_type == "reasoning" else TextBlock(text)


class BlockAssembler:
    """Builds a message from chunks.

    `block-end` overrides the deltas of its block. Chunks after a block's end or after `finish` are
    ignored.
    """

    def __init__(self) -> None:
        self._drafts: dict[int, _Draft] = {}
        self.usage: Usage | None = None
        self.finish: Finish | None = None

    def push(self, chunk: Chunk) -> None:
        if self.finish is not None:
            return
        match chunk:
            case BlockStart():
                self._draft(chunk.index, chunk.block_type)
            case TextDelta():
                self._draft(chunk.index, "text").parts.append(chunk.text)
            case ReasoningDelta():
                self._draft(chunk.index, "reasoning").parts.append(chunk.text)
            case ToolCallDelta():
                draft = self._draft(chunk.index, "tool-call")
                draft.id = draft.id or chunk.id or ""
                draft.name = draft.name or chunk.name or ""
                draft.parts.append(chunk.arguments_delta)
            case BlockEnd():
                draft = self._draft(chunk.index, chunk.block.type)
                draft.final = draft.final or chunk.block
            case Usage():
                self.usage = chunk
            case Finish():
                self.finish = chunk

    def message(self) -> Message:
        return Message("assistant", tuple(self._drafts[i].block() for i in sorted(self._drafts)))

    def _draft(self, index: int, block_type: str) -> _Draft:
        if index not in self._drafts:
            self._drafts[index] = _Draft(block_type)
        return self._drafts[index]
