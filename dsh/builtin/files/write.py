"""`tool-write`: create a file, or replace one that was read."""

from collections.abc import Mapping
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError, ToolOutput, define_tool
from dsh.builtin.files.change import SCHEMA, change, is_utf8, usual_line_end, with_line_ends
from dsh.builtin.files.lines import CUT, MAX_LINE_CHARS

inject = ["permissions", "tools"]


def apply(ctx: Context) -> None:
    def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        if args["file_path"].endswith("/"):
            raise ToolError("file_path ends with /, so it names no file", "INVALID_ARGS")
        return change(ctx, call, lambda before: _revised(before or "", args["content"]))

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


def _revised(before: str, content: str) -> str:
    if not is_utf8(before):
        raise ToolError("the file is not UTF-8, and rewriting it would garble it; use edit")
    old, new = set(before.splitlines()), set(content.splitlines())
    shown = (line[:MAX_LINE_CHARS] for line in old - new if len(line) > MAX_LINE_CHARS)
    if any(new & {start, start + CUT} for start in shown):
        raise ToolError("read cut a long line, and writing that would lose its end; use edit")
    usual = usual_line_end(before)
    return with_line_ends(content, before, usual) if usual else content


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    return [TextBlock(f"{'Created' if value['created'] else 'Wrote'} {value['path']}")]
