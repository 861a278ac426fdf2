"""The grant of an enclosed program. A command sees all but what is hidden; this, the reverse."""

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
from dsh.builtin.sandbox.runner.monitor import REST, Entries, View, first_lapse, fixed_directories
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
# The system's own, in directories that are otherwise hidden.
_ELSEWHERE = """
    /etc/resolv.conf /etc/ssl/certs /etc/localtime /run/current-system /var/lib/ca-certificates
    /var/cache/fontconfig /private/etc /private/var/db/timezone
"""


class Enclosed:
    launch: Launch
    secret_files: Sequence[Path]

    def __init__(
        self, command: Launch, reach: Reach, policy: Policy, workspace: Path, backend: Backend
    ) -> None:
        self._command, self._reach, self._policy = command, reach, policy
        self._workspace, self._backend = workspace, backend
        self._own, self._look_at = OwnRepositories(), 0.0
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
        # Before the backend lists them, so that no change is missed.
        fixed = fixed_directories(grant, self._backend) - {Path("/")}
        self._entries = Entries(fixed, ignored={*grant.hidden, *places} - {*grant.opened})
        cwd = self._command.cwd if self._command.cwd.resolve() in grant.opened else grant.temp
        with self._backend.confine(self._command._replace(cwd=cwd), grant) as self.launch:
            self._view = View(grant, self._backend)
            yield self

    def lapse(self, afresh: bool) -> str | None:
        if not afresh and time.monotonic() < self._look_at:
            return None
        start = time.process_time()
        # The stores are under seal, and only a writer needs to be kept from what is protected.
        is_writer = self._first.workspace is not None
        why = (
            self._look() if is_writer else self._view.exposure(self._secrets(), self._first.opened)
        )
        self._look_at = time.monotonic() + REST * (time.process_time() - start)
        return why

    async def lapsed(self) -> str:
        return await first_lapse(self._look)

    def is_stale(self) -> bool:
        return self._entries.have_changed()

    def _look(self) -> str | None:
        if self._first.workspace:
            return self._view.lapse(self._grant()[0])
        return self._view.exposure([*self._policy.stores(), *self._secrets()], self._first.opened)

    def _grant(self) -> tuple[Grant, list[Path]]:
        policy, reach = self._policy, self._reach
        writes = reach.writes_workspace
        of_commands = policy.grant(self._own.include)[0] if writes else policy.grant_to_read()
        grant = _grant_of(reach, of_commands, self._workspace)
        secrets = [x for x in filter(grant.readable(), self._secrets()) if x not in grant.opened]
        return _without(grant, secrets), secrets

    def _secrets(self) -> list[Path]:
        """Not one of the system's files that a link named `ca.pem` leads to."""
        given, own = [self._workspace, *self._granted], [self._reach.temp, *self._reach.write]
        found = self._policy.secret_files(self._granted)
        inside = (path for path in found if any(within(path, x) for x in given))
        return [path for path in inside if not any(within(path, x) for x in own)]


def _without(grant: Grant, secrets: list[Path]) -> Grant:
    """They are protected too, or the program could give one another name."""
    hidden = []
    for path in map(Path, few_enough(sorted(map(str, secrets)))):
        # A directory cannot stand in for its files where a grant would open them again.
        is_opened = any(within(each, path) for each in grant.opened)
        hidden += [x for x in secrets if within(x, path)] if is_opened else [path]
    kept = {
        *grant.protected,
        *(x for x in hidden if grant.workspace and within(x, grant.workspace)),
    }
    outermost = sorted(path for path in kept if kept.isdisjoint(path.parents))
    return grant._replace(hidden=[*grant.hidden, *hidden], protected=outermost)


def _grant_of(reach: Reach, of_commands: Grant, workspace: Path) -> Grant:
    """Never more than a command of the same session has, but for the places in `reach`."""
    private = [*of_commands.hidden, *_existing(reach.hide)]
    rest = (each for each in entries(Path("/")) if each.name not in _SYSTEM.split())
    is_open = not holds_home(workspace) and not any(within(workspace, x) for x in private)
    changing = [*([workspace] if is_open else []), *_existing(reach.write)]
    # Whoever may write in a directory could put there a link to anything.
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
    """A grant of the whole machine adds only what is not the system's."""
    return (
        [x for x in entries(path) if x.name not in _SYSTEM.split()]
        if path == path.parent
        else [path]
    )


def _leads_out(path: Path, changing: list[Path]) -> bool:
    *links, end = route(path)
    return any(within(link, x) and not within(end, x) for link in links for x in changing)


def _python() -> Iterator[Path]:
    """Not its whole prefix, which may be ~/.local."""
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
