"""The `agents` service: make agents, and choose their model."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

from dsh.core.agent.loop import RUNNING, Agent, ModelChoice
from dsh.core.errors import DshError
from dsh.core.kernel.scope import Scope, Scoped
from dsh.core.kernel.specs import EventSpec
from dsh.core.llm.routes import Llm
from dsh.core.session.log import Session
from dsh.core.tools.definition import ToolDefinition
from dsh.core.tools.registry import Tools

MAX_DEPTH = 8


class Agents(Scoped[Scope]):
    def __init__(self, ctx: Scope, max_steps: int) -> None:
        super().__init__(ctx)
        ctx.declare(
            EventSpec("agent/submit", ("agent", "text", "next")),
            EventSpec("agent/prompt", ("agent", "next")),
            EventSpec("agent/pre-step", ("agent", "next")),
            EventSpec("agent/request-error", ("error", "next")),
            EventSpec("agent/compact", ("agent", "reason", "focus", "next")),
            EventSpec("agent/stopping", ("agent", "text", "next")),
        )
        self._max_steps = max_steps
        self._llm: Llm = ctx.require("llm")
        self._agents: WeakValueDictionary[Session, Agent] = WeakValueDictionary()

    def model(self, session: Session | None = None) -> ModelChoice:
        """Choose the command line's model, else the last model of `session`, else the default."""
        choice: ModelChoice = self.ctx.get("agent-default-model")
        last = session and session.latest("request/header")
        # Keep the session's model, or a conversation with a local model could go to a remote one.
        if session and last and not choice.chosen_by.startswith("--"):
            choice = ModelChoice(last["provider"], last["model"], f"the session {session.id}")
            # A route of the user's own may have had a provider's name.
            if choice.provider not in self._llm.routes(fallbacks=last.get("fallback", False)):
                raise DshError(
                    f"the session {session.id} used {choice.provider}/{choice.model}, and no "
                    "adapter here serves that route as it did then",
                    "give the --patch or --with that it had, or choose a model with --model",
                )
        self._llm.require(choice.provider, choice.chosen_by)
        return choice

    def of(self, session: Session | None) -> Agent | None:
        """Return the agent of a session, such as a tool's `call.session`."""
        return self._agents.get(session) if session else None

    def current(self) -> Agent | None:
        """Return the agent whose turn is running the calling listener or tool, if any."""
        return RUNNING.get(None)

    def create(
        self,
        session: Session | None = None,
        model: ModelChoice | None = None,
        *,
        tools: Iterable[str | ToolDefinition] | None = None,
        prompt: str | None = None,
        parent: Agent | Session | None = None,
        max_steps: int | None = None,
    ) -> Agent:
        """Create an agent. During a turn, `parent` defaults to the agent that runs the turn.

        A child has its parent's model unless it is given another. `tools` names some of the
        parent's tools, and may add definitions that only this agent has. An agent with a `prompt`
        skips the `agent/prompt` listeners.
        """
        if isinstance(tools, str):
            raise DshError('`tools` is a list of names or definitions, such as ["read"]')
        above = self.of(parent) if isinstance(parent, Session) else parent or self.current()
        if parent is not None and not isinstance(above, Agent):
            raise DshError("`parent` is an agent, or the session of one")
        if above and above.session is session:
            above = above.parent  # a second agent on one session takes the place of the first
        if above and len(above.session.lineage()) >= MAX_DEPTH:
            raise DshError(f"agents may be nested {MAX_DEPTH} deep", "do this work without another")
        choice = model or (above.model if above and not session else self.model(session))
        self._llm.require(choice.provider, choice.chosen_by)
        offered: Tools = above.tools if above else self.ctx.require("tools")
        offered = offered if tools is None else offered.only(tools)

        session = session or self.ctx.require("sessions").create(above and above.session)
        session.parent = above.session if above else session.parent
        steps = min(max_steps or self._max_steps, self._max_steps)
        agent = Agent(self.ctx, session, choice, offered, prompt, above, steps)
        self._agents[session] = agent
        return agent
