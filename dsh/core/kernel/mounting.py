"""Mount plugins in the order that `inject` and `wants` ask for, and unload them in reverse.

Only mounting a plugin shows which services it provides. So a plugin that wants a service may mount
before its provider, if that provider itself wants an absent service. Giving the provider's row the
service's name as its id prevents this.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from typing import Any, Generic, TypeVar

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.config import build_config
from dsh.core.kernel.config_keys import ConfigError
from dsh.core.kernel.events import reraise_interrupt, resolved
from dsh.core.kernel.scope import Scope
from dsh.core.kernel.sides import Side
from dsh.core.kernel.specs import check_listener
from dsh.core.kernel.state import Entry, Shared, Surroundings
from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.secrets import in_config
from dsh.core.terminal import warn

S = TypeVar("S", bound=Scope)
OBSERVER_GRACE_SECONDS = 5


Failed = Callable[[Entry, BaseException], None]


class MissingService(DshError):
    """A plugin injects a service that never came."""


class Mount:
    """One plugin, waiting or mounted."""

    def __init__(
        self, kernel: Kernel[Any], entry: Entry, plugin: Any, parent: Mount | None
    ) -> None:
        if not callable(apply := getattr(plugin, "apply", None)):
            raise DshError("it has no apply(ctx) function, so it is not a plugin")
        if inspect.isgeneratorfunction(apply) or inspect.isasyncgenfunction(apply):
            raise DshError(
                'its apply yields, so would never run; clean up in ctx.on("dispose", fn)'
            )
        if isinstance(plugin, type) and "self" in inspect.signature(apply).parameters:
            raise DshError("it is a class: name an instance of it, or make apply a staticmethod")
        self.inject, self.wants = _names(plugin, "inject"), _names(plugin, "wants")
        self.kernel, self.entry, self.plugin = kernel, entry, plugin
        self.root: Mount = parent.root if parent else self
        self.ctx: Scope = kernel.new_scope(kernel, entry)
        self.uses: list[str] = []
        """The services that this plugin mounted after, and so must unload before."""

    def missing(self) -> list[str]:
        return [name for name in [*self.inject, *self.uses] if name not in self.kernel.services]

    def missing_wants(self) -> set[str]:
        return {name for name in self.wants if name not in self.kernel.services}

    def __await__(self) -> Generator[Any, None, Mount]:
        if self in self.kernel.waiting:
            yield from self.start().__await__()
        return self

    async def start(self) -> None:
        del self.kernel.waiting[self]
        if self.missing():
            raise self.kernel.explain_wait(self)
        self.kernel.mounted[self.ctx] = self
        self.uses = [name for name in [*self.inject, *self.wants] if name in self.kernel.services]
        try:
            builds_own = getattr(self.plugin, "builds_config", False) is True
            schema = None if builds_own else getattr(self.plugin, "Config", None)
            config = build_config(schema, self.entry.config)
            takes_config = len(inspect.signature(self.plugin.apply).parameters) > 1
            if not takes_config and not hasattr(self.plugin, "Config") and config:
                raise ConfigError(f"unknown key {next(iter(config))!r}: the plugin takes none")
            await resolved(self.plugin.apply(*((self.ctx, config) if takes_config else [self.ctx])))
        except BaseException:
            await self.dispose()
            raise

    async def dispose(self) -> None:
        """Unload this plugin, after the plugins that use its services."""
        kernel = self.kernel
        kernel.waiting.pop(self, None)
        if kernel.mounted.pop(self.ctx, None) is None:
            return
        for other in reversed(list(kernel.mounted.values())) if self.ctx._provided else ():
            if self.ctx._provided.intersection(other.uses):
                await other.dispose()
        kernel.progress("dispose", self.entry)
        for failure in await self.ctx._unload():
            kernel.report(failure)


def _names(plugin: object, attribute: str) -> Collection[str]:
    names = getattr(plugin, attribute, ())
    if not isinstance(names, (list, tuple, set, frozenset)):
        raise DshError(f'its `{attribute}` must be a list of service names, such as ["tools"]')
    return names


class Kernel(Shared, Generic[S]):
    def __init__(
        self,
        surroundings: Surroundings,
        new_scope: Callable[[Shared, Entry], S],
        row: str,
        side: Side = "",
    ) -> None:
        super().__init__(surroundings)
        self.new_scope = new_scope
        self.waiting: dict[Mount, None] = {}
        self.mounted: dict[Scope, Mount] = {}
        self.progress: Callable[[str, Entry], None] = lambda phase, entry: None
        self.report: Callable[[str], None] = warn
        self.ctx = new_scope(self, Entry(row, "dsh", object, {}, side=side))
        self._booting = False
        REDACTOR.sources[surroundings.home] = KeyStore(surroundings.home).secrets

    def rows(self) -> frozenset[str]:
        return frozenset(each.root.entry.id for each in self.mounted.values())

    async def mount(self, entries: Iterable[Entry], failed: Failed) -> None:
        """Mount the entries.

        `failed` is called for each failure, and may raise to stop the boot.
        """
        self._booting = True
        self.events.loop = asyncio.get_running_loop()
        try:
            for entry in entries:
                REDACTOR.learn(in_config(dict(entry.config)))
                self.yielding |= {entry.owner} if entry.yields else set()
                self.sides[entry.owner] = entry.side
                self.progress("import", entry)
                try:
                    self.waiting[Mount(self, entry, entry.load(), None)] = None
                except BaseException as error:
                    reraise_interrupt(error)
                    failed(entry, error)
            while ready := self._ready():
                for mount in ready:
                    await self._start(mount, failed)
            for mount, wait in [(mount, self.explain_wait(mount)) for mount in self.waiting]:
                await self._fail(mount, wait, failed)
            await self._check_listeners(failed)
        finally:
            self._booting = False

    def _ready(self) -> Iterable[Mount]:
        """Return the plugins to mount next.

        A plugin goes last if it yields its names to others, or wants a service that may still come.
        """

        def is_ready(mount: Mount) -> bool:
            return not (mount.missing() or mount.missing_wants() or mount.entry.yields)

        if any(map(is_ready, self.waiting)):
            return filter(is_ready, list(self.waiting))  # lazy: each may make a later one ready
        # Nothing says what a row will provide, but a service is usually named like its row.
        able = [mount for mount in self.waiting if not mount.missing()]
        rows = {mount.entry.id for mount in self.waiting}
        able.sort(key=lambda mount: (bool(mount.missing_wants() & rows), mount.entry.yields))
        return able[:1]

    async def _start(self, mount: Mount, failed: Failed) -> None:
        if mount in self.waiting:
            self.progress("apply", mount.entry)
            try:
                await mount.start()
            except BaseException as error:
                reraise_interrupt(error)
                await self._fail(mount, error, failed)

    async def _check_listeners(self, failed: Failed) -> None:
        """Check all listeners again, since some were added before their event was declared."""
        for event, listener in self.events.listeners():
            if isinstance(listener.context, Scope) and listener.context in self.mounted:
                try:
                    check_listener(event, listener.call, self.events.specs)
                except DshError as error:
                    await self._fail(self.mounted[listener.context], error, failed)

    async def _fail(self, mount: Mount, error: BaseException, failed: Failed) -> None:
        """Unload a failed row.

        Report each row that unloads with it too, since it may be a policy.
        """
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

    def add_child(self, parent: Scope, plugin: object, config: Mapping[str, Any]) -> Mount:
        entry = parent._entry._replace(load=lambda: plugin, config=config)
        REDACTOR.learn(in_config(dict(config)))
        child = Mount(self, entry, plugin, self.mounted.get(parent))
        parent.effect(lambda: child.dispose)
        self.waiting[child] = None
        if not self._booting:
            self.events.spawn(
                child, f"a child of {entry.owner} failed to mount", parent, observes=True
            )
        return child

    async def dispose(self) -> None:
        self.events.emit("before-dispose")
        await self.events.drain(OBSERVER_GRACE_SECONDS)
        while self.mounted:
            await next(reversed(self.mounted.values())).dispose()
        await self.ctx._unload()
