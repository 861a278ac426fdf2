"""Convert dsh's request to llm's, in both of the forms that its plugins read.

Newer plugins take the whole history from `prompt.messages`. Older ones take the earlier turns from
`conversation.responses`, and the latest from `prompt.prompt` and `prompt.tool_results`.
"""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import llm
from llm import parts

from dsh import (
    Block,
    GenerateOptions,
    ImageBlock,
    Message,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
)

Originals = dict[tuple[object, ...], list[parts.Message]]
"""Answers as the model gave them, by `identity`. Some providers sign their reasoning and want it
back with a call's result, and dsh's blocks have no place for a signature."""


def identity(model: Any, answer: Message) -> tuple[object, ...]:
    calls = (each for each in answer.content if isinstance(each, ToolCallBlock))
    return model.model_id, answer.text, *calls


def response_to(request: GenerateOptions, model: Any, options: Any, originals: Originals) -> Any:
    """Build an unstarted llm response.

    Only llm's own command logs responses, so this is not logged.
    """
    is_async = isinstance(model, llm.AsyncModel | llm.AsyncKeyModel)
    kind: Any = llm.AsyncResponse if is_async else llm.Response
    messages = list(_messages(request.messages, model, originals))
    system = request.system or None
    if system and not getattr(model, "allows_system_prompt", True):
        messages, system = [llm.user(system), *messages], None
    tools = [
        llm.Tool(each["name"], each["description"], json.loads(json.dumps(each["parameters"])))
        for each in request.tools
        if model.supports_tools
    ]
    settings = {"system": system, "options": options, "tools": tools}

    conversation, asked = model.conversation(), list[parts.Message]()
    for is_answer, group in groupby(messages, lambda message: message.role == "assistant"):
        if not is_answer:
            asked = list(group)
            continue
        earlier = kind.from_dict({"messages": [each.to_dict() for each in group]}, model=model)
        earlier.prompt = _prompt(asked, asked, model, settings)
        earlier.attachments, asked = earlier.prompt.attachments, []
        conversation.responses.append(earlier)
    whole = [llm.system(system), *messages] if system else messages
    return kind(_prompt(asked, whole, model, settings), model, model.can_stream, conversation)


def _prompt(
    latest: list[parts.Message], whole: list[parts.Message], model: Any, settings: Mapping[str, Any]
) -> llm.Prompt:
    found = [part for message in latest for part in message.parts]
    return llm.Prompt(
        "\n\n".join(x.text for x in found if isinstance(x, parts.TextPart)),
        model,
        attachments=[x.attachment for x in found if isinstance(x, parts.AttachmentPart)],
        tool_results=[
            llm.ToolResult(x.name, x.output, tool_call_id=x.tool_call_id)
            for x in found
            if isinstance(x, parts.ToolResultPart)
        ],
        messages=whole,
        **settings,
    )


def _messages(
    messages: Sequence[Message], model: Any, originals: Originals
) -> Iterator[parts.Message]:
    names: dict[str, str] = {}
    for role, group in groupby(messages, lambda message: message.role):
        if role == "tool":
            results = [x for each in group for x in each.content if isinstance(x, ToolResultBlock)]
            yield from _results(results, names, model)
            continue
        for message in group:
            names |= {x.id: x.name for x in message.content if isinstance(x, ToolCallBlock)}
            if role == "assistant" and (original := originals.get(identity(model, message))):
                yield from original
            elif content := [part for block in message.content if (part := _part(block, model))]:
                yield parts.Message(role, content)


def _results(
    results: list[ToolResultBlock], names: Mapping[str, str], model: Any
) -> Iterator[parts.Message]:
    """Convert tool results.

    Most providers take no image in one, so images follow as a user message.
    """
    answers: list[parts.Part] = []
    images: list[parts.Part] = []
    for result in results:
        content = [_part(block, model) for block in result.content]
        images += [each for each in content if isinstance(each, parts.AttachmentPart)]
        text = "\n".join(each.text for each in content if isinstance(each, parts.TextPart))
        name, error = names.get(result.call_id, ""), text if result.is_error else None
        if model.supports_tools:
            answers.append(parts.ToolResultPart(name, text, result.call_id, exception=error))
        else:
            answers.append(parts.TextPart(f"[the result of {name}]\n{text}\n"))
    yield parts.Message("tool" if model.supports_tools else "user", answers)
    if images:
        yield parts.Message("user", images)


def _part(block: Block, model: Any) -> parts.Part | None:
    """Convert a block. Reasoning is left out: a provider would refuse it without its signature."""
    match block:
        case ImageBlock() if block.media_type in model.attachment_types:
            content = base64.b64decode(block.data)
            return parts.AttachmentPart(llm.Attachment(block.media_type, content=content))
        case TextBlock() | ImageBlock() if block.text.strip():
            return parts.TextPart(block.text)
        case ToolCallBlock() if model.supports_tools:
            return parts.ToolCallPart(block.name, _arguments(block.arguments), block.id)
        case ToolCallBlock():  # another model made it
            return parts.TextPart(f"\n[called {block.name} with {block.arguments}]")
    return None


def _arguments(text: str) -> dict[str, Any]:
    """Parse a past call's arguments.

    Invalid ones become `{}`; the call's result holds the error.
    """
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    return {}
