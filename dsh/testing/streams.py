"""Check an adapter's stream against the chunk contract."""

from collections.abc import Sequence

from dsh.core.llm.assembler import BlockAssembler
from dsh.core.llm.chunks import BlockEnd, BlockStart, Chunk, Finish, Usage
from dsh.core.llm.contract import chunk_problem
from dsh.core.llm.messages import ToolCallBlock


def check_stream(chunks: Sequence[Chunk]) -> BlockAssembler:
    """Assert the contract, and return the assembler: see `.message()`, `.usage` and `.finish`.

    This is stricter than the loop, which ignores stray chunks rather than fail a user's turn.
    """
    assembler = BlockAssembler()
    open_blocks: dict[int, str] = {}
    ended: set[int] = set()
    for number, chunk in enumerate(chunks):
        problem = chunk_problem(chunk) or _out_of_place(chunk, assembler, open_blocks, ended)
        if problem:
            raise AssertionError(f"chunk {number}: {problem}")
        assembler.push(chunk)
    if assembler.finish is None:
        raise AssertionError("the stream has no finish")
    return assembler


def _out_of_place(
    chunk: Chunk, so_far: BlockAssembler, open_blocks: dict[int, str], ended: set[int]
) -> str | None:
    if so_far.finish:
        return f"{chunk.type} comes after finish"
    if isinstance(chunk, Usage):
        return "usage comes twice" if so_far.usage else None
    if isinstance(chunk, Finish):
        if chunk.kind == "error" and chunk.failure is None:
            return "an error finish needs an LlmFailure"
        if open_blocks and chunk.kind in ("stop", "tool-calls"):
            return f"block {min(open_blocks)} has no block-end"
        calls = any(isinstance(block, ToolCallBlock) for block in so_far.message().content)
        if chunk.kind == "tool-calls" and not calls:
            return "finish says tool-calls, but there is no call"
        return None
    if chunk.index in ended:
        return f"{chunk.type} comes after the block-end of block {chunk.index}"
    if isinstance(chunk, BlockStart):
        if chunk.index in open_blocks:
            return f"block {chunk.index} starts twice"
        open_blocks[chunk.index] = chunk.block_type
        return None
    kind = chunk.block.type if isinstance(chunk, BlockEnd) else chunk.type.removesuffix("-delta")
    if open_blocks.setdefault(chunk.index, kind) != kind:
        return f"block {chunk.index} is {open_blocks[chunk.index]}, but this is {kind}"
    if isinstance(chunk, BlockEnd):
        del open_blocks[chunk.index]
        ended.add(chunk.index)
    return None
