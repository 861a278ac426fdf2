"""The request body: a pure function of the conversation, so each step extends the one before."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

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


def request_body(config: Config, options: GenerateOptions) -> bytes:
    messages: list[dict[str, Any]] = []
    if options.system:
        messages.append({"role": "system", "content": options.system})
    for is_result, run in itertools.groupby(options.messages, lambda each: each.role == "tool"):
        if is_result:
            messages += _results([block for message in run for block in message.content])
        else:
            messages += (
                _user(x.content) if x.role == "user" else _assistant(x, config) for x in run
            )
    body: dict[str, Any] = {
        "model": options.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        **_thinking(config),
    }
    if config.max_tokens:
        body["max_tokens"] = config.max_tokens
    if options.tools:
        body["tools"] = [{"type": "function", "function": dict(tool)} for tool in options.tools]
    text = json.dumps(body | {"messages": messages}, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace")


def _thinking(config: Config) -> dict[str, Any]:
    effort = config.reasoning_effort
    if not config.speaks_deepseek:
        return {"reasoning_effort": "none" if effort == "off" else effort} if effort else {}
    if effort == "off":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort or "high"}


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


def _results(blocks: Sequence[Block]) -> Iterator[dict[str, Any]]:
    """A `tool` message takes only text, so images follow a step's last one, as the user's."""
    images: list[Block] = []
    for result in (block for block in blocks if isinstance(block, ToolResultBlock)):
        text = "".join(part.text for part in result.content if isinstance(part, TextBlock))
        yield {"role": "tool", "tool_call_id": result.call_id, "content": text}
        if own := [part for part in result.content if isinstance(part, ImageBlock)]:
            images += [TextBlock(f"From the result of the call {result.call_id}:"), *own]
    if images:
        yield _user(images)


def _assistant(message: Message, config: Config) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": "assistant", "content": message.text}
    reasoning = "".join(x.text for x in message.content if isinstance(x, ReasoningBlock))
    # DeepSeek answers 400 to a message that lacks the field, even one that had no reasoning.
    if config.reasoning_effort != "off" and (reasoning or config.speaks_deepseek):
        wire["reasoning_content"] = reasoning
    if calls := [_call(x) for x in message.content if isinstance(x, ToolCallBlock)]:
        wire["tool_calls"] = calls
    return wire


def _call(call: ToolCallBlock) -> dict[str, Any]:
    # Local servers parse past arguments, so one broken call would fail every later request.
    arguments = call.arguments if call.arguments.strip() else "{}"
    if not _is_json_object(arguments):
        arguments = json.dumps({"invalid_arguments": arguments}, ensure_ascii=False)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _is_json_object(text: str) -> bool:
    try:
        # A lone NaN or Infinity is Python's JSON but no server's, and int() refuses both.
        return isinstance(json.loads(text, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False
