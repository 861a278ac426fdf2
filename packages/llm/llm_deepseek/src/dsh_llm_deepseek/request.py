"""The request body: a pure function of the conversation, so each step extends the one before."""

import json
from collections.abc import Iterator
from typing import Any

from dsh import GenerateOptions, Message, ReasoningBlock, ToolCallBlock, ToolResultBlock
from dsh_llm_deepseek.config import Config


def request_body(config: Config, options: GenerateOptions) -> bytes:
    messages = [{"role": "system", "content": options.system}] if options.system else []
    for message in options.messages:
        messages += _on_the_wire(message, config)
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


def _on_the_wire(message: Message, config: Config) -> Iterator[dict[str, Any]]:
    if message.role == "user":
        yield {"role": "user", "content": message.text}
    elif message.role == "assistant":
        yield _assistant(message, config)
    else:
        for block in message.content:
            if isinstance(block, ToolResultBlock):
                text = "".join(part.text for part in block.content)
                yield {"role": "tool", "tool_call_id": block.call_id, "content": text}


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
