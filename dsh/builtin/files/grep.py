"""`tool-grep`: find lines by regular expression."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dsh import (
    Context,
    MaskedFile,
    TextBlock,
    ToolCall,
    ToolOutput,
    cut_end,
    cut_start,
    define_tool,
    is_private_key,
    is_secret_file,
    redact,
)
from dsh.builtin.files.lines import SHOWN_CHARS
from dsh.builtin.files.read_log import MAX_CHANGED_BYTES
from dsh.builtin.files.search import PATH, Config, listing, search
from dsh.builtin.shared.disk import open_regular

inject = ["permissions", "tools"]

MAX_MATCHES, MAX_CONTEXT = 250, 50


def apply(ctx: Context, config: Config) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        names = args.get("include") or "*"
        regex, around = args["pattern"], int(args.get("context", 0))
        hits, flags = await search(ctx, config, call, names, regex, MAX_MATCHES, around)
        return {"matches": await asyncio.to_thread(_as_shown, call, hits), **flags}

    ctx.tools.register(
        define_tool(
            name="grep",
            description="Find the lines that match a Python regular expression, in a file or a "
            "directory; (?i) ignores case. Leaves out binary files and what .gitignore names.",
            parameters={
                "pattern": {"type": "string", "minLength": 1, "required": True},
                "path": PATH,
                "include": {"type": "string", "description": "Only files like this: *.{py,md}"},
                "context": {
                    "type": "integer",
                    "minimum": 0,
                    "maximum": MAX_CONTEXT,
                    "description": "Lines to show around each.",
                },
            },
            output=ToolOutput({"type": "object", "required": ["matches"]}, _render),
            is_concurrency_safe=lambda args: True,
            execute=execute,
            takes_marks={"path": "path"},
        )
    )


def _as_shown(call: ToolCall, hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Redact each hit, then cut it. Some secrets are known only by their file, not by the line."""
    masked = {path: _masked_lines(call, path) for path in dict.fromkeys(x["path"] for x in hits)}
    for hit in hits:
        text, at, lines = hit["text"], hit.pop("at"), masked[hit["path"]]
        if len(text) > SHOWN_CHARS:
            text, before = redact([text, cut_end(text[:at])])
            at = at if text == hit["text"] else len(before)
        elif hit["line"] <= len(lines):
            text = lines[hit["line"] - 1]
        hit["text"] = _cut(text, at)
    return hits


def _masked_lines(call: ToolCall, name: str) -> list[str]:
    """Return the masked lines of a file of secrets, or [] for any other file."""
    path = call.workspace / name
    if is_secret_file(name) or is_private_key(path):
        with suppress(OSError), open_regular(path) as file:
            text = file.read(MAX_CHANGED_BYTES).decode("utf-8-sig", "backslashreplace")
            return re.split(r"\r\n?|\n", MaskedFile(call, path, text).text)
    return []


def _cut(text: str, at: int) -> str:
    if len(text) <= SHOWN_CHARS:
        return text
    start = max(0, at - SHOWN_CHARS // 3)
    end = start + SHOWN_CHARS
    shown = cut_start(text[start:end]) if start else text[:end]
    return f"{cut_end(shown) if end < len(text) else shown} [line cut]"


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    """Format hits as grep does: a line of context has `-` for `:`, and `--` stands for a gap."""
    lines, following = [], None
    for each in value["matches"]:
        path, number, mark = each["path"], each["line"], "-" if each.get("context") else ":"
        if args.get("context") and following not in (None, (path, number)):
            lines.append("--")
        lines.append(f"{path}{mark}{number}{mark}{each['text']}")
        following = path, number + 1
    return listing(lines, value)
