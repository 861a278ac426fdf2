"""Turn a unified diff from `write` or `edit` into the protocol's old and new texts."""

import re
from typing import NamedTuple


class Hunk(NamedTuple):
    old: str | None
    """None for a new file."""
    new: str
    line: int
    """The first changed line, in the new file."""


class Diff(NamedTuple):
    name: str
    hunks: list[Hunk]
    is_cut: bool


def parse_diff(diff: str) -> Diff | None:
    whole = re.sub(r"(?<=\n)\[diff cut\]\n\Z", "", diff)
    head, *parts = re.split(r"^@@ -[\d,]+ \+(\d+)[\d,]* @@\n", whole, flags=re.MULTILINE)
    names = re.fullmatch(r"--- (.*)\n\+\+\+ (.*)\n", head)
    if not (names and parts):
        return None
    pairs = zip(parts[::2], parts[1::2], strict=True)
    hunks = [_hunk(int(start), body, names[1] == "/dev/null") for start, body in pairs]
    return Diff(names[2], hunks, whole != diff)


def _hunk(start: int, body: str, is_new: bool) -> Hunk:
    found = re.findall(r"^([-+ ])(.*)\n(\\ No newline.*\n)?", body, re.MULTILINE)
    lines = [(sign, text if unended else f"{text}\n") for sign, text, unended in found]
    old, new = ("".join(text for sign, text in lines if sign != other) for other in "+-")
    same = next((count for count, (sign, _) in enumerate(lines) if sign != " "), 0)
    return Hunk(None if is_new else old, new, max(1, start + same))
