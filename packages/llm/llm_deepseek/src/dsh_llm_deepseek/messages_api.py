"""Anthropic's Messages API. Its chat completions have no caching, and return no thinking."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from dsh import (
    Block,
    Chunk,
    GenerateOptions,
    ImageBlock,
    Message,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
)
from dsh_llm_deepseek.answer import Answer, field
from dsh_llm_deepseek.known import is_recent_claude
from dsh_llm_deepseek.provider_data import keep, kept_fields
from dsh_llm_deepseek.request import (
    CACHED,
    NO_ANSWER,
    Bodies,
    Form,
    function_of,
    with_list,
    with_portable_ids,
)
from dsh_llm_deepseek.schemas import acceptable

# The API has no default output limit. Every model of each kind takes this much.
_RECENT_LIMIT, _OLDER_LIMIT = 64_000, 32_000
# An older model has no levels of effort, only a budget of tokens.
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 2048, "medium": 8192}
_FULL_BUDGET = 16_000
_EMPTY = [{"type": "text", "text": "[empty]"}]  # the API refuses blank text, and no content


class MessagesBodies(Bodies):
    path = "messages"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def of(self, options: GenerateOptions, form: Form) -> bytes:
        is_recent = is_recent_claude(options.model)
        limit = self._config.max_tokens or (_RECENT_LIMIT if is_recent else _OLDER_LIMIT)
        head: dict[str, Any] = {"model": options.model, "stream": True, "max_tokens": limit}
        head |= CACHED | _thinking(self._config.reasoning_effort, is_recent, limit)
        if options.system.strip():  # its own mark lets the next session find it in the cache
            head["system"] = [{"type": "text", "text": options.system} | CACHED]
        if options.tools:
            head["tools"] = list(map(_tool, options.tools))
        return with_list(head, "messages", self._turns(with_portable_ids(options), form))

    def _turns(self, options: GenerateOptions, form: Form) -> Iterator[bytes]:
        """Join neighbours of one side, since all of a step's results must be in one message."""
        sides = groupby(self._each(options, form), lambda each: each[0].role == "assistant")
        for is_assistant, group in sides:
            head = {"role": "assistant" if is_assistant else "user"}
            yield with_list(head, "content", (encoded for _, encoded in group))

    def _items(self, message: Message, options: GenerateOptions, form: Form) -> list[Any]:
        blocks = _blocks(message.content, options)
        if message.role != "assistant":
            return blocks or _EMPTY
        has_answer = any(each["type"] in ("text", "tool_use") for each in blocks)
        return blocks if has_answer else [*blocks, {"type": "text", "text": NO_ANSWER}]


def _thinking(effort: str | None, is_recent: bool, limit: int) -> dict[str, Any]:
    if effort == "off":
        return {"thinking": {"type": "disabled"}}
    if is_recent:
        level = {"output_config": {"effort": effort.replace("minimal", "low")}} if effort else {}
        return {"thinking": {"type": "adaptive", "display": "summarized"}} | level
    budget = min(_BUDGETS.get(effort, _FULL_BUDGET), limit // 2) if effort else 0
    if budget < _LEAST_BUDGET:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    schema = acceptable(tool.get("parameters", {}))
    return {
        "name": tool["name"],
        "description": tool.get("description", ""),
        "input_schema": schema,
    }


def _blocks(content: Sequence[Block], options: GenerateOptions) -> list[dict[str, Any]]:
    return [wire for block in content if (wire := _block(block, options))]


def _block(block: Block, options: GenerateOptions) -> dict[str, Any] | None:
    match block:
        case TextBlock(text) if text.strip():
            return {"type": "text", "text": text}
        case ImageBlock():
            source = {"type": "base64", "media_type": block.media_type, "data": block.data}
            return {"type": "image", "source": source}
        case ReasoningBlock(text):  # thinking that this model has not signed would be refused
            match kept_fields(block, options, "signed"):
                case {"signature": signature}:
                    return {"type": "thinking", "thinking": text, "signature": signature}
                case {"data": data}:
                    return {"type": "redacted_thinking", "data": data}
        case ToolCallBlock():
            function = function_of(block)
            call = {"type": "tool_use", "id": block.id, "name": function["name"]}
            return call | {"input": json.loads(function["arguments"])}
        case ToolResultBlock():
            return {
                "type": "tool_result",
                "tool_use_id": block.call_id,
                "content": _blocks(block.content, options) or _EMPTY,
                "is_error": block.is_error,
            }
    return None


class MessagesAnswer(Answer):
    """Blocks come one after another, each as a start, its deltas and a stop."""

    def __init__(self, request: GenerateOptions) -> None:
        super().__init__(request)
        self._block: dict[str, Any] = {}
        self._counts: dict[str, Any] = {}

    def _read(self, event: dict[str, Any]) -> Iterator[Chunk]:
        match field(event, "type", str):
            case "message_start":
                self._count(field(field(event, "message", dict), "usage", dict))
            case "content_block_start":
                self._block = block = field(event, "content_block", dict)
                if block.get("type") == "tool_use":
                    yield from self._start_call()
                    yield self._calls[-1].add(
                        "", field(block, "id", str), field(block, "name", str)
                    )
                yield from self._add(block)
            case "content_block_delta":
                yield from self._add(field(event, "delta", dict))
            case "content_block_stop":
                yield from self._stop()
            case "message_delta":
                self._count(field(event, "usage", dict))
                self._finish_as(field(field(event, "delta", dict), "stop_reason", str))

    def _add(self, piece: dict[str, Any]) -> Iterator[Chunk]:
        yield from self._write("text", field(piece, "text", str))
        yield from self._write("reasoning", field(piece, "thinking", str))
        if signature := field(piece, "signature", str):
            self._block["signature"] = signature
        if self._block.get("type") == "tool_use" and (part := field(piece, "partial_json", str)):
            yield self._calls[-1].add(part)

    def _stop(self) -> Iterator[Chunk]:
        block, self._block = self._block, {}
        if block.get("type") == "tool_use" and not any(self._calls[-1].parts):
            yield self._calls[-1].add(json.dumps(field(block, "input", dict)))
        signed = {name: block[name] for name in ("signature", "data") if block.get(name)}
        yield from self._end_with(keep(self._request, signed=signed))

    def _count(self, usage: dict[str, Any]) -> None:
        """Later counts replace earlier ones. `input_tokens` has only what follows the last mark."""
        self._counts |= {name: value for name, value in usage.items() if value}
        names = ("input", "cache_creation_input", "cache_read_input", "output")
        new, stored, cached, written = (field(self._counts, f"{x}_tokens", int) for x in names)
        self.usage = Usage(new + stored + cached, written, cached)
