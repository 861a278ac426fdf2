"""Start an isolated plugin's process with its grants, relay its output, and end it."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from dsh.core.context import Context
from dsh.core.grants import paths, values
from dsh.core.proxies import network_variables
from dsh.core.redaction import cut_end, redact
from dsh.core.session.log import Session
from dsh.core.terminal import printable, show
from dsh.core.tools.confinement import Enclosure, Launch, Reach
from dsh.core.tools.keeper import KeptProcess
from dsh.core.tools.programs import required_backend, trusted_certificates
from dsh.isolated.setting import Isolation

_ALWAYS = ("LANG", "LANGUAGE", "PATH", "TZ")
SHOWN_BYTES = 100_000
FLOOD_BYTES = 64 << 20
_LINE_BYTES = 10_000


class Process:
    def __init__(
        self,
        ctx: Context,
        isolation: Isolation,
        session: Session | None,
        flooded: Callable[[], None],
    ) -> None:
        self.backend = backend_for(ctx, isolation)
        self.enclosure: Enclosure | None = None
        with ExitStack() as held, ExitStack() as theirs:
            # Under dsh's home, which is hidden from other plugins wherever they work.
            (ctx.home / "tmp").mkdir(mode=0o700, parents=True, exist_ok=True)
            self.temp = Path(tempfile.mkdtemp(dir=ctx.home / "tmp")).resolve()
            held.callback(shutil.rmtree, self.temp, ignore_errors=True)
            self.pipe, their_pipe = socket.socketpair()
            theirs.enter_context(their_pipe)
            held.enter_context(self.pipe)
            argv = [str(isolation.python), "-IBum", "dsh.isolated.child", str(their_pipe.fileno())]
            launch = Launch(argv, ctx.workspace, self._variables(isolation), [their_pipe.fileno()])
            if self.backend:
                reach = self._reach(ctx, isolation)
                self.enclosure = held.enter_context(ctx.sandbox.enclose(launch, reach, session))
                launch = self.enclosure.launch
            printed, their_output = os.pipe()
            theirs.callback(os.close, their_output)
            streams = subprocess.DEVNULL, their_output, their_output
            self._process = KeptProcess(launch, streams, self.temp)
            self.output = Output(printed, isolation.package, flooded)
            self._held = held.pop_all()

    async def end(self, seconds: float) -> str:
        """Wait up to `seconds` for the process to exit, then kill it and all that it started.

        Returns how the process ended, in words.
        """
        exited = self._process.exited
        try:
            await asyncio.wait([exited], timeout=seconds)
        finally:
            self._process.kill()
        await exited
        with self._held:
            self.output.close()
            status = self._process.status()
        if status is None:
            return "its sandbox did not start"
        return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or "a signal"

    def _reach(self, ctx: Context, isolation: Isolation) -> Reach:
        grants = isolation.grants
        read, write = paths(grants, "read"), paths(grants, "write")
        for path in sorted({*read, *write}):  # link each into its $HOME, so that `~/notes` works
            if path.is_relative_to(Path.home()) and path != Path.home():
                link = self.temp / path.relative_to(Path.home())
                if not any(map(os.path.islink, link.parents)):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
        network, hosts = "network" in grants, values(grants, "network")
        code = [*isolation.code, *trusted_certificates(grants)]
        data, hide = ctx.take_data(from_another=False), [ctx.home, ctx.data_root, *isolation.hide]
        return Reach(self.temp, read, [data, *write], hide, "write" in grants, network, code, hosts)

    def _variables(self, isolation: Isolation) -> dict[str, str]:
        given = _passed_variables(isolation)
        path = f"{isolation.python.parent}{os.pathsep}{given.get('PATH', os.defpath)}"
        if "all" in isolation.grants:
            return given | {"PATH": path}
        home = Path.home() if "read=~" in isolation.grants else self.temp
        return given | {"PATH": path, "HOME": str(home), "TMPDIR": str(self.temp)}


def _passed_variables(isolation: Isolation) -> dict[str, str]:
    """Return the user's environment variables that the plugin gets."""
    if "all" in isolation.grants:
        return dict(os.environ)
    given = {n: v for n, v in os.environ.items() if n in _ALWAYS or n.startswith("LC_")}
    connects = any(each.partition("=")[0] == "network" for each in isolation.grants)
    return given | (network_variables() if connects else {})


def backend_for(ctx: Context, isolation: Isolation) -> str:
    """Return the sandbox backend, or "" with the grant `all`. Raises if there is no sandbox."""
    if "all" in isolation.grants:
        return ""
    return required_backend(ctx, f"{isolation.package} is isolated", isolation.allow)


class Output:
    """Relays what the process prints to stderr, as text and within a limit."""

    def __init__(self, descriptor: int, package: str, flooded: Callable[[], None]) -> None:
        self._descriptor, self._package, self._flooded = descriptor, package, flooded
        self._pending, self._total = b"", 0
        self.since_request = 0
        self.last_line = ""
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._read)

    def close(self) -> None:
        """Drain and close the pipe. The process has ended, so the draining is bounded."""
        while self._read():
            pass
        self._show(self._pending)
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, 1 << 16)
        except BlockingIOError:
            data = b""
        else:
            if not data:
                asyncio.get_running_loop().remove_reader(self._descriptor)
        self.since_request += len(data)
        if self.since_request > FLOOD_BYTES:
            self._flooded()
        # Show only whole lines, since half a secret would not be redacted.
        lines, _, self._pending = (self._pending + data).rpartition(b"\n")
        self._pending = self._pending[:_LINE_BYTES]
        self._show(lines)
        return bool(data)

    def _show(self, lines: bytes) -> None:
        room, self._total = SHOWN_BYTES - self._total, self._total + len(lines)
        if room <= 0 or not lines.strip():
            return
        text = lines[:room].decode(errors="replace")
        if len(lines) >= room:
            text = f"{cut_end(text)}\n[no more of what it prints is shown]"
        shown = printable(redact(text)).splitlines()
        self.last_line = shown[-1][:300]
        # Prefix the plugin's name, so that its output cannot pass for dsh's own prompt or message.
        show("\n".join(f"[{self._package}] {line}" for line in shown))
