"""The parent's side of one trial process. Light to import, so that it can be started first."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, Self


class TrialProcess:
    """Started ahead of need: it loads Python and the runtime while the change is being built."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dsh.plugin_manager.trial_child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that whatever a plugin starts can be ended with it
        )
        self.used = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, request: dict[str, Any], seconds: float) -> Iterator[list[Any]]:
        """The child's messages; then, unless it was done, `["stopped", why]`."""
        import pickle

        self.used = True
        orders, report = self._process.stdin, self._process.stdout
        assert orders and report
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(request, orders)
            orders.flush()
        pending = b""
        while select.select([report], [], [], seconds)[0]:
            if not (data := os.read(report.fileno(), 65536)):
                yield ["stopped", self._how_it_ended()]
                return
            *lines, pending = (pending + data).split(b"\n")
            for message in map(json.loads, lines):
                if message == ["done"]:
                    return
                yield message
        yield ["stopped", f"it hangs (no progress in {seconds:g} s; DSH_TRIAL_TIMEOUT sets this)"]

    def _how_it_ended(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.stop()
        status = self._process.returncode
        how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        return f"it ended the process ({how})"

    def stop(self) -> None:
        if self._process.stdout and not self._process.stdout.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError), self._process:
                pass  # closes the pipes, and waits
