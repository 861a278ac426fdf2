"""Give this process over to a profile's plugins."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import gc
import json
import os
import signal
import sys
import termios
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TextIO

from dsh.core.agent.app import Invocation
from dsh.core.context import Context
from dsh.core.errors import DshError
from dsh.core.terminal import show, warn
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.plan import Plan, no_app
from dsh.profiles.boot.run import booted, enter

GRACE_SECONDS = 10

UNLOAD_SECONDS = 60

EXIT_SECONDS = 3


def run_app(plan: Plan, **invocation: Any) -> int:
    async def run(ctx: Context, stdout: TextIO) -> int:
        if (app := ctx.get("app")) is None:
            raise no_app()
        return int(await app.run(Invocation(stdout, **invocation)) or 0)

    return _launch(plan, run)


def warn_of_unread_input() -> None:
    with contextlib.suppress(OSError):
        if not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            hint = "to send it, pipe it in with the task: { echo TASK; COMMAND; } | dsh -"
            warn("standard input is not part of the task", hint)


def print_tools(plan: Plan, compact: bool) -> int:
    async def run(ctx: Context, stdout: TextIO) -> int:
        show(json.dumps(ctx.tools.schemas(), indent=None if compact else 2), stdout)
        return 0

    return _launch(plan, run)


def _launch(plan: Plan, run: Callable[[Context, TextIO], Awaitable[int]]) -> int:
    # Whatever plugins and their children print goes to stderr, so that stdout stays the result.
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    # A stream apart from sys.stderr, so that a plugin that closes or rewraps it spares ours.
    sys.stdout = os.fdopen(1, "w", 1, "utf-8", "backslashreplace", closefd=False)

    async def main() -> int:
        task = asyncio.current_task()
        assert task is not None

        def stop(number: int, frame: object) -> None:
            signal.alarm(GRACE_SECONDS)  # ends the process even if a plugin blocks the loop
            task.get_loop().call_soon_threadsafe(task.cancel)

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, stop)
        status = 1
        try:
            async with booted(plan) as ctx:
                gc.freeze()
                gc.set_threshold(2000)  # often again: httpx leaves each request's body in a cycle
                try:
                    status = await run(ctx, stdout)
                finally:
                    leave_within(UNLOAD_SECONDS, status)
        except asyncio.CancelledError:
            status = 130
            raise
        finally:
            leave_within(EXIT_SECONDS, status)
        return status

    try:
        enter(plan.snapshot)
        return asyncio.run(main())
    except asyncio.CancelledError:
        return 130
    except DshError:
        raise
    except Exception as error:
        failure = Failure.of(error)
        if failure.origin is None:
            raise
        raise DshError(failure.describe(plan.snapshot.packages())) from error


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
