"""A process that outlives its call, but never outlives dsh."""

import asyncio
import os
import subprocess
from contextlib import ExitStack, suppress

from dsh import Launch, with_keeper
from dsh.builtin.sandbox.runner.process import GRACE_SECONDS, Capture, LiveOutput, start

_KILL_SECONDS = 5


class BackgroundProcess:
    def __init__(
        self,
        launch: Launch,
        held: ExitStack,
        sandbox: str | None,
        notes: list[str],
        live: LiveOutput,
    ) -> None:
        """Start the process. `held` is closed when the process ends."""
        self.sandbox, self.notes = sandbox, notes
        self.exit_code: int | None = None
        self.lapse: str | None = None
        self._live_output, self._status = live, launch.status
        theirs, ours = os.pipe()
        self._lifeline = held.enter_context(open(ours, "wb", buffering=0))  # noqa: SIM115
        with open(theirs, "rb"):
            self._process = start(with_keeper(launch, theirs), stderr=subprocess.STDOUT)
        self._output = Capture(self._process.stdout, live.add)
        self._held = held.pop_all()
        self._ended = asyncio.Event()
        # The keeper holds the pipe open until it ends, even if the command closes its output.
        self._output.closed.add_done_callback(lambda _: self.kill())

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def wait(self) -> None:
        await self._ended.wait()

    async def supervise(self) -> None:
        """Wait for the process, and kill it if this is cancelled."""
        try:
            await self.wait()
        finally:
            self.kill()

    def stop_for(self, reason: str | None) -> None:
        """Kill the process if there is a reason, which the model is then told."""
        if reason and not self.has_ended:
            self.lapse = reason
            self.kill()

    def read(self) -> str:
        self._live_output.learn_secrets()
        return self._output.take()

    def tail(self) -> str:
        return self._live_output.text()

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
