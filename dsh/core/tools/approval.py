"""The `approval` service: put a call or a question to the user, if there is a user to ask."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

from dsh.core.errors import DshError
from dsh.core.kernel.events import resolved
from dsh.core.kernel.scope import Disposer, Scope, Scoped
from dsh.core.redaction import redact
from dsh.core.terminal import warn
from dsh.core.tools.calls import Ask, Deny, ToolCall, ToolError
from dsh.core.tools.saved_approvals import SavedApprovals

T = TypeVar("T")

_EVENT = "approval/always"


class Question(str):
    """The reason for asking, as a string, with other details that an app should show."""

    always: tuple[str, ...]
    """What the answer `Always()` would allow from then on. If empty, offer only yes and no."""
    diff: str
    """What the call would change, if its tool can tell."""

    def __new__(cls, reason: str, always: Sequence[str] = (), diff: str = "") -> Self:
        question = super().__new__(cls, reason)
        question.always, question.diff = tuple(always), diff
        return question


@dataclass(frozen=True)
class Always:
    """Approve, and allow `Question.always` for the rest of the session and in its subagents."""

    saved: bool = False
    """Allow it in every session in this workspace instead, until the user removes it."""


class Option(NamedTuple):
    label: str
    description: str = ""


class UserQuestion(NamedTuple):
    """A question in the model's words. An app must show it so that it passes for no approval."""

    text: str
    options: Sequence[Option] = ()
    header: str = ""
    multiple: bool = False
    """Whether the user may pick several options."""


Asker = Callable[[ToolCall, Sequence[UserQuestion]], Awaitable[Sequence[Sequence[str]]]]
Answer = bool | Always | Deny
Answerer = Callable[[ToolCall, Question], Answer | Awaitable[Answer]]


class Approval(Scoped[Scope]):
    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        self._answerers: list[Answerer] = []
        self._askers: list[Asker] = []
        self._one_at_a_time = asyncio.Lock()
        self._outside_sessions: list[str] = []
        self._saved = SavedApprovals(ctx.home, ctx.workspace)
        self._warned: set[str] = set()

    def answer_with(self, answerer: Answerer) -> Disposer:
        """Let `answerer(call, question)` decide.

        The newest answerer is used; True or Always approves.
        """
        return self._add(self._answerers, answerer)

    def ask_with(self, asker: Asker) -> Disposer:
        """Let `await asker(call, questions)` get the user's answers. The newest asker is used."""
        return self._add(self._askers, asker)

    @property
    def has_user(self) -> bool:
        """Whether somebody is there to approve a call."""
        return bool(self._answerers)

    async def ask(
        self, call: ToolCall, questions: Sequence[UserQuestion]
    ) -> Sequence[Sequence[str]] | None:
        """Return the labels or the text given for each question, or None if nobody is there."""
        async with self._one_at_a_time:
            return await self._askers[-1](call, questions) if self._askers else None

    async def confirm(self, call: ToolCall, reason: str) -> None:
        """Like `require`, for a question that is asked every time: it has no "always"."""
        if not self._answerers:
            raise nobody_to_ask(reason)
        async with self._one_at_a_time:
            answer = await resolved(self._answerers[-1](call, Question(redact(reason))))
        _raise_if_declined(answer, reason)

    def saved(self) -> list[str]:
        """Return the phrases that are saved for this workspace, oldest first."""
        return self._saved.read()

    def forget(self, phrases: Sequence[str]) -> None:
        """Remove saved phrases. Every dsh in this workspace asks about them again at once."""
        self._saved.change(remove=list(phrases))

    async def require(self, call: ToolCall, reason: str | Ask) -> None:
        """Return if the user approves; otherwise raise the `DENIED` error for the call."""
        asked = reason if isinstance(reason, Question) else question_of(call, [_as_ask(reason)])
        if not self._unanswered(call, asked):
            return
        if not self._answerers:
            raise nobody_to_ask(asked)
        async with self._one_at_a_time:
            if not (new := self._unanswered(call, asked)):  # another agent has asked meanwhile
                return
            answer = await resolved(self._answerers[-1](call, Question(asked, new, asked.diff)))
            _raise_if_declined(answer, asked)
            if isinstance(answer, Always) and not (answer.saved and self._save(new)):
                self._remember(call, new)

    def _add(self, functions: list[T], function: T) -> Disposer:
        def add() -> Disposer:
            functions.append(function)
            return lambda: functions.remove(function)

        return self.ctx.effect(add)

    def _unanswered(self, call: ToolCall, question: Question) -> list[str]:
        allowed = [*self._allowed(call)]
        try:
            allowed += self._saved.read()
        except DshError as error:
            if error.message not in self._warned:
                self._warned.add(error.message)
                warn(f"no saved approval applies: {error.message}", error.hint)
        return [each for each in question.always or [str(question)] if each not in allowed]

    def _save(self, phrases: list[str]) -> bool:
        try:
            self._saved.change(add=phrases)
        except DshError as error:
            warn(f"this approval holds only in this session: {error.message}", error.hint)
            return False
        return True

    def _allowed(self, call: ToolCall) -> Sequence[str]:
        """Return the phrases that are allowed for this session.

        They are kept in the root session's log, which survives a reload and which no tool can
        write.
        """
        if call.session is None:
            return self._outside_sessions
        logged = call.session.root.latest(_EVENT)
        is_for_here = logged and logged.get("workspace") == redact(str(call.workspace))
        return logged["allowed"] if logged and is_for_here else ()

    def _remember(self, call: ToolCall, new: list[str]) -> None:
        if call.session is None:
            self._outside_sessions += new
        else:
            data = {"workspace": str(call.workspace), "allowed": [*self._allowed(call), *new]}
            call.session.root.append(_EVENT, data)


def _raise_if_declined(answer: Answer, asked: str) -> None:
    if answer is not True and not isinstance(answer, Always):
        words = answer.reason.strip() if isinstance(answer, Deny) else ""
        said = f". The user says: {words}" if words else ""
        raise ToolError(f"the user declined: {asked}{said}", "DENIED")


def question_of(call: ToolCall, asks: Sequence[Ask], diff: str = "") -> Question:
    """Combine the policies' asks into one redacted question."""
    ask = joined(call, asks)
    return Question(*redact([ask.reason, ask.always, diff]))


def joined(call: ToolCall, asks: Sequence[Ask]) -> Ask:
    """Merge asks. Each keeps its own phrases, so "always" for one ask never answers another."""
    always = [
        covered
        for ask in asks
        for covered in ask.always or [f"any call of {call.name} where {ask.reason}"]
    ]
    return Ask("; ".join(ask.reason for ask in asks), tuple(dict.fromkeys(always)))


def _as_ask(reason: str | Ask) -> Ask:
    return reason if isinstance(reason, Ask) else Ask(reason)


def nobody_to_ask(reason: str) -> ToolError:
    return ToolError(f"{reason} (this needs approval, and there is nobody to ask)", "DENIED")
