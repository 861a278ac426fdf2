"""Print text for people, with control characters escaped so that a terminal obeys none."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO, TypeVar

T = TypeVar("T")

LONG_SECONDS = 5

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


def has_terminal(output: TextIO | None) -> bool:
    """Whether someone can type answers, and read `output`."""
    return all(stream and stream.isatty() for stream in (sys.stdin, output))


def show(text: str, stream: TextIO | None = None, *, end: str = "\n") -> None:
    """Write to `stream`: verbatim to a pipe, escaped to a terminal.

    The default, stderr, is always escaped, since people also read it through `tee` or in a log.
    """
    if _line:
        _line.say("")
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


class _ProgressLine:
    """One line on stderr that says what a long command is doing, and for how long it has run."""

    QUIET_SECONDS = 0.5

    def __init__(self) -> None:
        import threading  # only a terminal needs it

        self.count = self._text = self._drawn = ""
        self._started = time.monotonic()
        self._drawing, self._ended = threading.Lock(), threading.Event()
        # A trial is forked, and must not inherit this lock or stderr's while the clock holds them.
        hold, release = self._drawing.acquire, self._drawing.release
        os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)
        self._clock = threading.Thread(target=self._tick, daemon=True)
        self._clock.start()

    def say(self, text: str) -> None:
        """Replace the text. With none, the line is erased until there is some again."""
        self._text = text and self.count + " ".join(printable(text).split())
        self._draw()

    def end(self) -> None:
        self._ended.set()
        self.say("")
        self._clock.join()

    def _tick(self) -> None:
        while not self._ended.wait(self.QUIET_SECONDS):
            self._draw()

    def _draw(self) -> None:
        with self._drawing, suppress(OSError):  # a closed terminal must not fail an install
            seconds = time.monotonic() - self._started
            # A line that wraps could not be erased. Outside ASCII, a character may fill two cells.
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            clock = f" ({seconds:.0f} s)"
            room = max(columns - len(clock) - 1, 0) // (1 if self._text.isascii() else 2)
            line = self._text[:room] + clock if self._text and room else ""
            if line == self._drawn or seconds < self.QUIET_SECONDS:
                return
            sys.stderr.write(("\r\x1b[K" if self._drawn else "") + line)
            sys.stderr.flush()
            self._drawn = line


_line: _ProgressLine | None = None


@contextmanager
def progress_line() -> Iterator[None]:
    """Show `progress` on one line that leaves nothing behind, if stderr is a terminal."""
    global _line
    if _line or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    _line = line = _ProgressLine()
    try:
        yield
    finally:
        _line = None
        line.end()


def progress(text: str) -> None:
    """Tell someone at a terminal what is being done. Outside `progress_line`, on a plain line."""
    if _line:
        _line.say(text)
    elif sys.stderr.isatty():
        show(text)


def counted(items: Sequence[T], doing: Callable[[T], str]) -> Iterator[T]:
    """Yield the items, which may grow meanwhile, and number them on the progress line.

    Without that line, as in a CI log, each item gets a plain one once they have taken long.
    """
    line, started = _line, time.monotonic()
    for number, item in enumerate(items, 1):
        if line:
            line.count = f"[{number}/{len(items)}] " if len(items) > 1 else ""
            line.say(doing(item))
        elif time.monotonic() - started > LONG_SECONDS:
            show(f"[{number}/{len(items)}] {doing(item)}")
        yield item
    if line:
        line.count = ""
