"""Blocking work, off the event loop. The threads are daemons, unlike an executor's, so that a
plugin that hangs cannot hold dsh open after Ctrl-C."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs all its jobs on one thread, since a resource such as a database may be tied to it."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="llm-bridge", daemon=True)
        self._starting = threading.Lock()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def stop(self) -> None:
        """Stop the thread after the queued jobs."""
        self._jobs.put(None)

    def _work(self) -> None:
        for job, future in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except SystemExit as error:  # on the loop, it would end dsh
                    future.set_exception(RuntimeError(f"it called sys.exit({error.code!r})"))
                except BaseException as error:
                    future.set_exception(error)


async def off_loop(job: Callable[[], T]) -> T:
    worker = Worker()
    try:
        return await asyncio.wrap_future(worker.submit(job))
    finally:
        worker.stop()


async def each_off_loop(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Iterate `items` on a thread.

    If the reader stops, `items` is closed after its pending item.
    """
    worker = Worker()
    try:
        while item := await asyncio.wrap_future(worker.submit(lambda: [*islice(items, 1)])):
            yield item[0]
    finally:
        worker.submit(items.close)
        worker.stop()
