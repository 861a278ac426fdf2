"""For what mounts and Landlock cannot tell apart: a filter hands a command's system call to dsh,
which judges its own copy of the arguments, and makes the call itself."""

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
from dsh.builtin.sandbox.syscalls.linux import checked, libc, syscall

AT_FDCWD = -100
_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _NO_RESTARTS, _GO_ON = 38, 1, 8, 32, 1
_NOTICE, _PATH_MAX = struct.Struct("QIIiIQ6Q"), 4096
_LAST_SECONDS = 0.25


class Notice(NamedTuple):
    """A call that waits for its answer."""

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
        """What the caller means by a directory's descriptor and a name."""
        at = ctypes.c_int(at).value
        start = f"/proc/{self.pid}/cwd" if at == AT_FDCWD else f"/proc/{self.pid}/fd/{at}"
        name = re.sub("^/proc/self/", f"/proc/{self.pid}/", name)
        return os.path.join(start, name) if name else start

    def outer_path(self, at: int, name: str) -> str:
        """The same, through dsh's own mounts in the place of the caller's."""
        return os.path.join(os.readlink(self.path(at, "")), name)

    def confirm(self) -> None:
        """Raises if the caller has gone, when its number may be another process's."""
        fcntl.ioctl(self.listener, _IS_WAITING, struct.pack("Q", self.id))

    def give(self, descriptor: int, flags: int) -> int:
        """Returns the number that the caller has it by."""
        request = bytearray(struct.pack("QIIII", self.id, 0, descriptor, 0, flags))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))


class Service(NamedTuple):
    rules: Sequence[seccomp.Rule]
    answer: Callable[[Notice], int | None]
    """The call's result. None leaves it to the next service, and in the end to the kernel, which
    reads the arguments anew: so None is only for a call that the sandbox confines anyway."""
    without: Sequence[seccomp.Rule] = ()
    """The rules for where an outer sandbox has the only listener that a process may have."""
    may_block: bool = False


@contextmanager
def serving(services: Sequence[Service]) -> Iterator[Callable[[], None]]:
    """Yields what the command must call before it starts. A thread answers, so that a job goes on
    whatever dsh is busy with."""
    brokered = seccomp.compile_filter(rule for each in services for rule in each.rules)
    without = seccomp.compile_filter(rule for each in services for rule in each.without)
    ours, theirs = socket.socketpair()

    def install() -> None:
        # With restarts, which Linux 5.19 can turn off, a signal has a call made twice.
        for flags in (_NEW_LISTENER | _NO_RESTARTS, _NEW_LISTENER):
            with suppress(OSError):
                listener = install_filter(brokered, flags)
                socket.send_fds(theirs, [b"."], [listener])
                os.close(listener)
                return
        install_filter(without)

    with ours, theirs:
        thread = threading.Thread(target=_serve, args=(ours, services), daemon=True)
        thread.start()
        try:
            yield install
        finally:
            theirs.shutdown(socket.SHUT_WR)
            thread.join()


def git_service(grant: Grant, workspace: Path, stack: ExitStack) -> list[Service]:
    """Empty for most commands, which then need not pay for its import."""
    if not grant.git:
        return []
    from dsh.builtin.sandbox.git_writes import writer

    return [stack.enter_context(writer.service(grant, workspace))]


def install_filter(program: bytes, flags: int = 0) -> int:
    checked(libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0))))
    buffer, call = ctypes.create_string_buffer(program), seccomp.number("seccomp")
    assert call is not None
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return syscall(call, _SET_FILTER, flags, header)


def _serve(channel: socket.socket, services: Sequence[Service]) -> None:
    by_call: dict[str, list[Service]] = {}
    for service in services:
        for call in {rule.call for rule in service.rules}:
            by_call.setdefault(call, []).append(service)
    names = {seccomp.number(call): call for call in by_call}
    helpers: list[threading.Thread] = []
    for listener in socket.recv_fds(channel, 1, 1)[1]:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        poll.register(channel, select.POLLIN)
        try:
            while poll.poll() == [(listener, select.POLLIN)]:
                with suppress(FileNotFoundError, InterruptedError):  # the caller was killed
                    facts = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
                    identity, pid, _, number, _, _, *arguments = _NOTICE.unpack(facts)
                    notice = Notice(os.dup(listener), identity, pid, names[number], arguments)
                    work = notice, by_call[notice.call]
                    if any(each.may_block for each in work[1]):
                        helpers = [each for each in helpers if each.is_alive()]
                        helpers.append(threading.Thread(target=_answer, args=work, daemon=True))
                        helpers[-1].start()
                    else:
                        _answer(*work)
        finally:
            os.close(listener)
    deadline = time.monotonic() + _LAST_SECONDS  # one may wait for a server that never answers
    for helper in helpers:
        helper.join(max(0, deadline - time.monotonic()))


def _answer(notice: Notice, services: Sequence[Service]) -> None:
    reply = 0, -errno.EPERM, 0
    try:
        result = next((x for each in services if (x := each.answer(notice)) is not None), None)
        reply = (0, 0, _GO_ON) if result is None else (result, 0, 0)
    except OSError as error:
        reply = 0, -(error.errno or errno.EPERM), 0
    except (OverflowError, ValueError, struct.error):
        reply = 0, -errno.EINVAL, 0
    finally:
        with suppress(FileNotFoundError):
            fcntl.ioctl(notice.listener, _SEND, struct.pack("QqiI", notice.id, *reply))
        os.close(notice.listener)
