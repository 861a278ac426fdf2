"""The hooks around a tool's call."""

import dataclasses
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from dsh import (
    Ask,
    Context,
    DshError,
    LlmFailure,
    Next,
    Rewrite,
    TextBlock,
    ToolCall,
    ToolResult,
    foreign_call,
    our_arguments,
)
from dsh_hooks.answers import Answer
from dsh_hooks.config import Hook
from dsh_hooks.occasions import Occasion
from dsh_hooks.runner import Runner


@dataclasses.dataclass
class _Progress:
    """What the hooks have done with one call, which passes the guards again after each change."""

    answers: list[tuple[Answer, Mapping[str, Any]]] = dataclasses.field(default_factory=list)
    """Each answer, with the arguments that it holds for."""
    changers: list[Hook] = dataclasses.field(default_factory=list)
    milliseconds: int | None = None
    """None unless the tool has run."""


class CallHooks:
    def __init__(self, ctx: Context, runner: Runner) -> None:
        self._ctx, self._runner = ctx, runner
        self._progress: dict[int, _Progress] = {}

    def listen(self) -> None:
        # A guard always runs, whereas an earlier tools/pre-execute listener can skip a later one.
        self._ctx.tools.guard(self._before)
        self._ctx.on("tools/execute", self._during)
        self._ctx.on("tools/post-execute", self._after)

    async def _before(self, call: ToolCall) -> str | Ask | Rewrite | None:
        runner, progress = self._runner, self._progress_of(call)
        occasion = Occasion("PreToolUse", call.session, call=call)
        answers = [answer for answer, args in progress.answers if args == call.args]
        due = [x for x in runner.fitting(occasion) if all(x is not y.hook for y in answers)]
        answers += await runner.run(occasion, due)
        progress.answers = [(answer, call.args) for answer in answers]
        if self._ends_turn(call, answers):
            return f"a hook of {runner.plugin} has ended the turn"
        if denials := [each for each in answers if each.verdict == "deny"]:
            return "\n".join(self._runner.verdict(each, "denied this call") for each in denials)
        for answer in answers:
            # Each hook changes a call once, or one that adds a prefix would never be done.
            if answer.changed_input is not None and answer.hook not in progress.changers:
                by = runner.title(answer.hook)
                try:
                    args = changed_arguments(self._ctx, call, answer.hook, answer.changed_input)
                except DshError as error:
                    return f"{by} changed this call, but {error.message}"
                if args != call.args:
                    progress.changers.append(answer.hook)
                    progress.answers = [(answer, args)]
                    runner.tell(call.session, f"its hook changed a call of {call.name}")
                    return Rewrite(args, by)
        asks = [
            self._runner.verdict(each, "asks about this call") for each in answers if each.verdict
        ]
        return Ask("; ".join(asks)) if asks else None

    async def _during(self, call: ToolCall, next: Next[Any]) -> Any:
        start = time.monotonic()
        try:
            return await next()
        finally:
            self._progress_of(call).milliseconds = round((time.monotonic() - start) * 1000)

    async def _after(self, call: ToolCall, _: ToolResult, next: Next[ToolResult]) -> ToolResult:
        result, progress, answers = await next(), self._progress_of(call), []
        has_ended = not (result.error and result.error.code in ("ABORTED", "DENIED"))
        if progress.milliseconds is not None and has_ended:
            facts = {"duration_ms": progress.milliseconds}
            answers = await self._runner.run(
                Occasion("PostToolUse", call.session, facts, call, result)
            )
            self._ends_turn(call, answers)
        notes = [each._replace(verdict="") for each, _ in progress.answers]
        for answer in answers:
            if answer.withholds:
                reason = self._runner.verdict(answer, "withheld this call's result")
                return ToolResult.failed(call.id, call.name, "DENIED", reason)
            if answer.changed_output is not None:
                result = dataclasses.replace(result, content=(TextBlock(answer.changed_output),))
            notes.append(answer)
        texts = [self._runner.labelled(each) for each in notes]
        added = [TextBlock(f"\n\n{text}") for text in texts if text]
        return dataclasses.replace(result, content=(*result.content, *added)) if added else result

    def _progress_of(self, call: ToolCall) -> _Progress:
        first = call.original or call
        if id(first) not in self._progress:
            self._progress[id(first)] = _Progress()
            weakref.finalize(first, self._progress.pop, id(first))
        return self._progress[id(first)]

    def _ends_turn(self, call: ToolCall, answers: Sequence[Answer]) -> bool:
        ending = next((each for each in answers if each.stop_reason is not None), None)
        for session in call.session.lineage() if ending and call.session else ():
            if ending and (agent := self._ctx.agents.of(session)):
                said = self._runner.verdict(
                    ending._replace(reason=ending.stop_reason or ""), "ended the turn"
                )
                agent.stop(LlmFailure("HOOK_STOPPED", said))
        return ending is not None


def changed_arguments(
    ctx: Context, call: ToolCall, hook: Hook, changed: Mapping[str, Any]
) -> dict[str, Any]:
    """Turn a hook's new input into our arguments."""
    real, shown = (
        foreign_call(hook.dialect, call.name, args, call.workspace).input
        for args in (call.args, ctx.credentials.redact(call.args))
    )
    if (changed := whole_input(hook, real, shown, changed)) == real:
        return dict(call.args)
    return our_arguments(hook.dialect, call.name, call.args, changed)


def whole_input(
    hook: Hook, real: Mapping[str, Any], shown: Mapping[str, Any], changed: Mapping[str, Any]
) -> dict[str, Any]:
    """Restore what a hook merely echoes, since it was `shown` marks in the place of secrets."""
    changed = {k: real[k] if k in shown and shown[k] == x else x for k, x in changed.items()}
    return {**real, **changed} if hook.dialect == "gemini" else changed
