"""The chat's screen: finished lines scroll away above the rows that are still being redrawn."""

import contextlib
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any, TextIO

from dsh import host_path, printable, warn
from dsh.builtin.apps.cells import rows, wrap
from dsh.builtin.apps.screen import Screen, styled

if TYPE_CHECKING:
    from dsh.builtin.apps.chat.markdown import Answer

# An unfinished line is measured and redrawn for each new word, so its length is bounded.
MAX_UNFINISHED = 4000

Row = tuple[str, str]
"""A style, and text that fits one row."""
PAINTED = "painted"
"""The style of a row whose text has the codes of its styles in it."""


class Transcript(Screen):
    """A screen that buffers its lines. The renderer takes the finished lines before each frame."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self.changed: Callable[[], None] = lambda: None
        self._finished: deque[str] = deque()
        self._held: deque[str] | None = None
        self._unfinished = ""
        self._style = ""
        self._answer: Answer | None = None

    def prose(self, text: str, style: str = "") -> None:
        """Write an answer as Markdown. Reasoning, which has a style, is only wrapped."""
        if not text:
            return
        if style or (new_answer := _load_markdown()) is None:
            self._plain_prose(text, style)
        else:
            self.end_line()
            self._answer = self._answer or new_answer(self.has_styles)
            self._answer.add(text)
            self.changed()

    def _plain_prose(self, text: str, style: str) -> None:
        columns = self.size.columns
        for part in re.split("(\n)", text.replace("\r\n", "\n")):
            self.write(part, style)
            *full, self._unfinished = wrap(self._unfinished, columns)
            for row in full:
                self.add(f"{styled(row, self._style)}\n")
            if len(self._unfinished) > MAX_UNFINISHED:
                self.write("\n")

    def end_prose(self) -> None:
        self._add_answer(is_over=True)
        self._answer = None
        self.end_line()

    def take(self) -> str:
        self._add_answer()  # for each frame rather than each word, so a fast model costs no more
        return "".join(self._finished.popleft() for _ in range(len(self._finished)))

    def unfinished(self) -> list[Row]:
        """Return the last rows of the text that is still streaming."""
        columns, height = self.size
        if self._answer:
            # Rows that a narrower terminal pushed off the screen could not be erased.
            return [(PAINTED, row) for row in self._answer.preview(columns)[-height // 3 :]]
        return [(self._style, row) for row in rows(self._unfinished, columns) if row]

    def add(self, lines: str) -> None:
        """Add whole lines, unchanged. Safe to call from any thread."""
        (self._finished if (held := self._held) is None else held).append(lines)
        self.changed()

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[str], None]]:
        """Hold new lines back. Yields a function that writes a line ahead of the held lines."""
        self._held = held = deque[str]()
        try:
            yield lambda line: held.appendleft(f"{printable(line)}\n")
        finally:
            self._held = None
            self.add("".join(held))

    @contextlib.contextmanager
    def capture_prints(self) -> Iterator[None]:
        """Route warnings and plugins' prints into the transcript, or a redraw would erase them."""
        out, err = _Prints(sys.stdout, self.add), _Prints(sys.stderr, self.add)
        with contextlib.ExitStack() as stack:
            if sys.stderr.isatty():  # else the user has redirected both
                stack.callback(lambda: self.add(out.rest() + err.rest()))
                stack.enter_context(contextlib.redirect_stdout(out))
                stack.enter_context(contextlib.redirect_stderr(err))
            yield

    def _add_answer(self, is_over: bool = False) -> None:
        if self._answer and (finished := self._answer.take(self.size.columns, is_over)):
            self.add("".join(f"{row}\n" for row in finished))

    def _put(self, text: str, style: str) -> None:
        self._add_answer()
        ended, newline, rest = text.rpartition("\n")
        if newline:
            begun = styled(self._unfinished, self._style)
            self._unfinished = ""
            self.add(f"{begun}{styled(ended, style)}\n")
        if rest:
            self._unfinished += rest
            self._style = style
            self.changed()


@cache
def _load_markdown() -> "type[Answer] | None":
    """Import the renderer at the first answer, so that the first prompt need not wait.

    Profiles do not link its libraries, so that they pin no plugin. A profile's own copy is used if
    there is one, since a process can hold only one; otherwise the host's.
    """
    try:
        for name in ("mdurl", "markdown_it", "pygments"):
            spec = None if find_spec(name) else PathFinder.find_spec(name, list(host_path()))
            if spec and spec.loader:
                sys.modules[name] = module = module_from_spec(spec)
                spec.loader.exec_module(module)
        from dsh.builtin.apps.chat.markdown import Answer

        (trial := Answer(True)).add("1. *a*\n```json\nb")
        trial.take(80, is_over=True)
    except Exception as error:
        hint = "a plugin may need a very old markdown-it-py or Pygments; add it with --isolated"
        warn(f"answers are shown as plain text: {error!r}", hint)
        return None
    return Answer


class _Prints:
    def __init__(self, stream: TextIO, add: Callable[[str], None]) -> None:
        self._stream, self._begun = stream, ""
        self._add: Callable[[str], object] = add

    def write(self, text: str) -> int:
        ended, newline, self._begun = (self._begun + text).rpartition("\n")
        if newline:
            self._add(f"{ended}\n")
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def rest(self) -> str:
        """Return the unfinished line, and pass later writes on: a logger may keep this stream."""
        self._add = self._stream.write
        return self._begun and f"{self._begun}\n"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
