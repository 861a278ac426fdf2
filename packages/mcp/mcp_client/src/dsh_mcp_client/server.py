"""A server, for as long as the plugin is mounted. A connection that ends is replaced."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from mcp import Client
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types import CallToolResult

from dsh import Context, DshError, ToolError, warn
from dsh_mcp_client.catalog import Catalog, catalog_of, tools_of
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.connection import Connection, Ended
from dsh_mcp_client.remote import SignInNeeded

MAX_RESTARTS, RESTART_WINDOW_SECONDS = 3, 300
T = TypeVar("T")


class Server:
    def __init__(self, ctx: Context, name: str, config: ServerConfig) -> None:
        self._ctx, self.name, self.config = ctx, name, config
        self.catalog = Catalog()
        self._connection = Connection(ctx, name, config)
        self.sign_in_needed: SignInNeeded | None = None
        """Set while the server has refused to list its tools."""
        self._refused_login: object = None
        self._is_starting, self._is_stopped = True, False
        self._was_called = False
        self._restarts: deque[float] = deque(maxlen=MAX_RESTARTS)
        self._replacing = asyncio.Lock()

    async def start(self) -> None:
        self.sign_in_needed = None
        try:
            self.catalog = await self._connection.started()
        except SignInNeeded as needed:
            self.sign_in_needed, self._refused_login = needed, self._login()
            raise
        self._is_starting = False

    async def stop(self) -> None:
        self._is_stopped = True
        await self._connection.stop()

    async def request(self, ask: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request, or raise ToolError.

        It is resent only if the server says that it never ran.
        """
        connection = await self._live_connection()
        try:
            try:
                return await connection.request(ask)
            except SessionNotFoundError:
                connection.end()
                connection = await self._live_connection()
                return await connection.request(ask)
        except Ended as ended:
            lost = f"the MCP server {self.name!r} went away, and the call's outcome is unknown"
            raise ToolError(f"{lost}: {ended}", "MCP_UNAVAILABLE") from None
        except SignInNeeded as needed:
            raise self._ask_to_sign_in(needed) from None
        except ToolError:  # from the second connection
            raise
        except Exception as error:
            raise ToolError(connection.endpoint.explain(error), "MCP_ERROR") from None

    async def call(self, tool: str, args: Mapping[str, Any]) -> CallToolResult:
        result = await self.request(lambda client: client.call_tool(tool, dict(args)))
        self._was_called = True
        return result

    async def catch_up(self) -> None:
        """Read the server's lists again, if they may have changed.

        A call is what usually changes them, and the newest SDK does not notify a client that began
        with the handshake. So after a call, the tools are read again unless the server promises to
        notify.
        """
        if self.sign_in_needed and self._login() != self._refused_login:
            with suppress(ToolError):  # the user has signed in, in another terminal
                await self._live_connection()
        connection = self._connection
        has_changes, may_have = (
            connection.has_changes,
            self._was_called and not self.catalog.tells_changes,
        )
        connection.has_changes = self._was_called = False
        if connection.has_ended or not (has_changes or may_have):
            return
        try:
            async with asyncio.timeout(self.config.start_timeout_seconds):
                if has_changes:
                    self.catalog = await self.request(catalog_of)
                else:
                    tools = await self.request(tools_of)
                    self.catalog = self.catalog._replace(tools=tools)
        except (ToolError, TimeoutError) as error:
            cause = str(error) or "it did not answer"
            warn(f"keeping the old lists of the MCP server {self.name!r}: {cause}")

    async def _live_connection(self) -> Connection:
        async with self._replacing:
            try:
                if self._connection.has_ended:
                    await self._reconnect()
                if self._is_starting:  # also after a call that was interrupted while it waited
                    await self.start()
            except SignInNeeded as needed:
                raise self._ask_to_sign_in(needed) from None
            except DshError as error:
                down = f"the MCP server {self.name!r} is down, so the call was not made"
                raise ToolError(f"{down}: {error}", "MCP_UNAVAILABLE") from None
            return self._connection

    def _login(self) -> object:
        with suppress(DshError):  # a damaged store is reported when a request needs it
            return self._connection.remote and self._connection.remote.stored_login()
        return None

    def _ask_to_sign_in(self, needed: SignInNeeded) -> ToolError:
        refused = f"the MCP server {self.name!r} refused the call: {needed}"
        warn(refused, needed.hint)
        return ToolError(f"{refused}. Ask the user to {needed.hint}", "MCP_SIGN_IN")

    async def _reconnect(self) -> None:
        cause = self._connection.explain()
        await self._connection.stop()
        if self._is_stopped:
            raise DshError(cause)
        if self.config.command:
            self._count_restart(cause)
            warn(f"starting the MCP server {self.name!r} again: {cause}")
        self._connection, self._is_starting = Connection(self._ctx, self.name, self.config), True

    def _count_restart(self, cause: str) -> None:
        now = time.monotonic()
        if len(self._restarts) == MAX_RESTARTS and now - self._restarts[0] < RESTART_WINDOW_SECONDS:
            minutes = RESTART_WINDOW_SECONDS // 60
            raise DshError(f"it has had {MAX_RESTARTS} restarts in {minutes} minutes; {cause}")
        self._restarts.append(now)
