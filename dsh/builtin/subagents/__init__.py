"""`dsh-subagents`: the tool `subagent`, which hands a task to an agent with a fresh context."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from dsh import (
    Agent,
    Agents,
    Context,
    Disposer,
    Session,
    TextBlock,
    ToolCall,
    ToolError,
    ToolOutput,
    define_tool,
)
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.skills import AgentFile, agent_files

inject = ["prompt", "tools"]
wants = ["agents"]

TOOL = "subagent"
_DEEPEST = 7  # `ctx.agents` nests 8 deep, with the first agent
_ROLE = (
    "You are a subagent: another agent has given you one task, and cannot answer questions. Others "
    "may be at work in the same files. It gets only your last message, so put all that it needs "
    "there: what you found or changed, with paths, and what is left."
)


@dataclass
class Config:
    max_parallel: int = 4
    """How many subagents of one agent run at once. Others wait."""
    max_depth: int = 2
    """How deep they nest. At 1, a subagent starts none."""
    max_per_turn: int = 50
    """How many may start for one user message, at all depths."""

    def __post_init__(self) -> None:
        if min(self.max_parallel, self.max_per_turn) < 1 or not 1 <= self.max_depth <= _DEEPEST:
            raise ValueError(f"maxParallel and maxPerTurn are above 0; maxDepth is 1 to {_DEEPEST}")


@dataclass
class _Children:
    """The subagents of one session."""

    slots: asyncio.Semaphore
    started: dict[int, int] = field(default_factory=dict)
    """How many have started in each turn, at all depths."""


class Subagents:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self._children: WeakKeyDictionary[Session, _Children] = WeakKeyDictionary()
        self._roles: dict[Agent, str] = {}
        self._warnings = Warnings()
        self._has_kinds = False
        self._withdraw_tool = self._register()

    def section(self) -> str:
        """Return the prompt's section: the kinds that this agent may start, and its role."""
        agent, kinds = self._ctx.agents.current(), self._kinds()
        if bool(kinds) != self._has_kinds:  # a model invents a `kind` if none is listed
            self._has_kinds = bool(kinds)
            self._withdraw_tool()
            self._withdraw_tool = self._register()
        role = self._roles.get(agent, "") if agent else ""
        if not kinds or (agent or self._ctx).tools.owners().get(TOOL) != self._ctx.owner:
            return role
        from dsh.builtin.subagents.kinds import listing

        return f"{listing(kinds)}\n\n{role}"

    async def _execute(self, args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        if (parent := self._ctx.agents.of(call.session)) is None:
            raise ToolError("a subagent needs a parent, and this call is not part of a turn")
        kind = None
        if name := args.get("kind", "").strip().lower():
            from dsh.builtin.subagents.kinds import choose, warn_of_unknown_tools

            if kind := choose(name, self._kinds()):
                warn_of_unknown_tools(kind, list(self._ctx.tools.owners()), self._warnings)
        self._admit(parent.session)
        async with self._children_of(parent.session).slots:
            return await self._run(parent, kind, call)

    async def _run(self, parent: Agent, kind: AgentFile | None, call: ToolCall) -> dict[str, Any]:
        may_nest = len(parent.session.lineage()) < self._config.max_depth
        tools = [name for name in parent.tools.owners() if name != TOOL or may_nest]
        role = _ROLE
        if kind:
            from dsh.builtin.subagents.kinds import tools_for

            role, tools = f"{_ROLE}\n\n{kind.instructions(parent.session)}", tools_for(kind, tools)
        child = self._ctx.agents.create(tools=tools, parent=parent)
        session, outcome = child.session, "aborted"
        link = {"call_id": call.id, "session": session.id}
        self._roles[child] = role
        try:
            about = {"description": call.args["description"], "kind": kind and kind.names[0]}
            parent.session.append("subagent/start", link | about)
            outcome, text, failure = await child.run(call.args["prompt"])
        finally:
            del self._roles[child]
            session.close()
            ending = {"outcome": outcome, "steps": session.history.steps}
            parent.session.append("subagent/end", link | ending)
        if failure:
            said = f" It had said:\n\n{text}" if text else ""
            raise ToolError(
                f"the subagent (session {session.id}) did not finish: {failure.message}. "
                f"What it has changed stays.{said}",
                "SUBAGENT_FAILED",
            )
        return {"session": session.id, **ending, "text": text}

    def _admit(self, parent: Session) -> None:
        *_, first = lineage = parent.lineage()
        if len(lineage) > self._config.max_depth:  # a plugin's own agent may have the tool
            raise ToolError(f"subagents nest {self._config.max_depth} deep; do this yourself")
        children, turn = self._children_of(first), first.history.turns
        if (count := children.started.get(turn, 0)) >= self._config.max_per_turn:
            raise ToolError(f"a turn may start {count} subagents, and has; do this yourself")
        children.started = {turn: count + 1}

    def _children_of(self, session: Session) -> _Children:
        # Each parent has its own slots, or parents waiting for children could hold every slot.
        fresh = _Children(asyncio.Semaphore(self._config.max_parallel))
        return self._children.setdefault(session, fresh)

    def _kinds(self) -> list[AgentFile]:
        """Return the kinds of subagent. Like skills, they are read again at each use."""
        kinds, problems = agent_files(self._ctx)
        for problem in problems:
            self._warnings.once(f"a kind of subagent is left out: {problem.message}", problem.hint)
        return kinds

    def _register(self) -> Disposer:
        kind = {"kind": {"type": "string", "description": "Optional; see the system prompt."}}
        tool = define_tool(
            name=TOOL,
            description="Hand a self-contained task, such as a wide search, to an agent with your "
            "tools and a fresh context, and get its final answer. Calls in one step run side by "
            "side.",
            parameters={
                "description": {"type": "string", "description": "A few words.", "required": True},
                "prompt": {
                    "type": "string",
                    "minLength": 1,
                    "description": "All that it needs: it sees nothing of this conversation.",
                    "required": True,
                },
                **(kind if self._has_kinds else {}),
            },
            output=ToolOutput(
                {"type": "object", "required": ["session", "text"]},
                lambda args, value: [TextBlock(value["text"])],
            ),
            is_concurrency_safe=lambda args: True,
            timeout=math.inf,  # its steps are counted, and each of its calls has its own time
            writes=False,  # each of the subagent's calls is checked separately
            execute=self._execute,
        )
        return self._ctx.tools.register(tool)


def apply(ctx: Context, config: Config) -> None:
    if isinstance(ctx.get("agents"), Agents):  # a profile may have a loop of its own, or none
        ctx.prompt.add("dsh-subagents", Subagents(ctx, config).section)
