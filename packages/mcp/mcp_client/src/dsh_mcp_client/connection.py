"""A connection to a server: one run of its process, or one HTTP session."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

import anyio
from mcp import Client, MCPError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import Implementation, ListRootsResult, Root
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from dsh import Context, DshError, __version__, redact, without_passwords
from dsh_mcp_client.catalog import catalog_of
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.local.confined import Confined
from dsh_mcp_client.local.unconfined import Unconfined
from dsh_mcp_client.plugin_servers import PluginServer, runs_as_written
from dsh_mcp_client.record import Catalog
from dsh_mcp_client.remote import Remote

STDERR_BYTES_READ = 2**16
STDERR_LINES_SHOWN = 5
# A server does not say when it has taken in its roots, and refuses every path until then.
SECONDS_FOR_ROOTS = 0.25
T = TypeVar("T")


class Ended(Exception):
    """The connection ended while a request was under way."""


class Connection:
    """Runs in a task of its own, since the task that enters an SDK scope must also leave it."""

    def __init__(self, ctx: Context, name: str, config: ServerConfig) -> None:
        self._ctx, self._config = ctx, config
        self._grants = {*ctx.grantee.grants()} if ctx.grantee else set()
        self.remote = Remote(ctx, name, config) if config.url else None
        self.confined = None if config.url or runs_as_written(ctx) else Confined(ctx, config)
        self.endpoint = self.remote or self.confined or Unconfined(ctx, config)
        self.has_changes = False
        """Whether the server has said that a list has changed."""
        self._has_asked_for_roots = False
        self._client: Client | None = None
        # Servers chatter on stderr. It is kept off the terminal, and quoted when one fails.
        self._stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115  (closed by `stop`)
        self._fault: Exception | None = None
        self._scope = anyio.CancelScope()
        self._catalog: asyncio.Future[Catalog] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._serve())

    @property
    def has_ended(self) -> bool:
        is_cut_off = self._catalog.done() and self.endpoint.has_hung_up
        return is_cut_off or self._scope.cancel_called or self._task.done()

    async def started(self) -> Catalog:
        """Wait for the server to start, or stop it and raise DshError."""
        seconds = self._config.start_timeout_seconds
        await self._until(self._catalog, seconds)
        if self._catalog.done():
            return self._catalog.result()
        if not self._task.done():
            self._fault = DshError(
                f"it gave no list of tools in {seconds:g} s",
                "if it is only slow, raise its startTimeoutSeconds",
            )
            self._scope.cancel()
        if self.remote and (needed := self.remote.sign_in_needed(self._fault)):
            raise needed
        if denials := self.denials("", has_failed=True):
            causes = "; ".join([*(each.message for each in denials), self.explain()])
            raise DshError(causes, "; ".join(dict.fromkeys(str(each.hint) for each in denials)))
        hint = self._fault.hint if isinstance(self._fault, DshError) else None
        raise DshError(self.explain(), hint)

    def denials(self, answer: str, has_failed: bool) -> list[DshError]:
        return self.confined.denials(answer, has_failed) if self.confined else []

    def has_other_grants(self) -> bool:
        """Whether its process was started with other grants than its plugin has now."""
        grantee = self._ctx.grantee
        return bool(grantee and not self.remote and {*grantee.grants()} != self._grants)

    def lapse(self) -> str | None:
        """Return why the server must be started anew before it takes a request, or None."""
        reason = self.confined.lapse() if self.confined else None
        return reason or ("its grants have changed" if self.has_other_grants() else None)

    async def request(self, ask: Callable[[Client], Awaitable[T]]) -> T:
        if self._client is None:
            raise Ended(self.explain())
        request = asyncio.ensure_future(ask(self._client))
        try:
            await self._until(request, None)
            if not request.done():
                raise Ended(self.explain())
        finally:
            request.cancel()
        if isinstance(error := request.exception(), ConnectionClosedError):
            raise Ended(self.explain(error))
        if self.remote and (needed := self.remote.sign_in_needed(error)):
            raise needed
        return request.result()

    def end(self) -> None:
        """Start closing.

        The SDK closes a process's input, then kills its group, with bounded waits.
        """
        self._scope.cancel()

    async def stop(self) -> None:
        self.end()
        await asyncio.wait([self._task])
        self._stderr.close()

    def explain(self, error: Exception | None = None) -> str:
        error = error or self._fault
        text = self.endpoint.explain(error) if error else "it has stopped"
        if self._stderr.closed:
            return text
        log = self._stderr.fileno()
        start = max(0, os.fstat(log).st_size - STDERR_BYTES_READ)
        said = redact(os.pread(log, STDERR_BYTES_READ, start).decode(errors="replace"))
        last = " | ".join(said.strip().splitlines()[-STDERR_LINES_SHOWN:])[-1000:]
        return f"{text}; its last output: {without_passwords(last)}" if last else text

    async def _serve(self) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    client = self._client = await self._connect(stack)
                    await self._subscribe(client, stack)
                    catalog = await catalog_of(client)
                    if self._has_asked_for_roots:
                        await anyio.sleep(SECONDS_FOR_ROOTS)
                    self._catalog.set_result(catalog)
                    await anyio.sleep_forever()
        except Exception as error:
            self._fault = error
        finally:
            self._client = None

    async def _connect(self, stack: AsyncExitStack) -> Client:
        """Connect with the handshake, and only then fall back to `server/discover`.

        The protocol suggests the reverse, but an unknown method kills a server on an old SDK, even
        a shared HTTP server.
        """
        try:
            return await stack.enter_async_context(self._new_client("legacy"))
        except* MCPError as refusals:
            if refusals.subgroup(ConnectionClosedError):
                raise
        mode = "legacy" if self.remote and self.remote.fall_back_to_sse() else "auto"
        return await stack.enter_async_context(self._new_client(mode))

    def _new_client(self, mode: str) -> Client:
        config = self._config
        plugin = self.confined and PluginServer(self._ctx, config, config.plugin_root or ".")
        return Client(
            self.endpoint.open(self._stderr),
            mode=mode,
            cache=None,
            client_info=Implementation(name="dsh", version=__version__),
            message_handler=self._hear,
            list_roots_callback=self._roots if plugin and plugin.is_about_the_workspace else None,
            # Skip validation: the tool has already had its effect, and the model can judge the
            # result.
            validate_tool_results=False,
        )

    async def _roots(self, context: object) -> ListRootsResult:
        workspace, self._has_asked_for_roots = self._ctx.workspace, True
        return ListRootsResult(
            roots=[Root.model_validate({"uri": workspace.as_uri(), "name": workspace.name})]
        )

    async def _hear(self, message: object) -> None:
        self.has_changes |= getattr(message, "method", "").endswith("/list_changed")

    async def _subscribe(self, client: Client, stack: AsyncExitStack) -> None:
        """Subscribe to list changes, which a server with no handshake sends only on request."""
        able = client.server_capabilities
        lists = (able.tools, able.prompts, able.resources)
        is_modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        if is_modern and any(each and each.list_changed for each in lists):
            changes = client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            )
            with suppress(MCPError, SubscriptionLost):
                await stack.enter_async_context(changes)

    async def _until(self, outcome: asyncio.Future[Any], seconds: float | None) -> None:
        either = [outcome, self._task]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
