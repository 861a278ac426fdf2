"""`llm-deepseek`: routes to the known providers, and to any server that has one of their APIs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from dsh import (
    PROVIDERS,
    Chunk,
    Context,
    Finish,
    GenerateOptions,
    LlmAdapter,
    LlmFailure,
    reserve_key,
)
from dsh_llm_deepseek.config import OFFICIAL_ROUTE, Config
from dsh_llm_deepseek.known import PRESETS

if TYPE_CHECKING:
    from dsh_llm_deepseek.route import Route

__all__ = ["Config", "apply", "inject"]

inject = ["credentials", "llm"]


class Adapter(LlmAdapter):
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        # Where it depends on the model, the route puts the note in an image's place.
        self.vision = config.provider is not None if config.vision is None else config.vision
        self.context_window = config.window()
        self._route: Route | None = None

    def context_window_of(self, model: str) -> int | None:
        return self._config.window(model)

    async def stream(self, options: GenerateOptions) -> AsyncIterator[Chunk]:
        # Imported late: every boot mounts this plugin, and many send it no request.
        from dsh_llm_deepseek.route import Route

        self._route = self._route or Route(self._config)
        key = self._key(self._config.key_names)
        async with aclosing(self._route.stream(options, key)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Finish) and chunk.failure and self._config.provider:
                    hint = self._hint(chunk.failure, options.model)
                    chunk = Finish(chunk.kind, replace(chunk.failure, hint=hint))
                yield chunk

    def _key(self, names: Sequence[str]) -> str | None:
        return next(filter(None, map(self._ctx.credentials.get, names)), None)

    def _hint(self, failure: LlmFailure, model: str) -> str | None:
        """Return the hint for a known provider, whose user may have written no row."""
        source, is_ollama = self._config.endpoint_source, self._config.provider == "ollama"
        names = self._config.key_names
        match failure.code:
            case "AUTH" if names[1:] and not self._key(names[:1]):
                return f"it came from {' or '.join(names[1:])}; run `dsh keys set {names[0]}`"
            case "MISSING_KEY":
                return f"{failure.hint}. {self._other_providers()}"
            case "NOT_FOUND" if is_ollama:
                return f"run `ollama pull {model}`, or choose a model that `ollama list` shows"
            case "INVALID_REQUEST" if is_ollama and "does not support tools" in failure.message:
                return "choose a model that can call tools; `ollama show MODEL` says if it can"
            case "NOT_FOUND":
                return f"check the model's name, and {source} if you have set it"
            case "REDIRECT":
                return f"set {source} to the final address"
        return failure.hint

    def _other_providers(self) -> str:
        ready = [
            f"{each.title} (--model {each.name}/{each.models[0]})"
            for each in PROVIDERS
            if each.name != self._config.route and self._key(each.key_names)
        ]
        if ready:
            return f"You have a key for {', '.join(ready)}; `dsh setup` saves a default"
        titles = [each.title for each in PROVIDERS if each.name != self._config.route]
        return f"Or run `dsh setup` to choose another provider: {', '.join(titles)}"

    async def close(self) -> None:
        if self._route:
            await self._route.transport.close()


def apply(ctx: Context, config: Config) -> None:
    if config.key_name:
        reserve_key(config.key_name)
    _serve(ctx, config, fallback=False)
    # Their keys are reserved only at first use, so that `passEnv` can still hand one to a command.
    for route in PRESETS:
        if route != OFFICIAL_ROUTE:
            _serve(ctx, Config(route), fallback=True)


def _serve(ctx: Context, config: Config, fallback: bool) -> None:
    adapter = Adapter(ctx, config)
    ctx.on("dispose", adapter.close)
    ctx.llm.register_adapter([config.route], adapter, fallback=fallback)
