"""Run a tool's `execute` with a timeout: on the loop if it is async, else on its own thread."""

import asyncio
import contextlib
import contextvars
import inspect
import math
import threading
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from dsh.core.errors import describe
from dsh.core.kernel.events import resolved
from dsh.core.tools.calls import ToolCall, ToolError
from dsh.core.tools.definition import ToolDefinition

_Locks = defaultdict[str, asyncio.Lock]


class SubagentLocks:
    """A lock for each plugin, so that subagents run its exclusive tools one at a time.

    A tool that reads its file, adds a line and writes it back would otherwise lose lines.
    """

    def __init__(self) -> None:
        self._outermost: _Locks = defaultdict(asyncio.Lock)
        # Subagents that a call starts get fresh locks, or they would deadlock on their parent's.
        self._inner: ContextVar[_Locks] = ContextVar("locks")

    @asynccontextmanager
    async def hold(self, owner: str) -> AsyncIterator[None]:
        async with self._inner.get(self._outermost)[owner]:
            token = self._inner.set(defaultdict(asyncio.Lock))
            try:
                yield
            finally:
                self._inner.reset(token)


class Runner:
    def __init__(self, default_timeout: float) -> None:
        self._default_timeout = default_timeout
        # Threads whose calls timed out or were interrupted, and whether each was exclusive.
        self._abandoned: dict[asyncio.Future[Any], bool] = {}
        self.subagent_locks = SubagentLocks()

    async def run(self, tool: ToolDefinition, args: Any, call: ToolCall, exclusive: bool) -> Any:
        seconds = self._default_timeout if tool.timeout is None else tool.timeout
        deadline = asyncio.timeout(None if math.isinf(seconds) else seconds)
        try:
            await self._wait_for_abandoned(exclusive)
            async with deadline:
                return await self.call(tool, args, call, exclusive)
        except asyncio.CancelledError:
            call.cancelled.set()
            raise
        except TimeoutError:
            if not deadline.expired():
                raise
            call.cancelled.set()
            raise ToolError(f"{tool.name} did not finish in {seconds:g} s", "TIMEOUT") from None

    async def call(self, tool: ToolDefinition, args: Any, call: ToolCall, exclusive: bool) -> Any:
        """Run `execute` at once, with no timeout."""
        if inspect.iscoroutinefunction(tool.execute):
            return await tool.execute(args, call)
        return await resolved(await self._on_thread(tool, args, call, exclusive))

    async def settled(self) -> None:
        """Wait for the threads of the calls that were stopped."""
        if self._abandoned:
            await asyncio.wait(self._abandoned)

    async def _wait_for_abandoned(self, exclusive: bool) -> None:
        ahead = [thread for thread, alone in self._abandoned.items() if alone or exclusive]
        if ahead and (await asyncio.wait(ahead, timeout=self._default_timeout))[1]:
            raise ToolError("not run: an earlier call that was stopped has not ended", "TIMEOUT")

    async def _on_thread(
        self, tool: ToolDefinition, args: Any, call: ToolCall, exclusive: bool
    ) -> Any:
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[tuple[Any, Exception | None]] = loop.create_future()

        def work() -> None:
            outcome: tuple[Any, Exception | None]
            try:
                outcome = tool.execute(args, call), None
            except BaseException as error:
                outcome = (
                    None,
                    error if isinstance(error, Exception) else ToolError(describe(error)),
                )
            with contextlib.suppress(RuntimeError):  # the loop closed while the tool ran on
                loop.call_soon_threadsafe(ended.set_result, outcome)

        # A daemon rather than an executor's thread, which would hold the process open at exit.
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        try:
            value, error = await asyncio.shield(ended)
        except asyncio.CancelledError:
            self._abandoned[ended] = exclusive
            ended.add_done_callback(self._abandoned.pop)
            raise
        if error is not None:
            raise error
        return value
