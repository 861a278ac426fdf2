"""Convert a server's result for the model, leaving out data that it repeats."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from mcp import Client, MCPError
from mcp.types import (
    AudioContent,
    BlobResourceContents,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    PromptMessage,
    Resource,
    ResourceLink,
    ResourceTemplate,
    TextContent,
    TextResourceContents,
)

from dsh import DshError, ImageBlock
from dsh_mcp_client.output import MAX_RESULT_LENGTH, Content, cut

# Shorter text may repeat by chance, and costs little.
MIN_REPEAT_LENGTH = 200
_REPEAT = "[as above]"
Part = ContentBlock | TextResourceContents | BlobResourceContents


def read_content(parts: Iterable[Part], structured: Any = None) -> Content:
    parts = [each.resource if isinstance(each, EmbeddedResource) else each for each in parts]
    blocks = list(map(_block, parts))
    lines = [each for each in blocks if isinstance(each, str)]
    if structured is not None:
        shown = [x for part in parts if (x := _payload(part))]
        if not _Shown(shown).covers(structured):
            lines.append(json.dumps(_without(set(shown), structured), ensure_ascii=False))
    images = [each for each in blocks if isinstance(each, ImageBlock)]
    return Content(cut("\n".join(lines), MAX_RESULT_LENGTH), images)


def _block(part: Part) -> str | ImageBlock:
    match part:
        case TextContent(text=text) | TextResourceContents(text=text):
            return text
        case ResourceLink():
            return f"[link: {part.uri}]"
        case ImageContent():
            try:
                return ImageBlock(part.mime_type, part.data)
            except DshError as error:
                return f"[left out: {part.mime_type}: {error.message}]"
        case BlobResourceContents():
            with suppress(DshError):
                return ImageBlock(part.mime_type or "", part.blob)
            return f"[left out: the binary resource {part.uri}]"
    return f"[left out: {getattr(part, 'mime_type', 'a part')}]"


def _payload(part: Part) -> str:
    match part:
        case TextContent(text=payload) | TextResourceContents(text=payload):
            return payload
        case ImageContent(data=payload) | AudioContent(data=payload):
            return payload
        case BlobResourceContents(blob=payload):
            return payload
    return ""


class _Shown:
    """Tells whether the text already shows the structured data. Each SDK repeats it differently."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._values = {_canonical(text) for text in texts}
        for text in texts:
            with suppress(ValueError, RecursionError):
                self._values.add(_canonical(json.loads(text)))
        self._whole = "".join("".join(texts).split())

    def covers(self, value: Any) -> bool:
        if _canonical(value) in self._values:
            return True
        if isinstance(value, list):  # a block for each item
            return bool(value) and all(_canonical(each) in self._values for each in value)
        if not isinstance(value, dict):
            return False
        if len(value) == 1 and self.covers(*value.values()):  # wrapped, as {"result": ...}
            return True
        spellings = (json.dumps(value, ensure_ascii=plain) for plain in (False, True))
        return any("".join(each.split()) in self._whole for each in spellings)  # after a summary


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _without(shown: set[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(shown, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without(shown, each) for each in value]
    is_long = isinstance(value, str) and len(value) >= MIN_REPEAT_LENGTH
    return _REPEAT if is_long and value in shown else value


async def resource_page(client: Client, cursor: str | None) -> str:
    page = await client.list_resources(cursor=cursor)
    lines = [_line(str(each.uri), each) for each in page.resources]
    if cursor is None:
        with suppress(MCPError):  # many servers lack the method
            templates = (await client.list_resource_templates()).resource_templates
            lines[:0] = [_line(f"template {each.uri_template}", each) for each in templates]
    more = "" if page.next_cursor is None else f'\n[more with the cursor "{page.next_cursor}"]'
    return (cut("\n".join(lines), MAX_RESULT_LENGTH) or "(no resources)") + more


def _line(address: str, resource: Resource | ResourceTemplate) -> str:
    about = (resource.title or resource.name, resource.mime_type, resource.description)
    return " ".join(" | ".join(filter(None, dict.fromkeys((address, *about)))).split())


def prompt_text(messages: Sequence[PromptMessage]) -> str:
    def text(message: PromptMessage) -> str:
        content = read_content([message.content])
        return "[left out: an image]" if content.images else content.text

    has_roles = any(each.role != "user" for each in messages)
    return "\n\n".join(f"{each.role}: " * has_roles + text(each) for each in messages)
