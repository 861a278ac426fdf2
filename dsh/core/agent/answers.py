"""Prepare a model's answer for the history."""

import dataclasses

from dsh.core.llm.chunks import Finish
from dsh.core.llm.messages import Block, Message, TextBlock, ToolCallBlock

CUT = "\n\n[cut: the user interrupted this answer here]"


def is_empty(message: Message) -> bool:
    return not message.text.strip() and all(each.type != "tool-call" for each in message.content)


def for_history(message: Message, finish: Finish) -> Message:
    """Drop the calls of an answer that hit the token limit, and give other calls unique ids."""
    blocks: list[Block] = []
    taken = {""}
    for block in message.content:
        if isinstance(block, ToolCallBlock):
            if finish.kind == "max-tokens":
                continue
            while block.id in taken:
                block = dataclasses.replace(block, id=f"{block.id or 'call'}_{len(taken)}")
            taken.add(block.id)
        blocks.append(block)
    return Message("assistant", tuple(blocks))


def cut_short(message: Message) -> Message | None:
    """Mark an answer as interrupted, and drop its calls, which will never run."""
    if not message.text.strip():
        return None
    kept = (block for block in message.content if not isinstance(block, ToolCallBlock))
    return Message("assistant", (*kept, TextBlock(CUT)))
