"""Messages and their blocks, and their form in the log."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, get_args

from dsh.core.errors import DshError

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_IMAGE_BYTES = 5 << 20


@dataclass(frozen=True)
class TextBlock:
    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(frozen=True, init=False)
class ImageBlock:
    type: ClassVar[Literal["image"]] = "image"
    media_type: str
    data: str = field(repr=False)
    """In base64. It may be given as bytes."""

    def __init__(self, media_type: str, data: str | bytes) -> None:
        if media_type not in IMAGE_TYPES:
            raise DshError(f"an image's media type is one of {', '.join(IMAGE_TYPES)}")
        try:
            raw = data if isinstance(data, bytes) else base64.b64decode(data, validate=True)
        except (ValueError, TypeError):
            raise DshError("an image's data is bytes, or their base64") from None
        if len(raw) > MAX_IMAGE_BYTES:
            raise DshError(f"an image may have up to {MAX_IMAGE_BYTES >> 20} MiB", "scale it down")
        vars(self).update(media_type=media_type, data=base64.b64encode(raw).decode())

    @property
    def text(self) -> str:
        """The placeholder to use where only text is accepted."""
        return f"[an image ({self.media_type}), which is not shown: this model takes only text]"


@dataclass(frozen=True)
class ProviderData:
    """Data that a server wants back with a block, such as a signature.

    Only its adapter reads it, and sends it only if `route` is the request's `provider`. It is
    logged and never redacted. A `ReasoningBlock` may have no text, and only carry this.
    """

    type: ClassVar[Literal["provider-data"]] = "provider-data"
    route: str
    data: str


@dataclass(frozen=True)
class ReasoningBlock:
    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str
    provider_data: ProviderData | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ToolCallBlock:
    type: ClassVar[Literal["tool-call"]] = "tool-call"
    id: str
    name: str
    arguments: str
    """Raw JSON text, as the model wrote it."""
    provider_data: ProviderData | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ToolResultBlock:
    type: ClassVar[Literal["tool-result"]] = "tool-result"
    call_id: str
    content: Sequence[TextBlock | ImageBlock]
    is_error: bool = False


Block = TextBlock | ImageBlock | ReasoningBlock | ToolCallBlock | ToolResultBlock
_BLOCKS: dict[str, Any] = {each.type: each for each in get_args(Block)}


@dataclass(frozen=True)
class Message:
    """A `tool` message holds one `ToolResultBlock`."""

    role: Literal["user", "assistant", "tool"]
    content: Sequence[Block]
    origin: str | None = None
    """For a `user` message that the user did not type: `plugin` or `undo`."""

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, TextBlock))


def to_json(value: Any) -> Any:
    """Convert a block, a chunk or a sequence of them to plain JSON."""
    if isinstance(value, (list, tuple)):
        return [to_json(each) for each in value]
    if not hasattr(value, "__dataclass_fields__"):
        return value
    tag = {"type": value.type} if hasattr(value, "type") else {}
    return tag | {name: to_json(each) for name, each in vars(value).items() if each is not None}


def blocks_from_json(content: Sequence[Mapping[str, Any]]) -> tuple[Any, ...]:
    return tuple(map(_block_from_json, content))


def _block_from_json(block: Mapping[str, Any]) -> Any:
    fields = {name: each for name, each in block.items() if name != "type"}
    if block["type"] == "tool-result":
        fields["content"] = blocks_from_json(fields["content"])
    if kept := fields.get("provider_data"):
        fields["provider_data"] = ProviderData(kept["route"], kept["data"])
    return _BLOCKS[block["type"]](**fields)


def messages_from_json(messages: Sequence[Mapping[str, Any]]) -> list[Message]:
    return [Message(x["role"], blocks_from_json(x["content"]), x.get("origin")) for x in messages]


def has_image(content: Sequence[Block]) -> bool:
    return any(
        has_image(x.content) if isinstance(x, ToolResultBlock) else isinstance(x, ImageBlock)
        for x in content
    )


def without_images(content: Sequence[Block]) -> tuple[Any, ...]:
    """Replace each image with its placeholder text."""

    def plain(block: Block) -> Block:
        if isinstance(block, ToolResultBlock):
            return replace(block, content=without_images(block.content))
        return TextBlock(f"\n{block.text}") if isinstance(block, ImageBlock) else block

    return tuple(map(plain, content))
