"""Compare two versions of a file."""

import io
import re

from dsh import cut_end

MAX_CHARS, MAX_COMPARED_LINES, CONTEXT = 20_000, 2000, 3


def unified_diff(name: str, before: str | None, after: str | None) -> str:
    """Return a diff for people to read, bounded in size and in time."""
    import difflib

    old, new = (io.StringIO(text, newline=None).readlines() for text in (before or "", after or ""))
    # difflib is quadratic, so it gets only a window, which starts at the first difference.
    skipped = max(0, _shared(old, new) - CONTEXT)
    old, new = old[skipped:], new[skipped:]
    if (same_end := _shared(old[CONTEXT:][::-1], new[CONTEXT:][::-1]) - CONTEXT) > 0:
        old, new = old[:-same_end], new[:-same_end]
    cut = max(len(old), len(new)) > MAX_COMPARED_LINES

    hunks = [""]
    source, target = ("/dev/null" if text is None else name for text in (before, after))
    for line in difflib.unified_diff(
        old[:MAX_COMPARED_LINES], new[:MAX_COMPARED_LINES], source, target, n=CONTEXT
    ):
        if line.startswith("@@"):
            hunks.append(re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + skipped), line))
        else:
            hunks[-1] += line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
    if cut and len(hunks) > 2:
        hunks.pop()  # the window's edge can look like a change
    text = "".join(hunks)
    if cut or len(text) > MAX_CHARS:
        return cut_end(text[:MAX_CHARS]).removesuffix("\n") + "\n[diff cut]\n"
    return text


def _shared(old: list[str], new: list[str]) -> int:
    """Return how many lines are the same at the start."""
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
