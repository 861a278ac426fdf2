"""Connections between the machine's loopback and a sandbox's."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from dsh import Host
from dsh.builtin.sandbox.backends.loopback import Loopback, socket_in
from dsh.builtin.sandbox.network.gateway import Gateway
from dsh.builtin.sandbox.network.variables import PROXY

_SECONDS = 5
_CLOSED, _LISTENING = 7, 10  # states of a TCP socket


def connect(
    theirs: socket.socket,
    address: bytes,
    pid: int,
    gateway: Gateway,
    usual: Callable[[], int] | None,
) -> int:
    """Make a confined process's connection. `usual` makes it in its private network, if it has one.

    Returns or raises as the system call does.
    """
    host = _host_in(address) if _is_new_tcp(theirs) else None
    is_loopback = bool(host and host.address and host.address.is_loopback)
    if host and (host == PROXY or (is_loopback and gateway.allows(host))):
        with ExitStack() as stack:
            server = None
            if host != PROXY:
                server = stack.enter_context(socket.create_connection(host, _SECONDS))
            with gateway.lock:
                client, code = _pair(theirs, _listener(gateway, pid))
            stack.pop_all()
        gateway.serve(client, server)
        if code:
            raise OSError(code, os.strerror(code))
        return 0
    try:
        if usual is None and not _is_new_tcp(theirs):
            raise OSError(errno.EISCONN, "it is connected")
        if usual is None:
            raise OSError(errno.ECONNREFUSED if is_loopback else errno.ENETUNREACH, "not granted")
        return usual()
    except OSError:
        # On a loopback, even a connection that does not block has succeeded or failed by now.
        if host and is_loopback and _is_new_tcp(theirs):
            gateway.found_nothing_at(host)
        raise


def _host_in(address: bytes) -> Host | None:
    """Parse a `sockaddr_in` or a `sockaddr_in6`."""
    family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4])
    packed = {socket.AF_INET: address[4:8], socket.AF_INET6: address[8:24]}
    if family not in packed:
        return None
    return Host.at(socket.inet_ntop(family, packed[socket.AddressFamily(family)]), port)


def _is_new_tcp(theirs: socket.socket) -> bool:
    """Whether it is a TCP socket with no connection."""
    is_tcp = theirs.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) == socket.IPPROTO_TCP
    return is_tcp and theirs.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _CLOSED


def _listener(gateway: Gateway, pid: int) -> socket.socket:
    """Return the gateway's listener, which is in the process's own network."""
    if gateway.listener is None:
        if os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
            listener = socket.socket()
        else:
            with Loopback(pid) as loopback:
                listener = socket_in(loopback.join)
        gateway.listener = listener
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        listener.settimeout(_SECONDS)
    return gateway.listener


def _pair(theirs: socket.socket, listener: socket.socket) -> tuple[socket.socket, int]:
    """Connect `theirs` to dsh. Return dsh's end, and the error number that `connect` gave."""
    name, port = listener.getsockname()
    if theirs.family == socket.AF_INET6:
        name = f"::ffff:{name}"
        with suppress(OSError):  # it is bound already
            theirs.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    if (code := theirs.connect_ex((name, port))) not in (0, errno.EINPROGRESS):
        raise OSError(code, os.strerror(code))
    while True:
        ours, peer = listener.accept()
        if Host.at(*peer) == Host.at(*theirs.getsockname()[:2]):
            return ours, code
        ours.close()  # another process on this loopback, which has other grants


def served_by_machine(hosts: Iterable[Host]) -> list[Host]:
    """Return the loopback hosts at which the machine has a server. It connects to none."""
    servers = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                _, local, _, state, *_ = line.split()
                if int(state, 16) == _LISTENING:
                    servers.add(_host_in_table(local))
    return sorted(
        host
        for host in hosts
        if any(Host(name, host.port) in servers for name in (host.name, "0.0.0.0", "::"))
    )


def _host_in_table(text: str) -> Host:
    """Parse an address in /proc/net, which is written as 32-bit words in the machine's order."""
    address, port = text.split(":")
    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    return Host.at(socket.inet_ntop(family, struct.pack(f"{len(words)}I", *words)), int(port, 16))
