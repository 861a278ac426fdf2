"""The request body: a pure function of the conversation, so each step extends the one before."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dsh import (
    Block,
    GenerateOptions,
    ImageBlock,
    Message,
    ReasoningBlock,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
)
from dsh_llm_deepseek.config import Config
from dsh_llm_deepseek.provider_data import kept_fields, reasoning_name
from dsh_llm_deepseek.schemas import acceptable

# DeepSeek has three levels of effort, and treats every other as `high`.
_DEEPSEEK_EFFORTS: dict[str | None, str] = {"minimal": "low", "low": "low", "max": "max"}
_NO_ANSWER = "[cut: the output limit was reached before any answer]"


class Form(NamedTuple):
    """The details that differ between servers, and that dsh learns from a refusal."""

    limit_name: str
    """What the server calls the output limit."""
    takes_reasoning: bool = True


class Bodies:
    """Encodes a route's requests. Each repeats the earlier messages, so their bytes are cached."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # Keyed by the message's value, so never stale, and weakly, so only while a history holds
        # the message.
        self._encoded: dict[tuple[str, str, Form], WeakKeyDictionary[Message, bytes]] = {}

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
        messages = b",".join(filter(None, self._messages(options, form)))
        return b"".join([_json(head)[:-1], b',"messages":[', messages, b"]}"])

    def _messages(self, options: GenerateOptions, form: Form) -> Iterator[bytes]:
        known = self._encoded.setdefault(
            (options.provider, options.model, form), WeakKeyDictionary()
        )
        if options.system:
            yield _json({"role": "system", "content": options.system})
        # A `tool` message takes only text, so a step's images follow its results as a user message.
        images: list[Block] = []
        for message in options.messages:
            if images and message.role != "tool":
                yield _json(_user(images))
                images = []
            try:
                yield known.get(message) or known.setdefault(
                    message, self._one(message, options, form)
                )
            except TypeError:  # it holds a list or a mapping, and so has no hash
                yield self._one(message, options, form)
            if message.role == "tool":
                images += _images(message.content)
        if images:
            yield _json(_user(images))

    def _one(self, message: Message, options: GenerateOptions, form: Form) -> bytes:
        if message.role == "tool":
            results = (block for block in message.content if isinstance(block, ToolResultBlock))
            return b",".join(_json(_result(each)) for each in results)
        if message.role == "user":
            return _json(_user(message.content))
        return _json(_assistant(message, self._config, options, form))


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _thinking(config: Config) -> dict[str, Any]:
    effort = config.reasoning_effort
    if not config.speaks_deepseek:
        return {"reasoning_effort": "none" if effort == "off" else effort} if effort else {}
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
    url = f"data:{block.media_type};base64,{block.data}"
    return {"type": "image_url", "image_url": {"url": url}}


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
        if config.speaks_deepseek:
            wire["reasoning_content"] = reasoning
    for block in thoughts:
        wire |= kept_fields(block, options)
    if calls := [
        _call(x) | kept_fields(x, options) for x in message.content if isinstance(x, ToolCallBlock)
    ]:
        wire["tool_calls"] = calls
    elif not message.text.strip():  # Mistral and Kimi would refuse every later request
        wire["content"] = _NO_ANSWER
    return wire


def _call(call: ToolCallBlock) -> dict[str, Any]:
    # Local servers parse past arguments, so one broken call would fail every later request.
    arguments = call.arguments if call.arguments.strip() else "{}"
    if not is_json_object(arguments):
        arguments = json.dumps({"invalid_arguments": arguments}, ensure_ascii=False)
    # OpenAI also checks the names of past calls against its pattern, and a model may invent any
    # name.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    function = {"name": name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def is_json_object(text: str) -> bool:
    try:
        # Python accepts NaN and Infinity, and servers do not. `int` raises on both.
        return isinstance(json.loads(text, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False
