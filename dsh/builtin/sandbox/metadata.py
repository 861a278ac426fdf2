"""Landlock does not confine changes of mode, owner or times. So a filter hands those calls to dsh,
which makes them itself where the command may write, and refuses them elsewhere."""

import asyncio
import errno
import fcntl
import os
import re
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_int
from pathlib import Path

from dsh.builtin.sandbox import seccomp

# Each call's arguments: d a descriptor, p a path, v a value to set, f flags.
_CALLS = {
    "chmod": "pv", "fchmod": "dv", "fchmodat": "dpv", "fchmodat2": "dpvf",
    "chown": "pvv", "lchown": "pvv", "fchown": "dvv", "fchownat": "dpvvf", "utimensat": "dpvf",
}  # fmt: skip
_XATTR = [f"{kind}{verb}xattr" for kind in ("", "l", "f") for verb in ("set", "remove")]
_SET_FLAGS, _SET_FSXATTR = 0x40086602, 0x401C5820  # chattr
RULES = [
    *(seccomp.Rule(call, seccomp.NOTIFY) for call in _CALLS),
    *(seccomp.Rule(call, seccomp.DENY) for call in ("utime", "utimes", "futimesat")),
    # Programs that copy files take this answer in their stride.
    *(seccomp.Rule(call, seccomp.UNSUPPORTED) for call in _XATTR),
    *(seccomp.Rule(x, seccomp.ABSENT) for x in ("setxattrat", "removexattrat", "file_setattr")),
    *(seccomp.Rule("ioctl", seccomp.DENY, 1, request) for request in (_SET_FLAGS, _SET_FSXATTR)),
]

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE = struct.Struct("QIIiIQ6Q")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _PATH_MAX = -100, 0x100, 4096
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2


@contextmanager
def broker(writable: Sequence[Path]) -> Iterator[socket.socket]:
    """Serve, on the running loop, the filter whose listener is sent to the yielded socket."""
    loop, roots = asyncio.get_running_loop(), set(writable)
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())

        def watch(descriptor: int, ready: Callable[[], None]) -> None:
            loop.add_reader(descriptor, ready)
            stack.callback(loop.remove_reader, descriptor)

        def accept() -> None:
            [listener] = socket.recv_fds(ours, 1, 1)[1]
            stack.callback(os.close, listener)
            watch(listener, lambda: serve(listener))

        def serve(listener: int) -> None:
            poll = select.poll()
            poll.register(listener)
            for _, events in poll.poll(0):
                if events & select.POLLIN:
                    with suppress(FileNotFoundError):  # the caller was killed meanwhile
                        _answer(listener, roots)
                elif events & select.POLLHUP:
                    loop.remove_reader(listener)

        watch(ours.fileno(), accept)
        yield theirs


def _answer(listener: int, roots: set[Path]) -> None:
    notice = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
    identity, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
    call = next(call for call in _CALLS if seccomp.number(call) == number)
    failure = 0
    try:
        _perform(pid, call, arguments, roots)
    except OSError as error:
        failure = error.errno or errno.EPERM
    except (OverflowError, struct.error):
        failure = errno.EINVAL
    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", identity, 0, -failure, 0))


def _perform(pid: int, call: str, arguments: list[int], roots: set[Path]) -> None:
    given = dict(zip(_CALLS[call], arguments, strict=False))
    values = [x for kind, x in zip(_CALLS[call], arguments, strict=False) if kind == "v"]
    at = c_int(given.get("d", _AT_FDCWD)).value
    path = f"/proc/{pid}/cwd" if at == _AT_FDCWD else f"/proc/{pid}/fd/{at}"
    flags = os.O_PATH
    if name := given.get("p") and _peek(pid, given["p"], _PATH_MAX).partition(b"\0")[0]:
        path = os.path.join(path, re.sub("^/proc/self/", f"/proc/{pid}/", os.fsdecode(name)))
        if call == "lchown" or given.get("f", 0) & _AT_SYMLINK_NOFOLLOW:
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
            old, new = os.stat(held), struct.unpack("4q", _peek(pid, values[0], 32))
            os.utime(held, ns=(_time(old.st_atime_ns, *new[:2]), _time(old.st_mtime_ns, *new[2:])))
        else:
            os.utime(held)
    finally:
        os.close(descriptor)


def _time(old: int, seconds: int, nanoseconds: int) -> int:
    special = {_UTIME_NOW: time.time_ns(), _UTIME_OMIT: old}
    return special.get(nanoseconds, seconds * 10**9 + nanoseconds)


def _peek(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
