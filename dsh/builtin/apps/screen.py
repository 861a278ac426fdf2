"""Styled writing to a terminal. The only control codes that reach it are the styles."""

import os
from typing import TextIO

from dsh import printable

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._styled = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._in_line = False

    @property
    def size(self) -> os.terminal_size:
        columns, lines = os.get_terminal_size(self._stream.fileno())
        return os.terminal_size((columns or 80, lines or 24))

    def write(self, text: str, style: str = "") -> None:
        if text:
            text = printable(text)
            self._stream.write(f"\x1b[{style}m{text}\x1b[0m" if style and self._styled else text)
            self._stream.flush()
            self._in_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._in_line:
            self.write("\n")

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self.write(text, style)
        self.write("\n")

    def clipped(self, text: str, style: str = "") -> None:
        """As much of `text` as fits on one line."""
        width = self.size.columns
        text = printable(text[: width + 1]).replace("\n", " ↵ ").expandtabs(4)
        self.line(text if len(text) <= width else f"{text[: width - 1]}…", style)
