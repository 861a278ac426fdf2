"""The dsh process of one session, and our end of its socket."""

import asyncio
import itertools
import json
import os
import re
import socket
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp import RequestError

from dsh import Relaunch
from dsh_acp import SOCKET_VARIABLE
from dsh_acp.editor.errors import INTERNAL, error, from_failure

_PATCH = Path(__file__).parents[1] / "session.yml"
_MAX_LINE_BYTES = 1 << 30
_SECONDS_TO_END = 12  # a little more than dsh gives itself

Listener = Callable[[dict[str, Any]], Awaitable[None]]
_KEPT_BYTES = 64 * 1024


class Process:
    """A session's process. It exits when its socket closes, and so also when this one is killed."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._ids = listener, itertools.count()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._reading: asyncio.Task[None] | None = None

    async def start(self, dsh: Relaunch, workspace: Path) -> None:
        ours, theirs = socket.socketpair()
        self._output = Output()
        try:
            self._reader, self._writer = await asyncio.open_connection(
                sock=ours, limit=_MAX_LINE_BYTES
            )
            self._process = await asyncio.create_subprocess_exec(
                *(*dsh.program, "run", *dsh.options, f"--patch={_PATCH}"),
                cwd=workspace,
                env={**dsh.env, "PWD": str(workspace), SOCKET_VARIABLE: str(theirs.fileno())},
                # It has neither of the protocol's streams, so no plugin can read or spoil them.
                stdin=subprocess.DEVNULL,
                stdout=self._output.other_end,
                stderr=self._output.other_end,
                pass_fds=[theirs.fileno()],
                # A separate session, so that it can close its log if the editor kills our group.
                start_new_session=True,
            )
        except OSError as cause:
            self._writer.close()
            raise error(INTERNAL, f"cannot start dsh in {workspace}: {cause.strerror}") from None
        finally:
            theirs.close()
            os.close(self._output.other_end)
        self._reading = asyncio.create_task(self._read(ours))

    @property
    def is_running(self) -> bool:
        return self._reading is not None and not self._reading.done()

    def send(self, type: str, **fields: Any) -> None:
        if self.is_running and not self._writer.is_closing():
            self._writer.write(f"{json.dumps({'type': type, **fields})}\n".encode())

    def request(self, type: str, **fields: Any) -> asyncio.Future[Any]:
        """Send a request at once. Its reply arrives after the process's earlier messages."""
        if not self.is_running:
            raise self._ended()
        self._replies[id := next(self._ids)] = asyncio.get_running_loop().create_future()
        self.send(type, id=id, **fields)
        return self._replies[id]

    def take_warnings(self) -> list[str]:
        # The editor's MCP servers are mounted by our row, so their hints would name our patch.
        warnings = self._output.take_warnings()
        return [each.replace(f"--patch {_PATCH}", "the editor's settings") for each in warnings]

    async def stop(self) -> None:
        if self._reading:
            self.send("close")
            if (await asyncio.wait([self._reading], timeout=_SECONDS_TO_END))[1]:
                with suppress(ProcessLookupError):
                    self._process.kill()
                await self._process.wait()

    async def _read(self, ours: socket.socket) -> None:
        def hang_up(_: object) -> None:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RD)

        # A plugin's child may hold the other end, which then does not close with the process.
        (ending := asyncio.create_task(self._process.wait())).add_done_callback(hang_up)
        try:
            with suppress(ConnectionError):
                while (line := await self._reader.readline()).endswith(b"\n"):
                    await self._take(json.loads(line))
        finally:
            self._writer.close()
            await ending
            await self._listener({"type": "ended"})
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_exception(self._ended())
                    reply.exception()  # or asyncio would log it, if nobody waits for it any more

    async def _take(self, message: dict[str, Any]) -> None:
        if message["type"] not in ("result", "error"):
            await self._listener(message)
        elif (reply := self._replies.pop(message["id"])).done():
            pass  # the editor has withdrawn its request
        elif message["type"] == "result":
            reply.set_result(message["value"])
        else:
            reply.set_exception(from_failure(message["failure"]))

    def _ended(self) -> RequestError:
        if said := self._output.last_error():
            return error(INTERNAL, said)
        return error(
            INTERNAL,
            f"this session's dsh process has ended, with status {self._process.returncode}",
            "open the session again from the editor's history; the editor's log may say more",
        )


class Output:
    """Relays a process's output to our stderr, and keeps dsh's warnings and errors from it."""

    def __init__(self) -> None:
        self._descriptor, self.other_end = os.pipe()
        os.set_blocking(self._descriptor, False)
        self._recent, self._is_open = b"", True
        asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def take_warnings(self) -> list[str]:
        """Return the warnings since the last call, each with its hint."""
        self._read()
        text, self._recent = self._recent.decode(errors="replace"), b""
        return re.findall(r"^dsh: warning: (.*(?:\nhint: .*)?)", text, re.MULTILINE)

    def last_error(self) -> str | None:
        self._read()
        _, found, said = self._recent.decode(errors="replace").rpartition("dsh: error: ")
        message, _, rest = said.partition("\nhint: ")
        hint = rest and "\nhint: " + rest.partition("\n")[0]
        return message.strip() + hint if found else None

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> None:
        if not self._is_open:
            return
        try:
            data = os.read(self._descriptor, _KEPT_BYTES)
        except BlockingIOError:
            return
        if not data:
            self.close()
        self._recent = (self._recent + data)[-_KEPT_BYTES:]
        with suppress(OSError):  # the editor may be gone
            os.write(2, data)
