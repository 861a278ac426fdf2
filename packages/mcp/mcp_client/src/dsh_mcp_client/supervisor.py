"""Run a server, for as long as the plugin is mounted. A connection that ends is replaced."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

from mcp import Client
from mcp.shared.exceptions import SessionNotFoundError

from dsh import Context, DshError, ToolError, warn
from dsh_mcp_client.catalog import as_json, catalog_of, tools_of
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.connection import Connection, Ended
from dsh_mcp_client.output import EXCHANGE, MAX_RESULT_LENGTH, Content
from dsh_mcp_client.plugin_servers import runs_as_written
from dsh_mcp_client.record import Catalog
from dsh_mcp_client.remote import SignInNeeded
from dsh_mcp_client.results import prompt_text, read_content, resource_page

MAX_RESTARTS, RESTART_WINDOW_SECONDS = 3, 300
# Many servers report an error as an ordinary result. A longer one is rather a file or a page.
_MAX_ERROR_LENGTH = 1000
_MAX_WARNINGS = 20
T = TypeVar("T")


def _reporter() -> Any:
    """Return the SDK's callback for a call's progress, if another client waits for the call."""
    if (exchange := EXCHANGE.get()) is None:
        return None

    async def report(progress: float, total: float | None, message: str | None) -> None:
        given = {"progress": progress, "total": total, "message": message}
        exchange.report({key: each for key, each in given.items() if each is not None})

    return report


def _kept(result: Any, content: Content) -> Content:
    """Keep a result for the client that waits for it, unless the gates will see only a part."""
    if (exchange := EXCHANGE.get()) and len(content.text) <= MAX_RESULT_LENGTH:
        exchange.answer = as_json(result)
        exchange.text = content.text or "(an image)" * bool(content.images)
    return content


class Supervisor:
    def __init__(
        self, ctx: Context, name: str, config: ServerConfig, started: Callable[[Catalog], None]
    ) -> None:
        self._ctx, self.name, self.config, self._started = ctx, name, config, started
        self.catalog: Catalog | None = None
        """Its current lists, once it has started."""
        self._connection: Connection | None = None
        self._is_starting = self._is_stopped = self._was_called = False
        self._is_resting = False
        """Whether dsh ended the connection with no fault of the server's."""
        self._restarts: deque[float] = deque(maxlen=MAX_RESTARTS)
        self._replacing = asyncio.Lock()
        self._warned: set[str] = set()
        # Or Python prints the SDK's tracebacks, and any of the server's text in them.
        self._silence = logging.NullHandler()
        for logger in ("mcp", "client"):
            logging.getLogger(logger).addHandler(self._silence)

    @property
    def is_running(self) -> bool:
        return self._connection is not None and not self._connection.has_ended

    async def list(self) -> None:
        """Start the server to learn its lists, or raise DshError."""
        self._is_resting = True  # if an earlier start failed, that has been reported
        is_confined = self.config.command and not runs_as_written(self._ctx)
        record = is_confined and getattr(self._ctx.get("checkpoints"), "recording", None)
        async with record(None, "the start of the MCP servers") if record else nullcontext():
            connection = await self._live_connection()
            self._tell(connection.denials("", has_failed=False))
            if is_confined:  # its sandbox is to be that of the session that first calls it
                self._is_resting = True
                await connection.stop()

    async def stop(self) -> None:
        self._is_stopped = True
        if self._connection:
            await self._connection.stop()
        for logger in ("mcp", "client"):
            logging.getLogger(logger).removeHandler(self._silence)

    async def call(self, tool: str, args: Mapping[str, Any]) -> Content:
        async def ask(client: Client) -> Content:
            if self.catalog and all(each.name != tool for each in self.catalog.tools):
                raise ToolError(f"the MCP server {self.name!r} no longer has this tool")
            result = await client.call_tool(tool, dict(args), progress_callback=_reporter())
            self._was_called = True
            content = _kept(result, read_content(result.content, result.structured_content))
            if result.is_error:
                raise ToolError(content.text or "the tool failed and gave no reason")
            return content

        return self._with_denials(await self._request(ask))

    async def read_resource(self, uri: str) -> Content:
        result = await self._request(lambda client: client.read_resource(uri))
        return self._with_denials(_kept(result, read_content(result.contents)))

    async def list_resources(self, cursor: str | None) -> str:
        return await self._request(lambda client: resource_page(client, cursor))

    async def prompt(self, name: str, arguments: dict[str, str]) -> str:
        result = await self._request(lambda client: client.get_prompt(name, arguments))
        return prompt_text(result.messages)

    async def forward(self, ask: Callable[[Client], Awaitable[Any]]) -> dict[str, Any]:
        """Make another client's request, and return the result as it was sent."""
        return as_json(await self._request(ask))

    async def catch_up(self) -> None:
        """Read the server's lists again, if they may have changed.

        A call is what usually changes them, and the newest SDK does not notify a client that began
        with the handshake. So after a call, the tools are read again unless the server promises to
        notify.
        """
        connection, catalog = self._connection, self.catalog
        if connection is None or catalog is None or connection.has_ended:
            return
        if connection.has_other_grants():  # it may be at work between its calls
            return await self._end_if_lapsed(connection)
        has_changes, may_have = connection.has_changes, self._was_called
        connection.has_changes = self._was_called = False
        try:
            async with asyncio.timeout(self.config.start_timeout_seconds):
                if has_changes:
                    self.catalog = await self._send(connection, catalog_of)
                elif may_have and not catalog.tells_changes:
                    self.catalog = catalog._replace(tools=await self._send(connection, tools_of))
        except (ToolError, TimeoutError, SessionNotFoundError) as error:
            cause = str(error) or "it did not answer"
            warn(f"keeping the old lists of the MCP server {self.name!r}: {cause}")

    async def _request(self, ask: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request, or raise ToolError.

        It is resent only if the server says that it never ran.
        """
        connection = await self._connection_for_a_call()
        try:
            try:
                return await self._send(connection, ask)
            except SessionNotFoundError:
                connection.end()
                return await self._send(await self._connection_for_a_call(), ask)
        except SessionNotFoundError as error:
            raise ToolError(connection.endpoint.explain(error), "MCP_ERROR") from None
        except ToolError as error:
            note = self._tell(connection.denials(error.message, has_failed=True))
            raise ToolError(error.message + note, error.code) from None

    async def _send(self, connection: Connection, ask: Callable[[Client], Awaitable[T]]) -> T:
        try:
            return await connection.request(ask)
        except Ended as ended:
            lost = f"the MCP server {self.name!r} went away, and the call's outcome is unknown"
            raise ToolError(f"{lost}: {ended}", "MCP_UNAVAILABLE") from None
        except SignInNeeded as needed:
            raise self._ask_to_sign_in(needed) from None
        except (ToolError, SessionNotFoundError):
            raise
        except Exception as error:
            raise ToolError(connection.endpoint.explain(error), "MCP_ERROR") from None

    async def _connection_for_a_call(self) -> Connection:
        try:
            return await self._live_connection()
        except SignInNeeded as needed:
            raise self._ask_to_sign_in(needed) from None
        except DshError as error:
            down = f"the MCP server {self.name!r} is down, so the call was not made: {error}"
            if error.hint:
                warn(down, error.hint)
            raise ToolError(
                down + f" ({error.hint})" * bool(error.hint), "MCP_UNAVAILABLE"
            ) from None

    async def _live_connection(self) -> Connection:
        async with self._replacing:
            connection = self._connection
            if connection and not connection.has_ended:
                await self._end_if_lapsed(connection)
            if connection is None or connection.has_ended:
                connection = await self._connect()
            if self._is_starting:  # also after a call that was interrupted while it waited
                self.catalog = await connection.started()
                self._is_starting = False
                self._started(self.catalog)
            return connection

    async def _end_if_lapsed(self, connection: Connection) -> None:
        if reason := connection.lapse():
            warn(f"the MCP server {self.name!r} starts anew for its next call: {reason}")
            self._is_resting = True
            await connection.stop()

    async def _connect(self) -> Connection:
        cause = "it has stopped"
        if old := self._connection:
            # New grants may well mend what ended it.
            lapse = None if self._is_resting else old.lapse()
            cause = lapse or old.explain()
            await old.stop()
            if self.config.command and not (self._is_resting or self._is_stopped):
                if not lapse:
                    self._count_restart(cause)
                warn(f"starting the MCP server {self.name!r} again: {cause}")
        if self._is_stopped:
            raise DshError(cause)
        self._is_starting, self._is_resting = True, False
        self._connection = Connection(self._ctx, self.name, self.config)
        return self._connection

    def _count_restart(self, cause: str) -> None:
        now = time.monotonic()
        if len(self._restarts) == MAX_RESTARTS and now - self._restarts[0] < RESTART_WINDOW_SECONDS:
            minutes = RESTART_WINDOW_SECONDS // 60
            raise DshError(f"it has had {MAX_RESTARTS} restarts in {minutes} minutes; {cause}")
        self._restarts.append(now)

    def _ask_to_sign_in(self, needed: SignInNeeded) -> ToolError:
        refused = f"the MCP server {self.name!r} refused the call: {needed}"
        warn(refused, needed.hint)
        return ToolError(f"{refused}. Ask the user to {needed.hint}", "MCP_SIGN_IN")

    def _with_denials(self, content: Content) -> Content:
        answer = content.text if len(content.text) <= _MAX_ERROR_LENGTH else ""
        denials = self._connection.denials(answer, has_failed=False) if self._connection else []
        return content._replace(text=content.text + self._tell(denials))

    def _tell(self, denials: Sequence[DshError]) -> str:
        """Warn the user once, since the model may not pass it on. Returns the model's note."""
        for each in denials:
            if each.message not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.add(each.message)
                warn(each.message, each.hint)
        return "".join(f"\n[dsh: {each.message}; {each.hint}]" for each in denials)
