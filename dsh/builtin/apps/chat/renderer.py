"""Draw each frame: the transcript's new lines, and below them the rows that are drawn again."""

import os
from collections.abc import Sequence
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Point
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments
from prompt_toolkit.output.vt100 import Vt100_Output

from dsh.builtin.apps.cells import rows, total_width
from dsh.builtin.apps.chat.transcript import PAINTED, Row, Transcript
from dsh.builtin.apps.screen import BOLD, CYAN, DIM, YELLOW

_STYLES = {BOLD: "bold", DIM: "ansibrightblack", YELLOW: "ansiyellow", CYAN: "ansicyan"}


class Terminal(Vt100_Output):
    """Sends each frame in one write. Two writes would flicker, and a paste that arrived between
    them would not be marked as a paste."""

    in_frame = False

    @property
    def responds_to_cpr(self) -> bool:
        return False  # only menus need the cursor's position, and a reply takes time

    def erase_down(self) -> None:
        # From the second column: at the top left, tmux would keep the rows in its history.
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")

    def flush(self) -> None:
        if self.term == "dumb":
            self._buffer.clear()  # it would show the codes that move the cursor
        elif not self.in_frame:
            super().flush()


class DrawnCursor(Processor):
    """Marks the place of the cursor while the terminal's own is parked."""

    is_shown = False

    def apply_transformation(self, given: TransformationInput) -> Transformation:
        document = given.document
        if not self.is_shown or given.lineno != document.cursor_position_row:
            return Transformation(given.fragments)
        cells = explode_text_fragments([*given.fragments, ("", " ")])
        column = given.source_to_display(document.cursor_position_col)
        cells[column] = ("reverse", cells[column][1])
        return Transformation(cells)


class Renderer:
    """When a terminal narrows, it may or may not wrap its rows again, so the number of rows to
    erase above the cursor is unknown. Between frames, the cursor is therefore parked in the first
    row that is drawn again, where erasing all that follows is right in any terminal."""

    def __init__(self, app: Application[Any], transcript: Transcript, cursor: DrawnCursor) -> None:
        assert isinstance(app.output, Terminal)
        self._app, self._terminal, self._transcript = app, app.output, transcript
        self._cursor, self._prompt, self._dumb_row = cursor, "", ""
        app.min_redraw_interval = 0.03
        app.before_render += self._begin
        app.after_render += self._end
        transcript.changed = app.invalidate
        erase = app.renderer.erase

        def erase_wrapped(leave_alternate_screen: bool = True) -> None:
            self._follow_wrapping()
            erase(leave_alternate_screen)

        app.renderer.erase = erase_wrapped  # type: ignore[method-assign]

    def prompt(self, above: Sequence[Row], prompt: Row) -> StyleAndTextTuples:
        """Return the prompt, and as many of the rows above it as leave room for the input."""
        draft, (columns, height) = self._app.current_buffer.document, self._transcript.size
        room = max(height - 1 - min(draft.line_count + 1, height // 2), 1)
        has_styles, self._prompt = self._transcript.has_styles, prompt[1]
        before = (self._prompt + draft.text_before_cursor).expandtabs(4)
        is_below = bool(above) or "\n" in before or total_width(before) >= columns
        self._cursor.is_shown = is_below and (has_styles or bool(draft.text))
        parts: StyleAndTextTuples = []
        for style, text in [*((style, f"{row}\n") for style, row in above[-room:]), prompt]:
            look = _STYLES.get(style, "") if has_styles else ""
            parts += to_formatted_text(ANSI(text)) if style == PAINTED else [(look, text)]
        return parts

    def flush(self) -> None:
        """Write all pending lines now, for when no further frame will be drawn."""
        if not self._terminal.in_frame:
            self._transcript.end_prose()
            self._begin(self._app)
            self._end(self._app)

    def _begin(self, app: Application[Any]) -> None:
        self._terminal.in_frame = True
        self._follow_wrapping()
        if self._terminal.term != "dumb" and (lines := self._transcript.take()):
            app.renderer.erase()
            self._terminal.write_raw(lines)

    def _end(self, app: Application[Any]) -> None:
        terminal, renderer = self._terminal, app.renderer
        if terminal.term == "dumb":
            self._draw_without_codes()
        elif renderer._cursor_pos.y and not app.layout.is_searching:
            terminal.hide_cursor()
            self._go_up(renderer._cursor_pos.y)
        elif app.is_done or not app.is_running:
            terminal.show_cursor()
        terminal.in_frame = False
        terminal.flush()

    def _follow_wrapping(self) -> None:
        """In the first row the cursor is not parked, since input methods follow it. If that row has
        become too long, go back to its start."""
        if wraps := self._app.renderer._cursor_pos.x // self._transcript.size.columns:
            is_xterm = os.environ.get("TERM") == "xterm" or "XTERM_VERSION" in os.environ
            cuts_rows = is_xterm and "TMUX" not in os.environ
            self._go_up(self._app.renderer._cursor_pos.y + (0 if cuts_rows else wraps))

    def _go_up(self, count: int) -> None:
        self._terminal.write_raw("\r")
        self._terminal.cursor_up(count)
        self._app.renderer._cursor_pos = Point(0, 0)  # prompt_toolkit has no public way to say so

    def _draw_without_codes(self) -> None:
        """Show the finished lines and the end of the input, with carriage returns alone."""
        typed = self._app.current_buffer.text.rpartition("\n")[2]
        *_, row = rows(self._prompt + typed, self._transcript.size.columns - 1)
        row, lines = "" if self._app.is_done else row, self._transcript.take()
        if lines or row != self._dumb_row:
            self._terminal.stdout.write(f"\r{' ' * total_width(self._dumb_row)}\r{lines}{row}")
            self._terminal.stdout.flush()
            self._dumb_row = row
