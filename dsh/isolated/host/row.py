"""The plugin that dsh mounts in the place of an isolated one."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dsh.core.context import Context
from dsh.core.credentials import Credentials
from dsh.core.errors import DshError
from dsh.core.grants import allows, values
from dsh.core.kernel.scope import Next
from dsh.core.redaction import redact
from dsh.core.secrets import config_values
from dsh.core.tools.calls import ToolCall
from dsh.isolated.host.child import Child, plugin_timeout
from dsh.isolated.host.connection import Connection
from dsh.isolated.host.process import backend_for
from dsh.isolated.host.records import Record, read_record, record_path, write_records
from dsh.isolated.host.registrations import Registrations, can_start_process
from dsh.isolated.setting import Isolation

# The rows that must be mounted before an isolated plugin's process can start.
REQUIRED_ROWS = ("permissions", "prompt", "sandbox", "tools")


class IsolatedRow:
    wants = ["commands", "credentials", "llm", "permissions", "prompt", "sandbox", "tools"]

    def __init__(self, row: str, target: str, isolation: Isolation) -> None:
        self._row, self._target, self._isolation = row, target, isolation
        self.records: dict[str, str] = {}
        """The text of each new record, by path.

        A trial's parent writes them if the trial passes.
        """
        self.mounts = True
        """False to import the plugin without mounting it."""
        self.describe: Callable[[Any], None] | None = None
        """An optional callback for the JSON Schema of the plugin's config."""

    async def apply(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx, self._config, isolation = ctx, config, self._isolation
        self._data = ctx.take_data(from_another=False)
        self._child = Child(ctx, isolation, self._mount, self._update, self._row)
        self._child.on_schema = self.describe
        self._registrations = Registrations(ctx, isolation, self._child)
        ctx.on("dispose", self._child.close)
        ctx.on("tools/execute", self._before_any_call)
        if self.describe is None and (cached := self._cached()):
            self._registrations.restore(cached)
        else:
            await self._child.started()

    def _update(self, registrations: list[Any]) -> None:
        self._registrations.update(registrations)

    async def _before_any_call(self, call: ToolCall, next: Next[Any]) -> Any:
        """Apply revoked grants before any tool runs: the process may work between its own calls."""
        if self._child.is_running:
            await self._child.follow_grants()
        return await next()

    def _cached(self) -> list[Any] | None:
        """Return the row's cached registrations, or None if its process must start now."""
        record = read_record(path) if (path := self._record_path()) else None
        if record is None:
            return None
        # A trial must find out whether the row starts in the sandbox that is now in use.
        if self._isolation.trial and record.backend != backend_for(self._ctx, self._isolation):
            return None
        return record.registrations

    def _record_path(self) -> Path | None:
        isolation = self._child.isolation
        return record_path(isolation, self._row, self._target, self._config, self._keys(isolation))

    def _keys(self, isolation: Isolation) -> dict[str, str]:
        store = self._ctx.get("credentials") or Credentials(self._ctx.home)
        found = {name: store.get(name) for name in values(isolation.grants, "key")}
        return {name: key for name, key in found.items() if key}

    def _check_config(self, now: Isolation) -> None:
        """Refuse to start if the config, filled in at boot, holds a key that has been revoked."""
        lost = [x for x in self._isolation.grants if not allows(now.grants, x)]
        texts = [value for _, value in config_values(self._config)]
        keys = self._keys(now._replace(grants=lost)).values()
        holds_key = any(key in text for key in keys for text in texts)
        if holds_key or ("all" in lost and redact(texts) != texts):
            message = f"the config of {now.package} holds a key that it is no longer granted"
            raise DshError(message, "run /reload, or start dsh again")

    async def _mount(self, connection: Connection) -> None:
        ctx, isolation = self._ctx, self._child.isolation
        self._check_config(isolation)
        path = self._record_path()  # before the import, so that an edit during it is noticed later
        enclosure = connection.process.enclosure
        startup = await connection.ask(
            "mount",
            plugin_timeout(),
            row=self._row,
            target=self._target,
            config=self._config,
            owner=ctx.owner,
            layer=ctx.layer,
            directory=str(ctx.directory),
            home=str(ctx.home),
            workspace=str(ctx.workspace),
            data=str(self._data),
            grants=isolation.grants,
            keys=self._keys(isolation),
            trial=isolation.trial,
            mounts=self.mounts,
            describes=self.describe is not None,
            path=isolation.path,
            edited=list(map(str, isolation.edited)),
            code=list(map(str, isolation.code)),
            temp=str(connection.process.temp),
            hidden=list(map(str, enclosure.secret_files if enclosure else ())),
        )
        if path and self.mounts and startup != "trial":
            self._save(path, startup == "lazy", connection.process.backend)

    def _save(self, path: Path, is_lazy: bool, backend: str) -> None:
        """Cache what the row has just registered, or note that it must start with every boot."""
        live, stored = self._registrations.current, read_record(path)
        # A row that has two results for one key depends on something else, so stop caching it.
        is_stable = stored is None or stored.registrations == live
        is_cached = is_lazy and is_stable and can_start_process(live) and redact(live) == live
        if (record := Record(live if is_cached else None, backend)) != stored:
            self.records[str(path)] = record.to_text()
            if not self._isolation.trial:
                write_records(self.records)
