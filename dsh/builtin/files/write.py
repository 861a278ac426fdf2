"""`tool-write`: create a file, or replace one that was read."""

import re
from collections.abc import Mapping
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError, ToolOutput, define_tool
from dsh.builtin.files.change import SCHEMA, change, is_utf8, usual_line_end

inject = ["permissions", "tools"]


def apply(ctx: Context) -> None:
    def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        if args["file_path"].endswith("/"):
            raise ToolError("file_path ends with /, so it names no file", "INVALID_ARGS")
        return change(ctx, call, lambda before: _in_the_style_of(before or "", args["content"]))

    ctx.tools.register(
        define_tool(
            name="write",
            description="Create a file, with any missing directories, or replace the whole of one "
            "that you have read. To change part of a file, use edit.",
            parameters={
                "file_path": {"type": "string", "minLength": 1, "required": True},
                "content": {"type": "string", "required": True},
            },
            output=ToolOutput(SCHEMA, _render),
            execute=execute,
        )
    )


def _in_the_style_of(before: str, content: str) -> str:
    """`content` with the file's line ends. Where those are mixed, a kept line keeps its own."""
    if not is_utf8(before):
        raise ToolError("the file is not UTF-8, and rewriting it would garble it; use edit")
    if (usual := usual_line_end(before)) is None:
        return content
    parts = re.split(r"(\r\n|\r|\n)", before)
    ends: dict[str, list[str]] = {}
    for line, end in reversed(list(zip(parts[::2], parts[1::2], strict=False))):
        ends.setdefault(line, []).append(end)
    *lines, last = re.split(r"\r?\n", content)
    return "".join(line + (ends[line].pop() if ends.get(line) else usual) for line in lines) + last


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    return [TextBlock(f"{'Created' if value['created'] else 'Wrote'} {value['path']}")]
