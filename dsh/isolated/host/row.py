"""The plugin that dsh mounts in the place of an isolated one."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from dsh.core.context import Context
from dsh.core.credentials import Credentials
from dsh.core.errors import DshError
from dsh.core.kernel.scope import Next
from dsh.core.redaction import redact
from dsh.core.secrets import config_values
from dsh.core.tools.calls import ToolCall
from dsh.isolated.grants import allows, values
from dsh.isolated.host.basis import Basis, basis_of
from dsh.isolated.host.child import Child, patience
from dsh.isolated.host.link import Link
from dsh.isolated.host.offers import Offers
from dsh.isolated.host.process import backend_for, passed_variables
from dsh.isolated.host.records import (
    Record,
    digest,
    key_of,
    read_record,
    state_of,
    text_of,
    write_records,
)
from dsh.isolated.setting import Isolation

# What must be mounted before any isolated plugin's process can start.
GROUNDWORK = ("permissions", "prompt", "sandbox", "tools")


class IsolatedRow:
    wants = ["commands", "credentials", "llm", "permissions", "prompt", "sandbox", "tools"]

    def __init__(self, row: str, target: str, isolation: Isolation) -> None:
        self._row, self._target, self._isolation = row, target, isolation
        self.records: dict[str, str] = {}
        """What it has recorded, by path. A trial's are written by its parent, if it passes."""
        self.mounts = True
        """If not, the plugin is only imported."""
        self.describe: Callable[[Any], None] | None = None
        """If set, it is given the JSON Schema of the plugin's config."""

    async def apply(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx, self._config, isolation = ctx, config, self._isolation
        self._data = ctx.take_data(from_another=False)
        self._child = Child(ctx, isolation, self._mount, lambda x: self._offers.take(x), self._row)
        self._child.described = self.describe
        self._offers = Offers(ctx, isolation, self._child)
        ctx.on("dispose", self._child.close)
        ctx.on("tools/execute", self._before_any_call)
        key = self._key()
        record = read_record(isolation.records, key) if isolation.records and key else None
        if record and self.describe is None and self._holds(record):
            self._offers.take(record.offer, is_new=False)
        else:
            await self._child.started()

    async def _before_any_call(self, call: ToolCall, next: Next[Any]) -> Any:
        """Its process may be at work between its own calls too."""
        if self._child.is_running:
            await self._child.follow_grants()
        return await next()

    def _holds(self, record: Record) -> bool:
        if self._isolation.trial and record.backend != backend_for(self._ctx, self._isolation):
            return False
        if record.data and state_of([self._data]) not in record.data:
            return False
        return record.state == self._state(record.basis)

    def _state(self, basis: Basis) -> str:
        return digest(basis.state(self._ctx.workspace, passed_variables(self._child.isolation)))

    def _key(self) -> str | None:
        isolation = self._child.isolation
        return key_of(isolation, self._row, self._target, self._config, self._keys(isolation))

    def _keys(self, isolation: Isolation) -> dict[str, str]:
        store = self._ctx.get("credentials") or Credentials(self._ctx.home)
        found = {name: store.get(name) for name in values(isolation.grants, "key")}
        return {name: key for name, key in found.items() if key}

    def _check_config(self, now: Isolation) -> None:
        """Its config was filled in at the boot, perhaps with a key that it has lost since."""
        lost = [x for x in self._isolation.grants if not allows(now.grants, x)]
        texts = [value for _, value in config_values(self._config)]
        keys = self._keys(now._replace(grants=lost)).values()
        holds_key = any(key in text for key in keys for text in texts)
        if holds_key or ("all" in lost and redact(texts) != texts):
            message = f"the config of {now.package} holds a key that it is no longer granted"
            raise DshError(message, "run /reload, or start dsh again")

    async def _mount(self, link: Link) -> None:
        ctx, isolation = self._ctx, self._child.isolation
        self._check_config(isolation)
        key, before, start = self._key(), state_of([self._data]), time.time_ns()
        enclosure = link.process.enclosure
        inputs = await link.ask(
            "mount",
            patience(),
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
            linked=list(map(str, [*isolation.edited, *isolation.projects])),
            temp=str(link.process.temp),
            hidden=list(map(str, enclosure.secret_files if enclosure else ())),
        )
        offer = self._offers.current
        basis = basis_of(inputs, offer, isolation.trial)
        if key and self.mounts and basis and not basis.has_changed_since(start, ctx.workspace):
            states = [before, state_of([self._data])] if "data" in inputs["seen"] else []
            data = [each or "" for each in states]
            self._keep(key, Record(offer, link.process.backend, data, basis, self._state(basis)))

    def _keep(self, key: str, record: Record) -> None:
        directory = self._isolation.records
        if directory and record != read_record(directory, key) and (text := text_of(record)):
            self.records[str(directory / key)] = text
            write_records({} if self._isolation.trial else self.records)
