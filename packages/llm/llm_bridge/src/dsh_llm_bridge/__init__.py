"""`llm-bridge`: the models and tools of the profile's plugins for `llm`.

Importing llm and its plugins takes seconds, so a boot imports neither. The tools come from a cache,
and a model is looked up at its first request.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from importlib import import_module
from typing import TYPE_CHECKING

from dsh import Chunk, Context, GenerateOptions, LlmAdapter
from dsh_llm_bridge.config import ROUTE, Config
from dsh_llm_bridge.registrations import Registrations
from dsh_llm_bridge.threads import off_loop

if TYPE_CHECKING:
    from dsh_llm_bridge.models import Models

__all__ = ["Config", "apply", "inject", "wants"]

inject = ["credentials", "llm", "tools"]
wants = ["agent-default-model"]


class Adapter(LlmAdapter):
    vision = True  # it depends on the model, so `history` puts the note in an image's place

    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self.context_window = config.context_window
        self._models: Models | None = None

    async def stream(self, options: GenerateOptions) -> AsyncIterator[Chunk]:
        if self._models is None:
            await off_loop(lambda: import_module("dsh_llm_bridge.models"))
            from dsh_llm_bridge.models import Models

            self._models = self._models or Models(self._ctx, self._config)
        async with aclosing(self._models.stream(options)) as chunks:
            async for chunk in chunks:
                yield chunk


async def apply(ctx: Context, config: Config) -> None:
    ctx.llm.register_adapter([ROUTE], Adapter(ctx, config))
    await Registrations(ctx, config).register()
    if ctx.trial and getattr(ctx.get("agent-default-model"), "provider", None) == ROUTE:
        # The default model may be built into llm, so check that those import. Plugins are not asked
        # for their models, since some would call a server.
        import_module("llm.default_plugins.openai_models")
