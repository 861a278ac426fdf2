"""The models that a session offers in the editor's picker."""

from typing import Any

from dsh import PROVIDERS, Agent, Context, DshError, ModelChoice, Provider


class NoModel(DshError):
    """The editor asked for a model that no adapter serves."""


class Models:
    def __init__(self, ctx: Context, agent: Agent) -> None:
        self._ctx, self._agent = ctx, agent
        self._used = dict[str, str | None]()
        """Each model stays on offer, so that the user can go back to it."""

    def describe(self) -> dict[str, Any]:
        self._used[current := _name(self._agent.model)] = None
        usable = (each for each in self._providers() if not self._lacks_key(each))
        known = {f"{x.name}/{model}": x.title for x in usable for model in x.models}
        return {"model": current, "models": self._used | known}

    async def choose(self, name: str) -> None:
        """Take any model of a route that is served. It holds from the next request on."""
        provider, _, model = name.partition("/")
        if provider not in (routes := self._ctx.llm.routes()) or not model:
            hint = f"write PROVIDER/MODEL; the providers: {', '.join(routes)}"
            raise NoModel(f"there is no model {name!r}", hint)
        self._agent.model = ModelChoice(provider, model, "the editor")

    async def missing_key(self) -> str | None:
        """Return the name of the key that the model lacks, if dsh knows its provider."""
        in_use = (each for each in self._providers() if each.name == self._agent.model.provider)
        return next((each.key_name for each in in_use if self._lacks_key(each)), None)

    def _lacks_key(self, provider: Provider) -> bool:
        keys = self._ctx.credentials
        has = getattr(keys, "has", keys.get)  # a user's own service may have only `get`
        return bool(provider.key_names) and not any(map(has, provider.key_names))

    def _providers(self) -> list[Provider]:
        """A user's own route may have a provider's name, and has other models and another key."""
        llm = self._ctx.llm
        own = llm.routes(fallbacks=False).keys() - {PROVIDERS[0].name}  # the default has a row
        return [each for each in PROVIDERS if each.name in llm.routes().keys() - own]


def _name(choice: ModelChoice) -> str:
    return f"{choice.provider}/{choice.model}"
