"""Run a process group to its end, keeping a bounded part of what it prints."""

import asyncio
import errno
import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any, NamedTuple

from dsh import Launch, ToolError, cut_end, cut_start, redact

HEAD_BYTES, TAIL_BYTES = 10_000, 20_000
GRACE_SECONDS = 0.5

SHOWN_CHARS, PAUSE_SECONDS = 4000, 0.1
# Keep more than is shown: a private key is recognised by a header that may be far above.
_KEPT_BYTES = 24_000
_PROGRESS = r"\W[\WFEsx]*"  # a bar, or a test runner's row of dots


class Capture:
    """Keeps the start and the end of a stream. A command's verdict usually comes last."""

    def __init__(self, pipe: IO[bytes] | None, watch: Callable[[bytes], None]) -> None:
        assert pipe is not None
        self._pipe, self._loop = pipe, asyncio.get_running_loop()
        self._kept, self._watch = bytearray(), watch
        self.omitted = 0
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(pipe, self._read)

    def _read(self) -> None:
        data = os.read(self._pipe.fileno(), 1 << 16)
        self._kept += data
        self._watch(data)
        if (excess := len(self._kept) - HEAD_BYTES - TAIL_BYTES) > 0:
            del self._kept[HEAD_BYTES : HEAD_BYTES + excess]
            self.omitted += excess
        if not data:
            self.close()

    def close(self) -> None:
        if not self.closed.done():
            self._loop.remove_reader(self._pipe)
            self._pipe.close()
            self.closed.set_result(None)

    def drain(self) -> None:
        """Read what is in the pipe, without waiting for more, and close it."""
        for _ in range(16):  # more than a pipe holds
            if not self.closed.done():
                os.set_blocking(self._pipe.fileno(), False)
                with suppress(BlockingIOError):
                    self._read()
        self.close()

    def take(self) -> str:
        """Return and forget the text so far. An unfinished word stays: it may be a secret."""
        tail = f" {self._kept[-TAIL_BYTES:].decode('latin-1')}"
        end = len(self._kept) - (0 if self.closed.done() else len(tail) - len(cut_end(tail)))
        self._kept, waiting = self._kept[:end], self._kept[end:]
        text = self.text()
        self._kept, self.omitted = waiting, 0
        return text

    def text(self) -> str:
        if not self.omitted:
            return self._kept.decode(errors="backslashreplace")
        # As Latin-1, each byte is one character.
        head = cut_end(self._kept[:HEAD_BYTES].decode("latin-1"))
        tail = cut_start(self._kept[HEAD_BYTES:].decode("latin-1"))
        omitted = self.omitted + len(self._kept) - len(head) - len(tail)
        text = f"{head}\n[output cut: {omitted} bytes omitted]\n{tail}"
        return text.encode("latin-1").decode(errors="backslashreplace")


class ProcessEnd(NamedTuple):
    returncode: int | None
    timed_out: bool
    stdout: Capture
    stderr: Capture


class Started(NamedTuple):
    launch: Launch
    process: subprocess.Popen[bytes]
    exited: Future[int]


class ThreadSetup:
    """A `before_exec` that affects only the calling thread and its children, so needs no fork."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self._prepare = prepare

    def __call__(self) -> None:
        self._prepare()


def start(launch: Launch, stderr: int = subprocess.PIPE) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            launch.argv,
            cwd=launch.cwd,
            env=launch.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            pass_fds=launch.pass_fds,
            preexec_fn=launch.before_exec,
            start_new_session=True,  # which also puts the user's terminal out of its reach
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise ToolError("the command is too long; write it to a file and run that") from None
        raise ToolError(f"cannot run {launch.argv[0]}: {error.strerror}") from None


def spawn(launch: Launch) -> Started:
    """Start a process on a throwaway thread.

    Running Python before the exec needs a full fork, after which every page that dsh writes costs a
    fault. A `ThreadSetup` runs on the thread instead.
    """
    started: Future[subprocess.Popen[bytes]] = Future()
    exited: Future[int] = Future()
    exited.set_running_or_notify_cancel()

    def work(launch: Launch) -> None:
        try:
            if isinstance(launch.before_exec, ThreadSetup):
                launch.before_exec()
                launch = launch._replace(before_exec=None)
            started.set_result(process := start(launch))
        except Exception as error:
            started.set_exception(error)
        else:
            exited.set_result(process.wait())  # bubblewrap dies with the thread that started it

    threading.Thread(target=work, args=(launch,), daemon=True).start()
    return Started(launch, started.result(), exited)


async def wait(started: Started, seconds: float, watch: Callable[[bytes], None]) -> ProcessEnd:
    stdout, stderr = Capture(started.process.stdout, watch), Capture(started.process.stderr, watch)
    return await finish(started, seconds, stdout, stderr)


async def finish(started: Started, seconds: float, stdout: Capture, stderr: Capture) -> ProcessEnd:
    """Wait for a process. However this ends, even by cancellation, its process group is killed."""
    process, exited = started.process, asyncio.wrap_future(started.exited)
    try:
        _, late = await asyncio.wait([exited], timeout=seconds)
    finally:
        try:
            signal_group(process.pid, signal.SIGTERM)
            # Not for ever: a process that left the group may hold the pipes open.
            ends: list[asyncio.Future[Any]] = [exited, stdout.closed, stderr.closed]
            await asyncio.wait(ends, timeout=GRACE_SECONDS)
        finally:
            signal_group(process.pid, signal.SIGKILL)
            stdout.close()
            stderr.close()
    return ProcessEnd(started.launch.status(await exited), bool(late), stdout, stderr)


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


class LiveOutput:
    """Shows a running command's last lines, a few times a second."""

    def __init__(
        self, show: Callable[[str], None] | None, learn_secrets: Callable[[], None]
    ) -> None:
        self._show, self.learn_secrets = show, learn_secrets
        self._tail, self._is_cut = bytearray(), False
        self._shown = ""
        self._timer: asyncio.TimerHandle | None = None

    def add(self, data: bytes) -> None:
        self._tail += data
        if len(self._tail) > _KEPT_BYTES:
            del self._tail[:-_KEPT_BYTES]
            self._is_cut = True
        if self._show and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._tell)

    def text(self) -> str:
        """Return the redacted tail, without an unfinished word, which may be half a secret."""
        self.learn_secrets()
        whole = self._tail.decode(errors="replace")
        text = cut_end(f" {whole}")[1:]
        text = whole if re.fullmatch(_PROGRESS, whole[len(text) :]) else text
        return str(redact(cut_start(text) if self._is_cut else text))[-SHOWN_CHARS:]

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _tell(self) -> None:
        self._timer = None
        if self._show and (text := self.text()) != self._shown:
            self._shown = text
            self._show(text)
