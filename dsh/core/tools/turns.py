"""Subagents take turns at a plugin's tools, unless those say that they are safe side by side.

A tool that reads its file, adds a line and writes it back would otherwise lose lines.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

Locks = defaultdict[str, asyncio.Lock]


class Turns:
    def __init__(self) -> None:
        self._outermost: Locks = defaultdict(asyncio.Lock)
        # Subagents that a call starts get fresh locks, or they would deadlock on their parent's.
        self._inner: ContextVar[Locks] = ContextVar("locks")

    @asynccontextmanager
    async def at(self, owner: str) -> AsyncIterator[None]:
        async with self._inner.get(self._outermost)[owner]:
            token = self._inner.set(defaultdict(asyncio.Lock))
            try:
                yield
            finally:
                self._inner.reset(token)
