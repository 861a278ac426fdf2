"""The transport to a plugin's local server, which runs with that plugin's grants."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from dsh import Context, DshError, Program, redact, start_program, without_passwords
from dsh_mcp_client.config import ServerConfig
from dsh_mcp_client.plugin_servers import PluginServer
from dsh_mcp_client.remote import phrase

MAX_MESSAGE_BYTES = 64 * 2**20
_CHUNK_BYTES, _MAX_LOG_BYTES = 2**16, 2**24
_EXIT_SECONDS, _DRAIN_SECONDS = 2, 0.5
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


class Confined:
    def __init__(self, ctx: Context, config: ServerConfig) -> None:
        self._ctx, self._config = ctx, config
        self._program: Program | None = None
        self._said = b""
        """The end of its stderr since the last call."""
        self.has_hung_up = False

    def explain(self, error: BaseException) -> str:
        return without_passwords(redact(phrase(error)))

    def lapse(self) -> str | None:
        return self._program.lapse() if self._program else None

    def denials(self, answer: str, has_failed: bool) -> list[DshError]:
        """Return what the sandbox denied since the last call. Stderr counts only after a failure,
        since a server that works may also complain there of what it does without."""
        said, self._said = self._said.decode(errors="replace") * has_failed, b""
        return self._program.denials(f"{said}\n{answer}") if self._program else []

    @asynccontextmanager
    async def open(self, stderr: TextIO) -> AsyncIterator[Any]:
        """Start the server, and yield the SDK's pair of streams."""
        plugin = PluginServer(self._ctx, self._config, self._config.plugin_root or ".")
        given = plugin.parameters()
        self.has_hung_up = False
        program = self._program = await start_program(
            self._ctx,
            [given.command, *given.args],
            cwd=given.cwd or "",
            env=given.env,
            files=[plugin.root],
            data=plugin.data,
            shares_loopback=True,
        )
        answers_in, answers = anyio.create_memory_object_stream[Any]()
        requests, requests_out = anyio.create_memory_object_stream[SessionMessage]()
        logging = asyncio.create_task(self._log(program, stderr))
        reading = asyncio.create_task(self._read(program, answers_in, logging))
        writing = asyncio.create_task(_write(program, requests_out))
        try:
            with answers, requests:
                yield answers, requests
        finally:
            with anyio.CancelScope(shield=True):
                try:  # the protocol ends a server by closing its input, which `_write` now does
                    with suppress(TimeoutError):
                        await asyncio.wait_for(program.wait(), _EXIT_SECONDS)
                finally:
                    await program.stop()
                    for task in (logging, reading, writing):
                        task.cancel()

    async def _read(
        self, program: Program, answers: ObjectSendStream[Any], logging: asyncio.Task[None]
    ) -> None:
        async with answers:
            pending = bytearray()
            while len(pending) < MAX_MESSAGE_BYTES and (
                chunk := await program.stdout.read(_CHUNK_BYTES)
            ):
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        with suppress(ValueError, *_GONE):  # some servers log to stdout
                            text = line.decode(errors="replace")
                            message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                            await answers.send(SessionMessage(message))
            self.has_hung_up = True
            await asyncio.wait([logging], timeout=_DRAIN_SECONDS)  # its last words say why it ended

    async def _log(self, program: Program, stderr: TextIO) -> None:
        while chunk := await program.stderr.read(_CHUNK_BYTES):
            self._said = (self._said + chunk)[-_CHUNK_BYTES:]
            with suppress(OSError):  # such as a full disk
                size = os.fstat(log := stderr.fileno()).st_size
                if size > _MAX_LOG_BYTES:
                    os.ftruncate(log, size := 0)
                os.pwrite(log, chunk, size)


async def _write(program: Program, requests: ObjectReceiveStream[SessionMessage]) -> None:
    async with requests:
        async for each in requests:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            # If the server has gone, the end of its output fails the request.
            with suppress(ConnectionError):
                program.stdin.write(f"{text}\n".encode())
                await program.stdin.drain()
    program.stdin.close()
