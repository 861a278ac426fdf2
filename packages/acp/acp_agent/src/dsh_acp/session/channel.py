"""A session's end of its socket, which carries one JSON object a line."""

import asyncio
import json
import os
import signal
import socket
import threading
from contextlib import suppress
from typing import Any


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)  # whoever holds it can answer a question
        self._loop, self._sending = asyncio.get_running_loop(), threading.Lock()
        self._received: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        # Read on a thread, to notice a closed socket even while a plugin blocks the loop.
        threading.Thread(target=self._listen, name="acp", daemon=True).start()

    async def receive(self) -> dict[str, Any]:
        return await self._received.get()

    def send(self, type: str, **fields: Any) -> None:
        # "replace", since editors reject a whole message for one lone surrogate.
        text = json.dumps({"type": type, **fields}, ensure_ascii=False)
        with self._sending, suppress(OSError):  # `_listen` handles a closed socket
            self._socket.sendall(f"{text}\n".encode(errors="replace"))

    def _listen(self) -> None:
        if not self._until_closed():
            # Nobody reads our output any more, and a print that fails could stop a clean-up.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
        # dsh then ends the turn, unloads the plugins, and sets itself a deadline for both.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _until_closed(self) -> bool:
        """Queue messages until the socket closes. Returns whether the other end sent `close`."""
        with suppress(OSError, ValueError, RuntimeError), self._socket.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if message["type"] == "close":
                    return True
                self._loop.call_soon_threadsafe(self._received.put_nowait, message)
        return False
