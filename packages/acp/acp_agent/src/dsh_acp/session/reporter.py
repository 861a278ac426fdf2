"""Report this process's events to the editor's process, and ask it for approvals and answers."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

from dsh import Always, Context, Event, Next, Question, Session, ToolCall, UserQuestion, redact
from dsh_acp.session.channel import Channel

_CALLS = ("tool/call", "tool/result", "inner/call", "inner/result")
_ALWAYS = (*_CALLS, "todo/write", "compaction/start", "compaction/end")
_LIVE = (*_ALWAYS, "assistant/chunk", "request/retry", "subagent/start", "notice")
_REPLAYED = (*_ALWAYS, "user/message", "assistant/message")


class Reporter:
    def __init__(self, ctx: Context, channel: Channel) -> None:
        self._channel, self._numbers = channel, itertools.count()
        self._questions: dict[int, asyncio.Future[Any]] = {}
        ctx.on("session/event", self._event)
        ctx.on("tools/execute", self._running)
        ctx.on("tools/output", self._output)
        if ctx.get("approval") is not None:
            ctx.approval.answer_with(self._approve)
        if hasattr(ctx.get("approval"), "ask_with"):  # a user's own service may lack it
            ctx.approval.ask_with(self._ask)

    def replay(self, session: Session) -> None:
        for event in session.events():
            if event.type in _REPLAYED:
                self._channel.send("event", session=session.id, event=event)

    def answered(self, number: int, choice: object) -> None:
        if (waiting := self._questions.get(number)) and not waiting.done():
            waiting.set_result(choice)

    def _event(self, session: Session, event: Event) -> None:
        if event.type in _LIVE:
            self._channel.send("event", session=session.id, event=event)

    async def _running(self, call: ToolCall, next: Next[Any]) -> Any:
        self._channel.send("running", **_which(call))
        return await next()

    def _output(self, call: ToolCall, text: str) -> None:
        self._channel.send("output", **_which(call), text=text)

    async def _ask(self, call: ToolCall, questions: Sequence[UserQuestion]) -> list[list[str]]:
        answers: list[list[str]] = await self._reply(call, questions=questions)
        return answers

    async def _approve(self, call: ToolCall, question: Question) -> bool | Always:
        asked = {"reason": question, "always": question.always, "diff": question.diff}
        # A plugin's own call may hold a real secret. A model's call is shown to the user in full.
        args = call.args if call.session else redact(call.args)
        choice = await self._reply(call, about={"name": call.name, "args": args, **asked})
        if choice in ("always", "saved"):
            return Always(saved=choice == "saved")
        return bool(choice == "once")

    async def _reply(self, call: ToolCall, **asked: Any) -> Any:
        number = next(self._numbers)
        self._questions[number] = waiting = asyncio.get_running_loop().create_future()
        try:
            self._channel.send("question", number=number, **_which(call), **asked)
            return await waiting
        except asyncio.CancelledError:
            self._channel.send("withdrawn", number=number)
            raise
        finally:
            del self._questions[number]


def _which(call: ToolCall) -> dict[str, str]:
    return {"session": call.session.id if call.session else "", "call": call.id}
