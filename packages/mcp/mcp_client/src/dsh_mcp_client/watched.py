"""A transport that notes when its server's messages end."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ObjectSendStream


class Watched:
    """The SDK reports the end of a stream only by failing a call, which may then have run."""

    has_hung_up = False

    @asynccontextmanager
    async def _watch(self, transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        """Open one of the SDK's transports, and yield its pair of streams."""
        self.has_hung_up = False
        sender, receiver = anyio.create_memory_object_stream[Any]()
        async with transport as (output, input), anyio.create_task_group() as tasks, receiver:
            tasks.start_soon(self._relay, output, sender)
            yield receiver, input
            tasks.cancel_scope.cancel()

    async def _relay(self, output: Any, sender: ObjectSendStream[Any]) -> None:
        async with sender:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in output:
                    await sender.send(message)
            self.has_hung_up = True
