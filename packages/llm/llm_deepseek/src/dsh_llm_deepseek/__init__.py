"""`llm-deepseek`: a route to DeepSeek, or to any server with OpenAI's chat completions."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING

from dsh import Chunk, Context, GenerateOptions, LlmAdapter, reserve_key
from dsh_llm_deepseek.config import Config

if TYPE_CHECKING:
    from dsh_llm_deepseek.route import Route

__all__ = ["Config", "apply", "inject"]

inject = ["credentials", "llm"]


class ChatCompletions(LlmAdapter):
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self.vision, self.context_window = config.vision, config.window
        self._route: Route | None = None

    async def stream(self, options: GenerateOptions) -> AsyncIterator[Chunk]:
        # Imported late: every boot mounts this plugin, and many send it no request.
        from dsh_llm_deepseek.route import Route

        self._route = self._route or Route(self._config)
        name = self._config.key_name
        key = self._ctx.credentials.get(name) if name else None
        async with aclosing(self._route.stream(options, key)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def close(self) -> None:
        if self._route:
            await self._route.transport.close()


def apply(ctx: Context, config: Config) -> None:
    if config.key_name:
        reserve_key(config.key_name)
    adapter = ChatCompletions(ctx, config)
    ctx.on("dispose", adapter.close)
    ctx.llm.register_adapter([config.route], adapter)
