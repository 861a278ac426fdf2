"""Explain why `old_string` was not found: the nearest text, and any invisible differences."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher, get_close_matches

from dsh import cut_end, cut_start

_SHOWN_LINES, _SHOWN_CHARS, _COMPARED_CHARS, _COMPARED_LINES = 12, 300, 1000, 5000
_LOOK_ALIKES = {
    **dict.fromkeys([*range(0x2018, 0x201C), 0x2BC, 0x2032, 0x2039, 0x203A, 0xB4], "'"),
    **dict.fromkeys([*range(0x201C, 0x2020), 0x2033, 0xAB, 0xBB], '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
}
# Accents, soft hyphens, and characters of no width.
_UNSEEN = "[\u0300-\u036f\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"


def why_absent(text: str, old: str) -> str:
    lines, wanted = text.split("\n"), old.split("\n")
    if (start := _nearest_start(text, old)) is None:
        return "copy it exactly, white space included"
    found = lines[start : start + len(wanted)]
    pairs = enumerate(zip(found, wanted, strict=False))
    differing = (n for n, (has, wants) in pairs if not _agrees(has, wants, n, len(wanted)))
    at = next(differing, len(found) - 1)
    first = max(at - _SHOWN_LINES // 2, 0)
    shown = [
        f"{start + n + 1}\t{_around(found[n], wanted[n], _SHOWN_CHARS)}"
        for n in range(first, min(first + _SHOWN_LINES, len(found)))
    ]
    compared = _around(found[at], wanted[at], _COMPARED_CHARS), wanted[at][:_COMPARED_CHARS]
    told = "; ".join([*dict.fromkeys(_differences(*compared))][:3])
    named = f": {told}" if told else ""
    return "\n".join([f"line {start + at + 1} differs{named}. The nearest text is:", *shown])


def _plain(text: str) -> str:
    """Normalise look-alike and invisible characters and spaces, keeping the line breaks."""
    text = re.sub(_UNSEEN, "", unicodedata.normalize("NFKD", text.translate(_LOOK_ALIKES)))
    return re.sub(r" ?\n ?", "\n", re.sub(r"[^\S\n]+", " ", text))


def _nearest_start(text: str, old: str) -> int | None:
    """Return the index of the line at which `old` most likely begins."""
    text, old = _plain(text), _plain(old).strip(" ")
    if old.strip() and (at := text.find(old)) >= 0:
        return text.count("\n", 0, at)
    lines = text.split("\n")
    offsets = {line: n for n, line in enumerate(old.split("\n")) if len(line) > 3}
    votes = Counter(n - offsets[line] for n, line in enumerate(lines) if line in offsets)
    if votes:
        return max(votes.most_common(1)[0][0], 0)
    longest = max(offsets, key=len, default="")
    starts = [line[:_SHOWN_CHARS] for line in lines[:_COMPARED_LINES]]
    close = longest and get_close_matches(longest[:_SHOWN_CHARS], starts, 1, 0.8)
    return max(starts.index(close[0]) - offsets[longest], 0) if close else None


def _agrees(line: str, wanted: str, index: int, count: int) -> bool:
    """Whether a line matches its part of `old_string`, which may begin and end inside a line."""
    if count == 1:
        return wanted in line
    if index == 0:
        return line.endswith(wanted)
    return line.startswith(wanted) if index == count - 1 else line == wanted


def _around(line: str, wanted: str, width: int) -> str:
    """Cut a long line down to the part that resembles `wanted`."""
    if len(line) <= width:
        return line
    word = max(re.findall(r"\w+", wanted[:width], re.ASCII), key=len, default="")
    start = max(line.find(word) - width // 2, 0)
    part = cut_start(line[start : start + width]) if start else line[:width]
    return f"{cut_end(part)} [line cut]"


def _differences(line: str, wanted: str) -> Iterator[str]:
    """Describe the differences that are hard to see. The others show in the quoted text."""
    for tag, a, b, c, d in SequenceMatcher(None, line, wanted, autojunk=False).get_opcodes():
        has, wants = line[a:b], wanted[c:d]
        if tag == "equal":
            continue
        if tag == "delete" and c in (0, len(wanted)) and has.strip():
            continue  # text before or after `old_string` on its line
        if c == 0 and wants:  # likewise, when the first or last character differs too
            has = has if has.isspace() else has[-len(wants) :]
        elif d == len(wanted) and wants:
            has = has if has.isspace() else has[: len(wants)]
        if not (both := has + wants).isascii() or both.isspace():
            yield f"the file has {_names(has)} where old_string has {_names(wants)}"


def _names(characters: Sequence[str]) -> str:
    counts = Counter(characters).most_common(3)
    return " and ".join(f"{n} times " * (n > 1) + _name(each) for each, n in counts) or "nothing"


def _name(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return "a byte that is not UTF-8"
    name = "TAB" if character == "\t" else unicodedata.name(character, "")
    return f"U+{ord(character):04X} {name}".strip()
