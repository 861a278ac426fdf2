"""Mount plugins in the order that `inject` asks for, and unload them in reverse."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.config import ConfigError, build_config
from dsh.core.kernel.context import Context
from dsh.core.kernel.events import Events, reraise_interrupt, resolved
from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.secrets import in_config
from dsh.core.terminal import warn

OBSERVER_GRACE_SECONDS = 5


class Launch(NamedTuple):
    """The facts of this process that every context carries."""

    home: Path
    workspace: Path
    trusted_paths: tuple[Path, ...] = ()
    trial: bool = False


class Entry(NamedTuple):
    """A plugin to mount, and the words that name it in messages."""

    id: str
    owner: str
    load: Callable[[], object]
    config: Mapping[str, Any]
    layer: str = ""
    directory: Path | None = None


Failed = Callable[[Entry, BaseException], None]


class MissingService(DshError):
    """A plugin injects a service that never came."""


class Mount:
    """One plugin, waiting or mounted."""

    def __init__(self, kernel: Kernel, entry: Entry, plugin: Any, parent: Mount | None) -> None:
        if not callable(apply := getattr(plugin, "apply", None)):
            raise DshError("it has no apply(ctx) function, so it is not a plugin")
        if inspect.isgeneratorfunction(apply) or inspect.isasyncgenfunction(apply):
            raise DshError(
                'its apply yields, so would never run; clean up in ctx.on("dispose", fn)'
            )
        if isinstance(plugin, type) and "self" in inspect.signature(apply).parameters:
            raise DshError("it is a class: name an instance of it, or make apply a staticmethod")
        self.inject = getattr(plugin, "inject", ())
        if not isinstance(self.inject, (list, tuple, set, frozenset)):
            raise DshError('its `inject` must be a list of service names, such as ["tools"]')
        self.kernel, self.entry, self.plugin = kernel, entry, plugin
        self.root: Mount = parent.root if parent else self
        self.ctx = Context(kernel, entry)

    def missing(self) -> list[str]:
        return [name for name in self.inject if name not in self.kernel.services]

    def __await__(self) -> Generator[Any, None, Mount]:
        if self in self.kernel.waiting:
            yield from self.start().__await__()
        return self

    async def start(self) -> None:
        del self.kernel.waiting[self]
        if self.missing():
            raise self.kernel.explain_wait(self)
        self.kernel.mounted[self.ctx] = self
        try:
            config = build_config(getattr(self.plugin, "Config", None), self.entry.config)
            takes_config = len(inspect.signature(self.plugin.apply).parameters) > 1
            if not takes_config and not hasattr(self.plugin, "Config") and config:
                raise ConfigError(f"unknown key {next(iter(config))!r}: the plugin takes none")
            await resolved(self.plugin.apply(*((self.ctx, config) if takes_config else [self.ctx])))
        except BaseException:
            await self.dispose()
            raise

    async def dispose(self) -> None:
        """Unload this plugin, after those that inject a service of its."""
        kernel = self.kernel
        kernel.waiting.pop(self, None)
        if kernel.mounted.pop(self.ctx, None) is None:
            return
        for other in reversed(list(kernel.mounted.values())):
            if self.ctx._provided.intersection(other.inject):
                await other.dispose()
        kernel.progress("dispose", self.entry)
        for failure in await self.ctx._unload():
            kernel.report(failure)


class Kernel:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.trusted_paths = list(launch.trusted_paths)
        self.events = Events()
        self.services: dict[str, tuple[str, object]] = {}
        self.waiting: dict[Mount, None] = {}
        self.mounted: dict[Context, Mount] = {}
        self.progress: Callable[[str, Entry], None] = lambda phase, entry: None
        self.report: Callable[[str], None] = warn
        self.ctx = Context(self, Entry("dsh", "dsh", object, {}))
        self._booting = False
        REDACTOR.sources[launch.home] = KeyStore(launch.home).secrets

    async def mount(self, entries: Iterable[Entry], failed: Failed) -> None:
        """Mount what can be mounted. `failed` hears of the rest, and may raise to stop the boot."""
        self._booting = True
        self.events.loop = asyncio.get_running_loop()
        try:
            for entry in entries:
                REDACTOR.learn(in_config(dict(entry.config)))
                self.progress("import", entry)
                try:
                    self.waiting[Mount(self, entry, entry.load(), None)] = None
                except BaseException as error:
                    reraise_interrupt(error)
                    failed(entry, error)
            while await self._mount_ready(failed):
                pass
            for mount, wait in [(mount, self.explain_wait(mount)) for mount in self.waiting]:
                await self._fail(mount, wait, failed)
        finally:
            self._booting = False

    async def _mount_ready(self, failed: Failed) -> bool:
        tried = False
        for mount in list(self.waiting):
            if mount in self.waiting and not mount.missing():
                tried = True
                self.progress("apply", mount.entry)
                try:
                    await mount.start()
                except BaseException as error:
                    reraise_interrupt(error)
                    await self._fail(mount, error, failed)
        return tried

    async def _fail(self, mount: Mount, error: BaseException, failed: Failed) -> None:
        """Unload the whole row. Another that goes with it has failed too: it may be a policy."""
        others = [each for each in self.mounted.values() if each.root is not mount.root]
        await mount.root.dispose()
        lost = [each for each in others if each.ctx not in self.mounted and each.missing()]
        failed(mount.entry, error)
        for each in {each.root: each for each in lost}.values():
            await self._fail(each, self.explain_wait(each), failed)

    def explain_wait(self, mount: Mount) -> MissingService:
        name = mount.missing()[0]
        others = [
            f"{other.entry.owner} waits for {other.missing()[0]!r}"
            for other in self.waiting
            if other is not mount and other.missing() and name not in other.inject
        ]
        return MissingService(
            f"it injects the service {name!r}, which no mounted plugin provides"
            + did_you_mean(name, self.services)
            + "".join(f"; {other}" for other in others[:3])
        )

    def add_child(self, parent: Context, plugin: object, config: Mapping[str, Any]) -> Mount:
        entry = parent._entry._replace(load=lambda: plugin, config=config)
        REDACTOR.learn(in_config(dict(config)))
        child = Mount(self, entry, plugin, self.mounted.get(parent))
        parent.effect(lambda: child.dispose)
        self.waiting[child] = None
        if not self._booting:
            self.events.spawn(child, f"a child of {entry.owner} failed to mount", parent)
        return child

    async def dispose(self) -> None:
        await self.events.drain(OBSERVER_GRACE_SECONDS)
        while self.mounted:
            await next(reversed(self.mounted.values())).dispose()
        await self.ctx._unload()
