"""The bubblewrap backend: an empty root, with a mount for each path that is granted."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

from dsh import DshError, Launch
from dsh.builtin.sandbox.backends.pinned_links import can_pin, with_pinned
from dsh.builtin.sandbox.grant import GUARANTEES, Grant
from dsh.builtin.sandbox.network.variables import with_proxy
from dsh.builtin.sandbox.runner.process import ThreadSetup
from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.broker import git_handlers, run_broker
from dsh.builtin.sandbox.syscalls.sockets import Sockets
from dsh.builtin.shared.paths import entries, find_program, mount_point, route, within

# bwrap reports a death by signal N as the exit code 128 + N. This takes the place of its init
# process, and writes the real wait status to a pipe. Given a socket instead of a command, it runs
# one command after another, provided that it can forbid them to trace it (PR_SET_DUMPABLE).
_INIT = """
import _signal, marshal, posix, sys
pipe, channel, *argv = sys.argv[1:]
posix.set_inheritable(int(pipe), False)
_signal.signal(_signal.SIGINT, _signal.SIG_DFL)
def run(argv):
    ignored = _signal.SIGPIPE, _signal.SIGXFSZ
    child = posix.posix_spawnp(argv[0], argv, posix.environ, setsigdef=ignored)
    while (ended := posix.wait())[0] != child: pass
    return b"%d" % ended[1]
if not argv:
    posix.set_inheritable(int(channel), False)
    orders = open(int(channel), "rb")
    try: is_private = __import__("ctypes").CDLL(None).prctl(4, 0) == 0
    except ImportError: is_private = False
    while is_private:
        status = run(marshal.load(orders))
        try:
            while True: posix.kill(-1, _signal.SIGKILL), posix.wait()
        except (ProcessLookupError, ChildProcessError): pass
        for stream in 0, 1, 2: posix.set_blocking(stream, True)
        posix.write(int(channel), status)
posix.write(int(pipe), run(argv or marshal.load(orders)))
posix._exit(0)
"""

_KERNEL = ["--dev", "/dev", "--proc", "/proc"]
_WHOLE = ["--ro-bind", "/", "/", *_KERNEL]
INSTALL = "install the system's package `bubblewrap`, as with `sudo apt install bubblewrap`"
_PROFILE = "abi <abi/4.0>, profile bwrap {} flags=(unconfined) {{ userns, }}"


class Bubblewrap:
    name = "bubblewrap"
    mechanism: Final = "mounts"
    is_reusable = True
    guarantees = [
        *GUARANTEES,
        "They have no network but granted hosts and a loopback of their own, and reach none of the "
        "machine's Unix sockets.",
        "They cannot see or signal other processes, and none outlives its call or job.",
    ]
    enclosed = ["They cannot see or signal other processes, nor learn the names of other files."]

    def __init__(self, program: str, workspace: Path) -> None:
        # A set-user-ID bwrap would lose its privilege under a filter, or in a user namespace.
        self.writes_git = self._is_plain = not os.stat(program).st_mode & stat.S_ISUID
        self._workspace, self._sockets = workspace, Sockets()
        self.grants_hosts = self._is_plain and self._sockets.works
        self._can_pin: bool | None = None if self._is_plain else False
        self._base = [
            program,
            *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--as-pid-1"),
            *("--cap-drop", "ALL"),
        ]
        if os.geteuid() == 0:  # root often works in a checkout that another user owns
            self._base += ["--cap-add", "CAP_DAC_OVERRIDE"]

    @property
    def advice(self) -> str:
        if not (link := self._workspace / ".git").is_symlink() or self._pinned([link]):
            return ""
        return (
            f"{link} is a symbolic link, which this machine cannot protect alone, so commands "
            "cannot create, rename or remove anything beside it. The write and edit tools can."
        )

    def _pinned(self, protected: Sequence[Path]) -> list[Path]:
        """Return the protected links that can be kept in place while their directory changes."""
        links = [*filter(Path.is_symlink, protected)]
        if links and self._can_pin is None:
            self._can_pin = can_pin(links[0], [*self._base, *_WHOLE])
        return links if self._can_pin else []

    def probe(self) -> None:
        """Try bwrap, since containers and AppArmor often deny it namespaces."""
        try:
            probe = [*self._base, *_WHOLE, "--unshare-net", "/bin/sh", "-c", ":"]
            subprocess.run(probe, env={}, capture_output=True, timeout=10, check=True)
        except subprocess.CalledProcessError as error:
            said = " ".join(os.fsdecode(error.stderr).split()) or f"exit code {error.returncode}"
            raise DshError(f"bubblewrap cannot start ({said})", fix(self._base[0])) from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DshError(f"bubblewrap cannot start ({error})", INSTALL) from None

    def loopback(self, stack: ExitStack) -> Callable[[], None] | None:
        from dsh.builtin.sandbox.backends.loopback import Loopback

        try:
            join = stack.enter_context(Loopback.new(self._base[0])).join
            probe = [*self._base, *_WHOLE, "/bin/sh", "-c", ":"]
            subprocess.run(probe, env={}, capture_output=True, check=True, preexec_fn=join)
        except (OSError, subprocess.SubprocessError):
            return None
        return join

    @contextmanager
    def confine(self, command: Launch, grant: Grant) -> Iterator[Launch]:
        argv = [*self._base, *["--unshare-net"] * (not grant.network and not grant.join_network)]
        # bwrap itself runs unconfined, so it must load no library from the workspace.
        env = with_proxy(command.env, grant.gateway)
        for name in [name for name in env if name.startswith("LD_")]:
            argv += ["--setenv", name, env.pop(name)]
        if any(within(each, self._workspace) for each in grant.sealed):
            env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # a sealed directory is a separate mount

        unix = grant.own_sockets and self.grants_hosts
        rules = seccomp.isolation(seccomp.INTERNET, unix)
        (program, program_in), (report, report_in) = os.pipe(), os.pipe()

        def status(returncode: int) -> int | None:
            try:
                return os.waitstatus_to_exitcode(int(os.read(report, 16)))
            except (BlockingIOError, ValueError):
                return returncode if returncode < 0 else None

        passed, pinned = [program, report_in], self._pinned(grant.protected)
        try:
            argv += _view(grant, pinned, passed)
            with open(program_in, "wb") as pipe:
                pipe.write(seccomp.compile_filter(rules))
            os.set_blocking(report, False)
            argv += ["--seccomp", str(program), "--chdir", str(command.cwd), "--"]
            argv += [os.path.realpath(sys.executable), "-ISc", _INIT, str(report_in)]
            argv += ["-", *command.argv] if command.argv else [str(command.pass_fds[0])]
            with self._preparation(grant) as prepare:
                descriptors = [*command.pass_fds, *passed]
                launch = Launch(argv, Path("/"), env, descriptors, prepare, status)
                yield with_pinned(pinned, launch)
        finally:
            for descriptor in (report, *passed):
                os.close(descriptor)

    @contextmanager
    def _preparation(self, grant: Grant) -> Iterator[Callable[[], None]]:
        """Yield the setup that bwrap cannot do: join a network, install the broker's filter."""
        with ExitStack() as stack:
            handlers = git_handlers(grant, self._workspace, stack)
            if self.grants_hosts:
                handlers += self._sockets.handlers(grant, not grant.network, stack)
            install = stack.enter_context(run_broker(handlers)) if handlers else None

            def prepare() -> None:
                for step in filter(None, [grant.join_network, install]):
                    step()

            yield prepare if grant.join_network or grant.git else ThreadSetup(prepare)


def _view(grant: Grant, pinned: Sequence[Path], passed: list[int]) -> list[str]:
    """Return bwrap's mount arguments, the outermost first, since each covers what is beneath.

    A hidden path is replaced by an empty directory or file, which tools tolerate. A sealed
    directory is an empty directory with a mount for each of its entries.
    """
    is_readable = grant.readable()
    ways = {path: "--dir" for path in route(Path.home()) if not is_readable(path)}
    for path, readable in grant.reading():
        if not within(path, Path("/proc")) and path != Path("/dev"):  # it has its own of both
            ways[path] = "--ro-bind" if readable else "hide"
    for top in sorted(filter(None, [grant.workspace, *grant.writable()])):
        mounts = _mounts(top, [path for path in grant.protected if within(path, top)], pinned)
        for path in filter(is_readable, mounts):
            ways[path] = "--bind" if mounts[path] else "--ro-bind"
    for directory in grant.sealed:
        # Skip entries that cannot be examined, such as a dead network mount: bwrap would fail.
        shown = filter(os.path.lexists, directory.iterdir())
        ways = dict.fromkeys(shown, "--ro-bind-try") | ways | {directory: "hide"}
    ways = {x: way for x, way in ways.items() if not any(within(x, y) for y in grant.moved)}
    ways |= dict.fromkeys(grant.moved, "--bind")
    ways |= {path: "hide" for path in grant.stand_ins if not is_readable(path)}
    words = [*(_WHOLE if ways.pop(Path("/"), None) == "--ro-bind" else _KERNEL)]
    covers = ["--remount-ro", "/"]
    for path, way in sorted(ways.items()):
        if way != "hide" and path.is_symlink():
            words += ["--symlink", os.readlink(path), str(path)]
        elif way == "--dir":
            words += [way, str(path)]
        elif way != "hide":
            words += [way, str(grant.moved.get(path, path)), str(path)]
        elif path.is_dir():
            words += ["--tmpfs", str(path)]
            covers += ["--remount-ro", str(path)]  # last, so that mount points can be made in it
        elif path in grant.stand_ins:
            with tempfile.TemporaryFile() as file:  # conda's Python has no os.memfd_create
                passed.append(os.dup(file.fileno()))
            os.pwrite(passed[-1], grant.stand_ins[path], 0)
            words += ["--ro-bind-data", str(passed[-1]), str(path)]
        elif grant.hidden_files_fail:  # a device cannot be opened here, so a plugin gets an error
            words += ["--ro-bind", os.devnull, str(path)]
        else:
            passed.append(os.open(os.devnull, os.O_RDONLY))
            words += ["--ro-bind-data", str(passed[-1]), str(path)]
    return words + covers


def _mounts(top: Path, protected: Sequence[Path], pinned: Sequence[Path]) -> dict[Path, bool]:
    """Map each path to bind-mount in a writable directory to whether it is writable."""
    mounts = {top: True}
    for path in protected:
        held = path if path in pinned else mount_point(path)
        mounts |= {} if path in pinned else {held: False}
        # A mount point cannot be renamed, so nothing on the way can be swapped for a copy.
        writable = [parent for parent in held.parents if within(parent, top)]
        if held != path:  # nothing can be mounted there, so grant only its neighbours
            writable += entries(held)
        mounts = dict.fromkeys(writable, True) | mounts
    return mounts


def find(workspace: Path) -> Bubblewrap | None:
    """Return the backend, or None on an unsupported machine. Raise if bwrap is not installed."""
    if not seccomp.supported():
        return None
    if (program := find_program("bwrap", workspace)) is None:
        raise DshError("bubblewrap is not installed", INSTALL)
    return Bubblewrap(program, workspace)


def fix(program: str, settings: Path = Path("/proc/sys")) -> str:
    """Return a hint for a bwrap that cannot start, from the kernel setting that blocks it. bwrap's
    own error seldom names the setting."""

    def setting(name: str) -> str | None:
        with suppress(OSError):
            return (settings / name.replace(".", "/")).read_text().strip()
        return None

    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        profile = shlex.quote(_PROFILE.format(f'"{os.path.realpath(program)}"'))
        return (
            f"AppArmor denies it namespaces; allow them with: echo {profile} | sudo tee "
            "/etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
        )
    for name, value in ("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000):
        if setting(name) == "0":
            return f"user namespaces are off; turn them on with: sudo sysctl -w {name}={value}"
    return (
        "it needs user namespaces, which a container may deny; Docker allows them with "
        "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined"
    )
