"""`dsh-subagents`: the tool `subagent`, which hands a task to an agent with a fresh context."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from dsh import (
    Agent,
    Agents,
    Context,
    DeferredText,
    Disposer,
    ModelChoice,
    Sensitive,
    Session,
    TextBlock,
    ToolCall,
    ToolError,
    ToolOutput,
    define_tool,
)
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.skills import FORK, AgentFile, agent_files, has_agent_files
from dsh.builtin.subagents.models import Models

inject = ["prompt", "tools"]
wants = ["agents"]

TOOL = "subagent"
_DEEPEST = 7  # `ctx.agents` nests 8 deep, with the first agent
_OTHER_MODELS = Sensitive("sends subagents' work to other models")
_NOT_FOR_SUBAGENTS = ("enter_plan_mode", "exit_plan_mode")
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
    model: Annotated[str, _OTHER_MODELS] = ""
    """The PROVIDER/MODEL of a subagent whose call and kind name none. Default: its parent's."""
    models: Annotated[dict[str, str], _OTHER_MODELS] = field(default_factory=dict)
    """The PROVIDER/MODEL for each name that a call or a kind gives as `model`, such as `haiku`."""

    def __post_init__(self) -> None:
        if min(self.max_parallel, self.max_per_turn) < 1 or not 1 <= self.max_depth <= _DEEPEST:
            raise ValueError(f"maxParallel and maxPerTurn are above 0; maxDepth is 1 to {_DEEPEST}")
        named = [*self.models.values(), *filter(None, [self.model])]
        if not all(re.fullmatch(r"[^/]+/.+", each) for each in named):
            raise ValueError("model, and each value in models, is PROVIDER/MODEL")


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
        self.models = Models(ctx, config.model, config.models)
        self._has_kinds = has_agent_files(ctx)  # a command may name one before the first prompt
        self._withdraw_tool = self._register()

    def section(self) -> str:
        """Return the prompt's section: the kinds that this agent may start, and its role."""
        agent, kinds = self._ctx.agents.current(), self._kinds()
        self.take_kinds(bool(kinds))  # a model invents a `kind` if none is listed
        role = self._roles.get(agent, "") if agent else ""
        if not kinds or (agent or self._ctx).tools.owners().get(TOOL) != self._ctx.owner:
            return role
        from dsh.builtin.subagents.kinds import listing

        return f"{listing(kinds)}\n\n{role}"

    def take_kinds(self, wanted: bool = True) -> None:
        """Give the tool its parameter `kind`, or take it away, until the next prompt."""
        if wanted != self._has_kinds:
            self._has_kinds = wanted
            self._withdraw_tool()
            self._withdraw_tool = self._register()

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
        withheld = [*_NOT_FOR_SUBAGENTS, *([] if may_nest else [TOOL])]
        tools = [name for name in parent.tools.owners() if name not in withheld]
        model = await self.models.choose(call, kind, parent.model)
        child = self._create(parent, kind, tools, model)
        session, outcome = child.session, "aborted"
        link = {"call_id": call.id, "session": session.id}
        prompt = call.args["prompt"]

        async def begin() -> str:
            """Skills are loaded in the subagent's own turn, under its permissions."""
            parts = (
                [kind.instructions(parent.session), *await self._skills(kind, child)]
                if kind
                else []
            )
            self._roles[child] = "\n\n".join([_ROLE, *parts])
            return str(prompt)

        try:
            about = {"description": call.args["description"], "kind": kind and kind.names[0]}
            parent.session.append("subagent/start", link | about)
            outcome, text, failure = await child.run(DeferredText(prompt, begin))
        finally:
            self._roles.pop(child, None)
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

    def _create(
        self, parent: Agent, kind: AgentFile | None, tools: list[str], model: ModelChoice
    ) -> Agent:
        if kind is None:
            return self._ctx.agents.create(model=model, tools=tools, parent=parent)
        from dsh.builtin.subagents.kinds import tools_for

        steps = kind.file.fields.get("maxTurns") or kind.file.fields.get("max_turns", "")
        child = self._ctx.agents.create(
            model=model,
            tools=tools_for(kind, tools),
            parent=parent,
            max_steps=int(steps) if re.fullmatch(r"[1-9][0-9]{0,5}", steps) else None,
        )
        if kind.file.flag("readonly") and (permissions := self._ctx.get("permissions")):
            permissions.choose(child.session, "read-only")
        return child

    async def _skills(self, kind: AgentFile, child: Agent) -> list[str]:
        """Return the texts of a kind's `skills`. It gets them even if it lacks the tool."""
        texts = []
        for name in kind.skills():
            result = await self._ctx.tools.call("skill", {"name": name}, child.session)
            texts.append(f"Your skill {name} could not be loaded." if result.error else result.text)
        return texts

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
                "model": {"type": "string", "description": self.models.description()},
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
        subagents = Subagents(ctx, config)
        ctx.prompt.add("dsh-subagents", subagents.section)
        ctx.on(FORK, subagents.take_kinds)
        ctx.on("agent/request-error", subagents.models.after_failure)
