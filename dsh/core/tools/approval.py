"""The `approval` service: ask the user about one call, if there is a user to ask."""

import asyncio
from collections.abc import Awaitable, Callable

from dsh.core.kernel.events import resolved
from dsh.core.kernel.scope import Disposer, Scope, Scoped
from dsh.core.tools.calls import ToolCall, ToolError

Answerer = Callable[[ToolCall, str], bool | Awaitable[bool]]


class Approval(Scoped[Scope]):
    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        self._answerers: list[Answerer] = []
        self._one_at_a_time = asyncio.Lock()

    def answer_with(self, answerer: Answerer) -> Disposer:
        """Have `answerer(call, reason)` decide. The newest one does, and only True approves."""

        def add() -> Disposer:
            self._answerers.append(answerer)
            return lambda: self._answerers.remove(answerer)

        return self.ctx.effect(add)

    async def require(self, call: ToolCall, reason: str) -> None:
        """Return if the user approves; otherwise raise the `DENIED` error for the call."""
        if not self._answerers:
            raise nobody_to_ask(reason)
        async with self._one_at_a_time:
            if await resolved(self._answerers[-1](call, reason)) is not True:
                raise ToolError(f"the user declined: {reason}", "DENIED")


def nobody_to_ask(reason: str) -> ToolError:
    return ToolError(f"{reason} (this needs approval, and there is nobody to ask)", "DENIED")
