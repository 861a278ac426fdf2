"""A server as dsh knows it: from its record until its first use, and from then on as it runs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from dsh import Context, DshError, warn
from dsh_mcp_client.record import LIFETIME_SECONDS, Catalog, Failure, Known, Record, Terms

if TYPE_CHECKING:
    from dsh_mcp_client.config import Config, ServerConfig
    from dsh_mcp_client.supervisor import Supervisor

_SLOW_SECONDS = 5
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 300, 24 * 3600


def terms_of(config: ServerConfig) -> Terms:
    keys = [*config.secrets, *config.keys, *filter(None, [config.api_key_env])]
    tools = config.allow, config.include_tools, config.exclude_tools
    return Terms(*tools, config.timeout_seconds, config.variables, keys, config.command)


class Server:
    def __init__(
        self, ctx: Context, name: str, record: Record, config: Callable[[], Config]
    ) -> None:
        self._ctx, self.name, self._record, self._config = ctx, name, record, config
        self._supervisor: Supervisor | None = None

    @property
    def known(self) -> Known:
        return self._record.servers[self.name]

    @property
    def catalog(self) -> Catalog:
        return (self._supervisor and self._supervisor.catalog) or self.known.catalog

    @property
    def supervisor(self) -> Supervisor:
        """What runs the server. It is made on first use, since the SDK is slow to import."""
        if self._supervisor is None:
            from dsh_mcp_client.supervisor import Supervisor

            config = self._config().servers[self.name]
            self._supervisor = Supervisor(self._ctx, self.name, config, self._note_start)
        return self._supervisor

    @property
    def is_running(self) -> bool:
        return self._supervisor is not None and self._supervisor.is_running

    def offers(self, tool: str) -> bool:
        terms = self.known.terms
        return (terms.included is None or tool in terms.included) and tool not in terms.excluded

    def allows(self, tool: str) -> bool:
        allow = self.known.terms.allow
        return allow if isinstance(allow, bool) else tool in allow

    async def boot(self) -> None:
        """Learn the server's lists: from the record if that still holds, or else by starting it."""
        if time.time() >= self.known.until or self._has_new_circumstances():
            await self._list()
        elif failure := self.known.failure:
            retry = f"; to try it again now: {self._ctx.command('mcp refresh')}"
            self._warn(failure.message, failure.hint + retry * (not failure.needs_sign_in))

    async def catch_up(self) -> None:
        # In another terminal, the user may have signed in, or given a key or a grant.
        if self.known.failure and self._has_new_circumstances():
            await self._list()
        elif self._supervisor:
            await self._supervisor.catch_up()

    async def stop(self) -> None:
        if self._supervisor:
            await self._supervisor.stop()

    async def _list(self) -> None:
        from dsh_mcp_client.remote import SignInNeeded

        supervisor, start = self.supervisor, time.monotonic()
        try:
            await supervisor.list()
        except DshError as error:  # one server that is down must not stop dsh
            hint = error.hint or f"check its entry under `servers` in {self._ctx.layer}"
            self._warn(error.message, hint)
            repeats = self.known.failure.repeats + 1 if self.known.failure else 0
            failure = Failure(error.message, hint, isinstance(error, SignInNeeded), repeats)
            # Following a hint changes the circumstances. Any other cause may be gone by the next
            # boot, which therefore tries again unless that is slow.
            pauses = error.hint or time.monotonic() - start > _SLOW_SECONDS
            pause = min(_FIRST_PAUSE_SECONDS * 4 ** min(repeats, 5), _LONGEST_PAUSE_SECONDS)
            self._remember(Known(self.known.terms, failure=failure), pause if pauses else 0)

    def _note_start(self, catalog: Catalog) -> None:
        self._remember(Known(self.known.terms, catalog), LIFETIME_SECONDS)

    def _remember(self, known: Known, seconds: float) -> None:
        config = self.supervisor.config
        if config.command and os.path.isabs(config.plugin_root or ""):
            seconds = 0  # added with -e, so its code may be another by the next boot
        circumstances = self._record.circumstances(self.name, known)
        known = known._replace(until=time.time() + seconds, circumstances=circumstances)
        self._record.servers[self.name] = known
        self._record.write()

    def _has_new_circumstances(self) -> bool:
        return self._record.circumstances(self.name, self.known) != self.known.circumstances

    def _warn(self, cause: str, hint: str) -> None:
        warn(f"going on without the MCP server {self.name!r}: {cause}", hint)
