"""`dsh-todos`: the tool `todo_write`. The list lives in the log, where any app can show it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError, ToolOutput, define_tool

__all__ = ["todos_in"]

inject = ["tools"]

MAX_TODOS, MAX_CHARS = 100, 500
STATUSES = ["pending", "in_progress", "completed"]

_TODO = {
    "type": "object",
    "properties": {"content": {"type": "string"}, "status": {"enum": STATUSES, "type": "string"}},
    "required": ["content", "status"],
}


def todos_in(data: Mapping[str, Any] | None) -> list[Mapping[str, str]] | None:
    """Return the list in a `todo/write` event, or None if it has another plugin's format."""
    todos = (data or {}).get("todos")
    is_ours = isinstance(todos, list) and all(
        isinstance(x, dict) and x.keys() >= {"content", "status"} for x in todos
    )
    return todos if is_ours else None


async def _write(args: Mapping[str, Any], call: ToolCall) -> dict[str, int]:
    # Models add keys that other agents' lists have, such as `id`; those are passed over.
    todos = [
        {"content": " ".join(each["content"].split()), "status": each["status"]}
        for each in args["todos"]
    ]
    if len(todos) > MAX_TODOS:
        raise ToolError(f"the list takes at most {MAX_TODOS} items", "INVALID_ARGS")
    for number, todo in enumerate(todos, start=1):
        if not 0 < len(todo["content"]) <= MAX_CHARS:
            raise ToolError(f"item {number} must have 1 to {MAX_CHARS} characters", "INVALID_ARGS")
    if call.session:
        call.session.append("todo/write", {"todos": todos})
    counts = Counter(todo["status"] for todo in todos)
    return {status: counts[status] for status in STATUSES}


def _render(args: Any, counts: Mapping[str, int]) -> list[TextBlock]:
    told = ", ".join(f"{counts[status]} {status.replace('_', ' ')}" for status in STATUSES)
    return [TextBlock(f"The list has {told}.")]


def apply(ctx: Context) -> None:
    ctx.tools.register(
        define_tool(
            name="todo_write",
            description="Keep a todo list, which the user sees, for work of three steps or more. "
            "Send the whole list each time, and mark each item as soon as it is done.",
            parameters={"todos": {"type": "array", "items": _TODO, "required": True}},
            output=ToolOutput({"type": "object"}, _render),
            execute=_write,
            writes=False,
        )
    )
