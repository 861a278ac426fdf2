"""The hooks around a session, a turn and a compaction."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from dsh import Agent, Context, Deny, DshError, Event, Next, Session, ToolCall, warn
from dsh_hooks.answers import Answer
from dsh_hooks.config import EventName
from dsh_hooks.occasions import Occasion
from dsh_hooks.runner import Runner

MAX_IDLE_CONTINUATIONS = 8


@dataclass
class _Continuations:
    """How often the hooks have kept one turn going."""

    total: int = 0
    idle: int = 0
    """Since the model last called a tool."""


class TurnHooks:
    def __init__(self, ctx: Context, runner: Runner, max_continuations: int) -> None:
        self._ctx, self._runner, self._max_continuations = ctx, runner, max_continuations
        self._started: list[Session] = []
        self._continuations: WeakKeyDictionary[Session, _Continuations] = WeakKeyDictionary()

    def listen(self) -> None:
        ctx = self._ctx
        ctx.on("agent/submit", self._submit)
        ctx.on("agent/pre-step", self._deliver_late_answers)
        ctx.on("agent/stopping", self._stopping)
        ctx.on("agent/compact", self._compact)
        ctx.on("tools/prelude", self._prelude)
        ctx.on("session/event", self._note)
        ctx.on("before-dispose", self._end)

    async def _submit(self, agent: Agent, text: str, next: Next[Deny | None]) -> Deny | None:
        session, runner = agent.session, self._runner
        if session.parent:
            answers = await runner.run(Occasion("SubagentStart", session))
        else:
            if session not in self._started:
                await self._start(agent, "resume" if session.inherited else "startup")
                self._started.append(session)
            answers = await self._screen(session, text)
        for answer in answers:
            is_advisory = session.parent and answer.hook.dialect != "cursor"
            if answer.verdict == "deny" and is_advisory:
                self._warn_of(answer)
            elif answer.verdict == "deny" or answer.stop_reason is not None:
                reason = answer.stop_reason or answer.reason or answer.message or "no reason given"
                return Deny(f"{runner.title(answer.hook)} refused the message: {reason}")
        if (denial := await next()) is None:
            for answer in filter(lambda answer: answer.context, answers):
                agent.send(runner.labelled(answer._replace(verdict="")))
        return denial

    async def _screen(self, session: Session, text: str) -> list[Answer]:
        # A command's expansion follows the line that was typed.
        command = re.match(r"/([\w:-]+)(?: +(.*))?(?=\n\n)", text)
        facts = {"prompt": command[0] if command and self._is_command(command[1]) else text}
        answers = await self._runner.run(Occasion("UserPromptSubmit", session, facts))
        if command and facts["prompt"] != text:
            facts |= {"command_name": command[1], "command_args": command[2] or ""}
            facts |= {"expansion_type": "slash_command", "command_source": "plugin"}
            answers += await self._runner.run(Occasion("UserPromptExpansion", session, facts))
        return answers

    def _is_command(self, name: str) -> bool:
        return name in getattr(self._ctx.get("commands"), "names", list)()

    async def _start(self, agent: Agent, source: str) -> None:
        session, facts = agent.session, {"source": source, "model": agent.model.model}
        for answer in await self._runner.run(Occasion("SessionStart", session, facts)):
            if answer.verdict == "deny":
                self._warn_of(answer)
            text = self._ctx.credentials.redact(self._runner.labelled(answer._replace(verdict="")))
            # It is logged at once, since no turn may follow a /compact in this process.
            if text and all(each.text != text for each in session.messages if each.origin):
                content = [{"type": "text", "text": text}]
                session.append("user/message", {"content": content, "origin": "plugin"})

    async def _deliver_late_answers(self, agent: Agent, next: Next[None]) -> None:
        for answer in self._runner.late.pop(agent.session, ()):
            context = "\n".join(filter(None, [answer.context, answer.message]))
            if text := self._runner.labelled(answer._replace(context=context)):
                agent.send(text)
        await next()

    async def _stopping(self, agent: Agent, text: str, next: Next[None]) -> None:
        session, runner = agent.session, self._runner
        so_far = self._continuations.setdefault(session, _Continuations())
        facts = {"last_assistant_message": text}
        if not session.parent:
            await runner.run(Occasion("AgentResponse", session, facts))
        counts = {"stop_hook_active": so_far.total > 0, "loop_count": so_far.total}
        event: EventName = "SubagentStop" if session.parent else "Stop"
        answers = await runner.run(Occasion(event, session, {**facts, **counts}))
        for ending in filter(lambda answer: answer.stop_reason, answers):
            runner.tell(session, ending.stop_reason or "")
        if all(answer.stop_reason is None for answer in answers):
            self._continue(agent, [x for x in answers if x.verdict == "deny" or x.context], so_far)
        await next()

    def _continue(self, agent: Agent, wishes: Sequence[Answer], so_far: _Continuations) -> None:
        has_continued = False
        for wish in wishes:
            own, title = wish.hook.max_continuations, self._runner.title(wish.hook)
            limit = self._max_continuations if own is None else min(own, self._max_continuations)
            if so_far.total >= limit:
                warn(f"{title} has kept this turn going {limit} times, which is its limit")
            elif so_far.idle >= MAX_IDLE_CONTINUATIONS:
                idle = f"{so_far.idle} times in which the model called no tool"
                warn(f"{title} has kept this turn going {idle}, so the turn ends")
            else:
                agent.send(self._runner.labelled(wish) or f"[{title} wants you to go on]")
                has_continued = True
        so_far.total += has_continued
        so_far.idle += has_continued

    async def _compact(self, agent: Agent, reason: str, focus: str, next: Next[bool]) -> bool:
        session, runner = agent.session, self._runner
        trigger = {"trigger": "manual" if reason in ("manual", "drop") else "auto"}
        facts = trigger | {"custom_instructions": focus if reason == "manual" else ""}
        for answer in await runner.run(Occasion("PreCompact", session, facts)):
            # A conversation that no longer fits could not go on at all.
            may_refuse = answer.hook.dialect == "claude-code" and reason in ("full", "manual")
            if answer.verdict == "deny" and may_refuse:
                message = (
                    f"{runner.title(answer.hook)} refused: {answer.reason or 'no reason given'}"
                )
                if reason == "full":  # /compact reports the error itself
                    warn(f"the conversation was not compacted: {message}")
                raise DshError(message)
        if is_shorter := await next():
            summary = "".join(x.text for x in session.messages if x.origin == "compaction")
            await runner.run(
                Occasion("PostCompact", session, trigger | {"compact_summary": summary})
            )
            if not session.parent:
                await self._start(agent, "compact")
        return is_shorter

    async def _prelude(self, call: ToolCall, next: Next[str]) -> str:
        """Have the command's own shell read CLAUDE_ENV_FILE, so it runs only in the sandbox."""
        file = call.session and self._runner.env_file(call.session)
        own = f". {shlex.quote(str(file))}; " if file and file.is_file() else ""
        return own + await next()

    def _note(self, session: Session, event: Event) -> None:
        if event.type == "turn/start":
            self._continuations.pop(session, None)
        elif event.type == "tool/call" and session in self._continuations:
            self._continuations[session].idle = 0

    async def _end(self) -> None:
        for session in self._started:
            await self._runner.run(Occasion("SessionEnd", session, {"reason": "other"}))
        await self._runner.finish()

    def _warn_of(self, answer: Answer) -> None:
        warn(f"{self._runner.title(answer.hook)} failed: {answer.reason or 'exit code 2'}")
