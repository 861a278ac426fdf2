"""`dsh-compaction`: shorten what the model sees, so that a full window never ends a session.

An ordinary step only counts tokens. The code that shortens is imported when a window first fills.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from dsh import (
    Agent,
    Agents,
    Commands,
    Context,
    DshError,
    Llm,
    Message,
    Next,
    RequestError,
    Retry,
    Session,
    warn,
)
from dsh.builtin.compaction.meter import FULL, Meter, weigh_tools
from dsh.builtin.compaction.windows import MIN_WINDOW, Windows, is_overflow

if TYPE_CHECKING:
    from dsh.builtin.compaction.header import Header
    from dsh.builtin.compaction.job import Job, Reason

wants = ["agents", "commands", "llm"]

# Where a server does not name its size, each overflow halves the guess.
MAX_ATTEMPTS = 12
_LEAST_PROMPT = 2000
# The bytes in a window of 8,192 tokens. Tools are not cut to fit a smaller window, since a refusal
# at that size has some other cause.
_LEAST_WINDOW_FOR_TOOLS = 28_000

_DROP_HINT = (
    "in chat, `/compact --drop` goes on with only your own messages; the log keeps the rest"
)


@dataclass
class Config:
    windows: dict[str, int] = field(default_factory=dict)
    """A window's size in tokens, by PROVIDER/MODEL. It overrides the adapter's size."""

    def __post_init__(self) -> None:
        for model, size in self.windows.items():
            if "/" not in model:
                raise ValueError(f"windows is by PROVIDER/MODEL, and {model!r} has no slash")
            if size < MIN_WINDOW:
                raise ValueError(f"a window is in tokens, and has at least {MIN_WINDOW}")


class Fullness(NamedTuple):
    tokens: int
    window: int | None


@dataclass
class _Refused:
    """The state to restore, from when a step's request was first refused as too long."""

    messages: Sequence[Message]
    unlearn: Callable[[], None]
    has_dropped: bool = False


class Compaction:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._windows = ctx, Windows(ctx, config.windows)
        self._meters: WeakKeyDictionary[Session, Meter] = WeakKeyDictionary()
        self._refused: WeakKeyDictionary[Session, _Refused] = WeakKeyDictionary()

    def fullness(self, agent: Agent) -> Fullness:
        """Return the estimated tokens of the agent's next request, and the window if known."""
        return Fullness(self._meter(agent).tokens, self._windows.of(agent.model))

    async def fit_header(self, agent: Agent, render: Next[str]) -> str:
        """Cut the prompt and the tools to half of the window.

        The prompt is cut first: the model can read the rest of a text, but cannot call a missing
        tool.
        """
        meter = self._meter(agent)
        if meter.tools and agent.tools is meter.tools[1]:
            agent.tools = meter.tools[0]
        window = int((self._windows.of(agent.model) or 0) / meter.header_rate)
        for_tools = max(window, _LEAST_WINDOW_FOR_TOOLS)
        if window and weigh_tools(agent.tools.schemas()) > for_tools * 3 // 4:
            meter.tools = agent.tools, self._header.fewer_tools(agent.tools, for_tools // 2)
            agent.tools = meter.tools[1]
        if not isinstance(text := await render(), str):
            return text  # the agent loop reports the error
        tools = weigh_tools(agent.tools.schemas())
        size = max(window // 2 - tools, (window - tools) // 3, _LEAST_PROMPT)
        if window and len(text.encode()) > size:
            text = self._header.shorter_prompt(agent, meter, text, size)
        meter.header = len(text.encode()) + tools
        return text

    async def before_step(self, agent: Agent, proceed: Next[None]) -> None:
        session, meter = agent.session, self._meter(agent)
        self._refused.pop(session, None)
        if (session.latest("step/start") or {}).get("step") == 1:
            typed = (x for x in reversed(session.messages) if x.role == "user" and not x.origin)
            meter.task = next(typed, None)
        await proceed()  # first, since other listeners may add to the history
        tokens, window = self.fullness(agent)
        if window and tokens > max(FULL * window, meter.wait_until):
            await self._refit(agent)
            with suppress(DshError):  # the request may still fit; if not, its overflow is reported
                if await self._job(agent, "full").run():
                    return
            meter.wait_until = tokens + window // 20

    async def after_error(self, error: RequestError, next: Next[Retry | None]) -> Retry | None:
        agent, failure = self._ctx.agents.current(), error.failure
        if agent is None or self._meter(agent).is_compacting:
            return await next()
        tokens, window = self.fullness(agent)
        # A server may report an overflow in words that `is_overflow` does not know.
        is_full = failure.code == "INVALID_REQUEST" and window and tokens > FULL * window
        is_too_long = is_overflow(failure) or bool(is_full)
        if is_too_long and error.attempt <= MAX_ATTEMPTS and await self._shorten(agent, error):
            return Retry()
        if isinstance(retry := await next(), Retry):
            return retry
        refused = self._refused.pop(agent.session, None)
        if refused and (is_too_long or refused.has_dropped):
            self._put_back(agent, refused)
        elif failure.code in ("INVALID_REQUEST", "CONTENT_FILTER") and _can_type_command(agent):
            warn("if the cause lies in the conversation, later requests will fail too", _DROP_HINT)
        return None

    async def command(self, text: str, agent: Agent) -> str:
        if agent.session.history.in_turn:
            raise DshError("/compact waits for the end of the turn", "type it again then")
        drops = text.strip() == "--drop"
        await self._refit(agent)  # the model may have changed since the last turn
        before = (meter := self._meter(agent)).tokens
        try:
            shortened = await (job := self._job(agent, "drop" if drops else "manual", text)).run()
        except DshError as error:
            raise DshError(f"nothing was compacted: {error.message}", _hint(error, agent)) from None
        if not shortened:
            return "There is too little to compact."
        done = f"Dropped {job.dropped:,} messages, which the log keeps:" if drops else "Compacted"
        return f"{done} from about {before:,} tokens to {meter.tokens:,}."

    async def _shorten(self, agent: Agent, error: RequestError) -> bool:
        """Shorten after an overflow. Return whether the next request is shorter."""
        session, meter = agent.session, self._meter(agent)
        now = _Refused(session.messages, self._windows.mark(agent.model, meter))
        refused = self._refused.setdefault(session, now)
        if is_overflow(error.failure):
            self._windows.learn(agent.model, error.failure, meter, meter.weight)
        shorter_header, job = await self._refit(agent), self._job(agent, "overflow")
        try:
            shorter_history = await job.run()
        except DshError as failure:
            if not shorter_header:
                warn(
                    f"the conversation was not compacted: {failure.message}", _hint(failure, agent)
                )
            return shorter_header
        refused.has_dropped |= job.dropped > 0
        return shorter_header or shorter_history

    def _put_back(self, agent: Agent, refused: _Refused) -> None:
        """Restore the conversation, since no shorter request was answered either.

        The cause may be the key, the row's config, or an error that only looked like an overflow,
        and none of those should cost the context.
        """
        refused.unlearn()
        session = agent.session
        if list(session.messages) != list(refused.messages):
            session.replace(0, len(session.messages), refused.messages)
            warn("the shortened conversation got no answer either, so it is whole again")

    async def _refit(self, agent: Agent) -> bool:
        """Cut the prompt and the tools by the latest estimates. Return whether they shrank."""
        meter, window = self._meter(agent), self._windows.of(agent.model)
        before, meter.header_rate = meter.header, max(meter.header_rate, meter.rate)
        if window and before * meter.header_rate > window / 2:
            await agent.renew_prompt()
        return meter.header < before

    def _job(self, agent: Agent, reason: Reason, focus: str = "") -> Job:
        from dsh.builtin.compaction.job import Job

        return Job(self._ctx, agent, self._meter(agent), self._windows, self._refit, reason, focus)

    @cached_property
    def _header(self) -> Header:
        from dsh.builtin.compaction.header import Header

        return Header(self._ctx)

    def _meter(self, agent: Agent) -> Meter:
        if (meter := self._meters.get(agent.session)) is None:
            meter = self._meters[agent.session] = Meter()
        meter.catch_up(agent)
        return meter


def _can_type_command(agent: Agent) -> bool:
    """Whether the agent has history to drop, and a user who can type `/compact --drop`."""
    return agent.parent is None and agent.session.history.answers > 0


def _hint(error: DshError, agent: Agent) -> str | None:
    if not _can_type_command(agent):
        return error.hint
    return f"{error.hint}; or {_DROP_HINT}" if error.hint else _DROP_HINT


def apply(ctx: Context, config: Config) -> None:
    if not (isinstance(ctx.get("agents"), Agents) and isinstance(ctx.get("llm"), Llm)):
        return  # the profile has a loop of its own, or none
    compaction = Compaction(ctx, config)
    ctx.on("agent/prompt", compaction.fit_header)
    ctx.on("agent/pre-step", compaction.before_step)
    ctx.on("agent/request-error", compaction.after_error)
    ctx.provide("dsh-compaction", compaction)
    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        about = "Summarise the conversation; add what the summary must keep, or --drop for none"
        commands.register("compact", compaction.command, help=about)
