"""System call filters, for the escapes that neither namespaces nor Landlock prevent."""

import errno
import os
import socket
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# The column of _NUMBERS, and the kernel's AUDIT_ARCH value.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "socket": (41, 198), "socketpair": (53, 199), "io_uring_setup": (425, 425),
    "seccomp": (317, 277), "ioctl": (16, 29), "statx": (332, 291),
    "bind": (49, 200), "connect": (42, 203), "listen": (50, 201),
    "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "mkdir": (83, None), "mkdirat": (258, 34), "rmdir": (84, None),
    "unlink": (87, None), "unlinkat": (263, 35), "symlink": (88, None), "symlinkat": (266, 36),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "open": (2, None), "openat": (257, 56), "openat2": (437, 437), "truncate": (76, 45),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "removexattrat": (466, 466), "file_setattr": (469, 469),
}  # fmt: skip

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_X32_BIT = 0x40000000

INTERNET = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)  # name look-ups use the last
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
DENY, ABSENT, UNSUPPORTED = (0x50000 | code for code in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP))


class Rule(NamedTuple):
    """Answer `call` with `action`. With `argument`, only if that argument, masked, is `equals`."""

    call: str
    action: int
    argument: int | None = None
    equals: int = 0
    mask: int = 0xFFFFFFFF
    also: Sequence[tuple[int, int, int]] = ()
    """More conditions that must hold, each an `argument`, `equals` and `mask`."""


def supported() -> bool:
    return os.uname().machine in _MACHINES and struct.calcsize("P") == 8


def number(call: str) -> int | None:
    return _NUMBERS[call][_MACHINES[os.uname().machine][0]]


def isolation(families: Sequence[int], unix: bool) -> list[Rule]:
    """Return rules that allow only sockets of `families`.

    A Unix socket could reach Docker or the desktop's bus, so set `unix` only if dsh checks each
    connection. Unix datagram sockets stay denied, since they send without connecting.
    """
    datagrams = [Rule("socket", DENY, 1, x, 0xF) for x in (socket.SOCK_DGRAM, socket.SOCK_RAW)]
    return [
        *(Rule("socket", ALLOW, 0, family) for family in families),
        *([*datagrams, Rule("socket", ALLOW, 0, socket.AF_UNIX)] if unix else []),
        Rule("socket", DENY),
        # Stream and packet pairs stay connected to each other. A datagram pair can send anywhere.
        Rule("socketpair", ALLOW, 1, socket.SOCK_STREAM, 0xF),
        Rule("socketpair", ALLOW, 1, socket.SOCK_SEQPACKET, 0xF),
        Rule("socketpair", DENY),
        Rule("io_uring_setup", ABSENT),  # a ring's operations pass no filter
        *(Rule(call, DENY) for call in ("add_key", "request_key", "keyctl")),
    ]


def tcp_clients() -> list[Rule]:
    """Return rules that allow TCP sockets. dsh must then answer each `connect` and `listen`."""
    stream, fast_open = (1, socket.SOCK_STREAM, 0xF), socket.MSG_FASTOPEN
    return [
        *(
            Rule("socket", ALLOW, 0, family, also=[stream, (2, protocol, 0xFFFFFFFF)])
            for family in (socket.AF_INET, socket.AF_INET6)
            for protocol in (0, socket.IPPROTO_TCP)
        ),
        # This flag connects with no `connect`.
        *(
            Rule(call, DENY, flags, fast_open, fast_open)
            for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
        ),
    ]


def compile_filter(rules: Iterable[Rule]) -> bytes:
    """Compile rules to classic BPF. The first matching rule decides; other calls are allowed."""
    program = [
        # Another ABI numbers its calls differently, and would slip past every rule.
        (_LOAD, 0, 0, _ARCH_AT),
        (_IF_EQUAL, 0, 2, _MACHINES[os.uname().machine][1]),
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_AT_LEAST, 0, 1, _X32_BIT),
        (_RETURN, 0, 0, ABSENT),
    ]
    for rule in rules:
        if (call := number(rule.call)) is None:
            continue
        body = [(_RETURN, 0, 0, rule.action)]
        first = [] if rule.argument is None else [(rule.argument, rule.equals, rule.mask)]
        for argument, equals, mask in (*first, *rule.also):
            load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument)
            body = [load, (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(body), equals), *body]
        program += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_EQUAL, 0, len(body), call), *body]
    program.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
