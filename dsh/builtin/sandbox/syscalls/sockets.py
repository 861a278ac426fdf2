"""Let commands reach their hosts and the Unix sockets that commands made, and nothing else.

A filter cannot read an address, and a read-only mount does not stop a connection. So dsh makes
every connection itself, on the command's own socket.
"""

import errno
import os
import re
import socket
import struct
import time
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.broker import AT_FDCWD, Handler, Notification
from dsh.builtin.sandbox.syscalls.linux import birth, checked, libc, syscall
from dsh.builtin.shared.paths import within

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_UNIX, _LONGEST_ADDRESS = struct.pack("H", socket.AF_UNIX), 128
# Tolerances in seconds: file times use a coarser clock, and the command may be scheduled late.
_EARLY, _LATE = 0.02, 2


class Sockets:
    def __init__(self) -> None:
        self._binds: deque[tuple[str, float]] = deque(maxlen=10_000)
        self.works = _can_borrow()

    def handlers(self, grant: Grant, has_own_network: bool, stack: ExitStack) -> list[Handler]:
        """Return the handler, if the grant needs one. Its connections end when `stack` closes."""
        if not grant.own_sockets and not grant.gateway:
            return []
        calls, families = ["bind", "connect"], [socket.AF_UNIX]
        if grant.gateway and not has_own_network:  # its TCP sockets are on the machine's network
            calls.append("listen")
            families += [socket.AF_INET, socket.AF_INET6]
        rules = [seccomp.Rule(call, seccomp.NOTIFY) for call in calls]
        without = [seccomp.Rule("socket", seccomp.DENY, 0, family) for family in families]
        if grant.gateway:
            stack.enter_context(grant.gateway)
        return [Handler(rules, partial(self._answer, grant, has_own_network), without, True)]

    def _answer(self, grant: Grant, has_own_network: bool, notice: Notification) -> int | None:
        number, pointer, size = notice.arguments[:3]
        if notice.call == "bind":
            with suppress(OSError):
                if name := _name_in(notice.peek(pointer, min(size, _LONGEST_ADDRESS))):
                    self._binds.append((os.path.basename(name), time.time()))
            return None
        with _borrow(notice, number) as theirs:
            if notice.call == "listen":
                if theirs.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) != socket.AF_UNIX:
                    raise OSError(errno.EACCES, "a port of the machine's")
                return checked(libc.listen(theirs.fileno(), pointer & 0x7FFFFFFF))
            address = notice.peek(pointer, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS))
            if address.startswith(_UNIX):
                return self._connect_unix(theirs, address, grant, has_own_network, notice)
            if grant.gateway is None:
                return _connect(theirs, address)
            from dsh.builtin.sandbox.network.ports import connect

            usual = partial(_connect, theirs, address) if has_own_network else None
            return connect(theirs, address, notice.pid, grant.gateway, usual)

    def _connect_unix(
        self,
        theirs: socket.socket,
        address: bytes,
        grant: Grant,
        has_own_network: bool,
        notice: Notification,
    ) -> int:
        if not (name := _name_in(address)):
            if not has_own_network:  # abstract names are per network
                raise OSError(errno.EACCES, "an abstract socket")
            return _connect(theirs, address)
        # Held open from the check to the connection, so it cannot be swapped in between.
        held = os.open(notice.outer_path(AT_FDCWD, name), os.O_PATH)
        try:
            if not grant.own_sockets or not self._is_own(held, grant):
                raise OSError(errno.EACCES, "a socket of the machine's")
            return _connect(theirs, _UNIX + b"/proc/self/fd/%d\0" % held)
        finally:
            os.close(held)

    def _is_own(self, held: int, grant: Grant) -> bool:
        """Whether a command made this socket, judged by its birth time, which nobody can set.

        The name is not enough: a command can rename the socket of a user's server in the workspace.
        """
        path = Path(os.readlink(f"/proc/self/fd/{held}"))
        if (born := birth(held)) is None:
            return within(path, grant.temp)
        places = [grant.temp, *filter(None, [grant.workspace])]
        return any(within(path, each) for each in places) and any(
            name == path.name and -_EARLY < born - at < _LATE for name, at in self._binds.copy()
        )


def _name_in(address: bytes) -> str:
    """Return the path in a Unix socket's address, or "" for any other address."""
    return os.fsdecode(address[2:].partition(b"\0")[0]) if address.startswith(_UNIX) else ""


def _connect(theirs: socket.socket, address: bytes) -> int:
    return checked(libc.connect(theirs.fileno(), address, len(address)))


def _borrow(notice: Notification, number: int) -> socket.socket:
    status = Path(f"/proc/{notice.pid}/status").read_bytes()
    [leader] = re.findall(rb"(?m)^Tgid:\s*(\d+)", status)
    process = syscall(_PIDFD_OPEN, int(leader), 0)
    try:
        notice.confirm()
        descriptor = syscall(_PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)
    try:  # with this flag, Python leaves the blocking mode alone, which the command shares
        return socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


def _can_borrow() -> bool:
    """Whether dsh can copy another process's descriptors.

    It cannot before Linux 5.6, or under Docker's default filter or Yama's stricter settings.
    """
    with suppress(OSError):
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            return False
    with suppress(OSError), open(syscall(_PIDFD_OPEN, os.getpid(), 0), "rb", 0) as process:
        os.close(syscall(_PIDFD_GETFD, process.fileno(), process.fileno(), 0))
        return True
    return False
