"""An isolated plugin's model adapter."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, get_args

from dsh.core.errors import DshError
from dsh.core.llm.chunks import Chunk, Finish, LlmFailure
from dsh.core.llm.messages import blocks_from_json, to_json
from dsh.core.llm.routes import GenerateOptions, LlmAdapter
from dsh.isolated.host.child import Child, plugin_timeout

_CHUNKS: dict[str, Any] = {each.type: each for each in get_args(Chunk)}
# A model may think for minutes before its first word.
_TIMEOUT_FACTOR = 20


class RemoteAdapter(LlmAdapter):
    def __init__(self, child: Child, vision: bool, context_window: int | None) -> None:
        self._child, self.vision, self.context_window = child, vision, context_window

    async def stream(self, options: GenerateOptions) -> AsyncIterator[Chunk]:
        fields = vars(options) | {"messages": to_json(list(options.messages))}
        items = self._child.stream("stream", _TIMEOUT_FACTOR * plugin_timeout(), options=fields)
        finish = None
        async with aclosing(items):
            async for item in items:
                if isinstance(chunk := _chunk(item), Finish):
                    finish = finish or chunk  # held back until the adapter has cleaned up
                elif finish is None:
                    yield chunk
        if finish:
            yield finish


def _chunk(item: Any) -> Any:
    """Decode a chunk. `Llm.stream` checks the types of its fields, as for any adapter."""
    try:
        fields = dict(item)
        kind = _CHUNKS[fields.pop("type")]
        if "block" in fields:
            [fields["block"]] = blocks_from_json([fields["block"]])
        if "failure" in fields:
            fields["failure"] = _failure(LlmFailure(**fields["failure"]))
        absent = dict.fromkeys(("id", "name")) if kind.type == "tool-call-delta" else {}
        return kind(**absent | fields)
    except (ValueError, TypeError, KeyError, AttributeError, DshError):
        problem = item if isinstance(item, str) else "an isolated adapter sent what is no chunk"
        return Finish("error", LlmFailure("INVALID_CHUNK", problem[:1000]))


def _failure(failure: LlmFailure) -> LlmFailure:
    match failure:
        case LlmFailure(str(), str(), bool(), None | int() | float(), None | str(), None | int()):
            return failure
    raise ValueError
