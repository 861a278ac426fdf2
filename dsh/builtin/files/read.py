"""`tool-read`: read a range of a text file's lines, or an image."""

import base64
import errno
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from dsh import (
    Context,
    ImageBlock,
    MaskedFile,
    TextBlock,
    ToolCall,
    ToolError,
    ToolOutput,
    cut_end,
    define_tool,
    is_secret_file,
    redact,
)
from dsh.builtin.files import committed
from dsh.builtin.files.lines import CUT, MAX_LINE_CHARS, MAX_OUTPUT_CHARS, numbered_lines
from dsh.builtin.files.read_log import MAX_CHANGED_BYTES, now, read_log, version
from dsh.builtin.shared.disk import open_regular

inject = ["permissions", "tools"]

DEFAULT_LINES = 2000
# Above this size, only the lines shown are redacted, unless it is a file of secrets.
_MASKED_BYTES = 2**20

MAX_BYTES = 5 << 20
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a(?s:.{0,6}?)[\x00-\x08\x80-\xff]",  # not text that starts alike
    "image/webp": rb"RIFF(?s:....)WEBP",
}


def apply(ctx: Context) -> None:
    def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        path = ctx.get("permissions").target(call)
        try:
            with open_regular(path) as file:
                if image := read_image(file):
                    return {"path": str(path), "image": image}
                small = os.fstat(file.fileno()).st_size <= MAX_CHANGED_BYTES
                data = file.read(MAX_CHANGED_BYTES) if small else b""
                current = version(data) if small else None
                file.seek(0)
                window = _window(_masked(call, path, data) or file, call)
        except OSError as error:
            raise ToolError(f"cannot read {path}: {error.strerror}") from None
        value = {"path": str(path), "version": current, **window}
        read_log(ctx, call).note("read", value, now(call.session))
        return value

    ctx.tools.register(
        define_tool(
            name="read",
            description="Read a UTF-8 text file, each line after its number and a tab; or a PNG, "
            "JPEG, GIF or WebP image.",
            parameters={
                "file_path": {"type": "string", "minLength": 1, "required": True},
                "offset": {"type": "integer", "minimum": 1, "description": "First line, from 1."},
                "limit": {
                    "type": "integer",
                    "minimum": 1,
                    "default": DEFAULT_LINES,
                    "description": "How many lines.",
                },
            },
            output=ToolOutput({"type": "object", "required": ["path"]}, _render),
            is_concurrency_safe=lambda args: True,
            execute=execute,
            takes_marks={"file_path": "path"},
        )
    )
    committed.apply(ctx)


def _masked(call: ToolCall, path: Path, data: bytes) -> BinaryIO | None:
    """Mask the whole file first, since a range or a cut line may hold only part of a secret."""
    is_left = len(data) > _MASKED_BYTES and not is_secret_file(
        os.path.relpath(path, call.workspace)
    )
    text = "" if is_left or b"\0" in data[:8192] else data.decode("utf-8-sig", "surrogateescape")
    file = MaskedFile(call, path, text)
    file.note_shown()
    return io.BytesIO(file.text.encode(errors="surrogateescape")) if text else None


def _window(file: BinaryIO, call: ToolCall) -> dict[str, Any]:
    offset, limit = int(call.args.get("offset", 1)), call.args.get("limit", DEFAULT_LINES)
    lines: list[str] = []
    size, number, following, any_cut = 0, 0, None, False
    for number, text, goes_on in numbered_lines(file, 2 * MAX_LINE_CHARS):
        if call.cancelled.is_set():
            raise ToolError("the read was stopped")
        if number < offset + len(lines):
            continue
        if len(text) > MAX_LINE_CHARS:  # redact first, since half a secret is not recognised
            text = redact(text)
            text, goes_on = text[:MAX_LINE_CHARS], goes_on or len(text) > MAX_LINE_CHARS
        size += len(text) + 8  # with its number
        if len(lines) >= limit or size > MAX_OUTPUT_CHARS:
            following = number
            break
        lines.append(cut_end(text) + CUT if goes_on else text)
        any_cut |= goes_on
    if not lines and offset > 1:
        raise ToolError(f"the offset {offset} is past the end: the file has {number} lines")
    truncated = any_cut or following is not None
    return {"offset": offset, "lines": lines, "nextOffset": following, "truncated": truncated}


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock | ImageBlock]:
    if image := value.get("image"):
        return [TextBlock(value["path"]), ImageBlock(image["mediaType"], image["data"])]
    lines = [f"{number}\t{text}" for number, text in enumerate(value["lines"], value["offset"])]
    if value["nextOffset"]:
        lines.append(f"[output cut: the file goes on; read on with offset {value['nextOffset']}]")
    return [TextBlock("\n".join(lines) or "(the file is empty)")]


def read_image(file: BinaryIO) -> dict[str, str] | None:
    """Return an image's media type and base64 data, judged by its first bytes. For any other file,
    rewind it and return None."""
    start = file.read(16)
    file.seek(0)
    kind = next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), None)
    if kind is None:
        return None
    if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise OSError(errno.EFBIG, f"it is an image over {MAX_BYTES >> 20} MiB; scale a copy down")
    return {"mediaType": kind, "data": base64.b64encode(data).decode()}
