"""What the answers of all APIs share: blocks under way, and how the answer ended."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

from dsh import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    GenerateOptions,
    LlmFailure,
    ProviderData,
    ReasoningBlock,
    ReasoningDelta,
    TextBlock,
    TextDelta,
    ToolCallBlock,
    ToolCallDelta,
    Usage,
)
from dsh_llm_deepseek.failures import Failed, from_finish_reason, from_stream

# Other names for chat completions' finish reasons: Anthropic's, OpenAI's in the Responses API, and
# those of Together, Hugging Face and Mistral.
_FINISHES = {
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("model_length", "max_tokens", "max_output_tokens"), "length"),
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


class Draft:
    def __init__(self, index: int, kind: Literal["text", "reasoning", "tool-call"]) -> None:
        self.index, self.kind = index, kind
        self.id = self.name = ""
        self.parts: list[str] = []
        self.kept: ProviderData | None = None

    def add(self, arguments: str, id: str = "", name: str = "") -> ToolCallDelta:
        """Add a piece of a call."""
        self.id, self.name = self.id or id, self.name or name
        self.parts.append(arguments)
        return ToolCallDelta(self.index, self.id or None, self.name or None, arguments)

    def end(self) -> BlockEnd:
        text = "".join(self.parts)
        if self.kind == "tool-call":
            return BlockEnd(self.index, ToolCallBlock(self.id, self.name, text, self.kept))
        if self.kind == "reasoning":
            return BlockEnd(self.index, ReasoningBlock(text, self.kept))
        return BlockEnd(self.index, TextBlock(text))


class Answer(ABC):
    """Turns the events of one answer into dsh's chunks."""

    def __init__(self, request: GenerateOptions) -> None:
        self._request = request
        self.finish_reason = ""
        self.usage: Usage | None = None
        self._refusal = ""
        self._indexes = itertools.count()
        self._prose: Draft | None = None
        self._calls: list[Draft] = []

    def read(self, data: str) -> Iterator[Chunk]:
        """Yield the chunks of one event. Raises ValueError if it has the wrong shape."""
        event = json.loads(data)
        if "error" in (field(event, "object", str), event.get("type")) or event.get("error"):
            raise Failed(from_stream(data))
        return self._read(event)

    @abstractmethod
    def _read(self, event: dict[str, Any]) -> Iterator[Chunk]: ...

    def end(self) -> Iterator[Chunk]:
        """Close the blocks of a stream that is over."""
        yield from self._end_prose()
        if self.finish().kind == "tool-calls":
            yield from (call.end() for call in self._calls)

    def finish(self) -> Finish:
        if self._refusal or self.finish_reason == "refusal":
            refused = f"the model refused: {self._refusal}".removesuffix(": ")
            return Finish("error", LlmFailure("REFUSED", refused))
        if self.finish_reason == "length":
            return Finish("max-tokens")
        if self.finish_reason not in ("stop", "tool_calls"):
            return from_finish_reason(self.finish_reason)
        if self._calls:  # Ollama may say `stop` after a call
            return Finish("tool-calls")
        if self.finish_reason == "tool_calls":
            lost = "the server announced a tool call and sent none"
            return Finish("error", LlmFailure("BAD_RESPONSE", lost, retryable=True))
        return Finish("stop")

    def _finish_as(self, reason: str) -> None:
        self.finish_reason = self.finish_reason or _FINISHES.get(reason, reason)

    def _write(
        self, kind: Literal["text", "reasoning"], text: str, kept: ProviderData | None = None
    ) -> Iterator[Chunk]:
        if not text:
            return
        if self._prose is None or self._prose.kind != kind:
            yield from self._end_prose()
            self._prose = Draft(next(self._indexes), kind)
            self._prose.kept = kept
            yield BlockStart(self._prose.index, kind)
        self._prose.parts.append(text)
        yield (TextDelta if kind == "text" else ReasoningDelta)(self._prose.index, text)

    def _end_prose(self) -> Iterator[Chunk]:
        if self._prose:
            yield self._prose.end()
        self._prose = None

    def _end_with(self, kept: ProviderData | None) -> Iterator[Chunk]:
        """End the open block. `kept` goes on it if it is reasoning, or else on an empty one."""
        if self._prose and self._prose.kind == "reasoning":
            self._prose.kept, kept = kept, None
        yield from self._end_prose()
        if kept:
            yield BlockEnd(next(self._indexes), ReasoningBlock("", kept))

    def _start_call(self) -> Iterator[Chunk]:
        yield from self._end_prose()
        self._calls.append(Draft(next(self._indexes), "tool-call"))
        yield BlockStart(self._calls[-1].index, "tool-call")


def field(parent: Any, name: str, kind: type) -> Any:
    """Return a field's value. A null or missing field gives the empty value of its type."""
    if not isinstance(parent, dict):
        raise ValueError(f"what should hold {name!r} is not an object")
    value = parent.get(name)
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{name!r} is of type {type(value).__name__}")
    return value or kind()
