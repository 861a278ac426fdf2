"""The context and services that an isolated plugin sees, and the list of what it registered."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from dsh.core.agent.commands import Commands
from dsh.core.agent.prompt import Prompt
from dsh.core.context import Context
from dsh.core.credentials import Credentials
from dsh.core.kernel.scope import Disposer, Scope
from dsh.core.kernel.specs import EventSpec
from dsh.core.kernel.state import Entry, Shared
from dsh.core.llm.routes import Llm, window_of
from dsh.core.tools.definition import render_plainly
from dsh.core.tools.registry import Tools
from dsh.isolated.child.denials import DenialReporter
from dsh.isolated.child.proxies import Proxy, Unavailable

EVENTS = ("session/event", "tools/pre-execute")
# These members of a context differ from boot to boot, or start work that must not be put off.
_UNCACHEABLE = ("workspace", "directory", "trial", "spawn")


class IsolatedContext(Context):
    """Reports each change of registrations, and notes the members that rule out caching them."""

    def __init__(
        self, kernel: Shared, entry: Entry, data: Path, used: set[str], changed: Callable[[], None]
    ) -> None:
        super().__init__(kernel, entry)
        self.data, self._used, self._changed = data, used, changed

    def __getattribute__(self, name: str) -> Any:
        if name in _UNCACHEABLE and "_used" in vars(self):
            self._used.add(name)
        return super().__getattribute__(name)

    def effect(self, setup: Callable[[], Disposer]) -> Disposer:
        def noticed() -> Disposer:
            undo = setup()
            self._changed()
            return (lambda: (undo(), self._changed())[0]) if callable(undo) else undo

        return super().effect(noticed)

    def listen(self, event: str, listener: Callable[..., object]) -> Disposer:
        stop = super().listen(event, listener)  # first, since it names a misspelling
        if event not in ("dispose", *EVENTS):
            raise Unavailable(f"ctx.on({event!r})")
        return stop

    def get(self, name: str) -> Any:
        services = super().get(name)
        return services and services.seen_by(self, name)

    def require(self, name: str) -> Any:
        if self.get(name) is None:
            raise Unavailable(f"the service {name!r}")
        return self.get(name)

    def provide(self, name: str, service: object) -> NoReturn:
        raise Unavailable(f"ctx.provide({name!r})")

    def declare(self, *specs: EventSpec) -> NoReturn:
        raise Unavailable("ctx.declare")

    def emit(self, event: str, *args: Any) -> NoReturn:
        raise Unavailable(f"ctx.emit({event!r})")

    async def waterfall(self, event: str, *args: Any, last: Callable[..., Any]) -> NoReturn:
        raise Unavailable(f"ctx.waterfall({event!r})")


class _ServiceProxy(Proxy):
    """Exposes only the named members of a service."""

    def __init__(self, label: str, service: Any, *members: str) -> None:
        self.label = f"ctx.{label}"
        vars(self).update({name: getattr(service, name) for name in members})


class _Keys(Credentials):
    def __init__(self, denials: DenialReporter) -> None:
        self._denials = denials

    def get(self, name: str) -> str | None:
        """Read a key from the environment, where dsh has put the granted keys."""
        if (key := os.environ.get(name, "").strip() or None) is None:
            self._denials.denied(f"key={name}")
        return key


class Services:
    """Copies of dsh's real services. They validate and store registrations, and run nothing."""

    def __init__(self, kernel: Shared, root: Scope, denials: DenialReporter) -> None:
        self._kernel = kernel
        self.tools, self.llm = Tools(root, 1, math.inf), Llm(root)
        self.prompt, self.commands = Prompt(root), Commands(root)
        self.credentials = _Keys(denials)
        root.declare(EventSpec("session/event", ("session", "event")))
        kernel.services |= dict.fromkeys((*_MEMBERS, "credentials"), ("dsh", self))

    def seen_by(self, ctx: Scope, name: str) -> Any:
        if name == "credentials":
            return self.credentials
        return _ServiceProxy(name, getattr(self, name)._for(ctx), *_MEMBERS[name])

    def registrations(self) -> Iterator[list[Any]]:
        """Yield each registration as `[kind, name, details]`."""
        for name, (_, tool) in self.tools._tools.items():
            details = tool.for_model() | {
                "output": tool.output.json,
                "timeout": -1 if tool.timeout == math.inf else tool.timeout,
                "writes": tool.writes,
                "renders": tool.render is not render_plainly,
                "classifies": tool.is_concurrency_safe is not None,
            }
            yield ["tool", name, details]
        for name, (_, adapter) in self.llm._routes.items():
            yield ["route", name, [getattr(adapter, "vision", False) is True, window_of(adapter)]]
        for name, (_, section) in self.prompt._sections.items():
            yield ["section", name, section if isinstance(section, str) else None]
        yield from (["command", name, help] for name, help in self.commands.list().items())
        yield from [["guard", "", None]] if self.tools._guards else []
        heard = {event for event, _ in self._kernel.events.listeners()}
        yield from (["listener", event, None] for event in EVENTS if event in heard)
        yield from (["protect", str(path), None] for path in self._kernel.trusted_paths)


_MEMBERS = {
    "tools": ("register", "guard"),
    "llm": ("register_adapter",),
    "prompt": ("add",),
    "commands": ("register",),
}
