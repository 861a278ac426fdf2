"""Boot a profile in this process, and end the process whatever its plugins leave running."""

from __future__ import annotations

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TextIO

from dsh.core.agent.app import Invocation
from dsh.core.context import Context
from dsh.core.errors import DshError
from dsh.core.terminal import warn
from dsh.profiles.boot.failure import Failure
from dsh.profiles.boot.plan import Plan, no_app
from dsh.profiles.boot.run import booted, enter

if TYPE_CHECKING:
    from dsh import Event, Session

# How long the process may live after a signal, after its work is done, and after its rows unload.
GRACE_SECONDS = 10

UNLOAD_SECONDS = 60

EXIT_SECONDS = 3


def run_app(plan: Plan, **invocation: Any) -> int:
    """Boot, and run the `app` service. Return its exit status."""

    async def run(ctx: Context, stdout: TextIO) -> int:
        if (app := ctx.get("app")) is None:
            raise no_app()
        return int(await app.run(Invocation(stdout, **invocation)) or 0)

    return launch(plan, run)


def launch(plan: Plan, run: Callable[[Context, TextIO], Awaitable[int]]) -> int:
    """Boot, call `run` with the context and the real stdout, and unload. Return its status."""
    # Whatever plugins and their children print goes to stderr, so that stdout has only results.
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    # Not sys.stderr itself, which would break if a plugin closed or rewrapped sys.stdout.
    sys.stdout = os.fdopen(1, "w", 1, "utf-8", "backslashreplace", closefd=False)

    async def main() -> int:
        task = asyncio.current_task()
        assert task is not None

        def stop(number: int, frame: object) -> None:
            signal.alarm(GRACE_SECONDS)  # ends the process even if a plugin blocks the loop
            task.get_loop().call_soon_threadsafe(task.cancel)

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP
                signal.signal(number, stop)
        status = 1
        try:
            async with booted(plan) as ctx:
                _collect_after_start_up(ctx)
                try:
                    status = await run(ctx, stdout)
                finally:
                    exit_within(UNLOAD_SECONDS, status)
        except asyncio.CancelledError:
            status = 130
            raise
        finally:
            exit_within(EXIT_SECONDS, status)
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
        raise DshError(failure.describe(plan.packages())) from error


def _collect_after_start_up(ctx: Context) -> None:
    """Collect garbage often once start-up is over, as httpx leaves each request's body in a cycle.

    Start-up makes almost no garbage, and lasts until the first step has imported httpx and walked
    the workspace. An app that takes no step gets a second.
    """

    def end_start_up() -> None:
        timer.cancel()
        stop_listening()
        gc.freeze()
        gc.set_threshold(2000)

    def on_event(session: Session, event: Event) -> None:
        if event.type == "step/end":
            end_start_up()

    gc.freeze()
    stop_listening = ctx.on("session/event", on_event)
    timer = asyncio.get_running_loop().call_later(1, end_start_up)


def exit_within(seconds: int, status: int) -> None:
    """Set a deadline for the process. Python waits for ever for threads, children and `atexit`."""
    timer = threading.Timer(seconds, _force_exit, [status])
    timer.daemon = True
    timer.start()
    # The timer cannot fire during the interpreter's teardown, where a `__del__` may hang.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(min(seconds + 10, signal.alarm(0) or sys.maxsize))  # SIGTERM may have set one


def _force_exit(status: int) -> None:
    try:
        multiprocessing = sys.modules.get("multiprocessing")
        children = multiprocessing.active_children() if multiprocessing else []
        for child in children:
            child.kill()  # it holds our stdout open, so a reader would wait for it
        others = (each for each in threading.enumerate() if each is not threading.main_thread())
        left = [f"thread {each.name!r}" for each in others if not each.daemon]
        left += [f"process {each.name!r}" for each in children]
        warn(f"a plugin's {left[0] if left else 'clean-up'} is still running; exiting without it")
    finally:
        os._exit(status)
