"""The five gates that every tool call passes."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from dsh.core.credentials import Credentials
from dsh.core.errors import describe, did_you_mean
from dsh.core.frozen import NotJson, freeze
from dsh.core.kernel.events import PLUGIN_ERRORS, reraise_interrupt, resolved
from dsh.core.kernel.scope import Scope
from dsh.core.llm.messages import ImageBlock, TextBlock, ToolCallBlock
from dsh.core.redaction import REDACTOR, cut_end
from dsh.core.session.log import Session
from dsh.core.session.results import ToolFailure, ToolResult
from dsh.core.terminal import warn, well_formed
from dsh.core.tools.approval import nobody_to_ask, question_of
from dsh.core.tools.calls import Allow, Ask, Deny, Rewrite, ToolCall, ToolError
from dsh.core.tools.definition import ToolDefinition
from dsh.core.tools.limits import bounded
from dsh.core.tools.marks import refuse_marks, with_real_paths
from dsh.core.tools.runner import Runner

_Verdict = str | Ask | Rewrite | None
Guard = Callable[[ToolCall], _Verdict | Awaitable[_Verdict]]

MAX_REWRITES = 8

_INTERRUPTED = "the call was interrupted; it may have had part of its effect"


class GatedCall:
    """One call on its way through the gates. Gate 1 runs in the constructor."""

    def __init__(
        self,
        ctx: Scope,
        block: ToolCallBlock,
        tools: Mapping[str, tuple[str, ToolDefinition]],
        session: Session | None,
        is_beside: bool = False,
    ) -> None:
        self.ctx, self.block, self._is_beside = ctx, block, is_beside
        self.refusal: ToolError | None = None
        self.exclusive = True
        self._rewriters: list[str] = []
        try:
            if block.name not in tools:
                nearest, names = did_you_mean(block.name, tools), ", ".join(sorted(tools))
                message = f"there is no tool {block.name!r}{nearest}; the tools are: {names}"
                raise ToolError(message, "UNKNOWN_TOOL")
            self.owner, self.tool = tools[block.name]
            given, self.args = _parse_arguments(self.tool, block.arguments, ctx.workspace, session)
        except ToolError as error:
            self.refusal = error
            return
        self.call = ToolCall(
            block.id, block.name, given, ctx.workspace, session, writes=self.tool.writes
        )

    async def classify(self, has_neighbours: bool) -> None:
        """Find out whether the call may run in parallel.

        An async test may start a process, so it is skipped for a call that runs alone anyway.
        """
        is_safe = None if self.refusal else self.tool.is_concurrency_safe
        if is_safe and (has_neighbours or not inspect.iscoroutinefunction(is_safe)):
            with suppress(*PLUGIN_ERRORS):
                self.exclusive = await resolved(is_safe(self.args)) is not True

    async def run(self, guards: Sequence[Guard], runner: Runner) -> ToolResult:
        return self._cleaned(self._with_rewrites(await self._pass(guards, runner)))

    def _with_rewrites(self, result: ToolResult) -> ToolResult:
        """Tell the model that the result is not of the arguments that it gave."""
        if not self._rewriters:
            return result
        by, args = " and ".join(self._rewriters), json.dumps(self.call.args, ensure_ascii=False)
        shown = args if len(args) <= 1000 else f"{cut_end(args[:1000])}…"
        note = TextBlock(well_formed(f"\n[{by} changed this call's arguments to {shown}]"))
        return dataclasses.replace(result, content=(*result.content, note))

    async def aborted(self) -> ToolResult:
        """Return an interrupted call's result.

        It includes the output so far, if the post-execute listeners, which may redact it, answer in
        time.
        """
        if not self.refusal and (printed := self.call.printed.text):
            cut = ToolError(f"{_INTERRUPTED}. Its output, cut short:\n{printed}", "ABORTED")
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    return self._cleaned(await self._reviewed(self.failed(cut)))
        return self.failed(ToolError(_INTERRUPTED, "ABORTED"))

    def _cleaned(self, result: ToolResult) -> ToolResult:
        result = bounded(result).rewritten(REDACTOR.redact)
        # A replacement for the credentials service may know more secrets.
        theirs = self.ctx.get("credentials")
        if type(theirs) is not Credentials and hasattr(theirs, "redact"):
            return result.rewritten(theirs.redact)
        return result

    async def _pass(self, guards: Sequence[Guard], runner: Runner) -> ToolResult:
        if self.refusal:
            return self.failed(self.refusal)
        if self.call.session:  # a direct call comes from a plugin, which may pass a real secret
            REDACTOR.excuse(self.call.args)
        try:
            while rewrite := await self._authorize(guards):
                await self._rewrite(rewrite)
            value = await self.ctx.waterfall(
                "tools/execute", self.call, last=lambda call: self._execute(call, runner)
            )
            value = self._checked(value)
            result = ToolResult(self.block.id, self.block.name, await self._rendered(value), value)
        except (*PLUGIN_ERRORS, asyncio.CancelledError) as error:
            reraise_interrupt(error)
            result = self.failed(error)
        return await self._reviewed(result)

    async def _rewrite(self, rewrite: Rewrite) -> None:
        """Take a guard's arguments through gate 1."""
        call, was_exclusive = self.call, self.exclusive
        if len(self._rewriters) == MAX_REWRITES:
            raise ToolError(f"the call was changed {MAX_REWRITES} times, and again", "DENIED")
        try:
            text = json.dumps(dict(rewrite.args))
            given, self.args = _parse_arguments(self.tool, text, call.workspace, call.session)
        except ToolError as error:
            message = f"{rewrite.by} changed this call, and now {error.message}"
            raise ToolError(message, error.code) from None
        self.call = dataclasses.replace(call, args=given, original=call.original or call)
        self._rewriters.append(rewrite.by)
        if call.session:
            data = {"call_id": call.id, "args": given, "by": rewrite.by}
            call.session.append("tool/rewritten", REDACTOR.redact(data))
        if not was_exclusive:
            self.exclusive = True
            await self.classify(has_neighbours=True)
            if self.exclusive:
                raise ToolError(f"{rewrite.by} made this a call that must run alone", "DENIED")

    async def _execute(self, call: ToolCall, runner: Runner) -> Any:
        session = self._unchanged(call).session
        is_beside = self._is_beside or (session and session.parent)
        waits = self.exclusive and not self.tool.across_agents and is_beside
        async with runner.subagent_locks.hold(self.owner) if waits else nullcontext():
            return await runner.run(self.tool, self.args, call, self.exclusive)

    async def _reviewed(self, result: ToolResult) -> ToolResult:
        try:
            final = await self.ctx.waterfall(
                "tools/post-execute", self.call, result, last=lambda _call, result: result
            )
            return result if final is result else await self._rechecked(result, final)
        except ToolError as error:
            return self.failed(error)
        except (*PLUGIN_ERRORS, asyncio.CancelledError) as error:
            reraise_interrupt(error)
            # Withhold the result, since the listener may be a redactor. But tell the model that the
            # call ran.
            withheld = "the call is over, but its result is withheld: a tools/post-execute listener"
            return self.failed(ToolError(f"{withheld} failed: {self.ctx.explain(error)}"))

    def failed(self, error: BaseException) -> ToolResult:
        code = error.code if isinstance(error, ToolError) else "TOOL_ERROR"
        return ToolResult.failed(
            self.block.id, self.block.name, code, well_formed(self.ctx.explain(error))
        )

    async def _authorize(self, guards: Sequence[Guard]) -> Rewrite | None:
        """Gates 2 and 3. Whatever is not a clear yes is a denial."""
        try:
            decision = await self.ctx.waterfall("tools/pre-execute", self.call, last=self._allow)
            if not isinstance(decision, (Allow, Ask)):
                unclear = "a tools/pre-execute listener returned no Allow, Deny or Ask"
                raise ToolError(decision.reason if isinstance(decision, Deny) else unclear)
            questions = []
            for guard in guards:  # guards first, so that nobody is asked about a denied call
                if isinstance(reason := await resolved(guard(self.call)), Ask):
                    questions.append(reason)
                elif isinstance(reason, Rewrite):
                    return reason
                elif reason is not None:
                    unclear = (
                        f"a guard returned {reason!r}; it must return a reason or None, or Ask"
                    )
                    raise ToolError(reason if reason and isinstance(reason, str) else unclear)
            questions += [decision] if isinstance(decision, Ask) else []
            if questions:
                question = question_of(self.call, questions, await self._diff())
                if self.ctx.get("approval") is None:
                    raise nobody_to_ask(question)
                await self.ctx.get("approval").require(self.call, question)
        except ToolError as error:
            raise ToolError(error.message, "DENIED") from error
        except (*PLUGIN_ERRORS, asyncio.CancelledError) as error:
            reraise_interrupt(error)
            raise ToolError(f"a policy failed: {self.ctx.explain(error)}", "DENIED") from error
        return None

    async def _diff(self) -> str:
        """Return the tool's diff for the call, or "", and the user then judges by the arguments."""
        if self.tool.diff:
            with suppress(*PLUGIN_ERRORS):
                return well_formed(await resolved(self.tool.diff(self.args, self.call)))
        return ""

    def _allow(self, call: ToolCall) -> Allow:
        self._unchanged(call)
        return Allow()

    def _unchanged(self, call: ToolCall) -> ToolCall:
        """Refuse a swapped call: only the call that was logged and checked may run."""
        if call is not self.call:
            raise ToolError("a listener passed on another call; it may only call next()")
        return call

    def _checked(self, value: Any) -> Any:
        try:
            frozen = freeze(value)
        except NotJson as error:
            raise self._broke_contract(f"its value is not lossless JSON: {error}") from None
        if problem := self.tool.output.problem_without_value(frozen):
            raise self._broke_contract(f"its value does not fit output.schema: {problem}")
        return frozen

    async def _rendered(self, value: Any) -> tuple[TextBlock | ImageBlock, ...]:
        try:
            content = await resolved(self.tool.render(self.args, value))
        except PLUGIN_ERRORS as error:
            raise self._broke_contract(f"its render raised {self.ctx.explain(error)}") from None
        return self._content(content)

    def _content(self, content: object) -> tuple[TextBlock | ImageBlock, ...]:
        if not isinstance(content, (list, tuple)) or not all(
            isinstance(block, TextBlock | ImageBlock) and isinstance(block.text, str)
            for block in content
        ):
            raise self._broke_contract("its content is not a list of TextBlock or ImageBlock")
        return tuple(
            x if isinstance(x, ImageBlock) else TextBlock(well_formed(x.text)) for x in content
        )

    async def _rechecked(self, before: ToolResult, after: object) -> ToolResult:
        match after:
            case ToolResult(error=ToolFailure(str(code), str(message))):
                if after.content is before.content:  # else the model would read what was withheld
                    return self.failed(ToolError(message, code))
                content = self._content(after.content)
                return dataclasses.replace(before, content=content, value=None, error=after.error)
            case ToolResult(error=None):
                value = self._checked(after.value)
                # If only the value changed, render it again, or the model would read the old value.
                stale = after.content is before.content
                content = await self._rendered(value) if stale else self._content(after.content)
                return dataclasses.replace(before, content=content, value=value, error=None)
        raise self._broke_contract("a tools/post-execute listener returned no ToolResult")

    def _broke_contract(self, problem: str) -> ToolError:
        message = f"the tool {self.block.name!r} broke its output contract: {problem}"
        warn(f"INVALID_TOOL_OUTPUT: {message}")
        return ToolError(message, "INVALID_TOOL_OUTPUT")


def _parse_arguments(
    tool: ToolDefinition, text: str, workspace: Path, session: Session | None
) -> tuple[Mapping[str, Any], Any]:
    """Gate 1: _parse_arguments and check a model's arguments.

    Returns the frozen arguments, and the value for `execute`: the same, or an instance of the
    tool's pydantic model.
    """
    try:
        given = freeze(json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON: {error}", "INVALID_ARGS") from None
    if not isinstance(given, dict):
        raise ToolError("the arguments must be a JSON object", "INVALID_ARGS")
    given = with_real_paths(given, tool.takes_marks, workspace)
    refuse_marks({k: v for k, v in given.items() if tool.takes_marks.get(k) != "text"}, session)
    try:
        problem = tool.parameters.problem(given)
        if problem is None:
            return given, tool.model.model_validate_json(json.dumps(given)) if tool.model else given
    except PLUGIN_ERRORS as error:  # a model's own validators are the plugin's code
        problem = describe(error)
    raise ToolError(f"the arguments do not fit {tool.name}: {problem}", "INVALID_ARGS")
