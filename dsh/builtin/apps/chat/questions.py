"""Ask the user to approve a call. Text that they typed for another purpose never answers."""

import asyncio
import json
import re
from collections.abc import Iterator

from prompt_toolkit.document import Document

from dsh import Always, Deny, Question, ToolCall, redact
from dsh.builtin.apps.cells import rows
from dsh.builtin.apps.chat.keyboard import Keyboard
from dsh.builtin.apps.chat.transcript import Row, Transcript
from dsh.builtin.apps.results import Line, diff_lines
from dsh.builtin.apps.screen import BOLD, DIM, YELLOW

PROMPT = "Allow this call? [y/a/s/N] "
# How long the keyboard must be idle before a question opens. Longer in the middle of a line, where
# people pause to think.
QUIET_SECONDS, QUIET_SECONDS_IN_A_LINE = 0.5, 2.0
_IN_THE_DIFF = ("content", "old_string", "new_string")

Answer = bool | Always | Deny


def answer_in(line: str) -> Answer | None:
    """Parse an answer. Return None for any other line, such as "yes, but not the tests"."""
    line = line.strip()
    if line.lower() in ("y", "yes"):
        return True
    if line.lower() in ("a", "always"):
        return Always()
    if line.lower() in ("s", "save"):
        return Always(saved=True)
    if line.lower() in ("", "n", "no"):
        return False
    if short := re.fullmatch(r"(?is)n[\s,:]+(.*)", line):
        return Deny(short[1])
    # Keep the whole line, since "no need to push" means the opposite without its first word.
    return Deny(line) if re.match(r"(?i)no[\s,.:;!]", line) else None


class Questions:
    def __init__(self, screen: Transcript, keyboard: Keyboard) -> None:
        self._screen, self._keyboard = screen, keyboard
        self.is_waiting = False
        self._reply: asyncio.Future[str] | None = None
        self._aside = Document()

    @property
    def is_open(self) -> bool:
        """Whether the input line is waiting for an answer."""
        return self._reply is not None and not self._reply.done()

    def take(self, line: str) -> bool:
        """Offer an entered line to the open question. Return False if it is for the model."""
        if not (self._reply and self.is_open):
            return False
        # Even for a message, whose next line must not count as an answer.
        self._reply.set_result(line)
        return bool(self._aside.text) or answer_in(line) is not None

    def decline(self) -> None:
        if self._reply and self.is_open:
            self._reply.set_result("n")

    def view(self) -> tuple[list[Row], Row]:
        kept = f"your line is kept: {self._aside.text}"
        return [(DIM, kept)] if self._aside.text else [], (BOLD, PROMPT)

    async def ask(self, call: ToolCall, question: Question, asker: str) -> Answer:
        self._show(call, question, asker)
        self.is_waiting = True
        with self._screen.held() as write_first:  # other agents' lines would push the call away
            try:
                line = await self._line()
            finally:
                self.is_waiting = False
            write_first(f"{PROMPT}{redact(line.strip()) or 'n'}")
        return answer_in(line) or False

    async def _line(self) -> str:
        """Wait for a line that answers. A half-typed message is put aside, and then restored."""
        keyboard = self._keyboard
        while True:
            await self._quiet()
            self._aside, keyboard.draft = keyboard.draft, Document()
            self._reply, more = asyncio.get_running_loop().create_future(), ""
            try:
                line = await self._reply
                if answer_in(line) is not None and (line.strip() or not self._aside.text):
                    return line
                if self._aside.text:  # the user missed the question, and finished their sentence
                    more = line
            finally:
                more += keyboard.draft.text
                keyboard.draft = Document(self._aside.text + more) if more else self._aside
                self._reply, self._aside = None, Document()

    async def _quiet(self) -> None:
        keyboard = self._keyboard
        await asyncio.sleep(QUIET_SECONDS)
        while keyboard.quiet_seconds < (
            QUIET_SECONDS_IN_A_LINE if keyboard.draft.text else QUIET_SECONDS
        ):
            await asyncio.sleep(0.1)

    def _show(self, call: ToolCall, question: Question, asker: str) -> None:
        screen = self._screen
        columns, height = screen.size
        # Each row starts with a bar, so that the model's text cannot pass for the chat's.
        body = [
            (f"│ {row}", style)
            for text, style in _details(call, question)
            for row in rows(text, columns - 2)
        ]
        screen.line(f"┌ {call.name} needs your approval", YELLOW)
        if asker:
            screen.clipped(f"│ for {asker}", YELLOW)
        for text, style in body:
            screen.line(text, style)
        screen.wrapped("└ ", " ".join(question.split()), YELLOW)
        screen.line("  y  yes, this once", DIM)
        screen.wrapped("  a  ", f"always in this session: {'; '.join(question.always)}", DIM)
        screen.wrapped("  s  ", "the same, saved for this workspace; see /permissions", DIM)
        screen.line("  n  no; n REASON tells the model why", DIM)
        if len(body) > height - 9:
            screen.wrapped("", "The call is longer than the screen: scroll up to read it.", YELLOW)


def _details(call: ToolCall, question: Question) -> Iterator[Line]:
    """Yield every argument in full, except those that the diff shows better."""
    for key, value in call.args.items():
        if not (question.diff and call.name in ("write", "edit") and key in _IN_THE_DIFF):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            first, *rest = f"{key}: {text}".split("\n")
            yield first, ""
            yield from ((f"    {line}", "") for line in rest)
    yield from diff_lines(question.diff)
