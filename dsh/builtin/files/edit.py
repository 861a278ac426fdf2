"""`tool-edit`: replace exact text in a file that was read."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from functools import cache
from typing import Any

from dsh import Context, MaskedFile, TextBlock, ToolCall, ToolError, ToolOutput, define_tool
from dsh.builtin.files.change import (
    SCHEMA,
    Revise,
    change,
    check_size,
    follow_listeners,
    is_utf8,
    preview,
    report,
    usual_line_end,
    with_line_ends,
)

inject = ["permissions", "tools"]

MAX_REPLACEMENTS = 100_000


def apply(ctx: Context) -> None:
    def revision(args: Mapping[str, Any], call: ToolCall, starts: list[int]) -> Revise:
        """Return the function that edits the text. It appends each match's offset to `starts`."""
        old, new = _as_read(args["old_string"]), args["new_string"].replace("\r\n", "\n")
        if old == new:
            raise ToolError("old_string and new_string are the same", "INVALID_ARGS")

        def revise(before: str | None) -> str:
            if before is None:
                raise ToolError(f"there is no file {args['file_path']}; create it with write")
            if not new.isascii() and not is_utf8(before):
                raise ToolError("the file is not UTF-8, so only ASCII text can be put into it")
            if re.search(r"\\x[89a-f][0-9a-f]", old + new) and not is_utf8(before):
                raise ToolError(r"\xNN stands for a byte that is not UTF-8; edit around it")
            file = MaskedFile(call, ctx.get("permissions").target(call), before)
            starts.extend(_find(_as_read(file.text), old, args.get("replace_all", False)))
            _check_marks_whole(_as_read(file.text), file.marks, starts, len(old))
            check_size(len(starts) * len(new))
            return file.restored(_spliced(file.text, starts, len(old), new), new)

        return revise

    def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        starts: list[int] = []
        value = change(ctx, call, revision(args, call, starts), written)
        return value | {"replacements": len(starts)}

    written = follow_listeners(ctx, "edit")
    ctx.tools.register(
        define_tool(
            name="edit",
            description="Replace text in a file that you have read. old_string must match exactly, "
            "white space included and line numbers left out, and in only one place unless "
            "replace_all is true.",
            parameters={
                "file_path": {"type": "string", "minLength": 1, "required": True},
                "old_string": {"type": "string", "minLength": 1, "required": True},
                "new_string": {"type": "string", "required": True},
                "replace_all": {"type": "boolean", "default": False},
            },
            output=ToolOutput(SCHEMA, _render),
            execute=execute,
            diff=lambda args, call: preview(ctx, call, revision(args, call, [])),
            takes_marks={"file_path": "path", "old_string": "text", "new_string": "text"},
        )
    )


def _as_read(text: str) -> str:
    """Return the text with line ends as `read` shows them."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _find(text: str, old: str, every: bool) -> list[int]:
    starts, at = [], text.find(old)
    if at < 0:
        from dsh.builtin.files.mismatch import why_absent

        raise ToolError(f"old_string is not in the file; {why_absent(text, old)}")
    if not every and (second := text.find(old, at + 1)) >= 0:  # which may overlap the first
        one, other = (text.count("\n", 0, each) + 1 for each in (at, second))
        raise ToolError(
            f"old_string is ambiguous: it occurs more than once, first on lines {one} and {other}; "
            "include more of the text around it, or set replace_all"
        )
    if text.count(old) > MAX_REPLACEMENTS:
        raise ToolError(f"one edit makes at most {MAX_REPLACEMENTS} replacements; use bash")
    while at >= 0:
        starts.append(at)
        at = text.find(old, at + len(old))
    return starts


def _check_marks_whole(text: str, marks: set[str], starts: list[int], length: int) -> None:
    """Refuse a match that splits a redaction mark: half would stay as text, and lose its secret."""
    edges = sorted(edge for start in starts for edge in (start, start + length))
    for mark in re.finditer(r"\[redacted: [\w.-]+\]", text):
        if mark[0] in marks and bisect_left(edges, mark.start() + 1) < bisect_left(
            edges, mark.end()
        ):
            raise ToolError(f"old_string matches a part of {mark[0]}; take in all of it, or none")


def _spliced(text: str, starts: list[int], length: int, new: str) -> str:
    """Replace spans of `_as_read(text)` in `text` itself, so that the rest keeps its line ends."""
    shrunk = [match.start() - n for n, match in enumerate(re.finditer("\r\n", text))]
    usual = usual_line_end(text) or "\n"
    replacement = cache(lambda old: with_line_ends(new, old, usual_line_end(old) or usual))
    parts, done = [], 0
    for start in starts:
        begin, end = (at + bisect_left(shrunk, at) for at in (start, start + length))
        parts += [text[done:begin], replacement(text[begin:end])]
        done = end
    return "".join([*parts, text[done:]])


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    count = value["replacements"]
    return report(f"Edited {value['path']}: {count} replacement{'s' * (count != 1)}", value)
