"""The state that a session's events produce: the model's messages, and any open turn or call."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

from dsh.core.errors import DshError
from dsh.core.llm.messages import (
    ImageBlock,
    Message,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
    blocks_from_json,
    has_image,
    messages_from_json,
)

_BLOCKS = {
    "user": (TextBlock, ImageBlock),
    "assistant": (TextBlock, ReasoningBlock, ToolCallBlock),
    "tool": (ToolResultBlock,),
}


class Prefix(Sequence[Message]):
    """A view of the messages so far. It copies nothing, so a long history does not slow a step."""

    def __init__(self, messages: list[Message], may_have_images: bool) -> None:
        self._messages, self._length = messages, len(messages)
        self.may_have_images = may_have_images

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return repr(list(self))

    def __iter__(self) -> Iterator[Message]:
        return itertools.islice(self._messages, self._length)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self._messages[each] for each in range(self._length)[index]]
        return self._messages[range(self._length)[index]]


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.turns = self.steps = self.denied = 0
        self.answers = self.replacements = 0
        """How many `assistant/message` and `session/replace` events there have been."""
        self.has_had_images = False
        self.latest: dict[str, Mapping[str, Any]] = {}
        self.in_turn = self.in_step = False
        self.unanswered: dict[str, ToolCallBlock] = {}
        self.started: set[str] = set()

    def apply(self, kind: str, data: Mapping[str, Any]) -> None:
        """Update the state with one event."""
        match kind:
            case "turn/start":
                self.in_turn, self.turns, self.steps = True, self.turns + 1, 0
                self.denied = 0
            case "turn/end":
                self.in_turn = False
            case "step/start":
                self.in_step, self.steps = True, self.steps + 1
            case "step/end":
                self.in_step = False
            case "user/message":
                self._add(Message("user", blocks_from_json(data["content"]), data.get("origin")))
            case "assistant/message":
                blocks = blocks_from_json(data["content"])
                self._add(Message("assistant", blocks))
                self.answers += 1
                self.unanswered = {x.id: x for x in blocks if isinstance(x, ToolCallBlock)}
            case "tool/call":
                self.started.add(data["call_id"])
            case "tool/result":
                call_id, content = data["call_id"], blocks_from_json(data["content"])
                result = ToolResultBlock(call_id, content, data["is_error"])
                self._add(Message("tool", (result,)))
                self.unanswered.pop(call_id, None)
                self.started.discard(call_id)
            case "session/replace":
                new, start, end = messages_from_json(data["messages"]), data["start"], data["end"]
                check_replacement(self.messages, start, end, new, set(self.unanswered))
                # A new list, since earlier requests still look at the old one.
                self.messages = [*self.messages[:start], *new, *self.messages[end:]]
                self.has_had_images |= any(has_image(message.content) for message in new)
                self.replacements += 1
        if kind in ("tool/result", "inner/result") and data.get("is_error"):
            self.denied += data.get("error", {}).get("code") == "DENIED"
        self.latest[kind] = data

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.has_had_images |= has_image(message.content)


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
