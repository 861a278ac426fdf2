"""Get a word in when a plugin blocks the event loop, which then reads no keys."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

BLOCKED_SECONDS = 1.0
_SIGNAL = signal.SIGURG  # ignored by default, so one that comes late does no harm


@contextlib.contextmanager
def while_blocked(act: Callable[[], None]) -> Iterator[None]:
    """Call `act` on this thread, as a signal handler, for each second that the loop is stuck."""
    loop, main, over = asyncio.get_running_loop(), threading.get_ident(), threading.Event()

    def watch() -> None:
        while not over.is_set():
            turned = threading.Event()
            loop.call_soon_threadsafe(turned.set)
            while not over.wait(BLOCKED_SECONDS) and not turned.is_set():
                signal.pthread_kill(main, _SIGNAL)

    before = signal.signal(_SIGNAL, lambda number, frame: act())
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        signal.signal(_SIGNAL, before)
        over.set()
        watcher.join()
