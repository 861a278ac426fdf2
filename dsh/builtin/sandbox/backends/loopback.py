"""A private network for a session's commands, so that later commands can reach a job's server."""

import errno
import fcntl
import os
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from dsh.builtin.sandbox.syscalls.linux import checked, libc, send_descriptor

_OWNER = 0xB701  # NS_GET_USERNS


class Loopback(ExitStack):
    """Holds a process's network open by descriptors, so that no process has to."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        self.callback(os.close, network := os.open(f"/proc/{pid}/ns/net", os.O_RDONLY))
        self.callback(os.close, owner := fcntl.ioctl(network, _OWNER))
        os.set_inheritable(owner, False)
        # True when dsh runs as root.
        is_ours = os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user"))
        self._namespaces = [network] if is_ours else [owner, network]

    @classmethod
    def new(cls, bwrap: str) -> Self:
        """Have bubblewrap create the namespaces, since AppArmor may allow no other program to."""
        view = [bwrap, "--unshare-net", "--ro-bind", "/", "/"]
        pipe, silent = subprocess.PIPE, subprocess.DEVNULL
        argv = [*view, "/bin/sh", "-c", "echo $$; read _"]
        with subprocess.Popen(argv, env={}, stdin=pipe, stdout=pipe, stderr=silent) as maker:
            assert maker.stdout is not None
            return cls(int(maker.stdout.readline() or 0))

    def join(self) -> None:
        """Enter the namespaces. Call this in the child process, just before it runs bubblewrap."""
        for namespace in self._namespaces:
            checked(libc.setns(namespace, 0))


def socket_in(join: Callable[[], None], family: int = socket.AF_INET) -> socket.socket:
    """Return a new socket in the network that `join` enters.

    A child makes it, since a process with threads cannot enter a user namespace.
    """

    def make() -> None:
        join()
        with socket.socket(family) as made:
            send_descriptor(theirs, made.fileno())

    ours, theirs = socket.socketpair()
    with ours, theirs:
        try:
            subprocess.run(["/bin/sh", "-c", ":"], env={}, preexec_fn=make, check=True)
        except subprocess.SubprocessError:
            raise OSError(errno.ENETUNREACH, "cannot enter the sandbox's network") from None
        [descriptor] = socket.recv_fds(ours, 1, 1)[1]
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)
