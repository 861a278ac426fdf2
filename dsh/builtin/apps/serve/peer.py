"""JSON-RPC over stdio, as MCP uses it.

The MCP SDK would be a pin on every plugin, and takes longer to import than dsh takes to boot.
"""

import asyncio
import itertools
import json
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, BinaryIO, TextIO

from dsh import DshError, redact

Json = dict[str, Any]

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS, FAILED = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
)
# A shell's pipe closes the input before the answers have come.
_SECONDS_AFTER_INPUT = 5


class Refusal(DshError):
    """An error with a code of the protocol."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Peer:
    def __init__(
        self,
        stdout: TextIO,
        answer: Callable[[str, Json], Awaitable[Json]],
        explain: Callable[[BaseException], str],
    ) -> None:
        self._stdout, self._answer, self._explain = stdout, answer, explain
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._working: dict[object, asyncio.Task[None]] = {}
        self._asked: dict[object, asyncio.Future[Json]] = {}
        self._ids = itertools.count(1)
        self._has_input = True

    async def run(self, stdin: BinaryIO) -> None:
        """Answer requests, side by side, until the input ends."""
        loop = asyncio.get_running_loop()

        def read() -> None:  # on a thread, since the input may be a file
            with suppress(RuntimeError):  # the loop has closed
                with suppress(OSError):
                    for line in stdin:
                        loop.call_soon_threadsafe(self._lines.put_nowait, line)
                loop.call_soon_threadsafe(self._lines.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()
        try:
            while line := await self._lines.get():
                if line.strip():
                    self._take(line)
            self._has_input = False
            for reply in self._asked.values():
                if not reply.done():
                    reply.set_result({})
            if self._working:
                await asyncio.wait(self._working.values(), timeout=_SECONDS_AFTER_INPUT)
        finally:
            for task in (tasks := [*self._working.values()]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def ask(self, method: str, params: Json) -> Json:
        """Return the client's result, which is empty if it fails or has gone."""
        if not self._has_input:
            return {}
        key = f"dsh-{next(self._ids)}"
        self._asked[key] = asyncio.get_running_loop().create_future()
        try:
            self._send({"id": key, "method": method, "params": params})
            return await self._asked[key]
        except asyncio.CancelledError:
            self.notify("notifications/cancelled", {"requestId": key})
            raise
        finally:
            del self._asked[key]

    def _take(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return self._refuse(None, PARSE_ERROR, "a line is not valid JSON")
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as x}}:
                if x in self._working:
                    self._working[x].cancel()
            case {"method": str(method), "id": int() | str() as key} if key not in self._working:
                task = asyncio.create_task(self._reply(key, method, message.get("params") or {}))
                self._working[key] = task
                task.add_done_callback(lambda _: self._working.pop(key))
            case {"method": str()} if "id" not in message:
                pass  # no other notification calls for anything
            case {"id": int() | str() as key} if "method" not in message:
                if (reply := self._asked.get(key)) and not reply.done():
                    result = message.get("result")
                    reply.set_result(result if isinstance(result, dict) else {})
            case _:
                self._refuse(None, INVALID_REQUEST, "a line must be one message, with a new id")

    async def _reply(self, key: object, method: str, params: object) -> None:
        try:
            if not isinstance(params, dict):
                raise Refusal(INVALID_PARAMS, "`params` must be an object")
            self._send({"id": key, "result": await self._answer(method, params)})
        except Exception as error:
            hint = error.hint if isinstance(error, DshError) else None
            message = "; ".join(filter(None, [self._explain(error), hint]))
            self._refuse(key, error.code if isinstance(error, Refusal) else FAILED, message)

    def _refuse(self, key: object, code: int, message: str) -> None:
        self._send({"id": key, "error": {"code": code, "message": redact(message)}})

    def _send(self, message: Json) -> None:
        try:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=self._stdout, flush=True)
        except OSError:  # the client has gone
            self._lines.put_nowait(b"")
