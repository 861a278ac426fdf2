"""Fit text to a terminal's columns, of which a character may take none, one or two."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from dsh import printable

_COLOURS = r"\x1b\[[0-9;]*[mK]"


def rows(line: str, columns: int) -> Iterator[str]:
    """Make a line printable, and split it into pieces that each fit a row."""
    line = printable(line).expandtabs(4)
    start = used = 0
    for index, character in enumerate(line):
        if (used := used + _width(character)) > columns and index > start:
            yield line[start:index]
            start, used = index, _width(character)
    yield line[start:]


def clip(text: str, columns: int) -> str:
    """Return as much of `text` as fits on one row."""
    line = text[: 4 * columns].replace("\r\n", "\n").replace("\n", " ↵ ")
    first, *more = rows(line, columns)
    return f"{next(rows(first, columns - 1))}…" if more else first


def clip_output(line: str, columns: int) -> str:
    """Clip a line of a command's output, shortening runs such as `====` or `....` first.

    Programs pad to 80 columns, and put the result at the end.
    """
    line = line[: 4 * columns]
    excess = total_width(line) - columns
    runs = (match[0] for match in re.finditer(r"([ .=_#-])\1{5,}", line))
    for run in sorted(runs, key=len, reverse=True):
        if excess > 0:
            kept = max(len(run) - excess, 3)
            line, excess = line.replace(run, run[:kept], 1), excess - (len(run) - kept)
    return clip(line, columns)


def wrap(line: str, columns: int) -> list[str]:
    """Break a line between words. A word that is longer than a row stays whole, since it may be a
    URL to copy; the terminal wraps it."""
    pieces, used = [""], 0
    for gap, word in re.findall(r"( *)([^ ]+|$)", line):
        width = total_width(word)
        if word and pieces[-1] and used + len(gap) + width > columns:
            pieces.append(word)
            used = width
        else:
            pieces[-1] += gap + word
            used += len(gap) + width
    return pieces


def printed_lines(output: str) -> list[str]:
    """Split output into lines without colours. Of a progress bar, keep only the last state."""
    lines = re.sub(_COLOURS, "", output).rstrip().split("\n") if output.strip() else []
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines]


def total_width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width, text))


@cache
def _width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
