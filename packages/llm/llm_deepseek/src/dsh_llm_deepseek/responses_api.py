"""OpenAI's Responses API, the only one in which its current models both reason and call tools.

Nothing is stored on the server: each request has the whole conversation, with the reasoning in
encrypted form.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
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
from dsh_llm_deepseek.answer import Answer, Draft, field
from dsh_llm_deepseek.failures import MAX_MESSAGE_LENGTH, Failed, from_stream
from dsh_llm_deepseek.provider_data import keep, kept_fields
from dsh_llm_deepseek.request import (
    NO_ANSWER,
    Bodies,
    Form,
    data_url,
    function_of,
    with_list,
    with_portable_ids,
)
from dsh_llm_deepseek.schemas import acceptable

# These refuse a request that mentions reasoning.
_DOES_NOT_REASON = r"gpt-[34]|chatgpt|-chat"
# For each type of output item, the fields that go back beside what dsh's block holds.
_KEPT = {
    "reasoning": ("type", "id", "summary", "encrypted_content"),
    "message": ("type", "id", "phase"),
    "function_call": ("id",),
}


class ResponsesBodies(Bodies):
    path = "responses"

    def of(self, options: GenerateOptions, form: Form) -> bytes:
        head: dict[str, Any] = {"model": options.model, "stream": True, "store": False}
        if not re.search(_DOES_NOT_REASON, options.model):
            head["include"] = ["reasoning.encrypted_content"]
            head["reasoning"] = {"summary": "auto"} if form.gives_summaries else {}
            if effort := self._config.reasoning_effort:
                head["reasoning"]["effort"] = "none" if effort == "off" else effort
        if self._config.max_tokens:
            head["max_output_tokens"] = self._config.max_tokens
        if options.system:
            head["instructions"] = options.system
        if options.tools:
            head["tools"] = list(map(_tool, options.tools))
        messages = self._each(with_portable_ids(options), form)
        return with_list(head, "input", (encoded for _, encoded in messages))

    def _items(self, message: Message, options: GenerateOptions, form: Form) -> list[Any]:
        if message.role == "tool":
            return [_output(x) for x in message.content if isinstance(x, ToolResultBlock)]
        if message.role == "user":
            return [{"role": "user", "content": _content(message.content)}]
        items = _assistant(message, options)
        if all(item["type"] == "reasoning" for item in items):
            return [_text(NO_ANSWER)]  # reasoning with nothing after it is refused
        return items


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    # Strict is the default here, and would make every optional parameter required.
    parameters = acceptable(tool.get("parameters", {}))
    return {"type": "function", **tool, "parameters": parameters, "strict": False}


def _content(content: Sequence[Block]) -> str | list[dict[str, Any]]:
    blocks = [block for block in content if isinstance(block, TextBlock | ImageBlock)]
    if all(isinstance(block, TextBlock) for block in blocks):
        return "".join(block.text for block in blocks)
    return [
        {"type": "input_text", "text": block.text}
        if isinstance(block, TextBlock)
        else {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
        for block in blocks
    ]


def _output(result: ToolResultBlock) -> dict[str, Any]:
    output = _content(result.content)
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _text(text: str) -> dict[str, Any]:
    return {"type": "message", "role": "assistant", "content": text}


def _assistant(message: Message, options: GenerateOptions) -> list[dict[str, Any]]:
    """Return the items as they came, or without their ids if another model wrote them."""
    items: list[dict[str, Any]] = []
    for block in message.content:
        if isinstance(block, TextBlock):
            items.append(_text(block.text))
        elif isinstance(block, ToolCallBlock):
            call = {"type": "function_call", "call_id": block.id}
            items.append(call | function_of(block) | kept_fields(block, options, "item"))
        elif isinstance(block, ReasoningBlock):
            kept = kept_fields(block, options, "item")
            if kept.get("encrypted_content"):
                items.append({"summary": []} | kept)
            # A text block has no provider data, so an empty block after it has its id and phase.
            elif kept.get("type") == "message" and items and "role" in items[-1]:
                part = {"type": "output_text", "text": items[-1]["content"], "annotations": []}
                items[-1] |= kept | {"status": "completed", "content": [part]}
    return items


class ResponsesAnswer(Answer):
    def __init__(self, request: GenerateOptions) -> None:
        super().__init__(request)
        self._slots: dict[int, Draft] = {}

    def _read(self, event: dict[str, Any]) -> Iterator[Chunk]:
        item, slot = field(event, "item", dict), field(event, "output_index", int)
        match field(event, "type", str).removeprefix("response."):
            case "output_text.delta":
                yield from self._write("text", field(event, "delta", str))
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                yield from self._write("reasoning", field(event, "delta", str))
            case "reasoning_summary_part.added" if self._prose:
                yield from self._write("reasoning", "\n\n")
            case "refusal.delta":
                self._refusal = (self._refusal + field(event, "delta", str))[:MAX_MESSAGE_LENGTH]
            case "output_item.added" if item.get("type") == "function_call":
                yield from self._open_call(slot, item)
            case "function_call_arguments.delta" if slot in self._slots:
                yield self._slots[slot].add(field(event, "delta", str))
            case "output_item.done":
                yield from self._end_item(slot, item)
            case "completed" | "incomplete" | "failed":
                self._conclude(field(event, "response", dict), event["type"])

    def _open_call(self, slot: int, item: dict[str, Any]) -> Iterator[Chunk]:
        yield from self._start_call()
        self._slots[slot] = call = self._calls[-1]
        yield call.add("", field(item, "call_id", str), field(item, "name", str))

    def _end_item(self, slot: int, item: dict[str, Any]) -> Iterator[Chunk]:
        kind = field(item, "type", str)
        kept = keep(self._request, item={x: item[x] for x in _KEPT.get(kind, ()) if item.get(x)})
        if kind != "function_call":
            yield from self._end_with(kept)
            return
        # A gateway may send a call only here, and whole.
        if slot not in self._slots:
            yield from self._open_call(slot, item)
        call = self._slots.pop(slot)
        if not any(call.parts):
            yield call.add(field(item, "arguments", str))
        call.kept = kept

    def _conclude(self, response: dict[str, Any], event_type: str) -> None:
        if usage := field(response, "usage", dict):
            cached = field(field(usage, "input_tokens_details", dict), "cached_tokens", int)
            read, written = field(usage, "input_tokens", int), field(usage, "output_tokens", int)
            self.usage = Usage(read, written, cached)
        if event_type == "response.failed":
            raise Failed(from_stream(json.dumps({"error": response.get("error")})))
        reason = field(field(response, "incomplete_details", dict), "reason", str)
        self._finish_as("stop" if event_type == "response.completed" else reason or "incomplete")
