"""A plugin's scope: its services, its events, and the effects that end when it unloads."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar
from urllib.parse import quote

from dsh.core.errors import DshError
from dsh.core.kernel.events import PLUGIN_ERRORS, Listener, resolved
from dsh.core.kernel.sides import ProjectFacts
from dsh.core.kernel.specs import EventSpec, check_listener, check_signature
from dsh.core.kernel.state import AddedPlugin, Child, Entry, Shared, Surroundings

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
S = TypeVar("S", bound="Scope")
Disposer = Callable[[], object]

_SECONDS_TO_STOP = 1


class Next(Protocol[T_co]):
    """The rest of a waterfall. Arguments, if given, replace those that it would have received."""

    def __call__(self, *replaced: Any) -> Awaitable[T_co]: ...


class Scoped(Generic[S]):
    """A service that each plugin sees through its own scope."""

    def __init__(self, ctx: S) -> None:
        self.ctx = ctx

    def _for(self, ctx: S) -> Self:
        view = copy.copy(self)
        view.ctx = ctx
        return view


class Scope:
    def __init__(self, kernel: Shared, entry: Entry) -> None:
        self._kernel = kernel
        self._entry = entry
        self._undo: dict[object, Disposer] = {}
        self._provided: set[str] = set()
        self._unloaded = False
        self.owner = entry.owner
        self.layer = entry.layer
        self.grantee = entry.grantee
        self.home, self.workspace, _, self.trial, *_ = kernel.surroundings
        self.directory = entry.directory or self.workspace

    @property
    def row(self) -> str:
        return self._entry.id

    @property
    def of_project(self) -> bool:
        """Whether a project brought this plugin, rather than the user or dsh."""
        return self._entry.side == "project"

    def command(self, words: str) -> str:
        """Return `dsh WORDS` for a hint, with `--profile` or `--project` if this row needs it."""
        return self._profile.command(words)

    @property
    def _profile(self) -> Surroundings | ProjectFacts:
        surroundings = self._kernel.surroundings
        return surroundings.project if self.of_project else surroundings

    @cached_property
    def data(self) -> Path:
        """This row's directory in this profile, made on first use."""
        return self.take_data(from_another=True)

    def data_of(self, row: str) -> Path:
        """Return the `data` directory of any row, so that rows can share it."""
        path = self.data_root / quote(row, safe="").replace(".", "%2E")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def take_data(self, from_another: bool) -> Path:
        """Return this row's data directory, and record this plugin as its owner.

        Data outlives its row, and any plugin may choose any row id. Unless `from_another`, data
        that another plugin left is an error.
        """
        path = self.data_of(self._entry.id)
        note, owner = path.with_name(f"{path.name}.owner"), os.fsencode(self.owner)
        if not (note.exists() and note.read_bytes() == owner):
            if not from_another and any(path.iterdir()):
                message = f"{path} holds the data of another plugin, which had the same row id"
                raise DshError(message, "move that directory away, or delete it")
            if self.owner != "dsh":  # a package's command has the data of its row
                note.write_bytes(owner)
        return path

    @property
    def data_root(self) -> Path:
        """The parent of every row's `data`. No tool may write there."""
        return self._profile.data or self.home / "plugin-data"

    @property
    def bundles(self) -> Mapping[str, Sequence[Path]]:
        """Each added package whose bundle is in use, with the directories of its patch.yml."""
        return self._kernel.surroundings.bundles

    def added_plugins(self) -> Sequence[AddedPlugin]:
        """Return the plugins that the user or the project added."""
        return self._kernel.surroundings.added_plugins()

    @property
    def project_packages(self) -> frozenset[str]:
        """The packages in `bundles` that a project brought."""
        return self._kernel.surroundings.project.packages

    @property
    def rows(self) -> frozenset[str]:
        """The ids of the rows that are mounted now."""
        return self._kernel.rows()

    @property
    def disabled_packages(self) -> frozenset[str]:
        """The disabled packages.

        They still import, so a plugin that scans entry points must check.
        """
        return self._kernel.surroundings.disabled

    @property
    def trusted_paths(self) -> tuple[Path, ...]:
        return tuple(self._kernel.trusted_paths)

    def protect(self, path: Path) -> Disposer:
        """Keep tools from writing to `path`, since this plugin runs or obeys what is there."""
        paths, path = self._kernel.trusted_paths, self.directory / path

        def add() -> Disposer:
            paths.append(path)
            return lambda: paths.remove(path)

        return self.effect(add)

    def effect(self, setup: Callable[[], Disposer]) -> Disposer:
        """Run `setup` now. It returns an undo function, which runs when this plugin unloads.

        Returns a function that runs the undo early.
        """
        if self._unloaded:
            raise DshError(f"{self.owner} has been unloaded, and can register nothing more")
        undo, key = setup(), object()
        if not callable(undo):
            raise DshError(
                "the function given to ctx.effect must return the function that undoes it",
                'for a clean-up alone, use ctx.on("dispose", fn)',
            )
        self._undo[key] = undo
        return lambda: self._undo.pop(key)() if key in self._undo else None

    def listen(self, event: str, listener: Callable[..., object]) -> Disposer:
        if not callable(listener):
            raise DshError(f"a listener for {event} must be a function")
        if event == "dispose":
            check_signature(listener, "a listener for dispose")
            return self.effect(lambda: listener)
        events = self._kernel.events
        check_listener(event, listener, events.specs)
        return self.effect(lambda: events.add(event, Listener(self.owner, listener, self)))

    def declare(self, *specs: EventSpec) -> None:
        """Name the events that this plugin sends, so that their listeners are checked.

        Declaring `a/b` also makes it an error to listen to an undeclared `a/c`.
        """
        declared = self._kernel.events.specs
        for spec in specs:
            if declared.setdefault(spec.name, spec) != spec:
                raise DshError(f"the event {spec.name!r} is declared already, in another form")

    def spawn(self, work: Awaitable[object]) -> Disposer:
        """Run a coroutine in the background until this plugin unloads.

        Returns a cancel function.
        """
        if self._unloaded:
            raise DshError(f"{self.owner} has been unloaded, and can start nothing more")
        if not inspect.isawaitable(work):
            raise DshError("ctx.spawn takes a coroutine", "call the function: ctx.spawn(work())")
        return self._kernel.events.spawn(work, f"a task of {self.owner} failed", self)

    def emit(self, event: str, *args: Any) -> None:
        """Call every listener. A failure is reported, and does not stop the other listeners."""
        self._kernel.events.emit(event, *args)

    async def waterfall(self, event: str, *args: Any, last: Callable[..., Any]) -> Any:
        """Call `last(*args)` through the listeners, the first one added outermost."""
        return await self._kernel.events.waterfall(event, *args, last=last)

    def provide(self, name: str, service: object) -> Disposer:
        """Offer a service to the plugins that `inject` its name."""
        withdraw = self.claim(self._kernel.services, "service", name, service)
        # It may have yielded the name to another plugin.
        if self._kernel.services[name][1] is service:
            self._provided.add(name)

        def undo() -> None:
            withdraw()
            self._provided.discard(name)

        return self.effect(lambda: undo)

    def get(self, name: str) -> Any:
        """Return the service of this name, or None."""
        _, service = self._kernel.services.get(name, (None, None))
        return service._for(self) if isinstance(service, Scoped) else service

    def require(self, name: str) -> Any:
        if (service := self.get(name)) is None:
            hint = f'add `inject = ["{name}"]` to the plugin'
            raise DshError(f"the service {name!r} is not mounted", hint)
        return service

    def claim(self, table: dict[str, tuple[str, T]], kind: str, name: str, value: T) -> Disposer:
        """Put `(owner, value)` in `table` as an effect. A taken name is an error naming both."""
        if name in table:
            holder, kernel = table[name][0], self._kernel
            if self._entry.yields or holder in kernel.yielding:
                loses = self._entry.yields
                loser, winner = (self.owner, holder) if loses else (holder, self.owner)
                kernel.left_out.append(f"the {kind} {name!r} of {loser} gives way to {winner}")
            elif {self._entry.side, kernel.sides.get(holder)} == {"user", "project"}:
                loses = not self.of_project
                kernel.clashes.append(f"the {kind} {name!r}")
            else:
                raise DshError(f"the {kind} {name!r} is taken by {holder}; {self.owner} wants it")
            if loses:
                return lambda: None

        def add() -> Disposer:
            table[name] = mine = (self.owner, value)
            return lambda: table.pop(name) if table.get(name) is mine else None

        return self.effect(add)

    def plugin(self, child: object, config: Mapping[str, Any] | None = None) -> Child:
        """Mount `child` as part of this plugin. Await the result to have it mounted at once."""
        return self._kernel.add_child(self, child, config or {})

    def explain(self, error: BaseException) -> str:
        """Describe an exception, with the package that raised it. `--verbose` shows its trace."""
        return self._kernel.surroundings.explain(error)

    async def _unload(self) -> list[str]:
        """Undo every effect, the newest first, going on after a failure. Returns the failures."""
        self._unloaded = True
        failures = []
        # Stop tasks before their resources close.
        await self._kernel.events.stop(self, _SECONDS_TO_STOP)
        while self._undo:
            try:
                await resolved(self._undo.popitem()[1]())
            except PLUGIN_ERRORS as error:
                failures.append(f"{self.owner} failed to clean up: {self.explain(error)}")
        # Listeners may have started more tasks.
        await self._kernel.events.stop(self, _SECONDS_TO_STOP)
        return failures
