"""Run a turn's commands in one sandbox, since making a sandbox takes longer than most commands.

A sandbox runs one command at a time, and only one that would have got the very same sandbox. Its
init process kills whatever a command leaves running.
"""

import asyncio
import marshal
import os
import signal
import socket
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from dsh import Host, Launch
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.network.gateway import Gateway
from dsh.builtin.sandbox.runner import process

# dsh holds a descriptor for each path, and sends a command in one write to a socket.
_MAX_PATHS, _MAX_COMMAND_CHARACTERS = 400, 20_000


class Recipe(NamedTuple):
    """Everything that a sandbox is made from, which is all but the command's words."""

    backend: Backend
    grant: Grant
    hosts: tuple[Host, ...] | None
    """Those of the gateway, which each sandbox has to itself. None if it has no gateway."""
    command: Launch

    @classmethod
    def of(cls, backend: Backend, grant: Grant, command: Launch) -> "Recipe":
        hosts = tuple(grant.gateway.hosts) if grant.gateway else None
        return cls(backend, grant._replace(gateway=None), hosts, command._replace(argv=[]))


class IdleSandbox:
    """Keeps the last command's sandbox for the next."""

    def __init__(self) -> None:
        self._idle: ReusableSandbox | None = None

    def take(self, backend: Backend, grant: Grant, command: Launch) -> "ReusableSandbox | None":
        """Return the idle sandbox or a new one, or None if the command needs its own."""
        if sum(len(word) + 1 for word in command.argv) > _MAX_COMMAND_CHARACTERS:
            return None
        recipe, idle, self._idle = Recipe.of(backend, grant, command), self._idle, None
        if idle and idle.recipe == recipe and idle.is_as_new():
            return idle
        if idle:
            idle.close()
        if not _can_reuse(recipe):
            return None
        paths = _with_parents({*_paths_in((recipe.grant, command.cwd))})
        return ReusableSandbox(recipe, paths) if len(paths) <= _MAX_PATHS else None

    def give_back(self, sandbox: "ReusableSandbox", may_keep: bool) -> None:
        if may_keep and not sandbox.is_spent:
            self.clear()
            self._idle = sandbox
        else:
            sandbox.close()

    def clear(self) -> None:
        if self._idle:
            self._idle.close()
        self._idle = None


class ReusableSandbox(ExitStack):
    def __init__(self, recipe: Recipe, paths: set[str]) -> None:
        super().__init__()
        self.recipe = recipe
        self.gateway = None if recipe.hosts is None else Gateway(recipe.hosts)
        grant = recipe.grant._replace(gateway=self.gateway)
        self._files = {path: _identity_at(path) for path in paths}
        with ExitStack() as stack:
            self._channel, theirs = socket.socketpair()
            stack.enter_context(self._channel).setblocking(False)
            with theirs:
                waiting = recipe.command._replace(pass_fds=[theirs.fileno()])
                launch = stack.enter_context(recipe.backend.confine(waiting, grant))
                self._started = process.spawn(launch)
            stack.callback(self._kill)
            # Keep each file open, so that no new file can take its number.
            for path in paths:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    stack.callback(os.close, os.open(path, os.O_PATH | os.O_NOFOLLOW))
            self.push(stack.pop_all())

    @property
    def is_spent(self) -> bool:
        """Whether it has ended, or has used its gateway, since an answer holds for one call."""
        return self._started.exited.done() or bool(self.gateway and self.gateway.listener)

    def is_as_new(self) -> bool:
        """Whether each path still leads to the same file, since a mount stays with its file."""
        same = (_identity_at(path) == identity for path, identity in self._files.items())
        return not self.is_spent and all(same)

    async def run(
        self, argv: Sequence[str], seconds: float, watch: Callable[[bytes], None]
    ) -> process.ProcessEnd:
        """Run a command. If it times out or is cancelled, the whole sandbox is killed."""
        loop, status, running = asyncio.get_running_loop(), b"", self._started.process
        deadline = loop.time() + seconds
        stdout, stderr = (
            process.Capture(_copy(x), watch) for x in (running.stdout, running.stderr)
        )
        try:
            with suppress(OSError):  # the time is up, or the sandbox has ended
                async with asyncio.timeout_at(deadline):
                    await loop.sock_sendall(self._channel, marshal.dumps([*map(os.fsencode, argv)]))
                    status = await loop.sock_recv(self._channel, 16)
        except asyncio.CancelledError:
            await process.finish(self._started, 0, stdout, stderr)
            raise
        if not status:
            return await process.finish(self._started, deadline - loop.time(), stdout, stderr)
        stdout.drain()
        stderr.drain()
        return process.ProcessEnd(os.waitstatus_to_exitcode(int(status)), False, stdout, stderr)

    def _kill(self) -> None:
        running = self._started.process
        if not self._started.exited.done():
            process.signal_group(running.pid, signal.SIGKILL)
        for pipe in filter(None, [running.stdout, running.stderr]):
            pipe.close()


def _can_reuse(recipe: Recipe) -> bool:
    """With `gitWrite`, dsh notes the repository's state as the sandbox starts. And a protected path
    that is a link or missing is held by mounts on its neighbours, which the grant does not list."""
    is_listed = all(os.path.exists(x) and not os.path.islink(x) for x in recipe.grant.protected)
    return recipe.backend.is_reusable and not recipe.grant.git and is_listed


def _copy(pipe: IO[bytes] | None) -> IO[bytes]:
    """Duplicate a pipe for one command's `Capture`, which closes it."""
    assert pipe is not None
    return open(os.dup(pipe.fileno()), "rb", 0)


def _paths_in(value: object) -> Iterator[str]:
    if isinstance(value, Path):
        yield str(value)
    elif isinstance(value, list | tuple | Mapping):
        for each in value.items() if isinstance(value, Mapping) else value:
            yield from _paths_in(each)


def _with_parents(paths: set[str]) -> set[str]:
    for path in [*paths]:
        while (path := os.path.dirname(path)) not in paths:
            paths.add(path)
    return paths


def _identity_at(path: str) -> object:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    # A file that is unlinked loses its mount, even if a hard link then brings it back.
    return info.st_dev, info.st_ino, None if stat.S_ISDIR(info.st_mode) else info.st_ctime_ns
