"""`dsh-plan-mode`: `/plan` keeps a session read-only until the user accepts the model's plan."""

import math
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from dsh import (
    Agent,
    Agents,
    Approval,
    Commands,
    Context,
    Disposer,
    Event,
    Next,
    Sensitive,
    Session,
    ToolCall,
    ToolDefinition,
    ToolError,
    define_tool,
)
from dsh.builtin.sandbox import STRICTEST_FIRST

inject = ["prompt", "tools"]
wants = ["agents", "approval", "commands", "permissions"]
sensitive = Sensitive("a session in plan mode can write")

_EVENT = "plan/mode"
_WRITING_ARGUMENTS = ("write", "gitWrite")
_ROLE = "Plan mode is on: nothing may be changed, and no approval lifts that. "
_PLANNER = (
    "Explore, ask what only the user can decide, then give your whole plan to `exit_plan_mode`. "
    "Start on it only once the user has accepted it."
)
_HELPER = "Only read and search, and report what you find."
_NOBODY = "nobody is there to accept a plan, so plan mode stays on. Give the plan as your answer"


class PlanMode:
    """The service `dsh-plan-mode`. The state is in the top session's log, so a resume keeps it."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._permissions = ctx, ctx.require("permissions")
        self._prompted: WeakKeyDictionary[Agent, bool] = WeakKeyDictionary()
        """Whether each agent's system prompt was rendered in plan mode."""
        self._offered: tuple[bool, Disposer] | None = None

    def is_on(self, session: Session | None) -> bool:
        return bool(session and (session.root.latest(_EVENT) or {}).get("on"))

    def earlier_mode(self, session: Session) -> str:
        """Return the mode that the session has apart from plan mode."""
        logged = session.latest(_EVENT) or {}
        return str(logged["mode"] if logged.get("on") else self._permissions.mode(session))

    def switch(self, session: Session, on: bool) -> None:
        """Enter or leave plan mode, as the user has just chosen."""
        if on == self.is_on(session):
            return
        earlier = self.earlier_mode(session)
        session.append(_EVENT, {"on": on, "mode": earlier})
        # A restart with --permission may have loosened the mode underneath.
        if earlier in STRICTEST_FIRST[: STRICTEST_FIRST.index(self._permissions.mode(session))]:
            self._permissions.choose(session, earlier)
        self._permissions.refresh()  # stops the jobs that can write
        self._offer_tool(session)

    def guard(self, call: ToolCall) -> str | None:
        agent = self._ctx.agents.current()  # a plugin's own call may name no session
        if not self.is_on(call.session or (agent.session if agent else None)):
            return None
        asks_to_write = call.name == "bash" and any(map(call.args.get, _WRITING_ARGUMENTS))
        if self._permissions.only_reads(call) and not asks_to_write:
            return None
        return "this call may write, and plan mode is read-only until the user accepts a plan"

    def section(self) -> str:
        if (agent := self._ctx.agents.current()) is None:
            return ""
        self._prompted[agent] = is_on = self.is_on(agent.session)
        return (_ROLE + (_HELPER if agent.parent else _PLANNER)) * is_on

    def on_event(self, session: Session, event: Event) -> None:
        if event.type == "turn/start" and not session.parent:
            self._offer_tool(session)

    async def before_step(self, agent: Agent, proceed: Next[None]) -> None:
        if agent in self._prompted and self._prompted[agent] != self.is_on(agent.session):
            await agent.renew_prompt()
        await proceed()

    def task(self, text: str, agent: Agent) -> str | None:
        """Enter plan mode for `/plan TASK`, and return the task."""
        if text in ("", "off"):
            return None
        self.switch(agent.session, True)
        return text

    def command(self, text: str, agent: Agent) -> str:
        self.switch(agent.session, text != "off")
        if text == "off":
            return f"Plan mode is off. The mode is {self._permissions.mode(agent.session)}."
        return "Plan mode is on: read-only until you accept a plan. /plan off leaves it."

    def _offer_tool(self, session: Session) -> None:
        """Offer the way out in plan mode, and otherwise the way in, if a user could accept."""
        is_on = self.is_on(session)
        if self._offered and self._offered[0] != is_on:
            self._offered[1]()
            self._offered = None
        if not self._offered and (is_on or self._ctx.approval.has_user):
            self._offered = is_on, self._ctx.tools.register(self._tool(is_on))

    def _tool(self, is_on: bool) -> ToolDefinition:
        plan = {"type": "string", "minLength": 1, "description": "Markdown.", "required": True}
        return define_tool(
            name="exit_plan_mode" if is_on else "enter_plan_mode",
            description="Show the user your plan. If they accept it, plan mode ends."
            if is_on
            else "Offer to plan first, read-only, if a task is large or its approach is open.",
            parameters={"plan": plan} if is_on else {},
            execute=self._exit if is_on else self._enter,
            timeout=math.inf,
            writes=False,
        )

    async def _enter(self, args: Mapping[str, Any], call: ToolCall) -> str:
        session = _top_session(call)
        await self._ctx.approval.confirm(call, "plan first, read-only until you accept the plan")
        self.switch(session, True)
        return "Plan mode is on."

    async def _exit(self, args: Mapping[str, Any], call: ToolCall) -> str:
        session = _top_session(call)
        if not self._ctx.approval.has_user:
            raise ToolError(_NOBODY, "NO_USER")
        try:
            await self._ctx.approval.confirm(call, "accept this plan, and leave plan mode")
        except ToolError as error:
            advice = "Plan mode stays on: revise the plan, or ask what to change."
            raise ToolError(f"{error.message}\n{advice}", error.code) from None
        self.switch(session, False)
        return "The user accepted the plan, and plan mode is off. Carry the plan out."


def _top_session(call: ToolCall) -> Session:
    if call.session is None or call.session.parent:
        raise ToolError("only the agent that the user talks to can switch plan mode", "DENIED")
    return call.session


def apply(ctx: Context) -> None:
    # Any of these rows may be off, or a plugin of the user's may stand in its place.
    has_loop = isinstance(ctx.get("agents"), Agents) and isinstance(ctx.get("approval"), Approval)
    if not (has_loop and hasattr(ctx.get("permissions"), "restrict")):
        return
    plan = PlanMode(ctx)
    ctx.effect(lambda: ctx.permissions.restrict(plan.is_on))
    ctx.tools.guard(plan.guard)
    ctx.prompt.add("dsh-plan-mode", plan.section)
    ctx.on("session/event", plan.on_event)
    ctx.on("agent/pre-step", plan.before_step)
    ctx.provide("dsh-plan-mode", plan)
    if isinstance(commands := ctx.get("commands"), Commands):
        about = "Plan first, read-only until you accept: /plan [TASK], or /plan off"
        commands.fall_back("plan", plan.command, help=about, message=plan.task)
