"""Start the next command's sandbox ahead of time, since that takes longer than most commands.

A spare runs one command, and only one that would have got the very same sandbox.
"""

import marshal
import os
import signal
import socket
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from dsh import Host, Launch, ToolError
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.network.gateway import Gateway
from dsh.builtin.sandbox.runner import process

# A spare holds a descriptor for each path, and gets its command in one write to a socket.
_MAX_PATHS, _MAX_COMMAND_BYTES = 400, 50_000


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


class Spares:
    """Keeps at most one spare, and only once two commands in a row have had the same recipe."""

    def __init__(self) -> None:
        self._recipe: Recipe | None = None
        self._has_repeated = False
        self._spare: Spare | None = None

    def start(
        self,
        backend: Backend,
        grant: Grant,
        command: Launch,
        held: ExitStack,
        use_gateway: Callable[[Gateway], None],
    ) -> process.Started:
        """Start a command. If the spare takes it, `use_gateway` is told of the spare's gateway."""
        recipe, spare, self._spare = Recipe.of(backend, grant, command), self._spare, None
        self._recipe, self._has_repeated = recipe, recipe == self._recipe
        if spare and self._has_repeated and spare.is_current() and spare.run(command):
            if spare.gateway:
                use_gateway(spare.gateway)
            return held.enter_context(spare).started
        if spare:
            spare.discard()
        return process.spawn(held.enter_context(backend.confine(command, grant)))

    def prepare(self) -> None:
        """Start a spare. The running command cannot swap a path that is to be mounted, since it
        has the same mounts, and a mount point cannot be renamed."""
        if self._recipe and self._has_repeated and not self._spare and _can_wait(self._recipe):
            with suppress(OSError, ToolError):  # the next command starts its own, and says why not
                self._spare = Spare(self._recipe)

    def clear(self) -> None:
        if self._spare:
            self._spare.discard()
        self._recipe, self._spare = None, None


class Spare(ExitStack):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.gateway = None if recipe.hosts is None else Gateway(recipe.hosts)
        grant = recipe.grant._replace(gateway=self.gateway)
        paths = _with_parents({*_paths_in((grant, recipe.command.cwd))})
        if len(paths) > _MAX_PATHS:
            raise OSError("too many paths to hold")
        with ExitStack() as stack:
            self._files = {path: _hold(path, stack) for path in paths}
            self._channel, theirs = socket.socketpair()
            stack.enter_context(self._channel)
            with theirs:
                waiting = recipe.command._replace(pass_fds=[theirs.fileno()])
                launch = stack.enter_context(recipe.backend.confine(waiting, grant))
                self.started = process.spawn(launch)
            self.push(stack.pop_all())

    def is_current(self) -> bool:
        """Whether each path still leads to the same file. A mount stays with its file."""
        return all(_identity_at(path) == identity for path, identity in self._files.items())

    def run(self, command: Launch) -> bool:
        """Hand over the command. Return False if the spare cannot take it, or has died."""
        order = marshal.dumps([*map(os.fsencode, command.argv)])
        if len(order) > _MAX_COMMAND_BYTES or self.started.exited.done():
            return False
        with suppress(OSError), self._channel:
            self._channel.sendall(order)
            return True
        return False

    def discard(self) -> None:
        running = self.started.process
        if not self.started.exited.done():
            process.signal_group(running.pid, signal.SIGKILL)
        for pipe in filter(None, [running.stdout, running.stderr]):
            pipe.close()
        self.close()


def _can_wait(recipe: Recipe) -> bool:
    """With `gitWrite`, dsh notes the repository's state as the sandbox starts. And a protected path
    that is a link or missing is held by mounts on its neighbours, which the grant does not list."""
    is_listed = all(os.path.exists(x) and not os.path.islink(x) for x in recipe.grant.protected)
    return recipe.backend.can_wait and not recipe.grant.git and is_listed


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


def _hold(path: str, stack: ExitStack) -> object:
    """Return a file's identity, and keep the file open so that no new one can take its number."""
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    stack.callback(os.close, descriptor)
    return _identity(os.fstat(descriptor))


def _identity_at(path: str) -> object:
    with suppress(OSError):
        return _identity(os.lstat(path))
    return None


def _identity(info: os.stat_result) -> object:
    # A file that is unlinked loses its mount, even if a hard link then brings it back.
    return info.st_dev, info.st_ino, None if stat.S_ISDIR(info.st_mode) else info.st_ctime_ns
