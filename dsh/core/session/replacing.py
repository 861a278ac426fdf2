"""Whether a span of a conversation can be swapped for other messages."""

from collections.abc import Sequence

from dsh.core.errors import DshError
from dsh.core.llm.messages import (
    ImageBlock,
    Message,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
)

_BLOCKS = {
    "user": (TextBlock, ImageBlock),
    "assistant": (TextBlock, ReasoningBlock, ToolCallBlock),
    "tool": (ToolResultBlock,),
}


def check_replacement(
    messages: Sequence[Message], start: int, end: int, new: Sequence[Message], waiting: set[str]
) -> None:
    """Raise unless `new` can replace `messages[start:end]`.

    `waiting` are the ids of the open step's calls that have no result yet.
    """
    if not (type(start) is type(end) is int and 0 <= start <= end <= len(messages)):
        raise DshError(f"{start}:{end} is not a span of the session's {len(messages)} messages")
    for message in new:
        allowed = _BLOCKS.get(message.role, ()) if isinstance(message, Message) else ()
        if not allowed or not all(isinstance(block, allowed) for block in message.content):
            raise DshError("session.replace takes a list of Message, with the blocks of each role")
        if message.role == "tool" and len(message.content) != 1:
            raise DshError("a `tool` message holds one ToolResultBlock")
    if _unanswered([*messages[:start], *new, *messages[end:]]) != waiting:
        raise DshError(
            f"replacing {start}:{end} would part a tool call from its result",
            "take an `assistant` message together with all the `tool` messages after it",
        )


def _unanswered(messages: Sequence[Message]) -> set[str] | None:
    """Return the last calls that lack a result, or None if an earlier message is unpaired."""
    calls: set[str] = set()
    for message in messages:
        results = {x.call_id for x in message.content if isinstance(x, ToolResultBlock)}
        if not results <= calls or (calls and not results):
            return None
        calls = (calls - results) | {x.id for x in message.content if isinstance(x, ToolCallBlock)}
    return calls
