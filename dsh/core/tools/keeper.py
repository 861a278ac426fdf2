"""Run a process under a keeper: a parent that kills it and its descendants when dsh ends.

A signal to a process group misses daemons, and a killed dsh sends no signal. But dsh's end of a
pipe closes however dsh ends, and on Linux the keeper adopts every orphan below it.
"""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from dsh.core.tools.confinement import Launch

_SET_CHILD_SUBREAPER = 36
_KEEPER = """
import _signal, _thread, posix, sys
lifeline, child, temp = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
posix.closerange(3, lifeline), posix.closerange(lifeline + 1, posix.sysconf("SC_OPEN_MAX"))
def kill(*pids, by=_signal.SIGKILL):
    for pid in pids:
        try: posix.kill(int(pid), by)
        except OSError: pass
def children():
    for pid in filter(str.isdecimal, posix.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == posix.getpid(): yield pid
        except (OSError, IndexError): pass
def obey():
    while posix.read(lifeline, 1): kill(-child, by=_signal.SIGTERM)
    kill(child)
_thread.start_new_thread(obey, ())
while (ended := posix.wait())[0] != child: pass
try:
    while True: kill(-child, *children()), posix.wait()
except ChildProcessError: pass
if temp and posix.listdir(temp):
    import shutil
    shutil.rmtree(temp, ignore_errors=True)
elif temp: posix.rmdir(temp)
code = posix.waitstatus_to_exitcode(ended[1])
posix._exit(code if code >= 0 else 128 - code)
"""


def with_keeper(launch: Launch, lifeline: int, temp: Path | None = None) -> Launch:
    """Wrap `launch` in a keeper.

    `lifeline` is the reading end of a pipe. A byte on it sends SIGTERM to the process group, and
    closing it kills every descendant. The keeper is unconfined, removes `temp`, and exits with the
    status that a shell would give.
    """
    python = os.path.realpath(sys.executable)
    prctl = None
    if sys.platform == "linux":
        import ctypes

        prctl = ctypes.CDLL(None).prctl

    def before_exec() -> None:
        if prctl:
            prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if child := os.fork():
            os.chdir("/")
            words = [str(lifeline), str(child), str(temp or "")]
            os.execve(python, [python, "-ISc", _KEEPER, *words], {})
        os.close(lifeline)
        os.setpgid(0, 0)
        if launch.before_exec:
            launch.before_exec()

    return launch._replace(pass_fds=[*launch.pass_fds, lifeline], before_exec=before_exec)


class KeptProcess:
    """A process that runs under a keeper."""

    def __init__(
        self, launch: Launch, streams: tuple[int, int, int], temp: Path | None = None
    ) -> None:
        """`streams` are its stdin, stdout and stderr, as `subprocess.Popen` takes them."""
        theirs, ours = os.pipe()
        self._lifeline, self._status = open(ours, "wb", buffering=0), launch.status  # noqa: SIM115
        with open(theirs, "rb"):
            kept = with_keeper(launch, theirs, temp)
            self.popen = subprocess.Popen(
                kept.argv,
                cwd=kept.cwd,
                env=kept.env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=kept.pass_fds,
                preexec_fn=kept.before_exec,
                start_new_session=True,  # which puts the user's terminal out of its reach
            )
        # A thread of its own, since a few long-lived processes would fill the loop's pool.
        exited = Future[int]()
        exited.set_running_or_notify_cancel()
        threading.Thread(target=lambda: exited.set_result(self.popen.wait()), daemon=True).start()
        self.exited = asyncio.wrap_future(exited)

    def terminate(self) -> None:
        with suppress(BrokenPipeError, ValueError):  # it has ended, or was killed
            self._lifeline.write(b".")

    def kill(self) -> None:
        """Kill the process and all that it started."""
        self._lifeline.close()

    def status(self) -> int | None:
        """Return the exit code, less than 0 for a signal, or None if its sandbox did not start."""
        code = self.popen.returncode
        return self._status(128 - code if code > 128 else code)
