"""The child's end of the socket. A thread reads it, so that a blocked plugin can be cancelled."""

import itertools
import json
import os
import socket
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from dsh.core.errors import DshError
from dsh.isolated.wire import HEADER_BYTES, MAX_BYTES, Message, pack, size_of


class TooLarge(DshError):
    pass


class Pipe:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._writing = threading.Lock()
        self._numbers = itertools.count()
        self._asked: dict[int, SimpleQueue[Message]] = {}

    def listen(self, hear: Callable[[Message], None]) -> None:
        threading.Thread(target=self._read, args=[hear], name="dsh-pipe", daemon=True).start()

    def send(self, **message: Any) -> None:
        if len(data := pack(message)) > MAX_BYTES:
            raise TooLarge(f"an isolated plugin can send up to {MAX_BYTES >> 20} MiB at once")
        with self._writing:
            self._socket.sendall(data)

    def ask(self, about: str, **details: Any) -> Any:
        """Send dsh a question, and wait for the answer. Safe from any thread."""
        number = next(self._numbers)
        self._asked[number] = answers = SimpleQueue[Message]()
        self.send(question=number, about=about, **details)
        answer = answers.get()
        if "error" in answer:
            raise DshError(*answer["error"])
        return answer["value"]

    def _read(self, hear: Callable[[Message], None]) -> None:
        try:
            with self._socket.makefile("rb") as incoming:
                while header := incoming.read(HEADER_BYTES):
                    message = json.loads(incoming.read(size_of(header)))
                    if "answer" in message:
                        self._asked.pop(message["answer"]).put(message)
                    else:
                        hear(message)
        finally:
            os._exit(0)  # dsh has gone, or is done with this process
