"""Confine an isolated plugin. Unlike a command, it may read only the paths opened to it."""

from __future__ import annotations

import os
import pwd
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dsh import Enclosure, Launch, Reach
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.protected.config_tokens import without_tokens
from dsh.builtin.sandbox.runner.monitor import (
    PAUSE_FACTOR,
    AccessMonitor,
    DirectorySnapshot,
    fixed_directories,
    wait_for_stop_reason,
)
from dsh.builtin.sandbox.runner.own_repositories import OwnRepositories
from dsh.builtin.sandbox.runner.seals import sealed
from dsh.builtin.shared.paths import entries, few_enough, holds_home, route, within

if TYPE_CHECKING:
    from dsh.builtin.sandbox.permissions.policy import Policy

# The directories under / that hold programs, libraries and their settings, and nobody's files.
_SYSTEM = """
    bin sbin lib lib32 lib64 libx32 usr etc opt nix gnu snap dev proc sys
    System Library Applications
"""
# System files that lie in directories that are otherwise hidden.
_ELSEWHERE = """
    /etc/resolv.conf /etc/ssl/certs /etc/localtime /run/current-system /var/lib/ca-certificates
    /var/cache/fontconfig /private/etc /private/var/db/timezone
"""


class EnclosedProgram:
    launch: Launch
    secret_files: Sequence[Path]

    def __init__(
        self, command: Launch, reach: Reach, policy: Policy, workspace: Path, backend: Backend
    ) -> None:
        self._command, self._reach, self._policy = command, reach, policy
        self._workspace, self._backend = workspace, backend
        self._own, self._next_check = OwnRepositories(), 0.0
        self._granted = [x for path in reach.read for x in _less_system(path.resolve())]

    @contextmanager
    def entered(self) -> Iterator[Enclosure]:
        self._policy.forget_links()
        grant, self.secret_files = self._grant()
        # git gives up if it cannot read its config.
        grant = grant._replace(
            stand_ins={x: text for x in self.secret_files if (text := without_tokens(x))}
        )
        places = [*self._policy.store_places(), *self.secret_files]
        self._first = grant = self._own.observe(sealed(grant, places, live=[]), self._backend)
        # Take the snapshot before the backend lists these directories, so that no change is missed.
        fixed = fixed_directories(grant, self._backend) - {Path("/")}
        self._entries = DirectorySnapshot(fixed, ignored={*grant.hidden, *places} - {*grant.opened})
        cwd = self._command.cwd if self._command.cwd.resolve() in grant.opened else grant.temp
        with self._backend.confine(self._command._replace(cwd=cwd), grant) as self.launch:
            self._monitor = AccessMonitor(grant, self._backend)
            yield self

    def lapse(self, afresh: bool) -> str | None:
        if not afresh and time.monotonic() < self._next_check:
            return None
        start = time.process_time()
        # The stores' directories are sealed, and protected paths matter only to a program that
        # writes.
        is_writer = self._first.workspace is not None
        why = (
            self._stop_reason()
            if is_writer
            else self._monitor.exposure(self._secrets(), self._first.opened)
        )
        self._next_check = time.monotonic() + PAUSE_FACTOR * (time.process_time() - start)
        return why

    async def lapsed(self) -> str:
        return await wait_for_stop_reason(self._stop_reason)

    def is_stale(self) -> bool:
        return self._entries.have_changed()

    def _stop_reason(self) -> str | None:
        if self._first.workspace:
            return self._monitor.stop_reason(self._grant()[0])
        return self._monitor.exposure(
            [*self._policy.stores(), *self._secrets()], self._first.opened
        )

    def _grant(self) -> tuple[Grant, list[Path]]:
        policy, reach = self._policy, self._reach
        writes = reach.writes_workspace
        of_commands = policy.grant(self._own.include)[0] if writes else policy.grant_to_read()
        grant = _grant_of(reach, of_commands, self._workspace)
        secrets = [x for x in filter(grant.readable(), self._secrets()) if x not in grant.opened]
        return _without(grant, secrets), secrets

    def _secrets(self) -> list[Path]:
        """Return the files of secrets, except system files behind links such as `ca.pem`."""
        given, own = [self._workspace, *self._granted], [self._reach.temp, *self._reach.write]
        found = self._policy.secret_files(self._granted)
        inside = (path for path in found if any(within(path, x) for x in given))
        return [path for path in inside if not any(within(path, x) for x in own)]


def _without(grant: Grant, secrets: list[Path]) -> Grant:
    """Hide `secrets` in a grant. Protect them too, or the program could rename one."""
    hidden = []
    for path in map(Path, few_enough(sorted(map(str, secrets)))):
        # A directory cannot replace its files if the grant opens a path inside it again.
        is_opened = any(within(each, path) for each in grant.opened)
        hidden += [x for x in secrets if within(x, path)] if is_opened else [path]
    kept = {
        *grant.protected,
        *(x for x in hidden if grant.workspace and within(x, grant.workspace)),
    }
    outermost = sorted(path for path in kept if kept.isdisjoint(path.parents))
    return grant._replace(hidden=[*grant.hidden, *hidden], protected=outermost)


def _grant_of(reach: Reach, of_commands: Grant, workspace: Path) -> Grant:
    """Build a grant with no more access than the session's commands, except for `reach`."""
    private = [*of_commands.hidden, *_existing(reach.hide)]
    rest = (each for each in entries(Path("/")) if each.name not in _SYSTEM.split())
    is_open = not holds_home(workspace) and not any(within(workspace, x) for x in private)
    changing = [*([workspace] if is_open else []), *_existing(reach.write)]
    # A program that may write in a directory could put a link to anything there.
    wanted = [x for x in (*reach.code, *reach.read) if not _leads_out(x, changing)]
    wanted += [*_python(), *map(Path, _ELSEWHERE.split()), *reach.write, reach.temp]
    opened = [step for path in wanted if path.exists() for step in route(path)]
    writes = is_open and reach.writes_workspace and of_commands.workspace is not None
    return Grant(
        reach.temp.resolve(),
        workspace if writes else None,
        of_commands.protected if writes else (),
        [*private, *_existing([*rest, *_homes()])],
        [*opened, *([workspace] if is_open else [])],
        _existing(reach.write),
        reach.network,
        hides_names=True,
    )


def _less_system(path: Path) -> list[Path]:
    """Return the path or, for `/`, its entries that are not system directories."""
    return (
        [x for x in entries(path) if x.name not in _SYSTEM.split()]
        if path == path.parent
        else [path]
    )


def _leads_out(path: Path, changing: list[Path]) -> bool:
    *links, end = route(path)
    return any(within(link, x) and not within(end, x) for link in links for x in changing)


def _python() -> Iterator[Path]:
    """Yield Python's own directories, rather than its whole prefix, which may be ~/.local."""
    yield Path(os.__file__).parent
    for prefix in {sys.base_prefix, sys.base_exec_prefix}:
        yield from (Path(prefix, name) for name in ("bin", "lib", "lib64", "ssl", "Python"))


def _homes() -> Iterator[Path]:
    yield Path.home()
    with suppress(KeyError):  # a container may run as a user with no name
        yield Path(pwd.getpwuid(os.geteuid()).pw_dir)


def _existing(paths: Iterable[Path]) -> list[Path]:
    real = (Path(os.path.realpath(path)) for path in paths)
    return [path for path in real if (path.is_dir() or path.is_file()) and path != path.parent]
