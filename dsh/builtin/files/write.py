"""`tool-write`: create a file, or replace one that was read."""

import re
from collections.abc import Mapping
from typing import Any

from dsh import Context, MaskedFile, TextBlock, ToolCall, ToolError, ToolOutput, define_tool
from dsh.builtin.files.change import (
    SCHEMA,
    Revise,
    change,
    follow_listeners,
    is_utf8,
    preview,
    report,
    usual_line_end,
    with_line_ends,
)
from dsh.builtin.files.lines import MAX_LINE_CHARS
from dsh.builtin.files.read_log import first_unseen

inject = ["permissions", "tools"]


def apply(ctx: Context) -> None:
    def revision(args: Mapping[str, Any], call: ToolCall) -> Revise:
        if args["file_path"].endswith("/"):
            raise ToolError("file_path ends with /, so it names no file", "INVALID_ARGS")

        def revise(before: str | None) -> str:
            path, content = ctx.get("permissions").target(call), args["content"]
            file = MaskedFile(call, path, before or "")
            revised = (
                _revised(file.text, content, first_unseen(ctx, call, path)) if before else content
            )
            restored = file.restored(revised, content)
            if dropped := sorted(mark for mark in file.marks if mark not in content):
                raise ToolError(
                    f"the file holds a secret, {dropped[0]}, and this would destroy it; keep "
                    "that mark in its place, or remove it with edit"
                )
            return restored

        return revise

    written = follow_listeners(ctx, "write")
    ctx.tools.register(
        define_tool(
            name="write",
            description="Create a file, with any missing directories, or replace the whole of one "
            "that you have read in full. To change part of a file, use edit.",
            parameters={
                "file_path": {"type": "string", "minLength": 1, "required": True},
                "content": {"type": "string", "required": True},
            },
            output=ToolOutput(SCHEMA, _render),
            execute=lambda args, call: change(ctx, call, revision(args, call), written),
            diff=lambda args, call: preview(ctx, call, revision(args, call)),
            takes_marks={"file_path": "path", "content": "text"},
        )
    )


def _revised(before: str, content: str, unseen: int | None) -> str:
    """Return the new content, or refuse if it would lose text that the model has not seen."""
    if not is_utf8(before):
        raise ToolError("the file is not UTF-8, and rewriting it would garble it; use edit")
    if unseen is not None:
        raise ToolError(
            "you have not seen all of this file, and writing would lose the rest; read on with "
            f"offset {unseen} and look at the result first, or use edit",
            "NOT_READ",
        )
    long = (line for line in re.split(r"[\r\n]", before) if len(line) > MAX_LINE_CHARS)
    if any(line not in content for line in long):
        raise ToolError("read cut a long line, and writing that would lose its end; use edit")
    usual = usual_line_end(before)
    return with_line_ends(content, before, usual) if usual else content


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    return report(f"{'Created' if value['created'] else 'Wrote'} {value['path']}", value)
