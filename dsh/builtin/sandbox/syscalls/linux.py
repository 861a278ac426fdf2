"""System calls that Python has no function for."""

import ctypes
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.syscalls import seccomp

_ITSELF, _BIRTH, _BIRTH_AT = 0x1000, 0x800, 80

libc = ctypes.CDLL(None, use_errno=True)


def syscall(*args: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    return checked(libc.syscall(*(ctypes.c_long(x) if isinstance(x, int) else x for x in args)))


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def send_descriptor(channel: socket.socket, descriptor: int) -> None:
    """Like `socket.send_fds`, whose import in newer Pythons can hang between fork and exec."""
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))])


def birth(descriptor: int) -> float | None:
    """Return when the file was created, if its file system records that."""
    info, statx = ctypes.create_string_buffer(256), seccomp.number("statx")
    assert statx is not None
    syscall(statx, descriptor, b"", _ITSELF, _BIRTH, info)
    seconds, nanoseconds = struct.unpack_from("qI", info, _BIRTH_AT)
    return seconds + nanoseconds / 1e9 if struct.unpack_from("I", info)[0] & _BIRTH else None


def birth_of(path: Path) -> float | None:
    with suppress(OSError):
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            return birth(descriptor)
        finally:
            os.close(descriptor)
    return None
