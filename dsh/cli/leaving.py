"""End the process when its work is done, whatever a plugin left running."""

import os
import signal
import sys
import threading

from dsh.core.terminal import warn


def leave_within(seconds: int, status: int) -> None:
    """Python would wait for ever for a thread, a child process or an `atexit` function."""
    timer = threading.Timer(seconds, _leave, [status])
    timer.daemon = True
    timer.start()
    # No thread runs once the interpreter is being torn down, which a `__del__` can hold up.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(min(seconds + 10, signal.alarm(0) or sys.maxsize))  # SIGTERM may have set one


def _leave(status: int) -> None:
    try:
        multiprocessing = sys.modules.get("multiprocessing")
        children = multiprocessing.active_children() if multiprocessing else []
        for child in children:
            child.kill()  # or whoever reads our output would wait for it
        others = (each for each in threading.enumerate() if each is not threading.main_thread())
        left = [f"thread {each.name!r}" for each in others if not each.daemon]
        left += [f"process {each.name!r}" for each in children]
        warn(f"a plugin's {left[0] if left else 'clean-up'} is still running; exiting without it")
    finally:
        os._exit(status)
