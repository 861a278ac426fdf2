"""Styled writing to a terminal. The only control codes that reach it are the styles."""

import os
from typing import TextIO

from dsh import printable
from dsh.builtin.apps.cells import clip, wrap

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.has_styles = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._in_line = False

    @property
    def size(self) -> os.terminal_size:
        columns, lines = os.get_terminal_size(self._stream.fileno())
        return os.terminal_size((columns or 80, lines or 24))

    def write(self, text: str, style: str = "") -> None:
        if text:
            text = printable(text)
            self._put(text, style if self.has_styles else "")
            self._in_line = not text.endswith("\n")

    def prose(self, text: str, style: str = "") -> None:
        """Write the next part of the model's text."""
        self.write(text, style)

    def end_prose(self) -> None:
        """Note that the model's text is complete."""
        self.end_line()

    def end_line(self) -> None:
        if self._in_line:
            self.write("\n")

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self.write(text, style)
        self.write("\n")

    def clipped(self, text: str, style: str = "") -> None:
        """Write as much of `text` as fits on one line."""
        self.line(clip(text, self.size.columns), style)

    def wrapped(self, lead: str, text: str, style: str = "") -> None:
        """Write `lead` and then `text`, wrapped between words and indented to follow `lead`."""
        # A file's name must not start a line of its own.
        text = printable(text).replace("\n", r"\n")
        for n, row in enumerate(wrap(text, self.size.columns - len(lead))):
            self.line(f"{' ' * len(lead) if n else lead}{row}", style)

    def _put(self, text: str, style: str) -> None:
        self._stream.write(styled(text, style))
        self._stream.flush()


def styled(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and text else text
