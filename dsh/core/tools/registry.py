"""The `tools` service: what is registered, and the order in which a step's calls run."""

from __future__ import annotations

import asyncio
import copy
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dsh.core.errors import DshError, did_you_mean
from dsh.core.frozen import freeze
from dsh.core.kernel.scope import Disposer, Scope, Scoped
from dsh.core.kernel.specs import EventSpec, check_signature
from dsh.core.llm.messages import ToolCallBlock
from dsh.core.redaction import redact
from dsh.core.session.results import ToolResult
from dsh.core.tools.definition import ToolDefinition
from dsh.core.tools.pipeline import GatedCall, Guard
from dsh.core.tools.runner import Runner

if TYPE_CHECKING:
    from dsh.core.session.log import Session


def _gate(name: str, *arguments: str) -> EventSpec:
    without_prefix = "(?i)" + name.replace("-", r"[\W_]?")
    advice = f"is no event (did you mean 'tools/{name}'?)"
    return EventSpec(f"tools/{name}", (*arguments, "next"), mistakes={without_prefix: advice})


_GATES = (
    _gate("pre-execute", "call"),
    EventSpec("tools/execute", ("call", "next")),
    _gate("post-execute", "call", "result"),
    EventSpec("tools/prelude", ("call", "next")),
    EventSpec("tools/output", ("call", "text")),
)


class Tools(Scoped[Scope]):
    def __init__(self, ctx: Scope, max_parallel: int, timeout: float) -> None:
        super().__init__(ctx)
        ctx.declare(*_GATES)
        self._tools: dict[str, tuple[str, ToolDefinition]] = {}
        self._guards: list[Guard] = []
        self._max_parallel = max_parallel
        self._runner = Runner(timeout)

    def register(self, tool: ToolDefinition) -> Disposer:
        if not isinstance(tool, ToolDefinition):
            raise DshError("ctx.tools.register takes what define_tool or @tool returns")
        return self.ctx.claim(self._tools, "tool name", tool.name, tool)

    def guard(self, guard: Guard) -> Disposer:
        """Add `guard(call)`, which returns a reason to deny, an `Ask`, a `Rewrite` or None."""
        check_signature(guard, "a guard", "call")

        def add() -> Disposer:
            self._guards.append(guard)
            return lambda: self._guards.remove(guard)

        return self.ctx.effect(add)

    def only(self, tools: Iterable[str | ToolDefinition]) -> Tools:
        """Return a view with only these tools, behind the same gates. Give names or definitions."""
        view, chosen = copy.copy(self), {}
        for each in tools:
            if isinstance(each, ToolDefinition):
                chosen[each.name] = (self.ctx.owner, each)
            elif each in self._tools:
                chosen[each] = self._tools[each]
            else:
                nearest, names = (
                    did_you_mean(str(each), self._tools),
                    ", ".join(sorted(self._tools)),
                )
                raise DshError(f"there is no tool {each!r} to give{nearest}; there are: {names}")
        view._tools = chosen
        return view

    def owners(self) -> dict[str, str]:
        """Return each tool's name with the plugin that registered it."""
        return {name: owner for name, (owner, _) in self._tools.items()}

    def definition(self, name: str) -> ToolDefinition:
        return self._tools[name][1]

    def schemas(self) -> Sequence[Mapping[str, Any]]:
        """Return the schemas for a model, sorted so that mount order never spoils its cache."""
        schemas: list[Any] = freeze([self._tools[n][1].for_model() for n in sorted(self._tools)])
        return schemas

    async def call(
        self, name: str, args: Mapping[str, Any] | str, session: Session | None = None
    ) -> ToolResult:
        """Make one call through the gates. A string is raw JSON.

        With a session, the call is treated as its model's own: it has the session's permissions,
        is undone with the turn, and is logged. But the model is not sent the result.
        """
        text = args if isinstance(args, str) else json.dumps(args)
        if session is None:
            return (await self.run([ToolCallBlock("direct", name, text)], None))[0]
        if not isinstance(args, str):  # the gates take a secret in a model's call for a made-up one
            text = json.dumps(redact(dict(args)))
        block = ToolCallBlock(f"inner-{os.urandom(4).hex()}", name, redact(text))
        gated = GatedCall(self.ctx, block, self._tools, session)
        await gated.classify(has_neighbours=bool(session.parent))
        data = {"call_id": block.id, "name": name, "arguments": block.arguments}
        session.append("inner/call", data)
        session.sync()
        try:
            result = await gated.run(tuple(self._guards), self._runner)
        except asyncio.CancelledError:
            session.append("inner/result", (await gated.aborted()).event_data())
            raise
        session.append("inner/result", result.event_data())
        return result

    async def run_beside(self, block: ToolCallBlock) -> ToolResult:
        """Run a call of no session while others may be under way.

        As for subagents, a plugin's calls that are not concurrency-safe go one at a time.
        """
        gated = GatedCall(self.ctx, block, self._tools, None, is_beside=True)
        await gated.classify(has_neighbours=True)
        return await gated.run(tuple(self._guards), self._runner)

    async def run(
        self, blocks: Sequence[ToolCallBlock], session: Session | None
    ) -> list[ToolResult]:
        """Run a step's calls: adjacent concurrency-safe calls in parallel, others alone."""
        results: list[ToolResult] = []
        group: list[GatedCall] = []
        for block in blocks:
            gated = GatedCall(self.ctx, block, self._tools, session)
            await gated.classify(has_neighbours=len(blocks) > 1 or bool(session and session.parent))
            if group and (gated.exclusive or group[0].exclusive):
                results += await self._run_together(group, session)
                group = []
            group.append(gated)
        return results + await self._run_together(group, session)

    async def _run_together(
        self, group: list[GatedCall], session: Session | None
    ) -> list[ToolResult]:
        if session:
            for gated in group:
                session.record_call(gated.block)
            session.sync()
        pool = asyncio.Semaphore(self._max_parallel)
        results: list[ToolResult] = []

        async def run(gated: GatedCall) -> ToolResult:
            async with pool:
                return await gated.run(tuple(self._guards), self._runner)

        def record(result: ToolResult) -> None:
            results.append(result)
            if session:
                session.append("tool/result", result.event_data())

        tasks = [asyncio.create_task(run(gated)) for gated in group]
        try:
            for task in tasks:
                await asyncio.wait([task])
                record(task.result())
        except BaseException:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)  # a tool's own clean-up, such as killing its processes
            for gated, task in list(zip(group, tasks, strict=True))[len(results) :]:
                is_cut = task.cancelled() or task.exception()
                record(await gated.aborted() if is_cut else task.result())
            raise
        return results
