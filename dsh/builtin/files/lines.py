"""A file as numbered lines, the same for `read` and `grep`, in bounded memory."""

import errno
import io
from collections.abc import Iterator
from typing import BinaryIO

MAX_OUTPUT_CHARS, MAX_LINE_CHARS = 50_000, 2000
SHOWN_CHARS = 300
"""How much of a matching line grep shows."""
CUT = f"[line cut at {MAX_LINE_CHARS} characters]"


def numbered_lines(file: BinaryIO, width: int) -> Iterator[tuple[int, str, bool]]:
    """Yield (number, text, whether the line goes on). A long line comes in pieces of `width`."""
    if b"\0" in file.read(8192):
        raise OSError(errno.EILSEQ, "it is binary or UTF-16, and this tool takes UTF-8 text")
    file.seek(0)
    with io.TextIOWrapper(file, "utf-8-sig", "backslashreplace") as text:
        number, piece = 1, text.readline(width)
        while piece:
            following = text.readline(width)
            if following == "\n" and not piece.endswith("\n"):
                piece, following = piece + following, text.readline(width)
            ended = piece.endswith("\n")
            yield number, piece.removesuffix("\n"), bool(following) and not ended
            number, piece = number + ended, following
