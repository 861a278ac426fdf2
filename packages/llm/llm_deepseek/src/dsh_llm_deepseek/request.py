"""What the request bodies of all APIs share.

A body is a pure function of the conversation, so each step extends the one before.
"""

import json
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from dsh import Block, GenerateOptions, ImageBlock, Message, ToolCallBlock, ToolResultBlock
from dsh_llm_deepseek.config import Config

NO_ANSWER = "[cut: the output limit was reached before any answer]"
CACHED = {"cache_control": {"type": "ephemeral"}}
"""Claude caches a prompt only up to such a mark. At the top of a body, it marks the last block."""
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")

Api = Literal["chat", "responses", "messages"]


class Form(NamedTuple):
    """The details that differ between servers, and that dsh learns from a refusal."""

    api: Api
    limit_name: str
    """What chat completions call the output limit."""
    takes_reasoning: bool = True
    gives_summaries: bool = True
    reasons_with_tools: bool = True


class Bodies(ABC):
    """Encodes a route's requests. Each repeats the earlier messages, so their bytes are cached."""

    path: str

    def __init__(self, config: Config) -> None:
        self._config = config
        # Keyed by the message's value, so never stale, and weakly, so only while a history holds
        # the message.
        self._encoded: dict[tuple[str, str, Form], WeakKeyDictionary[Message, bytes]] = {}

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def of(self, options: GenerateOptions, form: Form) -> bytes: ...

    @abstractmethod
    def _items(self, message: Message, options: GenerateOptions, form: Form) -> list[Any]:
        """Return what stands for one message in the body."""

    def _each(self, options: GenerateOptions, form: Form) -> Iterator[tuple[Message, bytes]]:
        """Yield each message with its items, as JSON without the list's brackets."""
        known = self._encoded.setdefault(
            (options.provider, options.model, form), WeakKeyDictionary()
        )

        def encode(message: Message) -> bytes:
            return to_json(self._items(message, options, form))[1:-1]

        for message in options.messages:
            try:
                encoded = known.get(message) or known.setdefault(message, encode(message))
            except TypeError:  # it holds a list or a mapping, and so has no hash
                encoded = encode(message)
            yield message, encoded


def to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def with_list(head: dict[str, Any], name: str, items: Iterator[bytes]) -> bytes:
    """Return `head` as JSON, with one more field: a list of items that are already encoded."""
    listed = b",".join(filter(None, items))
    return b"".join([to_json(head)[:-1], b",", to_json(name), b":[", listed, b"]}"])


def data_url(image: ImageBlock) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def with_portable_ids(options: GenerateOptions) -> GenerateOptions:
    """Give calls ids that Anthropic and OpenAI take.

    Another provider's model may have used any characters, or the same id in every step.
    """
    taken: set[str] = set()
    renamed: dict[str, str] = {}

    def portable(block: Block) -> Block:
        if isinstance(block, ToolCallBlock):
            is_fit = block.id not in taken and _PORTABLE_ID.fullmatch(block.id)
            renamed[block.id] = id = block.id if is_fit else f"call_renamed_{len(taken)}"
            taken.add(id)
            return block if is_fit else replace(block, id=id)
        if isinstance(block, ToolResultBlock):
            id = renamed.get(block.call_id, block.call_id)
            return block if id == block.call_id else replace(block, call_id=id)
        return block

    messages = []
    for message in options.messages:
        content = tuple(map(portable, message.content))
        is_same = all(map(operator.is_, content, message.content))
        messages.append(message if is_same else replace(message, content=content))
    return replace(options, messages=messages)


def function_of(call: ToolCallBlock) -> dict[str, str]:
    """Return a past call's `name` and `arguments`, in a form that no server refuses."""
    # Local servers parse past arguments, so one broken call would fail every later request.
    arguments = call.arguments if call.arguments.strip() else "{}"
    if not is_json_object(arguments):
        arguments = json.dumps({"invalid_arguments": arguments}, ensure_ascii=False)
    # OpenAI also checks the names of past calls against its pattern, and a model may invent any
    # name.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return {"name": name, "arguments": arguments}


def is_json_object(text: str) -> bool:
    try:
        # Python accepts NaN and Infinity, and servers do not. `int` raises on both.
        return isinstance(json.loads(text, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False
