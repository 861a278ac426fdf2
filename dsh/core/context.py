"""The `ctx` that a plugin gets: its scope, with types for dsh's own services and events."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from dsh.core.kernel.mounting import Kernel
from dsh.core.kernel.scope import Disposer, Next, Scope, Scoped
from dsh.core.kernel.sides import Side
from dsh.core.kernel.specs import CustomEvent
from dsh.core.kernel.state import Surroundings

if TYPE_CHECKING:
    from dsh.core.agent.agents import Agents
    from dsh.core.agent.commands import Commands
    from dsh.core.agent.loop import Agent, RequestError, Retry
    from dsh.core.agent.prompt import Prompt
    from dsh.core.credentials import Credentials
    from dsh.core.llm.chunks import Chunk
    from dsh.core.llm.routes import GenerateOptions, Llm
    from dsh.core.session.log import Event, Session
    from dsh.core.session.results import ToolResult
    from dsh.core.session.store import Sessions
    from dsh.core.tools.approval import Approval
    from dsh.core.tools.calls import Decision, Deny, ToolCall
    from dsh.core.tools.confinement import Permissions, Sandbox
    from dsh.core.tools.registry import Tools

T = TypeVar("T")


class _Typed(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, ctx: Context, owner: type) -> T:
        service: T = self if ctx is None else ctx.require(self._name)
        return service


class Context(Scope):
    agents: _Typed[Agents] = _Typed()
    approval: _Typed[Approval] = _Typed()
    commands: _Typed[Commands] = _Typed()
    credentials: _Typed[Credentials] = _Typed()
    llm: _Typed[Llm] = _Typed()
    permissions: _Typed[Permissions] = _Typed()
    prompt: _Typed[Prompt] = _Typed()
    sandbox: _Typed[Sandbox] = _Typed()
    sessions: _Typed[Sessions] = _Typed()
    tools: _Typed[Tools] = _Typed()

    # fmt: off
    @overload
    def on(self, event: Literal["dispose", "before-dispose"],
           listener: Callable[[], object]) -> Disposer: ...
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
    def on(self, event: Literal["tools/output"],
           listener: Callable[[ToolCall, str], object]) -> Disposer: ...
    @overload
    def on(self, event: Literal["llm/stream"],
           listener: Callable[[GenerateOptions, Next[AsyncIterator[Chunk]]],
                              AsyncIterator[Chunk] | Awaitable[AsyncIterator[Chunk]]],
           ) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/submit"],
           listener: Callable[[Agent, str, Next[Deny | None]], Awaitable[Deny | None]],
           ) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/compact"],
           listener: Callable[[Agent, str, str, Next[bool]], Awaitable[bool]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/stopping"],
           listener: Callable[[Agent, str, Next[None]], Awaitable[object]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["tools/prelude"],
           listener: Callable[[ToolCall, Next[str]], Awaitable[str]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/prompt"],
           listener: Callable[[Agent, Next[str]], Awaitable[str]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/pre-step"],
           listener: Callable[[Agent, Next[None]], Awaitable[object]]) -> Disposer: ...
    @overload
    def on(self, event: Literal["agent/request-error"],
           listener: Callable[[RequestError, Next[Retry | None]], Awaitable[Retry | None]],
           ) -> Disposer: ...
    @overload
    def on(self, event: CustomEvent, listener: Callable[..., object]) -> Disposer: ...
    # fmt: on
    def on(self, event: str, listener: Callable[..., object]) -> Disposer:
        """Listen until this plugin unloads."""
        return self.listen(event, listener)


class Service(Scoped[Context]):
    """Base of a service that takes registrations.

    Each plugin gets a shallow copy whose `ctx` is the plugin's own context, so its registrations
    end when it unloads. Keep shared state in containers, which the copies have in common.
    """


def new_kernel(surroundings: Surroundings, row: str = "dsh", side: Side = "") -> Kernel[Context]:
    """Create a kernel. The kernel's own context uses the `data` directory of `row`."""
    return Kernel(surroundings, Context, row, side)
