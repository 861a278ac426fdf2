"""Turn an editor's prompt into a message for the model."""

import base64
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from acp import schema

from dsh import DshError, ImageBlock, TextBlock

MAX_CHARS = 16 << 20
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Prompt(NamedTuple):
    text: str
    """What was typed, with each mention of a file in its place."""
    attached: list[TextBlock | ImageBlock]
    may_be_command: bool
    """False if it starts with a mention, since the path `/app` would look like a command."""


def prompt_of(blocks: Sequence[object]) -> Prompt:
    typed: list[str] = []
    attached: list[TextBlock | ImageBlock] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                word = block.text
            case schema.ResourceContentBlock():
                word = _place(block.uri)  # the model reads it, as far as its permissions go
            case schema.EmbeddedResourceContentBlock():
                word = _place(block.resource.uri)
                attached.append(_contents(word, block.resource))
            case schema.ImageContentBlock():
                word = ""
                attached.append(ImageBlock(block.mime_type, block.data))
            case _:
                raise DshError("dsh takes text, images and files, and no audio", "type it")
        if word:
            is_apart = not typed or typed[-1][-1].isspace() or word[0].isspace()
            typed += [word] if is_apart else [" ", word]
    text = "".join(typed)
    if not (text.strip() or attached):
        raise DshError("the message is empty", "say what to do")
    if len(text) + sum(len(each.text) for each in attached) > MAX_CHARS:
        raise DshError("the message is larger than 16 MiB", "name a large file, and attach none")
    texts = (each.text for each in blocks if isinstance(each, schema.TextContentBlock))
    first_typed = next((each.split(maxsplit=1)[0] for each in texts if each.strip()), None)
    return Prompt(text, attached, text.split(maxsplit=1)[:1] == [first_typed])


def _place(uri: str) -> str:
    """Return a file URI's path and selected lines. Any other URI is returned unchanged."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _contents(
    place: str, resource: schema.TextResourceContents | schema.BlobResourceContents
) -> TextBlock | ImageBlock:
    if isinstance(resource, schema.TextResourceContents):
        text = resource.text
    elif resource.mime_type in _IMAGES:
        return ImageBlock(resource.mime_type, resource.blob)
    else:
        try:
            text = base64.b64decode(resource.blob).decode()
        except ValueError:
            hint = "give its path in the place of attaching it"
            raise DshError(f"{place} is neither UTF-8 text nor an image", hint) from None
    text = text.removeprefix("\ufeff")
    return TextBlock(f'\n\n<attached from="{place}">\n{text}\n</attached>')
