"""Listeners by event name, called as observers or as a waterfall."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.kernel.specs import EventSpec
from dsh.core.terminal import warn

# A plugin that calls sys.exit has failed like any other; it does not get to end the process.
PLUGIN_ERRORS = (Exception, SystemExit)


async def resolved(value: Any) -> Any:
    """Await `value` if it is awaitable, so that a callback may be sync or async."""
    return await value if inspect.isawaitable(value) else value


def reraise_interrupt(error: BaseException) -> None:
    """Re-raise a real cancellation, as from Ctrl-C. Any other error is the plugin's failure."""
    task = asyncio.current_task()
    if not isinstance(error, PLUGIN_ERRORS) and task is not None and task.cancelling():
        raise error


class Listener(NamedTuple):
    owner: str
    call: Callable[..., Any]
    context: object
    """The scope that added the listener. Its background work ends when that scope unloads."""


class _Stream:
    """What `next()` returns in a waterfall of streams. It can be awaited or iterated directly."""

    def __init__(self, rest: Awaitable[Any]) -> None:
        self._rest = rest

    def __await__(self) -> Generator[Any, None, Any]:
        return self._rest.__await__()

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in await self._rest:
            yield chunk


class Events:
    def __init__(self, explain: Callable[[BaseException], str]) -> None:
        self._explain = explain
        self.specs: dict[str, EventSpec] = {}
        # Tuples, so that a listener may add or remove others while an event is under way.
        self._listeners: dict[str, tuple[Listener, ...]] = {}
        self._running: dict[asyncio.Task[None], object] = {}
        self._observing: set[asyncio.Task[None]] = set()
        self._thread = threading.get_ident()
        self.loop: asyncio.AbstractEventLoop | None = None

    def on_loop(self, work: Callable[[], object]) -> None:
        """Call `work` on the event loop's thread: at once if this is that thread, else soon."""
        if self.loop is None or threading.get_ident() == self._thread:
            work()
        elif not self.loop.is_closed():
            self.loop.call_soon_threadsafe(work)

    def add(self, event: str, listener: Listener) -> Callable[[], None]:
        self._listeners[event] = (*self._listeners.get(event, ()), listener)

        def remove() -> None:
            self._listeners[event] = tuple(x for x in self._listeners[event] if x is not listener)

        return remove

    def listeners(self) -> list[tuple[str, Listener]]:
        return [(event, each) for event, added in self._listeners.items() for each in added]

    def emit(self, event: str, *args: Any) -> None:
        for owner, call, context in self._listeners.get(event, ()):
            try:
                outcome = call(*args)
            # The call is sync, so dsh cannot have cancelled it.
            except (*PLUGIN_ERRORS, asyncio.CancelledError) as error:
                warn(f"{owner} failed on {event}: {self._explain(error)}")
            else:
                if outcome is not None and inspect.isawaitable(outcome):
                    self.spawn(outcome, f"{owner} failed on {event}", context, observes=True)

    async def waterfall(self, event: str, *args: Any, last: Callable[..., Any]) -> Any:
        listeners = self._listeners.get(event, ())
        streams = event in self.specs and self.specs[event].streams

        async def step(index: int, values: tuple[Any, ...]) -> Any:
            if index == len(listeners):
                return await resolved(last(*values))

            def proceed(*replaced: Any) -> Awaitable[Any]:
                if replaced and len(replaced) != len(values):
                    raise DshError(
                        f"{owner} must give next() nothing, or all {len(values)} of the "
                        f"arguments of {event}"
                    )
                rest = step(index + 1, replaced or values)
                return _Stream(rest) if streams else rest

            owner, call, _ = listeners[index]
            outcome = await resolved(call(*values, proceed))
            return await resolved(outcome)  # an async listener may end with `return next()`

        return await step(0, args)

    def spawn(
        self, work: Awaitable[object], failure: str, context: object, observes: bool = False
    ) -> Callable[[], None]:
        """Run `work` in the background, and report its error. Returns a way to cancel it."""
        tasks: list[asyncio.Task[None]] = []

        async def watched() -> None:
            try:
                await work
            except PLUGIN_ERRORS as error:
                warn(f"{failure}: {self._explain(error)}")

        def start() -> None:
            assert self.loop is not None  # a plugin has been mounted
            tasks.append(task := self.loop.create_task(watched()))
            self._running[task] = context
            task.add_done_callback(self._running.pop)
            if observes:
                self._observing.add(task)
                task.add_done_callback(self._observing.discard)
            # Close it, in case the task is cancelled before it starts.
            if inspect.iscoroutine(work):
                task.add_done_callback(lambda _: work.close())

        self.on_loop(start)
        return lambda: self.on_loop(lambda: tasks[0].cancel())

    async def stop(self, context: object, seconds: float) -> None:
        """Cancel the background work of one context, and wait for it to end."""
        tasks = {task for task, of in self._running.items() if of is context}
        tasks.discard(asyncio.current_task())  # an observer may unload its own plugin
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)

    async def drain(self, seconds: float) -> None:
        """Give async observers time to finish."""
        if self._observing:
            await asyncio.wait(self._observing, timeout=seconds)
