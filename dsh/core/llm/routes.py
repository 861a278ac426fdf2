"""The `llm` service: a table of routes, and streams that always end in exactly one finish."""

from __future__ import annotations

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.events import PLUGIN_ERRORS, reraise_interrupt
from dsh.core.kernel.scope import Disposer, Scope, Scoped
from dsh.core.kernel.specs import EventSpec
from dsh.core.llm.chunks import Chunk, Finish, LlmFailure
from dsh.core.llm.contract import chunk_problem, chunk_size
from dsh.core.llm.messages import Message, without_images
from dsh.core.llm.providers import PROVIDERS
from dsh.core.redaction import redact

# More than a model's longest answer, which arrives twice: as deltas and as whole blocks.
MAX_CHUNKS, MAX_CHARS = 500_000, 8_000_000
_OURS = {each.name: each.package for each in PROVIDERS} | {"llm": "dsh-llm-bridge"}


@dataclass(frozen=True)
class GenerateOptions:
    provider: str
    model: str
    system: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[Mapping[str, Any]] = ()
    """Each has `name`, `description` and `parameters`."""


class LlmAdapter(ABC):
    """Transport only: retry, credentials and approval belong to other plugins."""

    vision = False
    """Whether the adapter is sent images. If not, each image is replaced by a note."""
    context_window: int | None = None
    """How many tokens its models take, question and answer together, if that is known."""

    def context_window_of(self, model: str) -> int | None:
        """Override this if the models' windows differ."""
        return self.context_window

    @abstractmethod
    def stream(self, options: GenerateOptions) -> AsyncIterator[Chunk]:
        """Write this as an async generator."""


class Llm(Scoped[Scope]):
    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        ctx.declare(EventSpec("llm/stream", ("options", "next"), streams=True))
        self._routes: dict[str, tuple[str, LlmAdapter]] = {}
        self._fallbacks: list[dict[str, tuple[str, LlmAdapter]]] = []

    def register_adapter(
        self, routes: Sequence[str], adapter: LlmAdapter, *, fallback: bool = False
    ) -> Disposer:
        """Serve these routes. A `fallback` serves each only while no other adapter does."""
        stream = None if isinstance(adapter, type) else getattr(adapter, "stream", None)
        if isinstance(routes, str) or not callable(stream):
            raise DshError('register_adapter takes (["route", ...], an LlmAdapter instance)')
        if inspect.isgeneratorfunction(stream):
            raise DshError("an adapter's stream must be an `async def` that yields chunks")
        if routes and self.ctx.of_project:
            raise DshError(
                f"a project cannot bring a model's adapter, and this one serves {routes[0]!r}",
                "whoever wants it can add it to their own profile: dsh plugin add SPEC",
            )
        if fallback:
            return self.ctx.effect(lambda: self._add_fallback(routes, adapter))
        claims: list[Disposer] = []

        def release() -> None:
            for undo in claims:
                undo()

        try:
            for route in routes:
                claims.append(self.ctx.claim(self._routes, "route", route, adapter))
        except DshError:
            release()
            raise
        return release

    def _add_fallback(self, routes: Sequence[str], adapter: LlmAdapter) -> Disposer:
        self._fallbacks.append(offer := dict.fromkeys(routes, (self.ctx.owner, adapter)))
        return lambda: self._fallbacks.remove(offer)

    def _served(self) -> dict[str, tuple[str, LlmAdapter]]:
        served = dict(self._routes)
        for offer in self._fallbacks:
            served |= {route: each for route, each in offer.items() if route not in served}
        return served

    def routes(self, *, fallbacks: bool = True) -> dict[str, str]:
        """Return each route with the plugin that serves it."""
        table = self._served() if fallbacks else self._routes
        return {route: owner for route, (owner, _) in table.items()}

    def require(self, route: str, chosen_by: str = "") -> LlmAdapter:
        if route not in (served := self._served()):
            raise DshError(
                f"no adapter serves the route {route!r}{did_you_mean(route, served)}"
                + (f", chosen by {chosen_by}" if chosen_by else "")
                + f"; routes: {', '.join(sorted(served)) or 'none'}",
                "choose a route with `dsh model PROVIDER/MODEL`, or add its adapter"
                + (f": dsh plugin add {_OURS[route]}" if route in _OURS else ""),
            )
        return served[route][1]

    def context_window(self, route: str, model: str | None = None) -> int | None:
        """Return a model's window in tokens, or None if the route or the size is unknown."""
        served = self._served()
        return window_of(served[route][1], model) if route in served else None

    async def stream(
        self,
        options: GenerateOptions,
        sending: Callable[[GenerateOptions], GenerateOptions] = lambda options: options,
    ) -> AsyncGenerator[Chunk]:
        """Yield the model's chunks. Any failure arrives as an error finish, and is never raised.

        `sending` may change the request last, after the `llm/stream` listeners.
        """
        opened: list[Any] = []

        def request(options: GenerateOptions) -> AsyncIterator[Chunk]:
            options = sending(options)
            adapter = self.require(options.provider)
            sees = getattr(adapter, "vision", False) is True
            opened.append(adapter.stream(options if sees else _text_only(options)))
            return opened[-1]  # type: ignore[no-any-return]

        finish = _failed("NO_FINISH", "the stream ended with no finish", retryable=True)
        chunks = chars = 0
        try:
            opened.append(await self.ctx.waterfall("llm/stream", options, last=request))
            async for chunk in opened[-1]:
                if problem := chunk_problem(chunk):
                    finish = _failed("INVALID_CHUNK", problem)
                    break
                if isinstance(chunk, Finish):
                    finish = chunk
                    break
                chunks, chars = chunks + 1, chars + chunk_size(chunk)
                if chunks > MAX_CHUNKS or chars > MAX_CHARS:
                    limit = f"{MAX_CHUNKS:,} chunks or {MAX_CHARS:,} characters"
                    finish = _failed("STREAM_LIMIT", f"the answer was ended after {limit}")
                    break
                yield chunk
        except (*PLUGIN_ERRORS, asyncio.CancelledError) as error:
            reraise_interrupt(error)
            hint = error.hint if isinstance(error, DshError) else None
            finish = Finish(
                "error", LlmFailure("ADAPTER_ERROR", self.ctx.explain(error), hint=hint)
            )
        finally:
            for stream in reversed(opened):
                try:
                    await stream.aclose()
                except PLUGIN_ERRORS:
                    continue  # not a generator, or it failed after its finish, which is ignored
        if finish.kind == "error" and finish.failure is None:
            finish = _failed("ADAPTER_ERROR", "the adapter reported an error and gave no cause")
        if failure := finish.failure:
            message, hint = redact([failure.message, failure.hint])
            finish = Finish(finish.kind, replace(failure, message=message, hint=hint))
        yield finish


def window_of(adapter: object, model: str | None = None) -> int | None:
    size = getattr(adapter, "context_window", None)  # an adapter need not be an LlmAdapter
    if model and isinstance(adapter, LlmAdapter):
        size = adapter.context_window_of(model)
    return size if type(size) is int and size > 0 else None


def _text_only(options: GenerateOptions) -> GenerateOptions:
    # A session tracks this, to skip the scan.
    if not getattr(options.messages, "may_have_images", True):
        return options
    messages = [replace(each, content=without_images(each.content)) for each in options.messages]
    return replace(options, messages=messages)


def _failed(code: str, message: str, retryable: bool = False) -> Finish:
    return Finish("error", LlmFailure(code, message, retryable))
