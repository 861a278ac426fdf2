"""Make system calls on a command's behalf, where mounts and Landlock are too coarse.

A seccomp filter hands each such call to dsh, which checks its own copy of the arguments and then
makes the call itself.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.linux import checked, libc, send_descriptor, syscall

AT_FDCWD = -100
_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _NO_RESTARTS, _GO_ON = 38, 1, 8, 32, 1
_NOTICE, _PATH_MAX = struct.Struct("QIIiIQ6Q"), 4096
_LAST_SECONDS = 0.25


class Notification(NamedTuple):
    """A system call that is waiting for dsh's answer."""

    listener: int
    id: int
    pid: int
    call: str
    arguments: Sequence[int]

    def peek(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            self.confirm()
            return os.pread(memory.fileno(), size, address)

    def text(self, address: int) -> str:
        return os.fsdecode(self.peek(address, _PATH_MAX).partition(b"\0")[0]) if address else ""

    def path(self, at: int, name: str) -> str:
        """Return the path that the caller means by a directory descriptor and a name."""
        at = ctypes.c_int(at).value
        start = f"/proc/{self.pid}/cwd" if at == AT_FDCWD else f"/proc/{self.pid}/fd/{at}"
        name = re.sub("^/proc/self/", f"/proc/{self.pid}/", name)
        return os.path.join(start, name) if name else start

    def outer_path(self, at: int, name: str) -> str:
        """Like `path`, but through dsh's mounts rather than the caller's."""
        return os.path.join(os.readlink(self.path(at, "")), name)

    def confirm(self) -> None:
        """Raise if the caller has exited, since another process may then have its pid."""
        fcntl.ioctl(self.listener, _IS_WAITING, struct.pack("Q", self.id))

    def give(self, descriptor: int, flags: int) -> int:
        """Pass a descriptor to the caller, and return its number there."""
        request = bytearray(struct.pack("QIIII", self.id, 0, descriptor, 0, flags))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))


class Handler(NamedTuple):
    rules: Sequence[seccomp.Rule]
    answer: Callable[[Notification], int | None]
    """Returns the call's result.

    None passes the call to the next handler, and finally to the kernel. The kernel reads the
    arguments again, so return None only for a call that the sandbox confines anyway.
    """
    without: Sequence[seccomp.Rule] = ()
    """The fallback rules for when an outer sandbox holds the process's only seccomp listener."""
    may_block: bool = False


@contextmanager
def run_broker(handlers: Sequence[Handler]) -> Iterator[Callable[[], None]]:
    """Yield a function that the command must call before it starts.

    A thread answers its system calls, so that a job keeps running while dsh is busy.
    """
    brokered = seccomp.compile_filter(rule for each in handlers for rule in each.rules)
    without = seccomp.compile_filter(rule for each in handlers for rule in each.without)
    ours, theirs = socket.socketpair()

    def install() -> None:
        # If restarts stay on (Linux 5.19 can turn them off), a signal makes a call run twice.
        for flags in (_NEW_LISTENER | _NO_RESTARTS, _NEW_LISTENER):
            with suppress(OSError):
                listener = install_filter(brokered, flags)
                send_descriptor(theirs, listener)
                os.close(listener)
                return
        install_filter(without)

    with ours, theirs:
        thread = threading.Thread(target=_serve, args=(ours, handlers), daemon=True)
        thread.start()
        try:
            yield install
        finally:
            theirs.shutdown(socket.SHUT_WR)
            thread.join()


def git_handlers(grant: Grant, workspace: Path, stack: ExitStack) -> list[Handler]:
    """Return the handler for `gitWrite`, if granted. Other commands skip its import."""
    if not grant.git:
        return []
    from dsh.builtin.sandbox.git_writes import writer

    return [stack.enter_context(writer.handler(grant, workspace))]


def install_filter(program: bytes, flags: int = 0) -> int:
    checked(libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0))))
    buffer, call = ctypes.create_string_buffer(program), seccomp.number("seccomp")
    assert call is not None
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return syscall(call, _SET_FILTER, flags, header)


def _serve(channel: socket.socket, handlers: Sequence[Handler]) -> None:
    by_call: dict[str, list[Handler]] = {}
    for handler in handlers:
        for call in {rule.call for rule in handler.rules}:
            by_call.setdefault(call, []).append(handler)
    names = {seccomp.number(call): call for call in by_call}
    helpers: list[threading.Thread] = []
    for listener in socket.recv_fds(channel, 1, 1)[1]:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        poll.register(channel, select.POLLIN)
        try:
            while poll.poll() == [(listener, select.POLLIN)]:
                with suppress(FileNotFoundError, InterruptedError):  # the caller was killed
                    info = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
                    identity, pid, _, number, _, _, *arguments = _NOTICE.unpack(info)
                    notice = Notification(os.dup(listener), identity, pid, names[number], arguments)
                    work = notice, by_call[notice.call]
                    if any(each.may_block for each in work[1]):
                        helpers = [each for each in helpers if each.is_alive()]
                        helpers.append(threading.Thread(target=_answer, args=work, daemon=True))
                        helpers[-1].start()
                    else:
                        _answer(*work)
        finally:
            os.close(listener)
    deadline = time.monotonic() + _LAST_SECONDS  # a helper may be waiting on a silent server
    for helper in helpers:
        helper.join(max(0, deadline - time.monotonic()))


def _answer(notice: Notification, handlers: Sequence[Handler]) -> None:
    reply = 0, -errno.EPERM, 0
    try:
        result = next((x for each in handlers if (x := each.answer(notice)) is not None), None)
        reply = (0, 0, _GO_ON) if result is None else (result, 0, 0)
    except OSError as error:
        reply = 0, -(error.errno or errno.EPERM), 0
    except (OverflowError, ValueError, struct.error):
        reply = 0, -errno.EINVAL, 0
    finally:
        with suppress(FileNotFoundError):
            fcntl.ioctl(notice.listener, _SEND, struct.pack("QqiI", notice.id, *reply))
        os.close(notice.listener)
