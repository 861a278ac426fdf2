"""One compaction. The history changes in a single final event, so an interruption loses nothing."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from dsh import Agent, Context, DshError, Message, Session, TextBlock, warn
from dsh.builtin.compaction.cuts import cut_message, cut_text, set_aside
from dsh.builtin.compaction.meter import Meter, weigh
from dsh.builtin.compaction.plan import (
    LEAST_ROOM,
    ORIGIN,
    Plan,
    Space,
    pinned_in,
    plan,
    plan_to_drop_all,
    too_large,
)
from dsh.builtin.compaction.summary import NoSummary, Overflow, Summariser
from dsh.builtin.compaction.windows import Windows
from dsh.builtin.todos import todos_in

Reason = Literal["full", "overflow", "manual", "drop"]

_PREFACE = (
    "[dsh has shortened this conversation. Any messages above are the user's own words, some of "
    "them dealt with by now. This is your summary of the rest; it is not from the user. Go on from "
    "it, and read a file again before you rely on its text, or a skill that is not below.]"
)
_DROPPED = (
    "[dsh has dropped the oldest part of this conversation, with no summary. Any messages above "
    "are the user's own words, some of them dealt with by now; any summary below is of an earlier "
    "part. Look at the workspace to see what is done, and ask the user for what you cannot find.]"
)
_TODOS = "\n\nYour todo list:"
_MAX_OVERFLOWS = 8
_UNKNOWN_WINDOW = 10**7


class Job:
    def __init__(
        self,
        ctx: Context,
        agent: Agent,
        meter: Meter,
        windows: Windows,
        refit: Callable[[Agent], Awaitable[bool]],
        reason: Reason,
        focus: str = "",
    ) -> None:
        """`refit` cuts the system prompt and the tools to a window that has turned out smaller."""
        self._ctx, self._agent, self._meter, self._windows = ctx, agent, meter, windows
        self._refit, self._reason, self._session = refit, reason, agent.session
        self._focus = focus
        self._old = list(self._session.messages)
        self._pinned = pinned_in(self._old, meter.task)
        self._summariser = Summariser(ctx, agent, focus)
        self.dropped = 0
        """How many messages were dropped with no summary."""

    async def run(self) -> bool:
        """Compact, and return whether the history is shorter. After a DshError it is unchanged."""
        if not self._is_needed():
            return False
        about = self._agent, self._reason, self._focus
        return bool(await self._ctx.waterfall("agent/compact", *about, last=self._logged))

    async def _logged(self, *_: object) -> bool:
        session, meter = self._session, self._meter
        before, window = meter.tokens, self._windows.of(self._agent.model)
        start = {"reason": self._reason, "tokens": before, "window": window}
        session.append("compaction/start", start)
        outcome: dict[str, Any] = {"failure": "it was interrupted"}
        meter.is_compacting = True
        try:
            shortened = await self._shorten()
            outcome = {"dropped": self.dropped} if self.dropped else {}
        except DshError as error:
            outcome = {"failure": error.message}
            raise
        finally:
            meter.is_compacting = False
            meter.catch_up(self._agent)
            sizes = {"before": before, "after": meter.tokens, "usage": dict(self._summariser.usage)}
            session.append("compaction/end", sizes | outcome)
        session.sync()
        return shortened

    def _is_needed(self) -> bool:
        if self._reason == "drop":
            return bool(self._old)
        space = self._space()
        if too_large(self._old, self._pinned, space):
            return True
        planned = plan(self._old, self._pinned, space, self._reason == "manual")
        return bool(planned.span) or planned.after != self._old

    async def _shorten(self) -> bool:
        if self._reason == "drop":
            planned = plan_to_drop_all(self._old, self._space())
            self._commit([*planned.before, self._drop(planned)])
            return True
        try:
            return await self._summarise()
        except NoSummary as error:
            if self._reason != "overflow":  # before an overflow, the turn can go on and retry
                raise
            if shortened := await self._carry_out(summarise=False):
                warn(
                    f"the conversation is too long, and {error.message}; so its oldest "
                    f"{self.dropped:,} messages are dropped with no summary",
                    f"the log keeps them: dsh session show {self._session.id}",
                )
            return shortened

    async def _summarise(self) -> bool:
        agent, meter = self._agent, self._meter
        unlearn = self._windows.mark(agent.model, meter)
        for _ in range(_MAX_OVERFLOWS):
            try:
                return await self._carry_out(summarise=True)
            except Overflow as overflow:
                failure = overflow.failure
                self._windows.learn(agent.model, failure, meter, overflow.weight)
                await self._refit(agent)
                if self._room().free < LEAST_ROOM:
                    break
        unlearn()  # the requests' size was not the cause
        await agent.renew_prompt()
        raise NoSummary(f"no request for a summary fitted: {failure.message}", failure.hint)

    async def _carry_out(self, summarise: bool) -> bool:
        space, messages = self._space(), list(self._old)
        cuts = too_large(messages, self._pinned, space)
        for index, size in cuts.items():
            advice = set_aside(self._ctx, self._session, messages[index].text)
            messages[index] = cut_message(messages[index], size, advice)
        planned = plan(messages, self._pinned, space, self._reason == "manual")
        new = list(planned.after)
        if planned.span:
            note = (
                await self._summary(messages, planned, space) if summarise else self._drop(planned)
            )
            new = [*planned.before, note, *new]
        if weigh(new) >= weigh(self._old):
            self.dropped = 0
            return False
        self._commit(new)
        for index in cuts:
            if self._old[index] == self._meter.task:
                self._meter.task = messages[index]
            hint = "for it to have all at once, choose a model with a larger window"
            warn("your message is too long for the model, which gets its start and end", hint)
        return True

    async def _summary(self, messages: list[Message], planned: Plan, space: Space) -> Message:
        todos, size = self._todos(planned)
        summary = await self._summariser.summary(messages[: planned.span], size, space)
        return Message("user", (TextBlock(f"{_PREFACE}\n\n{summary}{todos}"),), ORIGIN)

    def _drop(self, planned: Plan) -> Message:
        """Return the note that replaces the dropped messages. It keeps the last summary."""
        self.dropped = planned.span - len(planned.before)
        todos, size = self._todos(planned)
        last = next((x.text for x in self._old[: planned.span] if x.origin == ORIGIN), "")
        summary = cut_text(last.partition(_TODOS)[0].partition("\n\n")[2], size, "go without it")
        text = f"{_DROPPED}\n\n{summary}".rstrip() + todos
        return Message("user", (TextBlock(text),), ORIGIN)

    def _todos(self, planned: Plan) -> tuple[str, int]:
        """Return the todo list, and the size that it leaves for a summary."""
        todos = cut_text(_todos(self._session), planned.summary_size // 3, "go without it")
        return todos, planned.summary_size - len(todos.encode())

    def _room(self) -> Space:
        window = self._windows.of(self._agent.model) or _UNKNOWN_WINDOW
        return Space(int(window / self._meter.rate), self._meter.header)

    def _space(self) -> Space:
        if (space := self._room()).free < LEAST_ROOM:
            window = self._windows.of(self._agent.model)
            raise DshError(
                f"the system prompt and the tools leave no room in a window of {window:,} tokens",
                "give the model a larger window or a lower maxTokens, or choose another",
            )
        return space

    def _commit(self, new: Sequence[Message]) -> None:
        old = self._old
        if self._session.messages[: len(old)] != old:
            raise DshError("another plugin changed the history meanwhile", "try again")
        # Replace only the part that differs, or each compaction would log the whole window.
        start = _shared(old, new)
        end = _shared(old[start:][::-1], new[start:][::-1])
        self._session.replace(start, len(old) - end, new[start : len(new) - end])


def _shared(one: Sequence[Message], other: Sequence[Message]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a is not b)
    return next(differing, min(len(one), len(other)))


def _todos(session: Session) -> str:
    """Return the todo list verbatim, since the model must send all of it to change an item."""
    todos = todos_in(session.latest("todo/write")) or []
    if all(each["status"] == "completed" for each in todos):
        return ""
    return _TODOS + "".join(f"\n- {x['status']}: {x['content']}" for x in todos)
