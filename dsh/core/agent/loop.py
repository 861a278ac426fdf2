"""The loop: ask the model, run its calls, ask again."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Self

from dsh.core.agent.answers import cut_short, for_history, is_empty
from dsh.core.agent.rewrites import log_rewrite
from dsh.core.errors import DshError
from dsh.core.kernel.events import PLUGIN_ERRORS
from dsh.core.kernel.scope import Scope
from dsh.core.llm.assembler import BlockAssembler
from dsh.core.llm.chunks import Finish, LlmFailure
from dsh.core.llm.messages import ImageBlock, Message, TextBlock, to_json
from dsh.core.llm.routes import GenerateOptions
from dsh.core.redaction import marks_in, redact
from dsh.core.session.log import Session
from dsh.core.terminal import warn
from dsh.core.tools.calls import Deny
from dsh.core.tools.registry import Tools

Content = str | Sequence[TextBlock | ImageBlock]
RUNNING: ContextVar[Agent] = ContextVar("RUNNING")

_EMPTY = LlmFailure(
    "EMPTY_ANSWER",
    "the model ended its answer with no text and no call",
    hint="ask again with --continue, or choose another model",
)


class DeferredText(str):
    """A task that is completed once its turn has begun, as by running commands in that turn.

    Its value is a draft, so an app can treat it as any other text.
    """

    complete: Callable[[], Awaitable[str]]

    def __new__(cls, draft: str, complete: Callable[[], Awaitable[str]]) -> Self:
        text = super().__new__(cls, draft)
        text.complete = complete
        return text


class ModelChoice(NamedTuple):
    provider: str
    model: str
    chosen_by: str = ""


class RequestError(NamedTuple):
    """A failed request, as `agent/request-error` listeners see it. `attempt` counts from 1."""

    failure: LlmFailure
    attempt: int
    options: GenerateOptions


class Retry(NamedTuple):
    """Send the request again, after `delay` seconds."""

    delay: float = 0.0


class TurnResult(NamedTuple):
    """`kind` is `completed`, `error`, `max-tokens`, `max-steps` or `aborted`."""

    kind: str
    text: str = ""
    failure: LlmFailure | None = None


class Agent:
    def __init__(
        self,
        ctx: Scope,
        session: Session,
        model: ModelChoice,
        tools: Tools,
        prompt: str | None,
        parent: Agent | None,
        max_steps: int,
    ) -> None:
        self._ctx, self._prompt, self._max_steps = ctx, prompt, max_steps
        self.session, self.model, self.tools, self.parent = session, model, tools, parent
        self._sent: deque[Any] = deque()
        self._steering: deque[str] = deque()
        self._stopped: LlmFailure | None = None
        self._system = ""
        self._header: dict[str, Any] = {}
        self._logged_header: Mapping[str, Any] = {}

    def send(self, content: Content) -> None:
        """Give the model a message before its next request, from any thread.

        A message that comes with the last answer makes the turn go on. Between turns, it waits for
        the next turn in this process.
        """
        self._sent.append(_blocks(content))

    def steer(self, text: str) -> None:
        """Like `send`, for what the user typed during a turn: it is logged as their own words."""
        _blocks(text)
        self._steering.append(text)

    def take_back(self) -> list[str]:
        """Remove and return the `steer` messages that are undelivered, as after an interrupt."""
        return [self._steering.popleft() for _ in range(len(self._steering))]

    def stop(self, failure: LlmFailure) -> None:
        """End this turn before its next request, as an error. The session can go on."""
        if not isinstance(failure, LlmFailure):
            raise DshError("agent.stop takes an LlmFailure, which says why")
        self._stopped = failure

    async def run(self, task: Content) -> TurnResult:
        """Run one turn. A failure is logged and returned; only cancellation is raised."""
        session = self.session
        _blocks(task)  # a mistake is raised, before it can open a turn
        if session.history.in_turn:
            raise DshError(f"the session {session.id} is already in a turn")
        parent = {"parent": session.parent.id} if session.parent else {}
        session.append("turn/start", {"turn": session.history.turns + 1, **parent})
        self._stopped = None
        result, running = TurnResult("aborted"), RUNNING.set(self)
        try:
            result = await self._steps(task)
        except PLUGIN_ERRORS as error:
            hint = error.hint if isinstance(error, DshError) else None
            failed = LlmFailure("HARNESS_ERROR", self._ctx.explain(error), hint=hint)
            result = TurnResult("error", "", failed)
        finally:
            RUNNING.reset(running)
            failure = {"failure": to_json(result.failure)} if result.failure else {}
            session.end_turn({"kind": result.kind, **failure}, result.text)
        return result

    async def _steps(self, task: Content) -> TurnResult:
        session = self.session
        self._header = {}  # so that each turn logs a request header
        if denial := await self._submit(_blocks(task)):
            return TurnResult("error", "", LlmFailure("MESSAGE_DENIED", denial.reason))
        blocks = _blocks(await _completed(task))
        for step in range(1, self._max_steps + 1):
            session.append("step/start", {"turn": session.history.turns, "step": step})
            self._deliver()
            if step == 1:
                session.append("user/message", {"content": _redacted(blocks)})
                await self.renew_prompt()
            else:  # at the first step, listeners look for the task in the last message
                await self._deliver_steering()
            await self._ctx.waterfall("agent/pre-step", self, last=lambda agent: None)
            if self._stopped:
                return TurnResult("error", "", self._stopped)
            self._deliver()
            await self._deliver_steering()
            message, finish = await self._ask()
            if calls := list(session.history.unanswered.values()):
                await self.tools.run(calls, session)
            elif not (message and await self._goes_on(message, finish) and step < self._max_steps):
                return _ending(message, finish)
            session.end_step()
        reached = f"the turn reached its limit of {self._max_steps} steps"
        hint = f"go on with `dsh --resume {session.id} TASK`, or raise maxSteps on the row 'agents'"
        return TurnResult("max-steps", "", LlmFailure("MAX_STEPS", reached, hint=hint))

    async def system_prompt(self) -> str:
        if self._prompt is not None:
            return self._prompt
        text = await self._ctx.waterfall(
            "agent/prompt", self, last=lambda agent: self._ctx.require("prompt").render()
        )
        if not isinstance(text, str):
            raise DshError("an agent/prompt listener returned no text", "return await next()")
        return text

    async def renew_prompt(self) -> None:
        """Render the system prompt again, for the rest of this turn."""
        self._system = await self.system_prompt()

    def _request(self) -> GenerateOptions:
        provider, model, _ = self.model
        tools = self.tools.schemas()
        now: dict[str, Any] = {
            "provider": provider,
            "model": model,
            "system": self._system,
            "tools": tools,
        }
        if provider not in self._ctx.require("llm").routes(fallbacks=False):
            now["fallback"] = True
        if now != self._header:  # build the request from the log, which is redacted
            self._header, self._logged_header = now, self.session.append("request/header", now).data
        fields = {name: each for name, each in self._logged_header.items() if name != "fallback"}
        return GenerateOptions(**fields, messages=self.session.messages)

    def _deliver(self) -> None:
        while self._sent:
            self.session.append(
                "user/message", {"content": self._sent.popleft(), "origin": "plugin"}
            )

    async def _deliver_steering(self) -> None:
        while self._steering:
            content = _blocks(self._steering[0])
            if denial := await self._submit(content):
                warn(denial.reason)
            else:
                self._deliver()
                data = {"content": _redacted(content), "steering": True}
                self.session.append("user/message", data)
            self._steering.popleft()  # only now, so that a full disk does not lose it

    async def _submit(self, content: Any) -> Deny | None:
        """Offer a message to the listeners. One that they deny is neither logged nor sent."""
        text = "\n".join(block["text"] for block in content if block["type"] == "text")
        denial = await self._ctx.waterfall("agent/submit", self, text, last=lambda *_: None)
        if not isinstance(denial, Deny):
            return None
        self.session.append("user/denied", {"reason": denial.reason})
        return denial

    async def _goes_on(self, message: Message, finish: Finish) -> bool:
        """Whether a message waits for the model, which has answered with no call."""
        if not (self._sent or self._steering) and finish.kind != "max-tokens":
            await self._ctx.waterfall("agent/stopping", self, message.text, last=lambda *_: None)
        return bool(self._sent or self._steering)

    async def _ask(self) -> tuple[Message | None, Finish]:
        """Get one answer, with retries. A failed request logs its chunks but no message."""
        attempt = 0
        while True:
            # Rebuild the request for each attempt: a listener may have shortened it to fit.
            attempt, options = attempt + 1, self._request()
            assembler = await self._stream(options)
            finish = assembler.finish
            assert finish is not None  # Llm.stream always ends with a finish
            if finish.kind in ("stop", "tool-calls") and is_empty(assembler.message()):
                finish = Finish("error", _EMPTY)
            if finish.kind not in ("error", "aborted"):
                message = for_history(assembler.message(), finish)
                data = {"content": to_json(message.content), "finish": finish.kind}
                usage = {"usage": vars(assembler.usage)} if assembler.usage else {}
                self.session.append("assistant/message", data | usage)
                return message, finish
            if finish.failure is None:
                return None, finish
            error = RequestError(finish.failure, attempt, options)
            retry = await self._ctx.waterfall("agent/request-error", error, last=lambda _: None)
            if not isinstance(retry, Retry):
                return None, finish
            data = {"attempt": attempt, "delay": retry.delay, "failure": to_json(finish.failure)}
            self.session.append("request/retry", data)
            await asyncio.sleep(retry.delay)

    async def _stream(self, options: GenerateOptions) -> BlockAssembler:
        assembler, sending = BlockAssembler(), partial(log_rewrite, self.session, options)
        try:
            async with aclosing(self._ctx.require("llm").stream(options, sending)) as stream:
                async for chunk in stream:
                    self.session.append("assistant/chunk", to_json(chunk))
                    assembler.push(chunk)
        except asyncio.CancelledError:
            # Keep the partial answer: the user has read it, and may refer to it next.
            if seen := cut_short(assembler.message()):
                self.session.append(
                    "assistant/message", {"content": to_json(seen.content), "finish": "aborted"}
                )
            raise
        return assembler


def _blocks(content: Content) -> Any:
    blocks = [TextBlock(content)] if isinstance(content, str) else content
    if not isinstance(blocks, list | tuple) or not all(
        isinstance(block, TextBlock | ImageBlock) for block in blocks
    ):
        raise DshError("a message is text, or a list of TextBlock and ImageBlock")
    return to_json(blocks)


async def _completed(task: Content) -> Content:
    blocks = [TextBlock(task)] if isinstance(task, str) else task
    return [
        TextBlock(await each.text.complete()) if isinstance(each.text, DeferredText) else each
        for each in blocks
    ]


def _redacted(task: Any) -> Any:
    clean = redact(task)
    if names := ", ".join(sorted(marks_in(clean) - marks_in(task))):
        hint = "put it in a file or a variable, and tell the model where it is"
        warn(f"the message holds a secret ({names}), which the model is not sent", hint)
    return clean


def _ending(message: Message | None, finish: Finish) -> TurnResult:
    if message is None:
        aborted = LlmFailure("ABORTED", "the model's answer was aborted")
        return TurnResult(finish.kind, "", finish.failure or aborted)
    if finish.kind == "max-tokens":
        cut = "the model reached its output limit, so its answer is cut short"
        hint = "raise the adapter's maxTokens, or ask for less at once"
        return TurnResult("max-tokens", message.text, LlmFailure("MAX_TOKENS", cut, hint=hint))
    return TurnResult("completed", message.text)
