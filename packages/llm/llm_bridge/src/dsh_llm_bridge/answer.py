"""Turn llm's stream events and final response into dsh's chunks."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from llm.parts import StreamEvent

from dsh import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    LlmFailure,
    Message,
    ReasoningBlock,
    ReasoningDelta,
    TextBlock,
    TextDelta,
    ToolCallBlock,
    ToolCallDelta,
    Usage,
    redact,
)

# llm has no common finish reasons, so these are the providers' own.
_CUT_SHORT = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "safety", "prohibited_content"}


@dataclass
class _Part:
    kind: Literal["text", "reasoning"]
    index: int | None = None
    sent: list[str] = field(default_factory=list)
    held: str = ""


class Answer:
    """Builds one answer, with the key redacted.

    dsh does not redact a model's words, since a model is never told a secret. But a plugin has the
    key, and some put a server's error about the key in their answer.
    """

    def __init__(self, key: str | None) -> None:
        self._key, self._mark = key or "", redact(key or "")
        self._parts: dict[tuple[str, int | None], _Part] = {}
        self._begun: list[_Part] = []
        self.message = Message("assistant", ())

    def push(self, event: StreamEvent) -> Iterator[Chunk]:
        """Yield an event's chunks.

        Calls wait for `end`, when the plugin says which calls to run.
        """
        if event.type in ("text", "reasoning"):
            new = _Part("text" if event.type == "text" else "reasoning")
            part = self._parts.setdefault((event.type, event.part_index), new)
            part.held = (part.held + event.chunk).replace(self._key, self._mark)
            # Hold back a suffix that may be the start of the key, until the next event.
            starts = (
                n for n in range(len(self._key) - 1, 0, -1) if part.held.endswith(self._key[:n])
            )
            yield from self._release(part, len(part.held) - next(starts, 0))

    def _release(self, part: _Part, length: int) -> Iterator[Chunk]:
        text = part.held[:length]
        if part.index is None:
            if not text.strip():  # plugins add a lone space after calls, for llm's own display
                return
            part.index = len(self._begun)
            self._begun.append(part)
            yield BlockStart(part.index, part.kind)
        if text:
            part.held = part.held[length:]
            part.sent.append(text)
            yield (TextDelta if part.kind == "text" else ReasoningDelta)(part.index, text)

    def end(self, response: Any) -> Iterator[Chunk]:
        for part in self._parts.values():
            yield from self._release(part, len(part.held))
        blocks: list[TextBlock | ReasoningBlock | ToolCallBlock] = []
        for index, part in enumerate(self._begun):
            blocks.append(
                (TextBlock if part.kind == "text" else ReasoningBlock)("".join(part.sent))
            )
            yield BlockEnd(index, blocks[-1])
        calls = response.tool_calls_or_raise()
        for index, call in enumerate(calls, len(blocks)):
            arguments = call.arguments or {}
            text = (
                arguments
                if isinstance(arguments, str)
                else json.dumps(arguments, ensure_ascii=False)
            )
            blocks.append(ToolCallBlock(call.tool_call_id, call.name, text))
            yield BlockStart(index, "tool-call")
            yield ToolCallDelta(index, call.tool_call_id, call.name, text)
            yield BlockEnd(index, blocks[-1])
        self.message = Message("assistant", blocks)
        if response.input_tokens is not None or response.output_tokens is not None:
            yield usage(response.input_tokens, response.output_tokens, response.token_details)
        yield finish(response.response_json, bool(calls))


def usage(read: int | None, written: int | None, details: Mapping[str, Any] | None) -> Usage:
    read, cached = int(read or 0), 0
    details = details or {}
    match details:
        case {"prompt_tokens_details": {"cached_tokens": int(cached)}}:
            pass
        case {"input_tokens_details": {"cached_tokens": int(cached)}}:
            pass
        case {"cachedContentTokenCount": int(cached)}:
            pass
        case _:  # Anthropic counts what its cache read or wrote apart from the input
            cached = details.get("cache_read_input_tokens") or 0
            read += cached + (details.get("cache_creation_input_tokens") or 0)
    return Usage(read, int(written or 0), cached)


def finish(reply: object, has_calls: bool) -> Finish:
    reason = ""
    match reply:
        case {"type": "message", "stop_reason": None}:  # its last call may be half written
            failure = LlmFailure("STREAM_CLOSED", "the stream closed before its finish", True)
            return Finish("error", failure)
        case (
            {"stop_reason": str(reason)}
            | {"finish_reason": str(reason)}
            | {"done_reason": str(reason)}
            | {"incomplete_details": {"reason": str(reason)}}
            | {"choices": [{"finish_reason": str(reason)}, *_]}
            | {"candidates": [{"finishReason": str(reason)}, *_]}
        ):
            reason = reason.lower()
    if reason in _FILTERED:
        return Finish("error", LlmFailure("CONTENT_FILTER", "a content filter stopped the answer"))
    return Finish("max-tokens" if reason in _CUT_SHORT else "tool-calls" if has_calls else "stop")
