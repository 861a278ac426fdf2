"""The process that searches. Inside dsh's process, a runaway regex could not be stopped."""

import json
import os
import re
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh.builtin.files.lines import MAX_OUTPUT_CHARS, SHOWN_CHARS, numbered_lines
from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.gitignore import compile_glob, walk

SEARCHED_CHARS = 1 << 24
# The characters sent on each side of a match in a long line. dsh redacts them, and then cuts.
_MARGIN = 2048


def main() -> None:
    """Read a request from stdin; print a JSON line for each hit, then null if there are more."""
    request = json.load(sys.stdin)
    # The kernel ends this process at the deadline, even if dsh is gone by then.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, request["seconds"])
    size = count = 0
    try:
        for found in _hits(request):
            count += "context" not in found
            size += len(found["path"]) + min(len(found.get("text", "")), SHOWN_CHARS + 11) + 8
            if count > request["limit"] or size > MAX_OUTPUT_CHARS:
                print("null")
                break
            print(json.dumps(found), flush=True)
    except re.error as error:
        sys.exit(f"the pattern is not valid: {error}")
    except OSError as error:
        sys.exit(f"cannot search {request['root']}: {error.strerror}")


def _hits(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    root, names = Path(request["root"]), compile_glob(request["names"])
    regex = request["regex"] and re.compile(request["regex"])
    inside = request["workspace"].rstrip("/") + "/"
    if regex and not root.is_dir():
        yield from _matches(str(root), regex, inside, request["context"])
        return
    os.scandir(root).close()  # the walk skips unreadable directories, but the root must raise
    base = len(str(root).rstrip("/")) + 1
    for path in walk(root, Path(request["workspace"]), request["skipped"]):
        # Models write patterns relative to the workspace as often as to the directory they name.
        if names.fullmatch(path, base) or (regex and names.fullmatch(path.removeprefix(inside))):
            if regex:
                with suppress(OSError):  # binary, unreadable, or a link
                    yield from _matches(path, regex, inside, request["context"])
            else:
                yield {"path": path.removeprefix(inside)}


def _matches(
    path: str, regex: re.Pattern[str], inside: str, context: int
) -> Iterator[dict[str, Any]]:
    def hit(number: int, text: str, at: int = 0) -> dict[str, Any]:
        start = max(at - _MARGIN, 0)
        around = {"text": text[start : at + _MARGIN], "at": at - start}
        return {"path": path.removeprefix(inside), "line": number, **around}

    before: deque[tuple[int, str]] = deque(maxlen=context)
    shown_until = 0
    with open_regular(Path(path)) as file:
        for number, text, _ in numbered_lines(file, SEARCHED_CHARS):
            if match := regex.search(text):
                yield from (hit(*each) | {"context": True} for each in before)
                yield hit(number, text, match.start())
                before.clear()
                shown_until = number + context
            elif context and number <= shown_until:
                yield hit(number, text) | {"context": True}
            elif context:
                before.append((number, text[:_MARGIN]))
