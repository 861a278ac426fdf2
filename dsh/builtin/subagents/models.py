"""Choose a subagent's model. Only the user may send its work to another provider."""

import re
from collections.abc import Mapping
from contextlib import suppress

from dsh import Ask, Context, ModelChoice, Next, RequestError, Retry, ToolCall, ToolError
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.skills import AgentFile

_MODEL_ID = re.compile(r"[a-z][\w.:/]*[-\d][\w.:/-]*")  # not an alias such as `sonnet`
_BY_A_KIND, _BY_A_CALL = "a kind of subagent", "the model's call"


class Models:
    def __init__(self, ctx: Context, default: str, named: Mapping[str, str]) -> None:
        self._ctx, self._default, self._named = ctx, default, named
        self._warnings = Warnings()

    def description(self) -> str:
        names = f"{', '.join(self._named)}; or " * bool(self._named)
        return f"Optional: {names}a PROVIDER/MODEL that the user has named."

    async def choose(self, call: ToolCall, kind: AgentFile | None, own: ModelChoice) -> ModelChoice:
        """Take the call's model, else the kind's, else the row's, else the parent's `own`."""
        in_call = call.args.get("model", "").strip()
        wanted = in_call or (kind.file.fields.get("model", "") if kind else "")
        default = self._configured(self._default) if self._default else own
        if wanted in ("inherit", own.model, f"{own.provider}/{own.model}"):
            return self._configured(self._named[wanted]) if wanted in self._named else own
        if not wanted:
            return default
        if wanted in (*self._named, *self._named.values(), self._default):
            return self._configured(self._named.get(wanted, wanted))
        provider, _, model = wanted.partition("/")
        has_provider = bool(model) and provider in self._ctx.llm.routes()
        if not has_provider:
            provider, model = own.provider, wanted
        choice = ModelChoice(provider, model, _BY_A_CALL if in_call else _BY_A_KIND)
        if in_call and (has_provider or _MODEL_ID.fullmatch(wanted)):
            return await self._approved(call, choice)
        if kind and kind.folder.is_plugins and not has_provider and _MODEL_ID.fullmatch(wanted):
            return choice
        if has_provider:
            with suppress(ToolError):  # a kind still works without its model
                return await self._approved(call, choice)
        if wanted not in default.model:
            self._warn(wanted, default)
        return default

    async def after_failure(self, error: RequestError, next: Next[Retry | None]) -> Retry | None:
        """Go back to the parent's model if the provider refuses the one that a kind names."""
        agent = self._ctx.agents.current()
        if agent and agent.parent and agent.model.chosen_by == _BY_A_KIND:
            is_refused = not (error.failure.retryable or agent.session.history.answers)
            if is_refused and agent.model[:2] != agent.parent.model[:2]:
                self._warn(agent.model.model, agent.parent.model)
                agent.model = agent.parent.model
                return Retry()
        return await next()

    async def _approved(self, call: ToolCall, choice: ModelChoice) -> ModelChoice:
        """Ask even within the parent's provider, since one provider may lead to many vendors."""
        name = f"{choice.provider}/{choice.model}"
        reason = f"the subagent would run on {name}, which `models` of the row 'subagents' lacks"
        if self._ctx.get("approval") is None:
            raise ToolError(reason, "DENIED")
        await self._ctx.approval.require(call, Ask(reason, (f"subagents may run on {name}",)))
        return choice

    def _configured(self, name: str) -> ModelChoice:
        provider, _, model = name.partition("/")
        return ModelChoice(provider, model, f"the config of {self._ctx.owner}")

    def _warn(self, wanted: str, used: ModelChoice) -> None:
        self._warnings.once(
            f"subagents that ask for the model {wanted!r} run on {used.provider}/{used.model}",
            f"to choose one, set `models: {{{wanted}: PROVIDER/MODEL}}` on the row 'subagents'",
        )
