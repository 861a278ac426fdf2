"""The connection to one running process. Any fault ends the process and fails pending requests."""

import asyncio
import itertools
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

from dsh.core.context import Context
from dsh.core.errors import DshError, describe
from dsh.core.session.log import Session
from dsh.isolated.host.process import FLOOD_BYTES, Process
from dsh.isolated.setting import Isolation
from dsh.isolated.wire import HEADER_BYTES, MAX_BYTES, Message, pack, size_of

CANCEL_SECONDS = 1
# Limits between two requests from dsh. A model's longest answer stays below both.
MAX_MESSAGES, MAX_TOTAL_BYTES = 600_000, 4 * MAX_BYTES
_EXIT_SECONDS = 1


class ProcessEnded(DshError):
    """The process has ended, or was ended."""


class PluginRaised(Exception):
    """The plugin's code raised. The argument is the error's data from the process."""


class Connection:
    def __init__(
        self,
        ctx: Context,
        isolation: Isolation,
        session: Session | None,
        hear: Callable[["Connection", Message], None],
    ) -> None:
        """Start the process.

        `hear` gets each message that is not a reply, and raises to reject it.
        """
        self._package, self._hear = isolation.package, hear
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Queue[Message | None]] = {}
        self._messages = self._bytes = 0
        self._fault = ""
        self._writer: asyncio.Future[asyncio.StreamWriter] = asyncio.Future()
        flood = f"printed over {FLOOD_BYTES >> 20} MiB"
        self.process = Process(ctx, isolation, session, lambda: self.stop(flood))
        self._reading = asyncio.create_task(self._read())
        self._ended = asyncio.create_task(self._end())
        self._watching = asyncio.create_task(self._watch())

    @property
    def is_up(self) -> bool:
        return not (self._fault or self._reading.done())

    @property
    def is_busy(self) -> bool:
        return self.is_up and bool(self._pending)

    def is_outdated(self, afresh: bool) -> bool:
        """Whether a new process would see other files. Ends this process if it can see too much."""
        if (enclosure := self.process.enclosure) is None:
            return False
        if why := enclosure.lapse(afresh):
            self.stop(f"was ended, since {why}")
        return bool(why) or enclosure.is_stale()

    def stop(self, fault: str) -> None:
        """End the process. `fault` completes the sentence "the isolated plugin NAME ..."."""
        if self.is_up:
            self._fault = fault
            self._reading.cancel()

    async def ended(self) -> None:
        await asyncio.shield(self._ended)

    def tell(self, **message: Any) -> None:
        if self.is_up:
            writer = self._writer.result()
            writer.write(pack(message))
            if writer.transport.get_write_buffer_size() > MAX_TOTAL_BYTES:
                self.stop("does not read its pipe")

    async def ask(self, what: str, seconds: float | None, **details: Any) -> Any:
        async with aclosing(self.replies(what, seconds, **details)) as replies:
            async for reply in replies:
                if "value" in reply:
                    return reply["value"]
                self.stop("sent a stream where an answer was due")
        raise AssertionError("the replies end in a value or an error")

    async def replies(
        self, what: str, seconds: float | None, **details: Any
    ) -> AsyncGenerator[Message]:
        """Send a request, and yield each streamed item and then the final value.

        `seconds` is how long the process may be silent.
        """
        number = next(self._numbers)
        if not self._writer.done():
            either: list[asyncio.Future[Any]] = [self._writer, self._ended]
            await asyncio.wait(either, return_when="FIRST_COMPLETED")
        self._pending[number] = queue = asyncio.Queue[Message | None]()
        self._messages = self._bytes = self.process.output.since_request = 0
        self.tell(id=number, ask=what, **details)
        try:
            while self.is_up or not queue.empty():
                try:
                    async with asyncio.timeout(seconds):
                        reply = await queue.get()
                except TimeoutError:
                    self.stop(f"hangs (no answer in {seconds:g} s)")
                    continue
                if reply and "error" in reply:
                    raise PluginRaised(reply["error"])
                if reply:
                    yield reply
            await self.ended()
            raise ProcessEnded(f"the isolated plugin {self._package} {self._fault}")
        finally:
            if number in self._pending and self.is_up:
                await self._cancel(number, queue)

    async def _cancel(self, number: int, queue: asyncio.Queue[Message | None]) -> None:
        """Cancel a request.

        End the process if the call goes on, since it must have no more effects.
        """
        self.tell(cancel=number)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(CANCEL_SECONDS):
                    while number in self._pending and self.is_up:
                        await queue.get()
        finally:
            if number in self._pending:
                self.stop("was ended, since it went on with a call that was stopped")
        if not self.is_up:
            await self.ended()

    async def _read(self) -> None:
        reader, writer = await asyncio.open_connection(sock=self.process.pipe.dup())
        self._writer.set_result(writer)
        try:
            while not self._fault:
                size = size_of(await reader.readexactly(HEADER_BYTES))
                self._messages, self._bytes = self._messages + 1, self._bytes + size
                if size > MAX_BYTES:
                    self._fault = f"sent garbage, or a message of over {MAX_BYTES >> 20} MiB"
                elif self._messages > MAX_MESSAGES or self._bytes > MAX_TOTAL_BYTES:
                    self._fault = "flooded its pipe"
                else:
                    self._take(await reader.readexactly(size))
        except (EOFError, OSError):
            pass  # `_end` finds out why
        finally:
            writer.transport.abort()

    def _take(self, body: bytes) -> None:
        try:
            match message := json.loads(body):
                case {"id": int(number), "item": _}:
                    self._pending[number].put_nowait({"item": message["item"]})
                case {"id": int(number), "value": _} | {"id": int(number), "error": dict()}:
                    self._pending.pop(number).put_nowait(message)
                case _:
                    self._hear(self, message)
        except DshError as error:
            self._fault = f"was ended: {error.message}"
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            self._fault = f"sent garbage down its pipe ({describe(error)[:100]})"

    async def _watch(self) -> None:
        if enclosure := self.process.enclosure:
            self.stop(f"was ended, since {await enclosure.lapsed()}")

    async def _end(self) -> None:
        await asyncio.wait([self._reading])
        self._watching.cancel()
        try:
            how = await self.process.end(0 if self._fault else _EXIT_SECONDS)
            said = self.process.output.last_line
            self._fault = self._fault or f"ended its process ({how}){f': {said}' if said else ''}"
        finally:
            for queue in self._pending.values():
                queue.put_nowait(None)
