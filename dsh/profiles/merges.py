"""Read a file in which a merge has left its markers."""

import re

MERGE_MARKER = r"(?m)^<{7}( .*)?\r?$"

_CONFLICT = r"(?ms)^<{7}[^\n]*\n(.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\r?\n(.*?)^>{7}[^\n]*\n?"


def has_markers(text: str) -> bool:
    return re.search(MERGE_MARKER, text) is not None


def sides_of(text: str) -> tuple[str, str]:
    """Return the text as it would be with our side of each conflict, and with theirs."""
    return re.sub(_CONFLICT, r"\1", text), re.sub(_CONFLICT, r"\2", text)
