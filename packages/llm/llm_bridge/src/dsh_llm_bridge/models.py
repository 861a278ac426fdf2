"""Run a request on an llm model, from looking the model up to its last chunk."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import llm
import pydantic

from dsh import Chunk, Context, Finish, GenerateOptions, LlmFailure, warn
from dsh_llm_bridge.answer import Answer
from dsh_llm_bridge.config import Config
from dsh_llm_bridge.failures import Failed, failure_of
from dsh_llm_bridge.history import Originals, identity, response_to
from dsh_llm_bridge.lookup import Choice, choose, key_name, with_key
from dsh_llm_bridge.threads import each_off_loop, off_loop


class Models:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self._chosen: dict[str, Choice] = {}
        self._originals: Originals = {}

    async def stream(self, request: GenerateOptions) -> AsyncGenerator[Chunk, None]:
        key_named = None
        try:
            choice = await self._choose(request)
            key_named = key_name(choice.model)
            model = with_key(self._ctx, choice.model)
            answer = Answer(model.key)
            response = response_to(request, model, self._options(choice), self._originals)
            is_async = isinstance(response, llm.AsyncResponse)
            events = (
                response.astream_events() if is_async else each_off_loop(response.stream_events())
            )
            async with aclosing(events):
                while event := await self._next(events):
                    for chunk in answer.push(event):
                        yield chunk
            ending = list(answer.end(response))
            original = await response.messages() if is_async else response.messages()
        except Exception as error:
            yield Finish(
                "error", failure_of(error, request.model, key_named, self._ctx.explain(error))
            )
            return
        is_signed = any(part.provider_metadata for each in original for part in each.parts)
        if is_signed and response.tool_calls_or_raise():
            self._originals[identity(model, answer.message)] = original
        for chunk in ending:
            yield chunk

    async def _choose(self, request: GenerateOptions) -> Choice:
        if (name := request.model) not in self._chosen:
            self._chosen[name] = await off_loop(lambda: choose(self._ctx, name))
            if request.tools and not self._chosen[name].model.supports_tools:
                warn(f"llm/{name} cannot call tools, so it can only talk")
        return self._chosen[name]

    def _options(self, choice: Choice) -> Any:
        given = self._config.options
        values = {k: v for name in choice.names for k, v in given.get(name, {}).items()}
        # Claude caches only when asked to, and each step would pay for the whole prompt again.
        if choice.model.needs_key == "anthropic" and "cache" in choice.model.Options.model_fields:
            values.setdefault("cache", True)
        try:
            return choice.model.Options(**values)
        except pydantic.ValidationError as error:
            causes = (f"{'.'.join(map(str, x['loc']))}: {x['msg']}" for x in error.errors())
            message = f"llm/{choice.names[0]} refuses its options: {'; '.join(causes)}"
            hint = (
                f"on the row 'llm-bridge', it takes: {', '.join(choice.model.Options.model_fields)}"
            )
            raise Failed(LlmFailure("INVALID_REQUEST", message, hint=hint)) from None

    async def _next(self, events: AsyncGenerator[Any, None]) -> Any:
        """Return the next event within the idle timeout.

        Many plugins set no timeout of their own.
        """
        seconds = self._config.idle_timeout_seconds
        try:
            async with (deadline := asyncio.timeout(seconds)):
                return await anext(events, None)
        except TimeoutError:
            if not deadline.expired():
                raise
            hint = "if it needs longer, raise idleTimeoutSeconds on the row 'llm-bridge'"
            message = f"the model sent nothing for {seconds:g} s"
            raise Failed(LlmFailure("TIMEOUT", message, True, hint=hint)) from None
