"""Confine a long-running program, such as an isolated plugin, to what its `Reach` names."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from dsh import DshError, Enclosure, Host, Launch, Reach, is_secret_file, warn
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.network.gateway import Gateway
from dsh.builtin.sandbox.permissions import missed
from dsh.builtin.sandbox.protected.config_tokens import without_tokens
from dsh.builtin.sandbox.protected.projects import NewFiles
from dsh.builtin.sandbox.protected.stores import Stores
from dsh.builtin.sandbox.protected.toolchains import program_paths
from dsh.builtin.sandbox.protected.view import SYSTEM, homes, shown, system_paths
from dsh.builtin.sandbox.runner.caches import PrivateCaches
from dsh.builtin.sandbox.runner.environment import inherited_variables, with_tools
from dsh.builtin.sandbox.runner.monitor import (
    AccessMonitor,
    DirectorySnapshot,
    fixed_directories,
)
from dsh.builtin.shared.error_paths import named_paths, written_paths
from dsh.builtin.shared.paths import entries, few_enough, holds_home, outside, tree_above, within

if TYPE_CHECKING:
    from dsh.builtin.sandbox.permissions.policy import Policy


# Checks that need not be fresh use at most 1% of a core.
_PAUSE_FACTOR, _POLL_SECONDS = 100, 0.05
# Each entry of a sealed directory is a mount, and bubblewrap's time grows with their square.
_MOST_SEALED_ENTRIES = 600


class CommandTools(NamedTuple):
    """What a program needs in order to get a command's view, with `Reach.as_command_of`."""

    caches: PrivateCaches
    stores: Stores


class EnclosedProgram:
    launch: Launch
    secret_files: Sequence[Path]

    def __init__(
        self,
        command: Launch,
        reach: Reach,
        policy: Policy,
        workspace: Path,
        backend: Backend,
        tools: CommandTools | None,
    ) -> None:
        # A plugin's data lies in what is hidden. Any other path to write is the user's own.
        own = [x for x in reach.write if any(within(x, each) for each in reach.hide)]
        theirs = [x for x in reach.write if x not in own and shown([_made(x)], [workspace])]
        reach, self._tools = reach._replace(write=[*own, *theirs]), tools
        self._protected = [x for top in theirs for x in policy.protected_in(top.resolve())]
        self._workspace, self._backend = workspace, backend
        self._next_check, self._reason, self._must_end = 0.0, "", asyncio.Event()
        self._granted = [x for path in reach.read for x in _less_system(path.resolve())]
        self._closed: list[Path] = []
        """The secrets that `allowRead` opens to the model. That is no grant to a plugin."""
        if tools:
            allowed = tools.stores.opened()
            self._closed = [*tools.stores.opened_stores(), *filter(is_secret_file, allowed)]
            seen = [x for x in (tree_above(workspace), *allowed) if x and x != workspace]
            self._granted += [x for x in seen if not (holds_home(x) or x in self._closed)]
            named = program_paths(Path(command.argv[0]), workspace)
            reach = reach._replace(code=[*reach.code, *named])
        self._command, self._reach, self._policy = command, reach, policy
        self._gateway = _gateway_for(reach, backend)

    @contextmanager
    def entered(
        self,
        rechecking: AbstractContextManager[None],
        new_files: NewFiles,
        join_network: Callable[[], None] | None,
    ) -> Iterator[Enclosure]:
        grant, self.secret_files = self._grant(None)
        # git gives up if it cannot read its config.
        configs = {x: text for x in self.secret_files if (text := without_tokens(x))}
        stand_ins = self._tools.stores.stand_ins() if self._tools else {}
        grant = grant._replace(
            stand_ins={**stand_ins, **configs}, gateway=self._gateway, join_network=join_network
        )
        command = self._command
        if self._tools:
            may_download = grant.network or bool(self._reach.hosts)
            inherited = command._replace(env=inherited_variables((), confined=True))
            caches = self._tools.caches
            grant, env = with_tools(grant, inherited, self._backend, caches, may_download)
            command = command._replace(env={**env, "TMPDIR": str(grant.temp), **command.env})
            # Sealing the toolchains' directories too would slow every hook's start.
            grant = _sealed(grant, {*self.secret_files} - {*configs})
        else:
            grant = _sealed(grant, grant.hidden)
        self._first = grant
        # Take the snapshot before the backend lists these directories, so that no change is missed.
        fixed = fixed_directories(grant, self._backend)
        self._entries = DirectorySnapshot(fixed, ignored={*grant.hidden} - {*grant.opened})
        cwd = command.cwd if grant.readable()(command.cwd.resolve()) else grant.temp
        if (plugin := self._reach.as_command_of) and cwd != command.cwd:
            if not holds_home(command.cwd.resolve()):
                raise DshError(f"the sandbox does not show {command.cwd}, where it is to start")
            message = f"the plugin {plugin} is not shown this workspace, which holds your home"
            warn(message, "start dsh in a project's directory")
        with self._backend.confine(command._replace(cwd=cwd), grant) as self.launch:
            self._monitor = AccessMonitor(grant, self._backend)
            with (
                rechecking,
                new_files.writer(grant.protected) if grant.workspace else nullcontext(),
            ):
                yield self

    def lapse(self, afresh: bool) -> str | None:
        if not afresh and time.monotonic() < self._next_check:
            return None
        start = time.process_time()
        if self._first.workspace:
            why = self._monitor.stop_reason(self._grant(self._monitor.is_new_repository)[0])
        else:
            stores = self._policy.stores() if self._granted else []
            why = self._monitor.exposure([*stores, *self._secrets()], self._first.opened)
        self._next_check = time.monotonic() + _PAUSE_FACTOR * (time.process_time() - start)
        return why

    async def lapsed(self) -> str:
        # In a directory that cannot be sealed, an editor's save uncovers a file of secrets.
        while self._reach.as_command_of and self.secret_files and not self._must_end.is_set():
            start = time.process_time()
            present = filter(os.path.lexists, self.secret_files)
            if reason := self._monitor.exposure(present, self._first.opened):
                return reason
            await asyncio.sleep(max(_POLL_SECONDS, _PAUSE_FACTOR * (time.process_time() - start)))
        await self._must_end.wait()
        return self._reason

    def check(self) -> None:
        if reason := self.lapse(afresh=True):
            self._reason = reason
            self._must_end.set()

    def is_stale(self) -> bool:
        return self._entries.have_changed()

    def take_denied_hosts(self) -> list[str]:
        return [str(each.host) for each in self._gateway.take_denials()] if self._gateway else []

    def missed_paths(self, output: str) -> dict[str, Literal["read", "write", "protected"]]:
        def resolved(texts: list[str]) -> dict[Path, bool]:
            return missed.resolved(texts, lambda x: self._command.cwd / os.path.expanduser(x))

        # An error seldom gives the whole path of a file such as .env.
        secrets = [str(x) for x in (*self.secret_files, *self._closed) if x.name in output]
        grant, written = self._first, resolved(written_paths(output))
        unread = missed.unseen(resolved(named_paths(" ".join(secrets), 0, output)), grant)
        found: dict[str, Literal["read", "write", "protected"]] = dict.fromkeys(unread, "read")
        # "Permission denied" may be about either, and reading is the less to ask for.
        if not unread or re.search("(?i)read-only file system|EROFS", output):
            found |= dict.fromkeys(missed.unwritable(written, grant, self._workspace), "write")
        for path in filter(grant.readable(), written):
            found |= {str(x): "protected" for x in grant.protected if within(path, x)}
        return found

    def _grant(self, is_exempt: Callable[[Path], bool] | None) -> tuple[Grant, list[Path]]:
        policy, reach = self._policy, self._reach
        writes = reach.writes_workspace
        of_commands = policy.grant(is_exempt)[0] if writes else policy.grant_to_read()
        if closed := self._closed:
            of_commands = of_commands._replace(
                opened=[x for x in of_commands.opened if x not in closed],
                hidden=[*of_commands.hidden, *_existing(closed)],
                protected=[*of_commands.protected, *_existing(closed)],
            )
        grant = _grant_of(reach, of_commands, self._workspace)
        grant = grant._replace(protected=[*grant.protected, *self._protected])
        secrets = [x for x in filter(grant.readable(), self._secrets()) if x not in grant.opened]
        return _without(grant, secrets), secrets

    def _secrets(self) -> list[Path]:
        """Return the files of secrets, except system files behind links such as `ca.pem`."""
        given, own = [self._workspace, *self._granted], [self._reach.temp, *self._reach.write]
        found = self._policy.secret_files(self._granted)
        inside = (path for path in found if any(within(path, x) for x in given))
        return outside(inside, own)


def _sealed(grant: Grant, hidden: Iterable[Path]) -> Grant:
    """Show each read-only directory that holds one of the `hidden` paths entry by entry.

    A mount that hides a file is lost when an editor saves another file under that name.
    """
    writable = [*grant.writable(), *filter(None, [grant.workspace])]
    holders = sorted(
        {path.parent for path in hidden} - {Path("/")}, key=lambda x: (len(x.parts), x)
    )
    room, sealed = _MOST_SEALED_ENTRIES, []
    for directory in filter(grant.readable(), holders):
        if not any(within(directory, each) for each in writable):
            with suppress(OSError):
                if (count := len(os.listdir(directory))) <= room:
                    room -= count
                    sealed.append(directory)
    return grant._replace(sealed=sealed)


def _gateway_for(reach: Reach, backend: Backend) -> Gateway | None:
    """Even a program with no host gets a gateway, so that a denial can name the host."""
    if reach.network:
        return None
    if reach.hosts and not backend.grants_hosts:
        hint = "the grant `network` opens them all"
        raise DshError(f"{backend.name} cannot grant single hosts here", hint)
    return Gateway(map(Host.parse, reach.hosts)) if backend.grants_hosts else None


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
    stores = {*private} - {*homes()}  # a home is hidden too, and holds most workspaces
    is_open = not holds_home(workspace) and not any(within(workspace, x) for x in stores)
    changing = [*([workspace] if is_open else []), *_existing(reach.write)]
    opened = [*system_paths(), *shown([*reach.code, *reach.read], changing)]
    opened += shown([*reach.write, reach.temp], [])
    writes = is_open and reach.writes_workspace and of_commands.workspace is not None
    if reach.as_command_of:
        # A whole home is too large to search for files of secrets, so it takes a grant.
        opened += (path for path in of_commands.opened if not holds_home(path))
    return Grant(
        reach.temp.resolve(),
        workspace if writes else None,
        of_commands.protected if writes else (),
        [*private, *homes()],
        [*opened, *([workspace] if is_open else [])],
        _existing(reach.write),
        reach.network,
        hidden_files_fail=True,
        own_sockets=bool(reach.as_command_of),
    )


def _made(path: Path) -> Path:
    """Create a path that is granted and missing: as a file if its name has a suffix."""
    if not os.path.lexists(path):
        with suppress(OSError):
            (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
            path.touch()
    return path


def _less_system(path: Path) -> list[Path]:
    """Return the path or, for `/`, its entries that are not system directories."""
    return (
        [x for x in entries(path) if x.name not in (*SYSTEM, "System", "dev", "proc")]
        if path == path.parent
        else [path]
    )


def _existing(paths: Iterable[Path]) -> list[Path]:
    real = (Path(os.path.realpath(path)) for path in paths)
    return [path for path in real if (path.is_dir() or path.is_file()) and path != path.parent]
