"""A process that outlasts its call, and never dsh."""

import asyncio
import os
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress

from dsh import Launch, with_keeper
from dsh.builtin.sandbox.runner.monitor import first_lapse
from dsh.builtin.sandbox.runner.process import GRACE_SECONDS, Capture, Live, start

_KILL_SECONDS = 5


class Running:
    def __init__(
        self, launch: Launch, held: ExitStack, sandbox: str | None, notes: list[str], live: Live
    ) -> None:
        """What is `held` is released when the process has ended."""
        self.sandbox, self.notes = sandbox, notes
        self.exit_code: int | None = None
        self.lapse: str | None = None
        self._live, self._status = live, launch.status
        theirs, ours = os.pipe()
        self._lifeline = held.enter_context(open(ours, "wb", buffering=0))  # noqa: SIM115
        with open(theirs, "rb"):
            self._process = start(with_keeper(launch, theirs), stderr=subprocess.STDOUT)
        self._output = Capture(self._process.stdout, live.add)
        self._held = held.pop_all()
        self._ended = asyncio.Event()
        # The keeper has the pipe open to the last, whatever the command does with it.
        self._output.closed.add_done_callback(lambda _: self.kill())

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def wait(self) -> None:
        await self._ended.wait()

    async def keep(self, look: Callable[[], str | None] | None) -> None:
        """Kill it when `look` finds a reason to, or when this is cancelled."""

        async def watch(look: Callable[[], str | None]) -> None:
            try:
                why = await first_lapse(look)
                self.lapse = None if self.has_ended else why
            finally:
                self.kill()

        watching = look and asyncio.create_task(watch(look))
        try:
            await self.wait()
        finally:
            self.kill()
            if watching:
                watching.cancel()

    def read(self) -> str:
        self._live.learn_secrets()
        return self._output.take()

    def tail(self) -> str:
        return self._live.text()

    async def stop(self) -> None:
        if not self.has_ended:
            try:
                with suppress(BrokenPipeError, TimeoutError):
                    self._lifeline.write(b".")
                    await asyncio.wait_for(self.wait(), 4 * GRACE_SECONDS)
            finally:
                self.kill()

    def kill(self) -> None:
        if self.has_ended:
            return
        with self._held:
            self._lifeline.close()
            with suppress(subprocess.TimeoutExpired):  # it may be stuck in the kernel
                self._process.wait(_KILL_SECONDS)
            self._output.drain()
            if self._process.returncode is not None:
                code = self._status(self._process.returncode)
                self.exit_code = 128 - code if code and code < 0 else code
        self._ended.set()
