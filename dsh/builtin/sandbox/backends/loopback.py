"""A private network for a session's commands, so that later commands can reach a job's server."""

import fcntl
import os
import subprocess
from contextlib import ExitStack

from dsh.builtin.sandbox.syscalls.linux import checked, libc

_OWNER = 0xB701  # NS_GET_USERNS


class Loopback(ExitStack):
    """Holds the namespaces open by descriptors, so that no process has to.

    Bubblewrap creates them, since AppArmor may allow no other program to.
    """

    def __init__(self, bwrap: str) -> None:
        super().__init__()
        view = [bwrap, "--unshare-net", "--ro-bind", "/", "/"]
        pipe, silent = subprocess.PIPE, subprocess.DEVNULL
        argv = [*view, "/bin/sh", "-c", "echo $$; read _"]
        with subprocess.Popen(argv, env={}, stdin=pipe, stdout=pipe, stderr=silent) as maker:
            assert maker.stdout is not None
            pid = maker.stdout.readline().decode().strip()
            network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        self.callback(os.close, network)
        self.callback(os.close, owner := fcntl.ioctl(network, _OWNER))
        os.set_inheritable(owner, False)
        # True when dsh runs as root.
        is_ours = os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user"))
        self._namespaces = [network] if is_ours else [owner, network]

    def join(self) -> None:
        """Enter the namespaces. Call this in the child process, just before it runs bubblewrap."""
        for namespace in self._namespaces:
            checked(libc.setns(namespace, 0))
