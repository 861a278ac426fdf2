"""Send a conversation without the images or signatures that a server refuses.

They stay in the history, so one bad image or stale signature would fail the rest of the session.
Claude's signatures go stale whenever what precedes them changes, as in a compaction.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dsh import (
    Block,
    GenerateOptions,
    ImageBlock,
    LlmFailure,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
)

_ABOUT_IMAGES = r"(?i)(?<![a-z])(images?|multimodal|vision)(?![a-z])"
_ABOUT_SIGNATURES = (
    r"(?i)signature|encrypted[_ ]content|thinking.{0,60}cannot be modified"
    r"|provided without its required"
)


def blamed(failure: LlmFailure, request: GenerateOptions) -> list[Block]:
    """Return all the images, or all the signed blocks, if the refusal speaks of such a block."""
    said = failure.message.partition("(HTTP")[2].replace(request.model, "")
    is_ollamas = failure.code == "SERVER" and "image input" in said
    if not (failure.code in ("INVALID_REQUEST", "NOT_FOUND") or is_ollamas):
        return []
    blocks = [block for each in request.messages for block in _blocks(each.content)]
    if re.search(_ABOUT_IMAGES, said) and any(isinstance(x, ImageBlock) for x in blocks):
        return [block for block in blocks if isinstance(block, ImageBlock)]
    return list(filter(_is_signed, blocks)) if re.search(_ABOUT_SIGNATURES, said) else []


def without(
    request: GenerateOptions, hashes: Collection[int], images: bool = False
) -> GenerateOptions:
    """Leave out the images and signatures of the blocks with these hashes, or also all `images`."""
    if not (hashes or images):
        return request

    def is_unfit(block: Block) -> bool:
        if isinstance(block, ImageBlock):
            return images or hash(block) in hashes
        return _is_signed(block) and hash(block) in hashes

    messages = [
        replace(each, content=_plain(each.content, is_unfit))
        if any(map(is_unfit, _blocks(each.content)))
        else each
        for each in request.messages
    ]
    return replace(request, messages=messages)


def _blocks(content: Sequence[Block]) -> Iterator[Block]:
    for block in content:
        yield from block.content if isinstance(block, ToolResultBlock) else [block]


def _is_signed(block: Block) -> bool:
    return isinstance(block, ReasoningBlock | ToolCallBlock) and block.provider_data is not None


def _plain(content: Sequence[Block], is_unfit: Callable[[Block], bool]) -> tuple[Any, ...]:
    """Put a note in the place of each unfit image, and take the signature off any other block."""

    def plain(block: Block) -> Block:
        match block:
            case ToolResultBlock():
                return replace(block, content=_plain(block.content, is_unfit))
            case ImageBlock() if is_unfit(block):
                return TextBlock(f"\n{block.text}")
            case ReasoningBlock() | ToolCallBlock() if is_unfit(block):
                return replace(block, provider_data=None)
        return block

    return tuple(map(plain, content))
