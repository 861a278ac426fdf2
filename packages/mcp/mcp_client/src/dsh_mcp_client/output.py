"""The value of a server's tool, and how the model is shown it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsh import ImageBlock, TextBlock, ToolOutput, redact

MAX_RESULT_LENGTH = 50_000


class Content(NamedTuple):
    text: str
    images: Sequence[ImageBlock]

    @property
    def value(self) -> object:
        images = [{"mediaType": each.media_type, "data": each.data} for each in self.images]
        return {"text": self.text, "images": images} if images else self.text


@dataclass
class Exchange:
    """A call that is made for another MCP client, which wants more than dsh's model does."""

    report: Callable[[dict[str, Any]], None]
    """Takes the server's progress."""
    answer: dict[str, Any] | None = None
    """The server's result, as it was sent."""
    text: str = ""
    """That result, as the gates get it."""


EXCHANGE: ContextVar[Exchange | None] = ContextVar("EXCHANGE", default=None)


def cut(text: str, length: int) -> str:
    clean: str = redact(text)  # before cutting, which could leave half a key
    if len(clean) <= length:
        return clean
    return f"{clean[:length]}\n[cut: {len(clean):,} characters in all]"


def _render(args: Any, value: Any) -> list[TextBlock | ImageBlock]:
    if isinstance(value, str):
        return [TextBlock(value)]
    images = (ImageBlock(each["mediaType"], each["data"]) for each in value["images"])
    return [TextBlock(value["text"] or "(an image)"), *images]


OUTPUT = ToolOutput(render=_render)
