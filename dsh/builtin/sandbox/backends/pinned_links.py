"""Keep a protected symbolic link, such as the `.git` that Android's `repo` makes, in its place.

A mount point cannot be removed or replaced, but bubblewrap cannot mount on a link, and would have
to make the link's whole directory read-only. Linux can since 5.12. So a script mounts each link on
itself, in a namespace that bubblewrap then copies.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from dsh import Launch

# It runs before the sandbox exists, so no variable of the command's may steer Python or the C
# library. Each gets a prefix, which the script takes off again.
_SCRIPT = """
import ctypes, os, signal, struct, sys
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
NEW_MOUNTS, NEW_USER, RECURSIVE_SLAVE = 0x20000, 0x10000000, 0x84000
HERE, CLONE_LINK_ITSELF, ON_DESCRIPTOR, FROM_DESCRIPTOR = -100, 0x101, 0x1000, 0x4
# With these already set, bubblewrap does not remount it by its path, which would follow the link.
READ_ONLY_NO_SUID_NO_DEVICES = struct.pack("4Q", 7, 0, 0, 0)
libc = ctypes.CDLL(None, use_errno=True)

def call(function, *args):
    result = function(*(ctypes.c_long(x) if isinstance(x, int) else x for x in args))
    if result < 0:
        sys.exit(f"dsh: cannot protect a symbolic link: {os.strerror(ctypes.get_errno())}")
    return result

user, group, end = os.geteuid(), os.getegid(), sys.argv.index("--")
if libc.unshare(NEW_MOUNTS):
    call(libc.unshare, NEW_MOUNTS | NEW_USER)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
call(libc.mount, None, b"/", None, RECURSIVE_SLAVE, None)  # or the machine would get the mounts
for link in map(os.fsencode, sys.argv[1:end]):
    tree = call(libc.syscall, OPEN_TREE, HERE, link, CLONE_LINK_ITSELF | os.O_CLOEXEC)
    call(libc.syscall, MOUNT_SETATTR, tree, b"", ON_DESCRIPTOR, READ_ONLY_NO_SUID_NO_DEVICES, 32)
    call(libc.syscall, MOVE_MOUNT, tree, b"", HERE, link, FROM_DESCRIPTOR)
for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored, signal.SIG_DFL)
env = {name[4:]: value for name, value in os.environb.items() if name.startswith(b"DSH_")}
os.execve(sys.argv[end + 1], sys.argv[end + 1 :], env)
"""


def with_pinned(links: Sequence[Path], bubblewrap: Launch) -> Launch:
    if not links:
        return bubblewrap
    script = [os.path.realpath(sys.executable), "-ISc", _SCRIPT, *map(str, links), "--"]
    env = {f"DSH_{name}": value for name, value in bubblewrap.env.items()}
    return bubblewrap._replace(argv=[*script, *bubblewrap.argv], env=env)


def can_pin(link: Path, bubblewrap: Sequence[str]) -> bool:
    """Try it, since AppArmor may give namespaces to bubblewrap alone."""
    probe = with_pinned([link], Launch([*bubblewrap, "/bin/sh", "-c", ":"], Path("/"), {})).argv
    try:
        return subprocess.run(probe, env={}, capture_output=True, timeout=10).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
