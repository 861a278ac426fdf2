"""Turn the events of a chat completion, in any server's spelling, into dsh's chunks."""

import itertools
import json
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
from dsh_llm_deepseek.failures import MAX_MESSAGE_LENGTH, Failed, from_finish_reason, from_stream
from dsh_llm_deepseek.provider_data import MessageFields, keep
from dsh_llm_deepseek.request import is_json_object

# Other names for finish reasons, from Together, Hugging Face, Mistral and gateways to Anthropic.
_FINISHES = {
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("model_length", "max_tokens"), "length"),
    "tool_use": "tool_calls",
}


class _Draft:
    def __init__(self, index: int, kind: Literal["text", "reasoning", "tool-call"]) -> None:
        self.index, self.kind = index, kind
        self.id = self.name = ""
        self.parts: list[str] = []
        self.kept: ProviderData | None = None

    def end(self) -> BlockEnd:
        text = "".join(self.parts)
        if self.kind == "tool-call":
            return BlockEnd(self.index, ToolCallBlock(self.id, self.name, text, self.kept))
        if self.kind == "reasoning":
            return BlockEnd(self.index, ReasoningBlock(text, self.kept))
        return BlockEnd(self.index, TextBlock(text))


class Answer:
    def __init__(self, request: GenerateOptions) -> None:
        self._request, self._fields = request, MessageFields()
        self.finish_reason = ""
        self.usage: Usage | None = None
        self._refusal = ""
        self._indexes = itertools.count()
        self._prose: _Draft | None = None
        self._calls: list[_Draft] = []
        self._slots: dict[int | None, _Draft] = {}

    def read(self, data: str) -> Iterator[Chunk]:
        """Yield the chunks of one event. Raises ValueError if it has the wrong shape."""
        event = json.loads(data)
        if _field(event, "object", str) == "error" or event.get("error"):
            raise Failed(from_stream(data))
        if usage := _field(event, "usage", dict):
            details = _field(usage, "prompt_tokens_details", dict)
            self.usage = Usage(
                _field(usage, "prompt_tokens", int),
                _field(usage, "completion_tokens", int),
                _field(usage, "prompt_cache_hit_tokens", int)
                or _field(details, "cached_tokens", int),
            )
        for choice in _field(event, "choices", list)[:1]:
            delta = _field(choice, "delta", dict)
            if choice.get("error"):  # OpenRouter
                raise Failed(from_stream(json.dumps(choice)))
            if thought := _field(delta, "reasoning_content", str):
                yield from self._write("reasoning", thought)
            else:
                yield from self._write("reasoning", _field(delta, "reasoning", str), "reasoning")
            self._fields.add(
                _field(delta, "reasoning_details", list), _field(delta, "extra_content", dict)
            )
            if isinstance(delta.get("content"), list):
                yield from self._write_parts("text", delta["content"])
            else:
                yield from self._write("text", _field(delta, "content", str))
            self._refusal = (self._refusal + _field(delta, "refusal", str))[:MAX_MESSAGE_LENGTH]
            for fragment in _field(delta, "tool_calls", list):
                yield from self._call(fragment)
            if not self.finish_reason and (reason := _field(choice, "finish_reason", str)):
                self.finish_reason = _FINISHES.get(reason, reason)

    def end(self) -> Iterator[Chunk]:
        """Close the blocks of a stream that is over."""
        yield from self._end_prose()
        if self.finish().kind == "tool-calls":
            yield from (call.end() for call in self._calls)
        # Provider fields get their own block: they may come after the reasoning, or without any.
        kept = keep(self._request, fields=self._fields.whole())
        if kept and self.finish().kind in ("stop", "tool-calls"):
            yield BlockEnd(next(self._indexes), ReasoningBlock("", kept))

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

    def _write(
        self, kind: Literal["text", "reasoning"], text: str, unusual_name: str = ""
    ) -> Iterator[Chunk]:
        if not text:
            return
        if self._prose is None or self._prose.kind != kind:
            yield from self._end_prose()
            self._prose = _Draft(next(self._indexes), kind)
            self._prose.kept = keep(self._request, name=unusual_name)
            yield BlockStart(self._prose.index, kind)
        self._prose.parts.append(text)
        yield (TextDelta if kind == "text" else ReasoningDelta)(self._prose.index, text)

    def _write_parts(self, kind: Literal["text", "reasoning"], parts: list[Any]) -> Iterator[Chunk]:
        """Yield content that comes as a list of parts, as from Mistral's reasoning models."""
        for part in parts:
            yield from self._write(kind, _field(part, "text", str))
            yield from self._write_parts("reasoning", _field(part, "thinking", list))

    def _end_prose(self) -> Iterator[Chunk]:
        if self._prose:
            yield self._prose.end()
        self._prose = None

    def _call(self, fragment: Any) -> Iterator[Chunk]:
        function = _field(fragment, "function", dict)
        id, name = _field(fragment, "id", str), _field(function, "name", str)
        slot = None if fragment.get("index") is None else _field(fragment, "index", int)
        if isinstance(function.get("arguments"), dict):  # some llama.cpp builds
            arguments = json.dumps(function["arguments"], ensure_ascii=False)
        else:
            arguments = _field(function, "arguments", str)
        call = self._slots.get(slot)
        if call is None or _starts_another(call, slot, id, name, arguments):
            yield from self._end_prose()
            call = self._slots[slot] = _Draft(next(self._indexes), "tool-call")
            self._calls.append(call)
            yield BlockStart(call.index, "tool-call")
        call.id, call.name = call.id or id, call.name or name
        if extra := _field(fragment, "extra_content", dict):  # Gemini's signature
            call.kept = keep(self._request, fields={"extra_content": extra})
        call.parts.append(arguments)
        yield ToolCallDelta(call.index, call.id or None, call.name or None, arguments)


def _starts_another(call: _Draft, slot: int | None, id: str, name: str, arguments: str) -> bool:
    """Whether a fragment begins a new call. Ollama gives every call the index 0, or no index."""
    if not (name and call.name):
        return False
    if id and call.id:
        return id != call.id
    if slot is None:
        return True
    # Gemini's calls may have no id either. Then a second object of arguments shows a second call.
    return not (id or call.id) and arguments.startswith("{") and is_json_object("".join(call.parts))


def _field(parent: Any, name: str, kind: type) -> Any:
    """Return a field's value. A null or missing field gives the empty value of its type."""
    if not isinstance(parent, dict):
        raise ValueError(f"what should hold {name!r} is not an object")
    value = parent.get(name)
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{name!r} is of type {type(value).__name__}")
    return value or kind()
