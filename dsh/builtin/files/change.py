"""Replace a file for `write` or `edit`: check that it is as it was read, and make a diff."""

import dataclasses
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from dsh import Context, MaskedFile, Next, TextBlock, ToolCall, ToolError, ToolResult
from dsh.builtin.files.read_log import MAX_CHANGED_BYTES, now, read_log, version
from dsh.builtin.shared import disk
from dsh.builtin.shared.diffs import unified_diff

BOM = "\ufeff"
SCHEMA = {"type": "object", "required": ["path", "diff"]}
# If two changes passed the check together, one would be lost. Subagents run in parallel, and some
# file systems have no locks.
_ONE_AT_A_TIME = threading.Lock()


Revise = Callable[[str | None], str]
Written = dict[Path, tuple[bytes, object]]
"""The content and the stamp of each file that was just changed, until the listeners have run."""


def change(ctx: Context, call: ToolCall, revise: Revise, written: Written) -> dict[str, Any]:
    """Replace the call's file with `revise(its text, or None)`, which sees no byte-order mark."""
    path, shown = ctx.get("permissions").target(call), read_log(ctx, call)
    note = None
    try:
        with _ONE_AT_A_TIME, disk.locked(path) as file:
            before, after = _before_and_after(ctx, call, revise, file)
            data = after.encode(errors="surrogateescape")
            check_size(len(data))
            if file is None:
                disk.create(path, data)
            elif after != before:
                note = _replace(ctx, call, data, os.fstat(file.fileno()))
            written[path] = data, _stamp(path)
    except OSError as error:
        raise ToolError(f"cannot write {path}: {error.strerror}") from None
    value = {
        "path": str(path),
        "version": version(data),
        "created": before is None,
        "diff": unified_diff(_name(path, call), before, after),
    } | ({"note": note} if note else {})
    shown.note(call.name, value, now(call.session))
    return value


def follow_listeners(ctx: Context, tool: str) -> Written:
    """Show the model what a `tools/post-execute` listener, such as a formatter, does to the file
    that `tool` has just changed. The model's next edit then needs no new read."""
    pending: Written = {}

    async def listener(call: ToolCall, result: ToolResult, next: Next[ToolResult]) -> ToolResult:
        if call.name != tool or result.is_error:
            return await next()
        path = ctx.get("permissions").target(call)
        (written, stamp), final = pending.pop(path, (None, None)), await next()
        if written is None or final.is_error or _stamp(path) == stamp:
            return final
        if (found := _content(path)) is None or found == written:
            return final
        texts = (x.decode(errors="surrogateescape") for x in (written, found))
        before, after = (MaskedFile(call, path, text).text for text in texts)
        diff = unified_diff(_name(path, call), before, after)
        value, note = final.value, "\nThe file has been changed since; read it again."
        if version(written) == result.value["version"] and not diff.endswith("[diff cut]\n"):
            value = {**value, "version": version(found)}
            note = f"\nThe file has been changed since, as follows:\n{diff}"
            read_log(ctx, call).note("edit", value, now(call.session))
        return dataclasses.replace(final, value=value, content=(*final.content, TextBlock(note)))

    ctx.on("tools/post-execute", listener)
    return pending


def _stamp(path: Path) -> object:
    with suppress(OSError):
        info = path.stat()
        return info.st_ino, info.st_size, info.st_ctime_ns
    return None


def _content(path: Path) -> bytes | None:
    with suppress(OSError), disk.open_regular(path) as file:
        return file.read(MAX_CHANGED_BYTES + 1)
    return None


def report(summary: str, value: Mapping[str, Any]) -> list[TextBlock]:
    """Return the text that tells the model of a change."""
    return [TextBlock(f"{summary}\n{value['note']}" if "note" in value else summary)]


def preview(ctx: Context, call: ToolCall, revise: Revise) -> str:
    """Return the diff that `change` would make, or "" if it is cut: the user must see it all."""
    path = ctx.get("permissions").target(call)
    with disk.open_regular(path) if path.exists() else nullcontext() as file:
        diff = unified_diff(_name(path, call), *_before_and_after(ctx, call, revise, file))
    return "" if diff.endswith("\n[diff cut]\n") else diff


def _replace(ctx: Context, call: ToolCall, data: bytes, old: os.stat_result) -> str | None:
    """Replace a file, keeping its hard links if the model may write them all. Return a note."""
    permissions = ctx.get("permissions")
    path, policy = permissions.target(call), permissions.policy(call.session)
    names = disk.names_below(call.workspace.resolve(), old) if old.st_nlink > 1 else [path]
    others = [each for each in names if each != path]
    # All names or none: a package store links unrelated files that have equal content.
    if len(others) + 1 < old.st_nlink or any(map(policy.why_unwritable, others)):
        disk.replace([path], data, old)
        return (
            "It was a hard link to a file that is read-only or outside the workspace. It is now "
            "a file of its own, and the other names keep the old content."
        )
    disk.replace([path, *others], data, old)
    listed = ", ".join(_name(each, call) for each in sorted(others))
    return f"Its hard links changed with it: {listed}" if others else None


def _before_and_after(
    ctx: Context, call: ToolCall, revise: Revise, file: BinaryIO | None
) -> tuple[str | None, str]:
    path = ctx.get("permissions").target(call)
    before = _read_unchanged(path, file, read_log(ctx, call).versions) if file else None
    bom = BOM if before and before.startswith(BOM) else ""
    return before, bom + revise(before and before.removeprefix(bom)).removeprefix(bom)


def _name(path: Path, call: ToolCall) -> str:
    return str(path.relative_to(call.workspace) if path.is_relative_to(call.workspace) else path)


def _read_unchanged(path: Path, file: BinaryIO, versions: dict[Path, str | None]) -> str:
    data = file.read(MAX_CHANGED_BYTES + 1)
    check_size(len(data))
    if path not in versions and b"\0" in data:
        raise ToolError(f"{path} is binary or UTF-16, and this tool takes UTF-8 text; use bash")
    if path not in versions:
        raise ToolError(f"{path} exists and has not been read; read it first", "NOT_READ")
    if versions[path] != version(data):
        raise ToolError(f"{path} has changed since it was read; read it again", "STALE_READ")
    return data.decode(errors="surrogateescape")


def check_size(size: int) -> None:
    if size > MAX_CHANGED_BYTES:
        raise ToolError(f"write and edit take files up to {MAX_CHANGED_BYTES >> 20} MiB; use bash")


def is_utf8(text: str) -> bool:
    """Whether every byte of a file was decoded."""
    return not re.search("[\udc80-\udcff]", text)


def usual_line_end(text: str) -> str | None:
    crlf = text.count("\r\n")
    counts = Counter({"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf})
    [(end, count)] = counts.most_common(1)
    return end if count else None


def with_line_ends(new: str, old: str, usual: str) -> str:
    """`new` with the `usual` line end, except that a line kept from `old` keeps its own."""
    parts = re.split(r"(\r\n|\r|\n)", old)
    ends: dict[str, list[str]] = {}
    for line, end in reversed(list(zip(parts[::2], parts[1::2], strict=False))):
        ends.setdefault(line, []).append(end)
    *lines, last = re.split(r"\r?\n", new)
    return "".join(line + (ends[line].pop() if ends.get(line) else usual) for line in lines) + last
