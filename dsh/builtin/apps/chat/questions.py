"""Ask the user to approve a call, or to answer the model.

Text that they typed for another purpose never answers.
"""

import asyncio
import json
import re
from collections.abc import Callable, Iterator, Sequence

from prompt_toolkit.document import Document

from dsh import Always, Deny, Question, ToolCall, UserQuestion, printable, redact
from dsh.builtin.apps.cells import rows, wrap
from dsh.builtin.apps.chat.input_queue import is_message
from dsh.builtin.apps.chat.keyboard import Keyboard
from dsh.builtin.apps.chat.transcript import Row, Transcript
from dsh.builtin.apps.results import Line, diff_lines
from dsh.builtin.apps.screen import BOLD, CYAN, DIM, YELLOW

PROMPT, YES_OR_NO, ANSWER = "Allow this call? [y/a/s/N] ", "Go ahead? [y/N] ", "Your answer: "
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


def picked_in(line: str, question: UserQuestion) -> list[str] | None:
    """Return the labels that a line picks by number, or None if it is not only such numbers."""
    labels = {str(n): each.label for n, each in enumerate(question.options, 1)}
    numbers = list(dict.fromkeys(line.replace(",", " ").split()))
    return [labels[each] for each in numbers] if labels.keys() >= {*numbers} else None


class Questions:
    def __init__(self, screen: Transcript, keyboard: Keyboard) -> None:
        self._screen, self._keyboard = screen, keyboard
        self.is_waiting = False
        self._reply: asyncio.Future[str] | None = None
        self._aside = Document()
        self._prompt = PROMPT
        self._answers: Callable[[str], bool] = bool
        """Whether a line answers the open question."""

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
        return bool(self._aside.text) or self._answers(line)

    def decline(self) -> None:
        if self._reply and self.is_open:
            self._reply.set_result("" if self._prompt == ANSWER else "n")

    def view(self) -> tuple[list[Row], Row]:
        kept = f"your line is kept: {self._aside.text}"
        return [(DIM, kept)] if self._aside.text else [], (BOLD, self._prompt)

    async def ask(self, call: ToolCall, question: Question, asker: str) -> Answer:
        self._show(call, question, asker)
        prompt = PROMPT if question.always else YES_OR_NO
        line = await self._prompted(prompt, lambda line: answer_in(line) is not None, empty="n")
        return answer_in(line) or False

    async def ask_for_model(self, questions: Sequence[UserQuestion], asker: str) -> list[list[str]]:
        answers = []
        for number, question in enumerate(questions, 1):
            count = f" ({number} of {len(questions)})" * (len(questions) > 1)
            self._show_for_model(question, f"{asker or 'the model'} asks{count}")
            answers.append(await self._answer(question))
        return answers

    async def _answer(self, question: UserQuestion) -> list[str]:
        interrupts_a_line = True

        def answers(line: str) -> bool:
            if picked_in(line, question) is not None:
                return True
            # Words may be the end of the line that was put aside, but only at the first asking.
            return is_message(line) and not (self._aside.text and interrupts_a_line)

        def missed() -> None:
            nonlocal interrupts_a_line
            interrupts_a_line = False

        while True:
            line = await self._prompted(ANSWER, answers, "(skipped)", missed)
            if (picked := picked_in(line, question)) is None:
                return [line.strip()]
            if question.multiple or len(picked) < 2:
                return picked
            self._screen.line("Pick only one.", YELLOW)

    async def _prompted(
        self,
        prompt: str,
        answers: Callable[[str], bool],
        empty: str,
        missed: Callable[[], None] = lambda: None,
    ) -> str:
        self._prompt, self._answers, self.is_waiting = prompt, answers, True
        with self._screen.held() as write_first:  # other agents' lines would push the call away
            try:
                line = await self._line(missed)
            finally:
                self.is_waiting = False
            write_first(f"{prompt}{redact(line.strip()) or empty}")
        return line

    async def _line(self, missed: Callable[[], None]) -> str:
        """Wait for a line that answers. A half-typed message is put aside, and then restored."""
        keyboard = self._keyboard
        while True:
            await self._quiet()
            self._aside, keyboard.draft = keyboard.draft, Document()
            self._reply, more = asyncio.get_running_loop().create_future(), ""
            try:
                line = await self._reply
                if self._answers(line) and (line.strip() or not self._aside.text):
                    return line
                if self._aside.text:  # the user missed the question, and finished their sentence
                    more = line
                    missed()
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
            for row in (_prose if call.name == "exit_plan_mode" else rows)(text, columns - 2)
        ]
        screen.line(f"┌ {call.name} needs your approval", YELLOW)
        if asker:
            screen.clipped(f"│ for {asker}", YELLOW)
        for text, style in body:
            screen.line(text, style)
        screen.wrapped("└ ", " ".join(question.split()), YELLOW)
        screen.line("  y  yes, this once" if question.always else "  y  yes", DIM)
        if question.always:
            screen.wrapped("  a  ", f"always in this session: {'; '.join(question.always)}", DIM)
            screen.wrapped("  s  ", "the same, saved for this workspace; see /permissions", DIM)
        screen.line("  n  no; n REASON tells the model why", DIM)
        if len(body) > height - 9:
            screen.wrapped("", "The call is longer than the screen: scroll up to read it.", YELLOW)

    def _show_for_model(self, question: UserQuestion, title: str) -> None:
        screen, lines = self._screen, [question.header] * bool(question.header)
        lines += question.text.split("\n")
        for number, (label, about) in enumerate(question.options, 1):
            lines.append(f"  {number}  {label}{f': {about}' * bool(about)}")
        screen.clipped(f"╭ {title}", CYAN)
        for line in lines:
            for row in _prose(line, screen.size.columns - 2):
                screen.line(f"┊ {row}")
        pick = "numbers, such as 1,2, or " if question.multiple else "a number or "
        how = f"Type {pick * bool(question.options)}your own words; Enter skips."
        screen.wrapped("╰ ", f"{how} This approves nothing.", CYAN)


def _prose(line: str, columns: int) -> Iterator[str]:
    """Wrap between words, and split a longer word too: its rest would start a row with no bar."""
    for piece in wrap(printable(line).expandtabs(4), columns):
        yield from rows(piece, columns)


def _details(call: ToolCall, question: Question) -> Iterator[Line]:
    """Yield every argument in full, except those that the diff shows better."""
    for key, value in call.args.items():
        if not (question.diff and call.name in ("write", "edit") and key in _IN_THE_DIFF):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if (call.name, key) == ("exit_plan_mode", "plan"):
                yield from ((line, "") for line in text.split("\n"))
                continue
            first, *rest = f"{key}: {text}".split("\n")
            yield first, ""
            yield from ((f"    {line}", "") for line in rest)
    yield from diff_lines(question.diff)
