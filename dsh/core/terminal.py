"""Print text for people, with control characters escaped so that a terminal obeys none."""

import re
import sys
import time
from typing import TextIO

# C0 and C1 controls but tab and newline, and the overrides that reorder a line.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def well_formed(text: str) -> str:
    """Escape lone surrogates, so that `text` can be encoded."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    """Escape control characters, so that a terminal obeys none."""
    text = well_formed(text).replace("\r\n", "\n")
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(seconds))


def show(text: str, stream: TextIO | None = None, *, end: str = "\n") -> None:
    """Write to `stream`: verbatim to a pipe, escaped to a terminal.

    The default, stderr, is always escaped, since people also read it through `tee` or in a log.
    """
    is_data = stream is not None and not stream.isatty()
    stream = stream or sys.stderr
    stream.write((well_formed(text) if is_data else printable(text)) + end)
    stream.flush()


def warn(message: str, hint: str | None = None) -> None:
    """Print `dsh: warning: ...` and its hint on stderr."""
    _report("warning", message, hint)


def report_error(message: str, hint: str | None = None) -> None:
    """Print `dsh: error: ...` and its hint on stderr."""
    _report("error", message, hint)


def _report(level: str, message: str, hint: str | None) -> None:
    from dsh.core.redaction import redact  # few commands have anything to report

    show(redact(f"dsh: {level}: {message}" + (f"\nhint: {hint}" if hint else "")))
