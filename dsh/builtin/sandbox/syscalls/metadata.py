"""Confine changes of mode, owner and times, which Landlock does not.

A filter hands those calls to dsh, which makes them where the command may write, and refuses them
elsewhere.
"""

import errno
import os
import struct
import time
from collections.abc import Sequence
from ctypes import c_int
from functools import partial
from pathlib import Path

from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.broker import AT_FDCWD, Handler, Notification

# Each call's arguments: d a descriptor, p a path, v a value to set, f flags.
_CALLS = {
    "chmod": "pv", "fchmod": "dv", "fchmodat": "dpv", "fchmodat2": "dpvf",
    "chown": "pvv", "lchown": "pvv", "fchown": "dvv", "fchownat": "dpvvf", "utimensat": "dpvf",
}  # fmt: skip
_XATTR = [f"{kind}{verb}xattr" for kind in ("", "l", "f") for verb in ("set", "remove")]
_SET_FLAGS, _SET_FSXATTR = 0x40086602, 0x401C5820  # chattr
_RULES = [
    *(seccomp.Rule(call, seccomp.NOTIFY) for call in _CALLS),
    *(seccomp.Rule(call, seccomp.DENY) for call in ("utime", "utimes", "futimesat")),
    # Programs that copy files tolerate this error.
    *(seccomp.Rule(call, seccomp.UNSUPPORTED) for call in _XATTR),
    *(seccomp.Rule(x, seccomp.ABSENT) for x in ("setxattrat", "removexattrat", "file_setattr")),
    *(seccomp.Rule("ioctl", seccomp.DENY, 1, request) for request in (_SET_FLAGS, _SET_FSXATTR)),
]

_AT_SYMLINK_NOFOLLOW = 0x100
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2


def handler(writable: Sequence[Path]) -> Handler:
    """Return the handler. With no listener, the same rules make these calls fail."""
    return Handler(_RULES, partial(_perform, set(writable)), _RULES)


def _perform(roots: set[Path], notice: Notification) -> int:
    call, arguments = notice.call, notice.arguments
    given = dict(zip(_CALLS[call], arguments, strict=False))
    values = [x for kind, x in zip(_CALLS[call], arguments, strict=False) if kind == "v"]
    name = notice.text(given.get("p", 0))
    path, flags = notice.path(given.get("d", AT_FDCWD), name), os.O_PATH
    if name and (call == "lchown" or given.get("f", 0) & _AT_SYMLINK_NOFOLLOW):
        flags |= os.O_NOFOLLOW

    # Held open from the check to the change, so the command cannot swap it in between.
    descriptor = os.open(path, flags)
    try:
        held = f"/proc/self/fd/{descriptor}"
        real = Path(os.readlink(held))
        if roots.isdisjoint([real, *real.parents]):
            raise OSError(errno.EPERM, "not writable")
        if "chmod" in call:
            os.chmod(held, values[0] & 0o7777)
        elif "chown" in call:
            os.chown(held, *(c_int(value).value for value in values))
        elif values[0]:
            old, new = os.stat(held), struct.unpack("4q", notice.peek(values[0], 32))
            os.utime(held, ns=(_time(old.st_atime_ns, *new[:2]), _time(old.st_mtime_ns, *new[2:])))
        else:
            os.utime(held)
    finally:
        os.close(descriptor)
    return 0


def _time(old: int, seconds: int, nanoseconds: int) -> int:
    special = {_UTIME_NOW: time.time_ns(), _UTIME_OMIT: old}
    return special.get(nanoseconds, seconds * 10**9 + nanoseconds)
