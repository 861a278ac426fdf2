"""The `agents` service and the loop: ask the model, run its calls, ask again."""

from __future__ import annotations

import asyncio
import dataclasses
from contextlib import aclosing
from typing import Any, NamedTuple

from dsh.core.errors import DshError, describe
from dsh.core.kernel.context import Context, Service
from dsh.core.kernel.events import PLUGIN_ERRORS
from dsh.core.llm.assembler import BlockAssembler
from dsh.core.llm.chunks import Finish, LlmFailure
from dsh.core.llm.messages import Block, Message, TextBlock, ToolCallBlock, to_json
from dsh.core.llm.routes import GenerateOptions
from dsh.core.redaction import marks_in, redact
from dsh.core.session.log import Session
from dsh.core.terminal import warn

_EMPTY = LlmFailure(
    "EMPTY_ANSWER",
    "the model ended its answer with no text and no call",
    hint="ask again with --continue, or choose another model",
)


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
    def __init__(self, ctx: Context, session: Session, model: ModelChoice, max_steps: int) -> None:
        self._ctx, self._max_steps = ctx, max_steps
        self.session, self.model = session, model

    async def run(self, task: str) -> TurnResult:
        """Run one turn. Its failures are events and results; only cancellation is raised."""
        if self.session.history.in_turn:
            raise DshError(f"the session {self.session.id} is already in a turn")
        self.session.append("turn/start", {"turn": self.session.history.turns + 1})
        result = TurnResult("aborted")
        try:
            result = await self._steps(task)
        except PLUGIN_ERRORS as error:
            hint = error.hint if isinstance(error, DshError) else None
            result = TurnResult(
                "error", "", LlmFailure("HARNESS_ERROR", describe(error), hint=hint)
            )
        finally:
            failure = {"failure": to_json(result.failure)} if result.failure else {}
            self.session.end_turn({"kind": result.kind, **failure}, result.text)
        return result

    async def _steps(self, task: str) -> TurnResult:
        session, tools, (provider, model, _) = self.session, self._ctx.tools, self.model
        before: dict[str, Any] = {}
        for step in range(1, self._max_steps + 1):
            session.append("step/start", {"turn": session.history.turns, "step": step})
            if step == 1:
                session.append("user/message", {"content": to_json([TextBlock(_redacted(task))])})
                system = self._ctx.prompt.render()
            now = {"provider": provider, "model": model, "system": system, "tools": tools.schemas()}
            if now != before:  # the request is made of what was logged, which holds no secret
                before, header = now, session.append("request/header", now).data
            message, finish = await self._ask(GenerateOptions(**header, messages=session.messages))
            calls = list(session.history.unanswered.values())
            if not calls:
                return _ending(message, finish)
            await tools.run(calls, session)
            session.end_step()
        reached = f"the turn reached its limit of {self._max_steps} steps"
        hint = f"go on with `dsh --resume {session.id} TASK`, or raise maxSteps on the row 'agents'"
        return TurnResult("max-steps", "", LlmFailure("MAX_STEPS", reached, hint=hint))

    async def _ask(self, options: GenerateOptions) -> tuple[Message | None, Finish]:
        """One answer, after any retries. A failed request leaves chunks but no message."""
        attempt = 0
        while True:
            attempt += 1
            assembler = BlockAssembler()
            async with aclosing(self._ctx.llm.stream(options)) as stream:
                async for chunk in stream:
                    self.session.append("assistant/chunk", to_json(chunk))
                    assembler.push(chunk)
            finish = assembler.finish
            assert finish is not None  # Llm.stream sees to it
            if finish.kind in ("stop", "tool-calls") and _is_empty(assembler.message()):
                finish = Finish("error", _EMPTY)
            if finish.kind not in ("error", "aborted"):
                message = _for_history(assembler.message(), finish)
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


def _redacted(task: str) -> str:
    clean: str = redact(task)
    if names := ", ".join(sorted(marks_in(clean) - marks_in(task))):
        hint = "put it in a file or a variable, and tell the model where it is"
        warn(f"the message holds a secret ({names}), which the model is not sent", hint)
    return clean


def _is_empty(message: Message) -> bool:
    return not message.text.strip() and all(each.type != "tool-call" for each in message.content)


def _for_history(message: Message, finish: Finish) -> Message:
    """Drop the calls of a cut-off answer, and give each other call an id of its own."""
    blocks: list[Block] = []
    taken = {""}
    for block in message.content:
        if isinstance(block, ToolCallBlock):
            if finish.kind == "max-tokens":
                continue
            while block.id in taken:
                block = dataclasses.replace(block, id=f"{block.id or 'call'}_{len(taken)}")
            taken.add(block.id)
        blocks.append(block)
    return Message("assistant", tuple(blocks))


def _ending(message: Message | None, finish: Finish) -> TurnResult:
    if message is None:
        aborted = LlmFailure("ABORTED", "the model's answer was aborted")
        return TurnResult(finish.kind, "", finish.failure or aborted)
    if finish.kind == "max-tokens":
        cut = "the model reached its output limit, so its answer is cut short"
        hint = "raise the adapter's maxTokens, or ask for less at once"
        return TurnResult("max-tokens", message.text, LlmFailure("MAX_TOKENS", cut, hint=hint))
    return TurnResult("completed", message.text)


class Agents(Service):
    def __init__(self, ctx: Context, max_steps: int) -> None:
        super().__init__(ctx)
        self._max_steps = max_steps

    def model(self, session: Session | None = None) -> ModelChoice:
        """The command line's model, else the one that `session` last used, else the default."""
        choice: ModelChoice = self.ctx.get("agent-default-model")
        last = session and session.latest("request/header")
        # Or a conversation that was kept on this machine could go on with a remote provider.
        if session and last and not choice.chosen_by.startswith("--"):
            choice = ModelChoice(last["provider"], last["model"], f"the session {session.id}")
            if choice.provider not in self.ctx.llm.routes():
                raise DshError(
                    f"the session {session.id} used {choice.provider}/{choice.model}, and no "
                    "adapter here serves that route",
                    "give the --patch or --with that it had, or choose a model with --model",
                )
        self.ctx.llm.require(choice.provider, choice.chosen_by)
        return choice

    def create(self, session: Session | None = None, model: ModelChoice | None = None) -> Agent:
        choice = model or self.model(session)
        self.ctx.llm.require(choice.provider, choice.chosen_by)
        return Agent(self.ctx, session or self.ctx.sessions.create(), choice, self._max_steps)
