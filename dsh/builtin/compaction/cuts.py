"""Cut the middle out of texts and messages. Sizes are in the meter's unit, about a byte."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

from dsh import (
    Block,
    Context,
    DshError,
    ImageBlock,
    Message,
    Session,
    TextBlock,
    ToolResultBlock,
    cut_end,
    cut_start,
    redact,
)
from dsh.builtin.compaction.meter import IMAGE_WEIGHT, weigh

SMALLEST = 300
"""The smallest useful size. Below it, little is left but the note about the cut."""

_AGAIN = "if you need it, ask for a smaller part"
_AT_SOURCE = "if you need it, read it from its source, in parts"
_NO_IMAGE = "\n[an image is left out here, to fit the context window]"


def cut_text(text: str, size: int, advice: str = _AGAIN) -> str:
    if len(data := text.encode()) <= size:
        return text
    note = f"\n[the middle of {len(data):,} bytes is cut to fit the context window; {advice}]\n"
    third = max(size - len(note.encode()), 0) // 3
    start, end = data[: 2 * third], data[len(data) - third :]
    return cut_end(start.decode(errors="ignore")) + note + cut_start(end.decode(errors="ignore"))


def cut_message(message: Message, size: int, advice: str = _AT_SOURCE) -> Message:
    """Cut a tool result, or a user's message with `advice` in its note.

    The model's own messages stay whole, since a provider may have signed them.
    """
    if message.role == "assistant" or weigh([message]) <= size:
        return message
    if isinstance(result := message.content[0], ToolResultBlock):
        size -= weigh([Message("tool", (replace(result, content=()),))])
        result = replace(result, content=_cut_blocks(result.content, size, _AGAIN))
        return replace(message, content=(result,))
    size -= weigh([Message("user", ())])
    return replace(message, content=_cut_blocks(message.content, size, advice))


def _cut_blocks(
    blocks: Sequence[Block], size: int, advice: str
) -> tuple[TextBlock | ImageBlock, ...]:
    text = "".join(block.text for block in blocks if isinstance(block, TextBlock))
    images = [block for block in blocks if isinstance(block, ImageBlock)]
    kept = images[: (size - min(len(text.encode()) + SMALLEST, size // 2)) // IMAGE_WEIGHT]
    text += _NO_IMAGE * (len(kept) < len(images))
    return (TextBlock(cut_text(text, size - len(kept) * IMAGE_WEIGHT, advice)), *kept)


def set_aside(ctx: Context, session: Session, text: str) -> str:
    """Save a text, before it is cut, where the tools can read it. Return advice for the note."""
    try:
        descriptor, path = tempfile.mkstemp(".txt", "whole-", ctx.permissions.temp(session))
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(redact(text))
    except (OSError, DshError):
        return "tell the user if you need it"
    return f"all of it is in {path}, to search or to read in parts"


def fair_share(sizes: Sequence[int], total: int) -> int:
    """Return the largest cap on `sizes` that keeps their sum within `total`."""
    for index, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - index) > total:
            return total // (len(sizes) - index)
        total -= size
    return max(sizes, default=SMALLEST)
