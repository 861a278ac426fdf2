"""The parent's side of one trial process."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import select
import signal
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from dsh.plugin_manager.trial.filesystem import TrialFilesystem
from dsh.profiles.boot.step import Step

if TYPE_CHECKING:  # the fork comes before these are imported
    from dsh.profiles.host import Host


class TrialRequest(NamedTuple):
    scene: TrialFilesystem
    steps: list[Step]
    editable_paths: list[str]
    trusted_paths: tuple[Path, ...]
    profile_names: set[str]
    """How the profile's directory is named in a path, with and without links followed."""
    libraries: bool
    """Load the host's libraries too, since the profile's may have come between them."""
    sandbox: bool
    """Describe the sandbox, which starts a process."""
    data: Path
    bundles: dict[str, list[Path]]
    disabled: frozenset[str]
    describe: set[str]
    """The rows whose config's schema is wanted."""
    mount: bool
    """If not, the plugins are only imported."""

    @property
    def stack_file(self) -> Path:
        """Where the process says what it was doing, if it crashes or is stopped."""
        return self.scene.scratch / "stack"


class TrialProcess:
    """Forked ahead of need: it imports the runtime while the change is being built."""

    def __init__(self) -> None:
        (their_orders, orders), (self._report, their_report) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            _become_child(their_orders, their_report)
        os.close(their_orders)
        os.close(their_report)
        self._orders = open(orders, "wb")  # noqa: SIM115  (its end tells the child to die)
        self._status: int | None = None
        self.used = self._is_prepared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def prepare(self, host: Host) -> Self:
        """Have it import the host's plugins. This must come before `run`."""
        if not (self.used or self._is_prepared):
            self._send(host)
        self._is_prepared = True
        return self

    def run(
        self, orders: TrialRequest, seconds: float, reword: Callable[[str], str]
    ) -> Iterator[list[Any]]:
        """The child's messages; then, unless it was done, `["stopped", why]`."""
        self.used = True
        self._send(orders)
        pending = b""
        while select.select([self._report], [], [], seconds)[0]:
            if not (data := os.read(self._report, 65536)):
                status = self.stop()
                how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
                yield ["stopped", f"it ended the process ({how})"]
                return
            *lines, pending = (pending + data).split(b"\n")
            for message in (json.loads(reword(line.decode())) for line in lines):
                if message == ["done"]:
                    return
                yield message
        os.kill(self._pid, signal.SIGUSR1)  # it writes down where it hangs, and ends
        select.select([self._report], [], [], 1)
        yield ["stopped", f"it hangs (no progress in {seconds:g} s; DSH_TRIAL_TIMEOUT sets this)"]

    def stop(self) -> int:
        """End the child, and whatever its plugins started. Returns its exit status."""
        self.used = True
        if self._status is None:
            for kill in (os.kill, os.killpg):  # it may not have a group of its own yet
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    kill(self._pid, signal.SIGKILL)
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            os.close(self._report)
            with contextlib.suppress(BrokenPipeError):
                self._orders.close()
        return self._status

    def _send(self, message: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, self._orders)
            self._orders.flush()


@cache
def first_process() -> TrialProcess:
    """The one for this command's first trial. The earlier it is asked for, the less that waits."""
    return TrialProcess()


def _become_child(orders: int, report: int) -> NoReturn:
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)
        # Above all the profile's lock, which must end with the parent.
        for descriptor in {*map(int, os.listdir("/dev/fd"))} - {0, 1, 2, orders, report}:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        from dsh.plugin_manager.trial.child import serve

        serve(orders, report)
    finally:
        os._exit(1)  # never into the parent's clean-up
