"""One process's way out: the hosts that it may reach, its connections, and what it was refused.

Every confined command has a gateway, so the proxy is imported only at the first connection.
"""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from dsh import Host, ToolError

MAX_CONNECTIONS, MAX_QUESTIONS, MAX_DENIALS = 128, 8, 20
_LAST_SECONDS = 0.5


class Denial(NamedTuple):
    host: Host
    """The grant that lifts it."""
    name: str = ""
    """The granted name that led to `host`, if that is a local address."""
    answer: str = ""
    """The user's refusal, if dsh asked."""


class Gateway(ExitStack):
    """Closing it ends its connections. It is made, used and closed on dsh's event loop, except
    where a method says otherwise."""

    def __init__(
        self, hosts: Iterable[Host], ask: Callable[[Host], Awaitable[None]] | None = None
    ) -> None:
        """`ask` is awaited for a new host, and raises ToolError to refuse it."""
        super().__init__()
        self.hosts, self.ask = list(hosts), ask
        self._loop, self._is_closed = asyncio.get_running_loop(), False
        self._tasks: set[asyncio.Task[None]] = set()
        self._questions: dict[Host, asyncio.Task[None]] = {}
        self._denials: dict[Host, Denial] = {}
        self._unanswered: set[Host] = set()
        self.listener: socket.socket | None = None
        """Where dsh accepts the process's connections. Any thread that holds `lock` may use it."""
        self.lock = threading.Lock()
        self.lookups: dict[Host, asyncio.Task[list[Host] | OSError]] = {}
        """The recent lookups of granted names."""
        self.refusal = ""
        """Why the proxy last answered a request itself."""
        self.callback(self._end)

    def allows(self, host: Host) -> bool:
        return any(each.covers(host) for each in self.hosts)

    async def admits(self, host: Host) -> bool:
        """Whether the host is granted, or the user grants it now. If not, note the denial."""
        if self.allows(host):
            return True
        self.deny(wanted := host.as_grant())
        # A redirect can name a local address, so only the call's own arguments may ask for one.
        is_new = wanted not in self._questions and len(self._questions) < MAX_QUESTIONS
        if self.ask and is_new and not host.is_local:
            self._questions[wanted] = self._spawn(self._put_question(self.ask, wanted))
        if wanted in self._questions:  # it outlives a connection that gives up, for the retry
            await asyncio.wait([self._questions[wanted]])
        return self.allows(host)

    def deny(self, host: Host, name: str = "") -> None:
        if len(self._denials) < MAX_DENIALS:
            self._denials.setdefault(host, Denial(host, name))

    def found_nothing_at(self, host: Host) -> None:
        """Note, from any thread, a failed connection to the sandbox's own loopback."""
        if len(self._unanswered) < MAX_DENIALS:
            self._unanswered.add(host)

    def take_denials(self) -> list[Denial]:
        """Return the denials since the last call."""
        denials, self._denials = [*self._denials.values()], {}
        tried, self._unanswered = self._unanswered, set()
        if tried:
            from dsh.builtin.sandbox.network.ports import served_by_machine

            denials += map(Denial, served_by_machine(tried.copy()))
        return denials

    def serve(self, client: socket.socket, server: socket.socket | None = None) -> None:
        """From any thread: be the proxy for `client`, or relay it to `server`. Takes both over."""
        from dsh.builtin.sandbox.network import proxy

        def close(_: object = None) -> None:
            for each in filter(None, [client, server]):
                each.close()

        def start() -> None:
            if self._is_closed or len(self._tasks) >= MAX_CONNECTIONS:
                return close()
            work = proxy.relay_sockets(client, server) if server else proxy.serve(client, self)
            self._spawn(work).add_done_callback(close)

        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(start)

    def listen(self) -> Host:
        """Serve on the machine's loopback, for a backend that can allow a process one port."""

        def accept() -> None:
            with suppress(OSError):  # the client has gone
                self.serve(listener.accept()[0])

        self.listener = listener = socket.create_server(("127.0.0.1", 0))
        listener.setblocking(False)
        self._loop.add_reader(listener, accept)
        self.callback(self._loop.remove_reader, listener)
        return Host(*listener.getsockname())

    async def _put_question(self, ask: Callable[[Host], Awaitable[None]], host: Host) -> None:
        try:
            await ask(host)
        except ToolError as error:
            if error.message.startswith("the user declined"):
                self._denials[host] = Denial(host, answer=error.message)
        else:
            self.hosts.append(host)
            self._denials.pop(host, None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _end(self) -> None:
        self._is_closed, self.ask = True, None
        for question in self._questions.values():
            question.cancel()
        for task in self._tasks:  # what the process sent just before its end is still on the way
            self._loop.call_later(_LAST_SECONDS, task.cancel)
        if self.listener:
            self.listener.close()
