"""Estimate the size of a session's next request, with no tokenizer.

A text's weight is its size in bytes. Tokens per byte are learnt from each answer's usage.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dsh import Agent, Block, ImageBlock, Message, ToolCallBlock, ToolResultBlock, Tools

FULL = 0.8
"""The share of a window at which it is compacted."""
IMAGE_WEIGHT = 5000
FRAME_WEIGHT = 20
"""The weight that a chat template adds around a message or a call."""

_USUAL_RATE = 1 / 3.5
# Every tokenizer's rate lies between these. A usage outside them counts something else, such as
# only the uncached tokens.
_LOWEST_RATE, _HIGHEST_RATE = 0.125, 1.0
_USUAL_HEADER = 10_000  # the prompt and the tools are not logged until the first request


def weigh(messages: Iterable[Message]) -> int:
    return sum(FRAME_WEIGHT + sum(map(_weigh_block, each.content)) for each in messages)


def weigh_tools(schemas: Sequence[Mapping[str, Any]]) -> int:
    return len(json.dumps(schemas))


def weigh_header(header: Mapping[str, Any]) -> int:
    return len(header["system"].encode()) + weigh_tools(header["tools"])


def _weigh_block(block: Block) -> int:
    if isinstance(block, ToolResultBlock):
        return len(block.call_id) + sum(map(_weigh_block, block.content))
    if isinstance(block, ToolCallBlock):
        return FRAME_WEIGHT + len(f"{block.id}{block.name}{block.arguments}".encode())
    return IMAGE_WEIGHT if isinstance(block, ImageBlock) else len(block.text.encode())


class Meter:
    """One session's estimate. Each message is weighed once, so a step's cost does not grow."""

    def __init__(self) -> None:
        self.rate = _USUAL_RATE
        """Tokens per byte."""
        self.header = _USUAL_HEADER
        """The weight of the system prompt and the tools."""
        self.header_rate = _USUAL_RATE
        """The rate used to cut the prompt and the tools.

        It changes only when the window is full, since each change to them spoils the provider's
        cache.
        """
        self.tools: tuple[Tools, Tools] | None = None
        """If some tools do not fit: all of the agent's tools, and the subset that it gets."""
        self.set_aside: dict[str, str] = {}
        """For each part of the prompt that was cut, a note on where to read it in full."""
        self.is_compacting = False
        self.answered = 0
        """The tokens of the largest request that this model has answered."""
        self.task: Message | None = None
        """The user's message that began the latest turn."""
        self.wait_until = 0
        """After a compaction that gained nothing: the tokens at which another is worth trying."""
        self._history = self._counted = 0
        self._model: tuple[str, str] | None = None
        self._header: Mapping[str, Any] | None = None
        self._replacement: Mapping[str, Any] | None = None

    @property
    def weight(self) -> int:
        return self.header + self._history

    @property
    def tokens(self) -> int:
        return round(self.weight * self.rate)

    def catch_up(self, agent: Agent) -> None:
        session = agent.session
        if (header := session.latest("request/header")) and header is not self._header:
            self._header = header
            self.header = weigh_header(header)
        replacement = session.latest("session/replace")
        if replaced := replacement is not self._replacement:
            self._replacement, self._history, self._counted = replacement, 0, 0
            self.wait_until = 0
        asked = None
        for message in session.messages[self._counted :]:
            asked = self.weight if message.role == "assistant" else asked
            self._history += weigh([message])
            self._counted += 1
        if asked and not replaced:  # after a replacement, the usage may be the old history's
            usage = (session.latest("assistant/message") or {}).get("usage", {})
            if _LOWEST_RATE <= (rate := usage.get("input_tokens", 0) / asked) <= _HIGHEST_RATE:
                self.rate = rate
            self.answered = max(self.answered, round(asked * self.rate))
        if agent.model[:2] != self._model:
            self._model, self.answered, self.header_rate = agent.model[:2], 0, _USUAL_RATE

    def did_not_fit(self, weight: int, window: int) -> None:
        """Raise the rate after an overflow that the estimate missed.

        Either the text is denser than estimated, or the server reserves part of the window for the
        answer.
        """
        self.rate = min(max(self.rate, window / weight), _HIGHEST_RATE)
