"""The input line, with the transcript drawn above it. It is always active, so no key is lost."""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.shortcuts import CompleteStyle

from dsh import redact
from dsh.builtin.apps.cells import clip
from dsh.builtin.apps.chat.files import Paths, is_in_mention
from dsh.builtin.apps.chat.renderer import DrawnCursor, Renderer, Terminal
from dsh.builtin.apps.chat.transcript import Row, Transcript
from dsh.builtin.apps.screen import CYAN, DIM

BLOCKED_SECONDS = 1.0
_SIGNAL = signal.SIGURG  # ignored by default, so a late signal does no harm


class Listener(Protocol):
    def entered(self, line: str) -> None: ...

    def interrupted(self) -> None:
        """Ctrl-C."""

    def ended(self) -> None:
        """Ctrl-D, on an empty line."""

    def view(self) -> tuple[Sequence[Row], Row]:
        """The rows above the line, and its prompt."""


class PrivateHistory(FileHistory):
    def store_string(self, string: str) -> None:
        Path(str(self.filename)).touch(mode=0o600)
        super().store_string(redact(string.encode(errors="backslashreplace").decode()))


class CommandNames(Completer):
    def __init__(self, commands: Callable[[], Iterable[str]]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        for name in self._commands() if typed.startswith("/") else ():
            if f"/{name}".startswith(typed) and name.isprintable():  # the list is written raw
                yield Completion(f"/{name}", -len(typed))


class Keyboard:
    def __init__(
        self,
        terminal: TextIO,
        transcript: Transcript,
        history: Path,
        commands: Callable[[], Iterable[str]],
        paths: Paths,
        listener: Listener,
    ) -> None:
        self._transcript, self._paths, self._listener = transcript, paths, listener
        cursor = DrawnCursor()
        self._editor: PromptSession[str] = PromptSession(
            self._prompt,
            history=PrivateHistory(str(history)),
            key_bindings=self._bindings(),
            completer=CommandNames(commands),
            complete_while_typing=False,
            complete_style=CompleteStyle.READLINE_LIKE,
            prompt_continuation=lambda width, line, wraps: "" if wraps else "  ",
            input_processors=[TabsProcessor(char1=" ", char2=" "), cursor],
            reserve_space_for_menu=0,
            erase_when_done=True,
            input=create_input(),
            output=Terminal.from_pty(terminal, os.environ.get("TERM")),
        )
        self._app, self._line = self._editor.app, self._editor.default_buffer
        self._renderer: Renderer = Renderer(self._app, transcript, cursor)
        self._pressed = time.monotonic()
        self._app.key_processor.before_key_press += self._note_press

    @property
    def draft(self) -> Document:
        """What is in the line, and where its cursor is."""
        return self._line.document

    @draft.setter
    def draft(self, document: Document) -> None:
        self._line.reset(document)
        self._line.load_history_if_not_yet_loaded()  # now, since Ctrl-R may come before a frame
        self._app.invalidate()

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._pressed

    def remember(self, line: str) -> None:
        """Add a line to the history that the Up key recalls."""
        if line.strip() and self._line.history.get_strings()[-1:] != [line]:
            self._line.history.append_string(line)

    @contextlib.asynccontextmanager
    async def read_in_background(self) -> AsyncIterator[asyncio.Task[str]]:
        """Read keys, in a task that ends early only if the terminal goes away.

        Ctrl-C is read as a key. As a signal, it would also end the servers that plugins run.
        """
        started = asyncio.Event()
        # The command line has installed the signal and exception handlers; leave them in place.
        task = asyncio.create_task(
            self._editor.prompt_async(
                pre_run=started.set, handle_sigint=False, set_exception_handler=False
            )
        )
        task.add_done_callback(lambda task: started.set())
        try:
            with self._transcript.capture_prints():
                await started.wait()
                yield task
        finally:
            self.remember(self.draft.text)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError, EOFError):
                await task
            self._renderer.flush()

    def even_if_blocked(self) -> contextlib.AbstractContextManager[None]:
        """Let Ctrl-C interrupt even code that blocks the event loop."""
        return while_blocked(self._read_keys_while_blocked)

    def _bindings(self) -> KeyBindings:
        bindings, listener = KeyBindings(), self._listener
        is_empty = Condition(lambda: not self._line.text)
        bindings.add("escape", "enter")(lambda event: event.current_buffer.newline())
        bindings.add("enter", filter=~is_searching)(lambda event: self._enter())
        bindings.add("c-c", filter=~is_searching)(lambda event: listener.interrupted())
        bindings.add("c-d", filter=is_empty & ~is_searching)(lambda event: listener.ended())
        in_mention = Condition(lambda: is_in_mention(self.draft.text_before_cursor))
        bindings.add("tab", filter=in_mention & ~is_searching)(lambda event: self._complete_path())
        return bindings

    def _prompt(self) -> StyleAndTextTuples:
        above, prompt = self._listener.view()
        columns = self._transcript.size.columns
        paths = enumerate(self._paths.suggestions(self.draft.text_before_cursor))
        offered = [
            (DIM if n else CYAN, clip(f"{'   ' if n else 'Tab'} {x}", columns)) for n, x in paths
        ]
        return self._renderer.prompt([*above, *offered], prompt)

    def _complete_path(self) -> None:
        if completion := self._paths.completion(self.draft.text_before_cursor):
            self._line.delete_before_cursor(completion[0])
            self._line.insert_text(completion[1])

    def _enter(self) -> None:
        text, self.draft = self._line.text, Document()
        self._listener.entered(text)

    def _note_press(self, sender: object) -> None:
        self._pressed = time.monotonic()

    def _read_keys_while_blocked(self) -> None:
        """Handle pending keys from a signal handler. Ctrl-C cancels the blocking code in place."""
        self._renderer.flush()
        presses, keys = self._app.input.read_keys(), self._app.key_processor
        if presses:
            self._note_press(self)
            keys.feed_multiple([press for press in presses if press.key != Keys.ControlC])
            asyncio.get_running_loop().call_soon_threadsafe(keys.process_keys)
        if any(press.key == Keys.ControlC for press in presses):
            self._listener.interrupted()
            if task := asyncio.current_task():
                task.cancel()
                raise asyncio.CancelledError


@contextlib.contextmanager
def while_blocked(act: Callable[[], None]) -> Iterator[None]:
    """Call `act` on this thread, from a signal handler, each second that the loop is blocked."""
    loop, main, over = asyncio.get_running_loop(), threading.get_ident(), threading.Event()

    def watch() -> None:
        while not over.is_set():
            turned = threading.Event()
            loop.call_soon_threadsafe(turned.set)
            while not over.wait(BLOCKED_SECONDS) and not turned.is_set():
                signal.pthread_kill(main, _SIGNAL)

    before = signal.signal(_SIGNAL, lambda number, frame: act())
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        signal.signal(_SIGNAL, before)
        over.set()
        watcher.join()
