"""Describe a tool call for an editor: its title, its location and its outcome."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acp import schema

from dsh import printable
from dsh_acp.editor.diffs import parse_diff

Fields = dict[str, Any]
"""The fields of a `ToolCallStart` or a `ToolCallUpdate`."""

_TITLE_CHARS = 200
# Each in-box tool's kind, and the argument that says most about a call.
_TOOLS = {
    "bash": ("execute", "command"),
    "read": ("read", "file_path"),
    "write": ("edit", "file_path"),
    "edit": ("edit", "file_path"),
    "glob": ("search", "pattern"),
    "grep": ("search", "pattern"),
    "skill": ("read", "name"),
    "subagent": ("think", "description"),
    "job_output": ("read", "job_id"),
    "job_kill": ("execute", "job_id"),
    "web_fetch": ("fetch", "url"),
    "enter_plan_mode": ("switch_mode", ""),
    "exit_plan_mode": ("switch_mode", ""),
}
_IN_THE_DIFF = ("content", "old_string", "new_string")


def parse_arguments(arguments: str) -> Any:
    """Parse a call's arguments. Returns the raw text if it is not JSON that an editor can take."""
    try:
        args = json.loads(arguments or "{}")
        json.dumps(args, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return arguments
    return args


def described(name: str, args: Any, workspace: Path) -> Fields:
    kind, key = _TOOLS.get(name, ("other", ""))
    subject = args.get(key) if isinstance(args, dict) else None
    subject = subject if isinstance(subject, str) else ""
    title = printable(subject if name == "bash" and subject else f"{name} {subject}".strip())
    fields = {"title": _clipped(title), "name": name, "kind": kind, "raw_input": args}
    # Only the session knows what $TMPDIR stands for, and the result will say.
    if key == "file_path" and subject and not subject.startswith("$") and "\0" not in subject:
        path = os.path.normpath(workspace / os.path.expanduser(subject))
        fields["locations"] = [schema.ToolCallLocation(path=path)]
    return fields


def outcome(result: Mapping[str, Any]) -> Fields:
    """Return a call's status and content, from the data of its `tool/result`."""
    fields: Fields = {
        "status": "failed" if result["is_error"] else "completed",
        "content": [_wrapped(block) for block in result["content"]],
    }
    match result["name"], result.get("value"):
        case "write" | "edit", {"path": str(path), "diff": str(diff)}:
            fields["locations"] = [schema.ToolCallLocation(path=path)]
            fields |= changes(diff, Path(), path)
        case "read", {"path": str(path), "offset": int(line)}:
            fields["locations"] = [schema.ToolCallLocation(path=path, line=line)]
        case "bash", {"jobId": _, "exitCode": None}:
            pass  # the job has started, which is all that the call was for
        case "bash", {"exitCode": code} if code != 0:
            fields["status"] = "failed"
    return fields


def asked(about: Mapping[str, Any], workspace: Path) -> Fields:
    """Return the content of an approval: the reason, and each argument that no diff shows."""
    name, args, diff = about["name"], about["args"], about["diff"]
    shown = changes(printable(diff), workspace) if name in ("write", "edit") else {}
    listed = "\n".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in args.items()
        if not (shown and key in _IN_THE_DIFF)
    )
    content = [verbatim(about["reason"]), *([verbatim(listed)] if listed else [])]
    content += shown["content"] if shown else [verbatim(diff, "diff")] if diff else []
    return shown | {"content": content}


def changes(diff: str, directory: Path, path: str | None = None) -> Fields:
    """Return an editor diff for each hunk. Hunks come from the log: redacted, and replayable."""
    if (parsed := parse_diff(diff)) is None:
        return {}
    path = path or str(directory / parsed.name)
    content = [
        schema.FileEditToolCallContent(path=path, old_text=hunk.old, new_text=hunk.new)
        for hunk in parsed.hunks
    ]
    return {
        "content": [*content, *([verbatim("[diff cut]")] if parsed.is_cut else [])],
        "locations": [schema.ToolCallLocation(path=path, line=x.line) for x in parsed.hunks],
    }


def verbatim(text: str, language: str = "") -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(
        content=schema.TextContentBlock(text=fenced(text, language))
    )


def fenced(text: str, language: str = "") -> str:
    """Put text in a code fence. Rendered as Markdown, it could hide a command or fetch an image."""
    text = printable(re.sub(r"\x1b\[[0-9;]*m", "", text) if language == "console" else text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def block_of(block: Mapping[str, Any]) -> schema.TextContentBlock | schema.ImageContentBlock:
    """Convert a text or image block from the log to the protocol's block."""
    if block["type"] == "image":
        return schema.ImageContentBlock(data=block["data"], mime_type=block["media_type"])
    return schema.TextContentBlock(text=block["text"])


def _wrapped(block: Mapping[str, Any]) -> schema.ContentToolCallContent:
    if block["type"] == "text":
        return verbatim(block["text"], "console")
    return schema.ContentToolCallContent(content=block_of(block))


def _clipped(title: str) -> str:
    return title if len(title) <= _TITLE_CHARS else f"{title[:_TITLE_CHARS]}…"
