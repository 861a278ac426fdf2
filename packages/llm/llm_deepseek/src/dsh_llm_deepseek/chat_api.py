"""OpenAI's chat completions, in the spellings of DeepSeek, Gemini, OpenRouter and others."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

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
from dsh_llm_deepseek.config import Config
from dsh_llm_deepseek.failures import MAX_MESSAGE_LENGTH, Failed, from_stream
from dsh_llm_deepseek.known import is_claude
from dsh_llm_deepseek.provider_data import MessageFields, keep, kept_fields, reasoning_name
from dsh_llm_deepseek.request import (
    CACHED,
    NO_ANSWER,
    Bodies,
    Form,
    data_url,
    function_of,
    is_json_object,
    to_json,
    with_list,
)
from dsh_llm_deepseek.schemas import acceptable

# DeepSeek has three levels of effort, and treats every other as `high`.
_DEEPSEEK_EFFORTS: dict[str | None, str] = {"minimal": "low", "low": "low", "max": "max"}
# Gemini refuses a step whose first call has no signature. This is its value for another's calls.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatBodies(Bodies):
    path = "chat/completions"

    def of(self, options: GenerateOptions, form: Form) -> bytes:
        config = self._config
        head: dict[str, Any] = {
            "model": options.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            **_thinking(config),
        }
        if config.max_tokens:
            head[form.limit_name] = config.max_tokens
        if options.tools:
            head["tools"] = list(map(_tool, options.tools))
            if not form.reasons_with_tools:
                head["reasoning_effort"] = "none"
        if config.speaks == "openrouter" and is_claude(options.model):
            head |= CACHED
        return with_list(head, "messages", self._messages(options, form))

    def _messages(self, options: GenerateOptions, form: Form) -> Iterator[bytes]:
        if options.system:
            yield to_json({"role": "system", "content": options.system})
        # A `tool` message takes only text, so a step's images follow its results as a user message.
        images: list[Block] = []
        for message, encoded in self._each(options, form):
            if images and message.role != "tool":
                yield to_json(_user(images))
                images = []
            yield encoded
            if message.role == "tool":
                images += _images(message.content)
        if images:
            yield to_json(_user(images))

    def _items(self, message: Message, options: GenerateOptions, form: Form) -> list[Any]:
        if message.role == "tool":
            return [_result(x) for x in message.content if isinstance(x, ToolResultBlock)]
        if message.role == "user":
            return [_user(message.content)]
        return [_assistant(message, self._config, options, form)]


def _thinking(config: Config) -> dict[str, Any]:
    effort = config.reasoning_effort
    if config.speaks != "deepseek":
        level = "none" if effort == "off" else effort
        if level and config.speaks == "openrouter":
            return {"reasoning": {"effort": level}}
        return {"reasoning_effort": level} if level else {}
    if effort == "off":
        return {"thinking": {"type": "disabled"}}
    return {
        "thinking": {"type": "enabled"},
        "reasoning_effort": _DEEPSEEK_EFFORTS.get(effort, "high"),
    }


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {**tool, "parameters": acceptable(tool.get("parameters", {}))}
    return {"type": "function", "function": function}


def _user(content: Sequence[Block]) -> dict[str, Any]:
    blocks = [block for block in content if isinstance(block, TextBlock | ImageBlock)]
    if all(isinstance(block, TextBlock) for block in blocks):
        return {"role": "user", "content": "".join(block.text for block in blocks)}
    return {"role": "user", "content": list(map(_part, blocks))}


def _part(block: TextBlock | ImageBlock) -> dict[str, Any]:
    if isinstance(block, TextBlock):
        return {"type": "text", "text": block.text}
    return {"type": "image_url", "image_url": {"url": data_url(block)}}


def _result(result: ToolResultBlock) -> dict[str, Any]:
    text = "".join(part.text for part in result.content if isinstance(part, TextBlock))
    return {"role": "tool", "tool_call_id": result.call_id, "content": text}


def _images(blocks: Sequence[Block]) -> Iterator[Block]:
    for result in blocks:
        if not isinstance(result, ToolResultBlock):
            continue
        if own := [part for part in result.content if isinstance(part, ImageBlock)]:
            yield TextBlock(f"From the result of the call {result.call_id}:")
            yield from own


def _assistant(
    message: Message, config: Config, options: GenerateOptions, form: Form
) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": "assistant", "content": message.text}
    thoughts = [block for block in message.content if isinstance(block, ReasoningBlock)]
    reasoning = "".join(block.text for block in thoughts)
    if form.takes_reasoning and config.reasoning_effort != "off":
        if reasoning:
            wire[reasoning_name(thoughts[0], options)] = reasoning
        # DeepSeek answers 400 to a message that lacks the field, even one that had no reasoning.
        if config.speaks == "deepseek":
            wire["reasoning_content"] = reasoning
    for block in thoughts:
        wire |= kept_fields(block, options)
    if calls := [
        _call(x) | kept_fields(x, options) for x in message.content if isinstance(x, ToolCallBlock)
    ]:
        wire["tool_calls"] = calls
        if config.speaks == "gemini":  # it may have signed the message and not the call
            calls[0].setdefault("extra_content", wire.get("extra_content", _UNSIGNED))
    elif not message.text.strip():  # Mistral and Kimi would refuse every later request
        wire["content"] = NO_ANSWER
    return wire


def _call(call: ToolCallBlock) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": function_of(call)}


class ChatAnswer(Answer):
    def __init__(self, request: GenerateOptions) -> None:
        super().__init__(request)
        self._fields, self._named_reasoning = MessageFields(), keep(request, name="reasoning")
        self._slots: dict[int | None, Draft] = {}

    def _read(self, event: dict[str, Any]) -> Iterator[Chunk]:
        if usage := field(event, "usage", dict):
            self.usage = _usage(usage)
        for choice in field(event, "choices", list)[:1]:
            delta = field(choice, "delta", dict)
            if choice.get("error"):  # OpenRouter
                raise Failed(from_stream(json.dumps(choice)))
            if thought := field(delta, "reasoning_content", str):
                yield from self._write("reasoning", thought)
            elif thought := field(delta, "reasoning", str):
                yield from self._write("reasoning", thought, self._named_reasoning)
            self._fields.add(
                field(delta, "reasoning_details", list), field(delta, "extra_content", dict)
            )
            if isinstance(delta.get("content"), list):
                yield from self._write_parts("text", delta["content"])
            else:
                yield from self._write("text", field(delta, "content", str))
            self._refusal = (self._refusal + field(delta, "refusal", str))[:MAX_MESSAGE_LENGTH]
            for fragment in field(delta, "tool_calls", list):
                yield from self._call(fragment)
            self._finish_as(field(choice, "finish_reason", str))

    def end(self) -> Iterator[Chunk]:
        yield from super().end()
        # Provider fields get their own block: they may come after the reasoning, or without any.
        if self.finish().kind in ("stop", "tool-calls"):
            yield from self._end_with(keep(self._request, fields=self._fields.whole()))

    def _write_parts(self, kind: Literal["text", "reasoning"], parts: list[Any]) -> Iterator[Chunk]:
        """Yield content that comes as a list of parts, as from Mistral's reasoning models."""
        for part in parts:
            yield from self._write(kind, field(part, "text", str))
            yield from self._write_parts("reasoning", field(part, "thinking", list))

    def _call(self, fragment: Any) -> Iterator[Chunk]:
        function = field(fragment, "function", dict)
        id, name = field(fragment, "id", str), field(function, "name", str)
        slot = None if fragment.get("index") is None else field(fragment, "index", int)
        if isinstance(function.get("arguments"), dict):  # some llama.cpp builds
            arguments = json.dumps(function["arguments"], ensure_ascii=False)
        else:
            arguments = field(function, "arguments", str)
        call = self._slots.get(slot)
        if call is None or _starts_another(call, slot, id, name, arguments):
            yield from self._start_call()
            call = self._slots[slot] = self._calls[-1]
        if extra := field(fragment, "extra_content", dict):  # Gemini's signature
            call.kept = keep(self._request, fields={"extra_content": extra})
        yield call.add(arguments, id, name)


def _starts_another(call: Draft, slot: int | None, id: str, name: str, arguments: str) -> bool:
    """Whether a fragment begins a new call. Ollama gives every call the index 0, or no index."""
    if not (name and call.name):
        return False
    if id and call.id:
        return id != call.id
    if slot is None:
        return True
    # Gemini's calls may have no id either. Then a second object of arguments shows a second call.
    return not (id or call.id) and arguments.startswith("{") and is_json_object("".join(call.parts))


def _usage(usage: dict[str, Any]) -> Usage:
    read, written = field(usage, "prompt_tokens", int), field(usage, "completion_tokens", int)
    details = field(usage, "prompt_tokens_details", dict)
    cached = field(usage, "prompt_cache_hit_tokens", int) or field(details, "cached_tokens", int)
    if cached <= read:  # Gemini counts thinking only in the total
        written = max(written, field(usage, "total_tokens", int) - read)
    return Usage(read, written, cached)
