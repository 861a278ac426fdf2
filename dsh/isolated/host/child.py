"""One row's process, started when it is needed and again after it has ended."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from dsh.core.agent.loop import RUNNING
from dsh.core.context import Context
from dsh.core.errors import DshError
from dsh.core.grants import common
from dsh.core.kernel.config_keys import ConfigError
from dsh.core.redaction import hide_secret, redact
from dsh.core.session.log import Session
from dsh.core.terminal import show
from dsh.core.tools.calls import ToolError
from dsh.isolated.host.connection import Connection, PluginRaised, ProcessEnded
from dsh.isolated.host.denials import Denials
from dsh.isolated.host.sessions import SessionAccess
from dsh.isolated.setting import Isolation
from dsh.isolated.wire import Message

DEFAULT_SECONDS = 30.0
UNLOAD_SECONDS = 7
MAX_SECRETS = 1000
_RETIRE_SECONDS = 0.05


def plugin_timeout() -> float:
    """Return the seconds allowed for a start, or for a request with no limit of its own."""
    text = os.environ.get("DSH_PLUGIN_TIMEOUT") or str(DEFAULT_SECONDS)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise DshError(f"DSH_PLUGIN_TIMEOUT is {text!r}", "set it to a number of seconds above 0")
    return float(text)


def _without_revoked(at_boot: Isolation) -> Isolation:
    """Drop the grants revoked since the boot.

    A new grant waits for the next boot, since it may be meant for another version's code.
    """
    if at_boot.live_grants is None or at_boot.trial:
        return at_boot
    return at_boot._replace(grants=common(at_boot.grants, at_boot.live_grants()))


class Child:
    def __init__(
        self,
        ctx: Context,
        isolation: Isolation,
        mount: Callable[[Connection], Awaitable[None]],
        registered: Callable[[list[Any]], None],
        row: str,
    ) -> None:
        self._ctx, self._at_boot = ctx, isolation
        self._mount, self._registered = mount, registered
        self.isolation = isolation
        """The boot's isolation, less any grant that was revoked since."""
        self._denials = Denials(ctx, isolation)
        self.sessions = SessionAccess(isolation.package, row)
        self.package = isolation.package
        self.on_schema: Callable[[Any], None] | None = None
        """An optional callback for the JSON Schema of the plugin's config."""
        self._secrets = 0
        self._is_closed = False
        # Keyed by whether the process may write: a read-only session needs a process that cannot.
        self._connections: dict[bool, tuple[Connection, asyncio.Task[DshError | None]]] = {}
        self._retiring: dict[Connection, asyncio.Task[None]] = {}

    @property
    def is_running(self) -> bool:
        return bool(self._retiring) or any(
            connection.is_up for connection, _ in self._connections.values()
        )

    async def follow_grants(self) -> None:
        """End each process that was started with a grant that has been revoked.

        The process is not asked to unload, since its clean-up would run with the revoked grant.
        """
        now = _without_revoked(self._at_boot)
        if {*now.grants} != {*self.isolation.grants}:
            self.isolation, self._denials = now, Denials(self._ctx, now)
            connections = [
                *self._retiring,
                *(connection for connection, _ in self._connections.values()),
            ]
            for connection in connections:
                connection.stop("was ended, since its grants have changed")
            for connection in connections:
                await connection.ended()

    async def started(self, session: Session | None = None, afresh: bool = False) -> Connection:
        """Return a connection to a running process, and start a process if need be.

        With `afresh`, search the workspace for new secrets first, however long that takes.
        """
        await self.follow_grants()
        agent = RUNNING.get(None)
        session = session or (agent.session if agent else None)
        permissions = self._ctx.get("permissions") if "write" in self.isolation.grants else None
        writes = permissions is not None and permissions.mode(session) != "read-only"
        if self._is_closed:
            raise ProcessEnded(f"the isolated plugin {self.isolation.package} has been unloaded")
        old, starting = self._connections.get(writes, (None, None))
        leaving = None
        if old and starting and old.is_up and starting.done() and old.is_outdated(afresh):
            self._retiring[old] = asyncio.create_task(self._retire(old))
            # An idle process exits before the next starts, since it may save state or hold a lock.
            leaving = None if old.is_busy else self._retiring[old]
        if old is None or not old.is_up or old in self._retiring:
            connection = Connection(self._ctx, self.isolation, session, self._hear)
            self._connections[writes] = (
                connection,
                asyncio.create_task(self._start(connection, leaving)),
            )
        connection, starting = self._connections[writes]
        # Shielded, since other calls may be waiting for the same start.
        if failure := await asyncio.shield(starting):
            raise failure
        return connection

    async def ask(
        self, what: str, seconds: float | None, session: Session | None = None, **details: Any
    ) -> Any:
        connection = await self.started(session, afresh=what == "command")
        with self._explained():
            return await connection.ask(
                what, seconds, session=self.sessions.id_of(session), **details
            )

    async def stream(self, what: str, seconds: float, **details: Any) -> AsyncGenerator[Any]:
        connection = await self.started()
        with self._explained():
            async with aclosing(connection.replies(what, seconds, **details)) as replies:
                async for reply in replies:
                    if "item" not in reply:
                        return
                    yield reply["item"]

    async def close(self) -> None:
        self._is_closed, failures = True, []
        if self.is_running:
            await self.follow_grants()
        for connection, retiring in list(self._retiring.items()):
            if connection.is_busy:
                connection.stop("has been unloaded")
            await retiring
        for connection, starting in self._connections.values():
            try:
                if connection.is_up and starting.done():
                    with self._explained():
                        failures += await connection.ask("unload", UNLOAD_SECONDS)
            finally:
                connection.stop("has been unloaded")
                await connection.ended()
                await starting
        if failures:
            raise DshError(str(failures[0]).partition("failed to clean up: ")[2][:1000])

    async def _retire(self, connection: Connection) -> None:
        """Let a process finish its calls, then unload and end it."""
        try:
            while connection.is_busy:
                await asyncio.sleep(_RETIRE_SECONDS)
            with suppress(ProcessEnded, PluginRaised):
                await connection.ask("unload", UNLOAD_SECONDS)
        finally:
            connection.stop("was started again")
            await connection.ended()
            del self._retiring[connection]

    async def _start(
        self, connection: Connection, after: asyncio.Task[None] | None
    ) -> DshError | None:
        if after:
            await asyncio.wait([after])
        try:
            with self._explained(is_start=True):
                await self._mount(connection)
        except DshError as error:
            connection.stop("could not be mounted")
            await connection.ended()
            return error
        return None

    @contextmanager
    def _explained(self, is_start: bool = False) -> Iterator[None]:
        """Re-raise a plugin's error as a DshError that names any grant that the plugin lacked."""
        try:
            yield
        except PluginRaised as raised:
            error = self._error(raised.args[0])
            if denial := self._take_denials(failed=True):
                if is_start:
                    raise DshError(f"{error.message}; {denial.message}", denial.hint) from None
                self._denials.tell(denial)
                error.message += f" ({denial.message}; {denial.hint})"
            raise error from None
        finally:
            # A start reports no denial: libraries try the network or a file on import, and do
            # without.
            if (denial := self._take_denials(failed=False)) and not is_start:
                self._denials.tell(denial)

    def _take_denials(self, failed: bool) -> DshError | None:
        for connection, _ in self._connections.values():
            enclosure = connection.process.enclosure
            for host in enclosure.take_denied_hosts() if enclosure else ():
                self._denials.note(f"network={host}")
        return self._denials.take(failed)

    def _error(self, data: Message) -> DshError:
        message, hint, code = (str(data.get(x) or "") for x in ("message", "hint", "code"))
        if self.isolation.verbose:
            show(redact(str(data.get("trace"))), end="")
        if isinstance(missing := data.get("missing"), list):
            message = message.removeprefix("invalid config: ")
            return ConfigError(message, tuple(map(str, missing[:100])))
        if code:
            return ToolError(message, code[:64])
        if "hint" not in data:  # the message was not written for users
            message += f", in the isolated plugin {self.isolation.package}"
        return DshError(message, hint or None)

    def _hear(self, connection: Connection, message: Message) -> None:
        match message:
            case {"registrations": list(entries)}:
                if connection not in self._retiring:
                    self._registered(entries)
            case {"schema": dict() | None as schema} if self.on_schema:
                self.on_schema(schema)
            case {"denied": str(grant)}:
                self._denials.note(grant[:4096])
            case {"secret": [str(name), str(value)]}:
                self._secrets += 1
                if self._secrets <= MAX_SECRETS:
                    hide_secret(name[:100], value[:10_000])
            case {"question": int(number)}:
                try:
                    connection.tell(answer=number, value=self.sessions.answer(message))
                except DshError as error:
                    connection.tell(answer=number, error=[error.message, error.hint])
            case _:
                raise ValueError("it is no message")
