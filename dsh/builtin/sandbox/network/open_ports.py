"""Open a port of the sandbox's private loopback to the user, on the machine's loopback."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from dsh import Context, Disposer, DshError
from dsh.builtin.sandbox.backends.loopback import socket_in
from dsh.builtin.sandbox.network.gateway import MAX_CONNECTIONS
from dsh.builtin.sandbox.network.proxy import relay
from dsh.builtin.sandbox.network.routes import Stream

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


class OpenPorts:
    def __init__(self, ctx: Context, join: Callable[[], None]) -> None:
        self._ctx, self._join = ctx, join
        self._open: dict[int, tuple[int, Disposer]] = {}

    def open(self, port: int) -> int:
        """Return the machine's port that leads to `port`: the same number, if that is free."""
        if port not in self._open:
            try:
                listener = socket.create_server(("127.0.0.1", port))
            except OSError:
                listener = socket.create_server(("127.0.0.1", 0))
            listener.setblocking(False)
            cancel = self._ctx.spawn(self._accept(listener, port))
            self._open[port] = listener.getsockname()[1], cancel
        return self._open[port][0]

    def close(self, port: int) -> None:
        """Close the port, and its connections."""
        if port not in self._open:
            listed = ", ".join(map(str, self._open)) or "none"
            raise DshError(f"port {port} is not open", f"the open ports: {listed}")
        _, cancel = self._open.pop(port)
        cancel()

    async def _accept(self, listener: socket.socket, port: int) -> None:
        room = asyncio.Semaphore(MAX_CONNECTIONS)
        with listener:
            async with asyncio.TaskGroup() as connections:
                while await room.acquire():
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                    task = connections.create_task(self._forward(client, port))
                    task.add_done_callback(lambda _: room.release())

    async def _forward(self, client: socket.socket, port: int) -> None:
        async with AsyncExitStack() as stack:
            outer = await Stream.open(stack, sock=client)
            for family, address in _LOOPBACKS.items():
                with suppress(OSError):
                    server = stack.enter_context(socket_in(self._join, family))
                    server.setblocking(False)
                    await asyncio.get_running_loop().sock_connect(server, (address, port))
                    return await relay(outer, await Stream.open(stack, sock=server))
