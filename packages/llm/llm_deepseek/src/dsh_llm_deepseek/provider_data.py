"""Provider data: fields that a server sends with an answer and wants back, such as a signature."""

import json
from typing import Any

from dsh import GenerateOptions, ProviderData, ReasoningBlock, ToolCallBlock

MAX_CHARS = 32_000_000  # each piece of a few letters repeats its type and format
# OpenRouter streams these kinds of detail in pieces, and refuses them unless they come back whole.
_PROSE = {"reasoning.text": "text", "reasoning.summary": "summary"}


class MessageFields:
    """Gathers the fields that belong to the message as a whole."""

    def __init__(self) -> None:
        self._details: list[list[dict[str, Any]]] = []
        self._extra: Any = None
        self._chars = 0

    def add(self, details: list[Any], extra_content: dict[str, Any]) -> None:
        for piece in details:
            if not isinstance(piece, dict):
                raise ValueError("a reasoning detail is not an object")
            self._chars += sum(len(str(value)) for value in piece.values())
            if self._chars > MAX_CHARS:
                raise ValueError("its reasoning details do not end")
            if self._details and _goes_on(self._details[-1][-1], piece):
                self._details[-1].append(piece)
            else:
                self._details.append([piece])
        match extra_content:
            case {"google": {"thought": True}}:
                pass  # it describes this piece of text, and would be untrue of the whole
            case _:
                self._extra = extra_content or self._extra

    def whole(self) -> dict[str, Any]:
        details = list(map(_joined, self._details))
        fields = {"reasoning_details": details, "extra_content": self._extra}
        return {name: value for name, value in fields.items() if value}


def keep(request: GenerateOptions, **facts: Any) -> ProviderData | None:
    """Pack provider data: the reasoning field's `name`, or fields to send back as they are.

    Each API keeps those under its own name, since a route may change its API within a session.
    """
    if not any(facts.values()):
        return None
    return ProviderData(request.provider, json.dumps({"model": request.model, **facts}))


def kept_fields(
    block: ReasoningBlock | ToolCallBlock, request: GenerateOptions, under: str = "fields"
) -> dict[str, Any]:
    """Return the fields to send back, if this same model sent them.

    A gateway has many providers behind one route, and each refuses the others' signatures.
    """
    match _kept(block, request):
        case {"model": request.model, **facts} if isinstance(fields := facts.get(under), dict):
            return fields
    return {}


def reasoning_name(block: ReasoningBlock, request: GenerateOptions) -> str:
    match _kept(block, request):
        case {"name": str(name)}:
            return name
    return "reasoning_content"


def _kept(block: ReasoningBlock | ToolCallBlock, request: GenerateOptions) -> Any:
    if (data := block.provider_data) is None or data.route != request.provider:
        return None
    try:
        return json.loads(data.data)
    except ValueError:  # another adapter had this route's name then
        return None


def _goes_on(last: dict[str, Any], piece: dict[str, Any]) -> bool:
    is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    return is_same and str(piece.get("type")) in _PROSE and not last.get("signature")


def _joined(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    whole = dict(pieces[0])
    for piece in pieces[1:]:
        whole |= {name: value for name, value in piece.items() if value}
    if (name := _PROSE.get(str(whole.get("type")))) in whole:
        whole[name] = "".join(str(piece.get(name) or "") for piece in pieces)
    return whole
