"""`@PATH` in a text: find it, and read it through the gates as the model's own call would."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from dsh import ToolResult

Call = Callable[[str, Mapping[str, Any]], Awaitable[ToolResult]]

CODE_OR_MENTION = r"""
    ``[^`\n][^\n]*?`` | `[^`\n]*`  # code, in which a mark is only quoted
    | (?<![^\s(])@(?P<path> "[^"\n]+" | (?:\\[ ]|[^\s`])*[^\s`.,;:!?)"'*] )"""
"""A verbose pattern. An @ within a word, as in an address, is no mention."""


def unquoted(written: str) -> str:
    """Return the path that follows an @, where spaces are quoted or escaped."""
    return written[1:-1] if re.fullmatch('".+"', written) else written.replace("\\ ", " ")


def mentions(text: str) -> Iterator[str]:
    """Yield what may be paths. Most words after an @ are handles and decorators."""
    for match in re.finditer(rf"```.*?(?:```|\Z) | {CODE_OR_MENTION}", text, re.X | re.S):
        if match["path"] and (path := unquoted(match["path"])).strip("/~"):
            yield path


async def read_mentioned(call: Call, path: str, workspace: str) -> tuple[str, ToolResult]:
    """Read a file, or list a directory. Return a heading for the result, and the result."""
    if os.path.isdir(os.path.join(workspace, path)):
        return f"The files in {path}:", await call("glob", {"pattern": "*", "path": path})
    return f"The file {path}:", await call("read", {"file_path": path})
