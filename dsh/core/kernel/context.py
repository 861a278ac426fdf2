"""What a plugin is handed: services, events, and effects that are undone when it unloads."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Self, TypeVar, overload

from dsh.core.errors import DshError, describe, did_you_mean
from dsh.core.kernel.events import PLUGIN_ERRORS, Listener, resolved

if TYPE_CHECKING:
    from pathlib import Path

    from dsh.core.agent.loop import Agents, RequestError, Retry
    from dsh.core.agent.prompt import Prompt
    from dsh.core.credentials import Credentials
    from dsh.core.kernel.mounting import Entry, Kernel, Mount
    from dsh.core.llm.chunks import Chunk
    from dsh.core.llm.routes import GenerateOptions, Llm
    from dsh.core.session.log import Event, Session
    from dsh.core.session.store import Sessions
    from dsh.core.tools.approval import Approval
    from dsh.core.tools.calls import Decision, ToolCall, ToolResult
    from dsh.core.tools.registry import Tools

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Disposer = Callable[[], object]

# The arguments that dsh's own events pass, so that a wrong listener fails when it is added.
_SIGNATURES = {
    "dispose": (),
    "session/event": ("session", "event"),
    "tools/pre-execute": ("call", "next"),
    "tools/execute": ("call", "next"),
    "tools/post-execute": ("call", "result", "next"),
    "llm/stream": ("options", "next"),
    "agent/request-error": ("error", "next"),
}
_SECONDS_TO_STOP = 1
_OWN_NAMESPACES = ("tools/", "session/", "llm/", "agent/")
_NEAR_MISS = r"(?i)(tools?[\W_]?)?(pre|post)[\W_]?execute|tools?[\W_]execute"
_LOGGED = r"(turn|step)/(start|end)|tool/(call|result)|user/message|assistant/(chunk|message)"


class Next(Protocol[T_co]):
    """The rest of a waterfall. Arguments, if given, replace those that it would have received."""

    def __call__(self, *replaced: Any) -> Awaitable[T_co]: ...


class CustomEvent(str):
    """The name of a plugin's own event. Type checkers take any listener for one."""


class Service:
    """Base of a service that takes registrations.

    Each plugin gets a shallow copy whose `ctx` is its own context, so what it registers is its
    effect. Keep shared state in containers, which the copies have in common.
    """

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    def _for(self, ctx: Context) -> Self:
        view = copy.copy(self)
        view.ctx = ctx
        return view


class _Typed(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, ctx: Context, owner: type) -> T:
        if ctx is None:
            return self
        service: T = ctx.get(self._name)
        if service is None:
            raise DshError(
                f"the service {self._name!r} is not mounted",
                f'add `inject = ["{self._name}"]` to the plugin',
            )
        return service


class Context:
    agents: _Typed[Agents] = _Typed()
    approval: _Typed[Approval] = _Typed()
    credentials: _Typed[Credentials] = _Typed()
    llm: _Typed[Llm] = _Typed()
    prompt: _Typed[Prompt] = _Typed()
    sessions: _Typed[Sessions] = _Typed()
    tools: _Typed[Tools] = _Typed()

    def __init__(self, kernel: Kernel, entry: Entry) -> None:
        self._kernel = kernel
        self._entry = entry
        self._undo: dict[object, Disposer] = {}
        self._provided: set[str] = set()
        self._unloaded = False
        self.owner = entry.owner
        self.layer = entry.layer
        self.directory = entry.directory or kernel.launch.workspace
        self.home = kernel.launch.home
        self.workspace = kernel.launch.workspace
        self.trial = kernel.launch.trial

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
        """Run `setup` now, and the function that it returns on unload. Returns an early undo."""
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

    # fmt: off
    @overload
    def on(self, event: Literal["dispose"], listener: Callable[[], object]) -> Disposer: ...
    @overload
    def on(self, event: Literal["session/event"],
           listener: Callable[[Session, Event], object]) -> Disposer: ...
    @overload
    def on(self, event: Literal["tools/pre-execute"],
           listener: Callable[[ToolCall, Next[Decision]], Awaitable[Decision]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["tools/execute"],
           listener: Callable[[ToolCall, Next[Any]], Awaitable[Any]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["tools/post-execute"],
           listener: Callable[[ToolCall, ToolResult, Next[ToolResult]], Awaitable[ToolResult]],
           ) -> Disposer: ...
    @overload
    def on(self, event: Literal["llm/stream"],
           listener: Callable[[GenerateOptions, Next[AsyncIterator[Chunk]]],
                              AsyncIterator[Chunk] | Awaitable[AsyncIterator[Chunk]]],
           ) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/request-error"],
           listener: Callable[[RequestError, Next[Retry | None]], Awaitable[Retry | None]],
           ) -> Disposer: ...
    @overload
    def on(self, event: CustomEvent, listener: Callable[..., object]) -> Disposer: ...
    # fmt: on
    def on(self, event: str, listener: Callable[..., object]) -> Disposer:
        """Listen until this plugin unloads."""
        _check_listener(event, listener)
        if event == "dispose":
            return self.effect(lambda: listener)
        added = Listener(self.owner, listener, self)
        return self.effect(lambda: self._kernel.events.add(event, added))

    def emit(self, event: str, *args: Any) -> None:
        """Tell every listener. One that fails is reported, and the others still hear."""
        self._kernel.events.emit(event, *args)

    async def waterfall(self, event: str, *args: Any, last: Callable[..., Any]) -> Any:
        """Call `last(*args)` through the listeners, the first one added outermost."""
        return await self._kernel.events.waterfall(event, *args, last=last)

    def provide(self, name: str, service: object) -> Disposer:
        """Offer a service to the plugins that `inject` its name."""
        withdraw = self.claim(self._kernel.services, "service", name, service)
        self._provided.add(name)

        def undo() -> None:
            withdraw()
            self._provided.discard(name)

        return self.effect(lambda: undo)

    def get(self, name: str) -> Any:
        """The service of this name, or None."""
        _, service = self._kernel.services.get(name, (None, None))
        return service._for(self) if isinstance(service, Service) else service

    def claim(self, table: dict[str, tuple[str, T]], kind: str, name: str, value: T) -> Disposer:
        """Put `(owner, value)` in `table` as an effect. A taken name is an error naming both."""
        if name in table:
            raise DshError(
                f"the {kind} {name!r} is taken by {table[name][0]}; {self.owner} wants it"
            )

        def add() -> Disposer:
            table[name] = (self.owner, value)
            return lambda: table.pop(name)

        return self.effect(add)

    def plugin(self, child: object, config: Mapping[str, Any] | None = None) -> Mount:
        """Mount `child` as part of this plugin. Await the result to have it mounted at once."""
        return self._kernel.add_child(self, child, config or {})

    async def _unload(self) -> list[str]:
        """Undo every effect, the newest first, going on after a failure. Returns the failures."""
        self._unloaded = True
        failures = []
        await self._kernel.events.stop(self, _SECONDS_TO_STOP)  # before what it uses is closed
        while self._undo:
            try:
                await resolved(self._undo.popitem()[1]())
            except PLUGIN_ERRORS as error:
                failures.append(f"{self.owner} failed to clean up: {describe(error)}")
        await self._kernel.events.stop(self, _SECONDS_TO_STOP)  # it heard events until just now
        return failures


def _check_listener(event: str, listener: Callable[..., object]) -> None:
    if not callable(listener):
        raise DshError(f"a listener for {event} must be a function")
    arguments = _SIGNATURES.get(event)
    if arguments is not None:
        check_signature(listener, f"a listener for {event}", *arguments)
    elif isinstance(event, CustomEvent):
        return
    # A policy on a misspelled gate would never run, and so would allow everything.
    elif event.startswith(_OWN_NAMESPACES) or re.fullmatch(_NEAR_MISS, event):
        raise DshError(f"there is no event {event!r}{did_you_mean(event, _SIGNATURES)}")
    elif re.fullmatch(_LOGGED, event):
        raise DshError(
            f"{event!r} is a type in the log: listen to 'session/event', and test event.type"
        )


def check_signature(function: Callable[..., object], what: str, *arguments: str) -> None:
    """Refuse now a function that would fail whenever it was called."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise DshError(f"{what} must take ({', '.join(arguments)})") from None
    except ValueError:
        pass  # a built-in that has no signature to check
