"""A schema from an isolated plugin, which must not be able to hang dsh with a pattern."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dsh.core.errors import DshError
from dsh.core.tools.schema import Schema

CPU_SECONDS = 5


class ForeignSchema(Schema):
    is_checked_elsewhere = True
    """It is checked when a process reports it, and not each time that it comes from the cache."""

    def check(self, what: str) -> None:
        with _bounded():
            super().check(what)

    def _problems(self, value: Any, word: Callable[[Any], str]) -> str | None:
        with _bounded():
            return super()._problems(value, word)


@contextmanager
def _bounded() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise DshError(f"the plugin's schema takes over {CPU_SECONDS} s to apply")

    if threading.current_thread() is not threading.main_thread():  # signals reach no other thread
        yield
        return
    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
