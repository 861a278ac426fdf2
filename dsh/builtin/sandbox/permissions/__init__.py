"""`permissions`: what the shell and the file tools may do without asking."""

import dataclasses
import os
import re
import stat
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dsh import Context, DshError, Event, Next, Session, ToolCall, ToolError, Web, show
from dsh.builtin.sandbox.git_writes import forecast
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.permissions import missed
from dsh.builtin.sandbox.permissions.command_rules import ExtraAccess, denial, extra_of
from dsh.builtin.sandbox.permissions.config import Config
from dsh.builtin.sandbox.permissions.guard import PATH_PARAMETERS, Guard
from dsh.builtin.sandbox.permissions.hosts import HostRules
from dsh.builtin.sandbox.permissions.modes import (
    PROMPTS,
    STRICTEST_FIRST,
    Mode,
    last_mode,
    record_mode,
)
from dsh.builtin.sandbox.permissions.policy import Policy, SharedState
from dsh.builtin.sandbox.permissions.project_rules import ProjectRules
from dsh.builtin.sandbox.protected.git_paths import GitPaths
from dsh.builtin.sandbox.protected.hard_links import HardLinks
from dsh.builtin.sandbox.protected.projects import NewFiles
from dsh.builtin.sandbox.protected.secret_files import SecretFiles
from dsh.builtin.sandbox.protected.stores import Stores
from dsh.builtin.sandbox.protected.tracked import attributes_file, tracked_files
from dsh.builtin.sandbox.protected.view import CommandView, shown
from dsh.builtin.sandbox.protected.walk import Walker
from dsh.builtin.shared.paths import outside, route, within

__all__ = ["Config", "apply", "inject"]

inject = ["prompt", "tools"]


class Permissions:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._mode = ctx, config.mode
        workspace = ctx.workspace.resolve()
        walker, links = Walker(workspace), HardLinks()
        self.stores = Stores(ctx.home, workspace, config.hide, config.allow_read)
        self.secret_files = SecretFiles(workspace, self.stores, walker)
        self.new_files = NewFiles(workspace, walker.projects)
        self.project = project = ProjectRules(workspace, walker, self.stores.opened)
        self.stores.is_denied = lambda path: project.rule_for_path(path, writes=False) is not None
        view = CommandView(workspace, git := GitPaths(workspace), self.stores)
        self._shared = SharedState(walker, git, self.stores, links, project, view, [])
        self._policies: weakref.WeakKeyDictionary[object, Policy] = weakref.WeakKeyDictionary()
        # Per asyncio task, since agents may start their turns concurrently.
        self._starting: ContextVar[Session | None] = ContextVar("starting", default=None)
        self._resolved: dict[int, dict[Path, Path]] = {}
        self._guarded_calls: weakref.WeakValueDictionary[int, ToolCall]
        self._guarded_calls = weakref.WeakValueDictionary()
        self.guard = Guard(ctx, config, self)
        self.hosts = HostRules(ctx, config, self)
        self._checks: list[Callable[[], None]] = []
        self._restrictions: list[Callable[[Session | None], bool]] = []

    def policy(self, session: Session | None) -> Policy:
        if (key := session or self) not in self._policies:
            if session and session.parent:  # so that they can hand each other files
                temp = self.temp(session.parent)
            else:
                temp = make_temp(self._ctx, session.id if session else os.urandom(6).hex())
            own = weakref.ref(session) if session else lambda: None  # or it would never be freed

            def is_restricted() -> bool:
                return any(applies(own()) for applies in self._restrictions)

            mode = self._mode_for(session)
            self._policies[key] = Policy(self._ctx, mode, temp, self._shared, is_restricted)
        return self._policies[key]

    def mode(self, session: Session | None) -> Mode:
        return self.policy(session).mode

    def choose(self, session: Session | None, mode: Mode) -> None:
        if mode not in STRICTEST_FIRST:
            raise DshError(f"there is no mode {mode!r}", f"choose {', '.join(STRICTEST_FIRST)}")
        self.policy(session).chosen = mode
        for other, policy in self._policies.items():
            if isinstance(other, Session) and session in other.lineage():
                policy.chosen = mode
        if session and session.history.turns:  # else the first turn, if any, records it
            record_mode(session, mode)
        self._look_again()

    def restrict(self, applies: Callable[[Session | None], bool]) -> Callable[[], None]:
        self._restrictions.append(applies)
        return lambda: self._restrictions.remove(applies)

    def web(self, call: ToolCall) -> AbstractContextManager[Web]:
        return self.hosts.web(call)

    def show(self, owner: str, paths: Sequence[Path]) -> None:
        """Let commands and file tools read these paths, in place of `owner`'s earlier ones."""
        self._shared.view.add(owner, paths)

    @contextmanager
    def rechecking(self, check: Callable[[], None]) -> Iterator[None]:
        """Call `check` whenever a running process's grant may have become too wide."""
        self._checks.append(check)
        try:
            yield
        finally:
            self._checks.remove(check)

    def _look_again(self) -> None:
        """The user or an unconfined command may have changed the files, or the mode."""
        self._shared.links.forget()
        self._shared.view.forget()
        self._shared.walker.forget()
        for check in [*self._checks]:
            check()

    def hold(self, paths: Iterable[Path]) -> None:
        """Make these paths read-only to each command that does not list them under `write`.

        The caller must ask the user about a command that does list them.
        """
        self._shared.held[:] = paths

    def asked_to_write(self, call: ToolCall) -> list[Path]:
        return [*self.asked(call, "write").values()]

    def asked(self, call: ToolCall, argument: str) -> dict[str, Path]:
        """Map each path of a command's `read` or `write`, as it was typed, to the resolved path."""
        asked = call.args.get(argument, ()) if call.name == "bash" else ()
        return {text: self._resolve(call, self.path(call, text)) for text in asked}

    def _resolve(self, call: ToolCall, named: Path) -> Path:
        """Resolve a path once for a call, since a link may change while the user is being asked."""
        if id(call) not in self._resolved:
            self._resolved[id(call)] = {}
            weakref.finalize(call, self._resolved.pop, id(call))
        return self._resolved[id(call)].setdefault(named, Path(os.path.realpath(named)))

    def temp(self, session: Session | None) -> Path:
        return self.policy(session).temp

    async def readable(self, call: ToolCall, path: str | Path) -> Path:
        return await self.guard.require(call, path, writes=False)

    async def writable(self, call: ToolCall, path: str | Path) -> Path:
        return await self.guard.require(call, path, writes=True)

    def _mode_for(self, session: Session | None) -> Mode:
        """Return a session's mode: no looser than its last, unless the command line sets it."""
        last = last_mode(session) if session and self._ctx.layer != "--permission" else None
        loosest = self.policy(session.parent).chosen if session and session.parent else self._mode
        mode = min(loosest, last or loosest, key=STRICTEST_FIRST.index)
        if mode != loosest:
            show(f"dsh: this session was {mode}, and stays so; --permission changes that")
        return mode

    def on_event(self, session: Session, event: Event) -> None:
        if event.type == "turn/start":
            self._starting.set(session)
            record_mode(session, self.policy(session).chosen)
            self.secret_files.read_changed()
            self._look_again()
            self.project.report(self._ctx.tools.schemas)
            if not session.parent:
                self.new_files.accept()
        elif event.type == "turn/end":
            self.move_aside_new_files()
            self.stop_watching()

    def refresh(self) -> None:
        self._look_again()
        self._start_link_search(None)
        self.secret_files.read_changed(at_once=True)
        self.new_files.accept()

    def _start_link_search(self, session: Session | None) -> None:
        """Start the search for hard links ahead of a grant, so that it runs during other work."""
        links, policy = self._shared.links, self.policy(session)
        if links.needs_sweep and policy.mode == "workspace-write" and not policy.why_read_only():
            links.start_search(self._ctx.workspace.resolve())

    def move_aside_new_files(self) -> None:
        for line in self.new_files.move_aside():
            show(line)

    @contextmanager
    def checking_new_files(self, call: ToolCall) -> Iterator[None]:
        is_approved = call.name in ("write", "edit") or not self.confines(call)
        if is_approved:
            self.move_aside_new_files()
        try:
            with self.new_files.approved() if is_approved else nullcontext():
                yield
        finally:
            self.move_aside_new_files()

    def stop_watching(self) -> None:
        self._shared.links.stop_search()
        self._shared.walker.forget()

    def workspace_state(self, call: ToolCall) -> object | None:
        """Return a value that stays the same object until something in the workspace is written.

        None if dsh cannot tell. A write through a hard link elsewhere is not reported, so there
        must be no such link, and only under mounts can a confined process not make one.
        """
        backend = getattr(self._ctx.get("sandbox"), "likely", None)
        if not (backend and backend.mechanism == "mounts" and self.confines(call)):
            return None
        if self.extra(call).git:  # what git tracks decides what a checkpoint covers
            return None
        found = self._shared.walker.walk()
        is_sure = self._shared.walker.is_watching and self._shared.links.only_packages(found)
        return found if is_sure else None

    def before_call(self, call: ToolCall) -> None:
        self._guarded_calls[id(call)] = call
        if call.name == "bash" and self.confines(call):
            self._start_link_search(call.session)
        self.secret_files.read_changed()  # the call may print a file, then delete it

    def checked_call(self, call: ToolCall) -> ToolCall:
        """Deny extra access to a `bash` call that a plugin built by hand: no guard saw it."""
        if call.name == "bash" and id(call) not in self._guarded_calls:
            return dataclasses.replace(call, name="sandbox")
        return call

    def forget_links(self) -> None:
        self._shared.links.forget()

    def after_call(self, call: ToolCall) -> None:
        """Recheck hard links after an unconfined call, since installers create them."""
        if call.name == "bash" and not self.confines(call):
            self._look_again()

    def prompt(self) -> str:
        """Return the prompt's section for the session whose turn is starting."""
        policy = self.policy(self._starting.get())
        why = policy.mode == "workspace-write" and policy.why_read_only()
        text = f"{PROMPTS['read-only']} The cause: {why}." if why else PROMPTS[policy.mode]
        return f"{text} $TMPDIR, for scratch files, is {policy.temp}{self.project.prompt()}"

    def path(self, call: ToolCall, given: str) -> Path:
        """Expand a model's path, which may start with ~, $TMPDIR, $HOME or $PWD."""
        starts = {"TMPDIR": self.policy(call.session).temp, "HOME": "~", "PWD": call.workspace}
        variable = re.match(r"\$\{?([A-Z][A-Z0-9_]*)\}?(?=/|$)", given)
        if variable and variable[1] in starts:
            given = f"{starts[variable[1]]}{given[variable.end() :]}"
        elif variable and not os.path.lexists(call.workspace / variable[0]):
            raise ToolError(f"{variable[0]} is not expanded here; give the path", "INVALID_ARGS")
        return call.workspace / os.path.expanduser(given)

    def target(self, call: ToolCall) -> Path:
        """Return the resolved path that was checked for a file tool's call, which it must use."""
        return self._resolve(call, self.named(call))

    def named(self, call: ToolCall) -> Path:
        return self.path(call, str(call.args.get(PATH_PARAMETERS[call.name], "")))

    def extra(self, call: ToolCall) -> ExtraAccess:
        """Return a call's access beyond the mode. The guard has asked for it, or found a rule."""
        if call.name != "bash":
            return ExtraAccess()
        sandbox, extra = self._ctx.get("sandbox"), extra_of(call.args)
        return extra if extra.outside or (sandbox and sandbox.likely) else ExtraAccess(outside=True)

    def confines(self, call: ToolCall) -> bool:
        return self.mode(call.session) != "full-access" and not self.extra(call).outside

    def grant(self, call: ToolCall) -> Grant:
        """Return what a confined call's program may touch."""
        policy, extra = self.policy(call.session), self.extra(call)
        git = policy.git_directories() if extra.git else []
        grant = policy.grant(asked=self.asked_to_write(call))[0]
        denied = self.project.for_sandbox(hidden=True) if git else []
        stores = self.stores.hidden() if denied else {}
        tracked = tracked_files(denied, call.workspace)
        opened = [*grant.opened, *outside(tracked, stores)]
        opened += self._plugins_code() if call.name != "bash" else []
        grant = grant._replace(network=extra.network, git=git, own_sockets=True, opened=opened)
        return self._with_asked_paths(grant, call)

    def unseen(self, call: ToolCall, named: Sequence[str]) -> list[str]:
        """Return what to name under `read` for those of the paths that a command was not shown."""
        return missed.unseen(self._named_paths(call, named), self.grant(call)) if named else []

    def unwritable(self, call: ToolCall, named: Sequence[str]) -> list[str]:
        """Return what to name under `write` for those of the paths that it could not change."""
        if not named:
            return []
        paths, protected_in = self._named_paths(call, named), self.policy(call.session).protected_in
        found = missed.unwritable(paths, self.grant(call), self._ctx.workspace.resolve())
        return [
            text
            for text in found
            if within(path := Path(text), self._ctx.workspace.resolve())
            or not any(within(path, each) for each in protected_in(path))
        ]

    def _named_paths(self, call: ToolCall, named: Sequence[str]) -> dict[Path, bool]:
        """Map each resolved path that no project rule hides to whether it ends in a slash."""
        workdir = call.args.get("workdir", "")
        texts = (os.path.join(workdir, x) if x.startswith(".") else x for x in named)
        paths = missed.resolved(texts, lambda text: self.path(call, text))
        return {x: paths[x] for x in paths if not self.project.rule_for_path(x, writes=False)}

    def _plugins_code(self) -> list[Path]:
        """Return what a plugin's own script needs in order to run: its files and dsh's Python."""
        home, workspace = self._ctx.home.resolve(), self._ctx.workspace.resolve()
        sources = (x for x in self._ctx.trusted_paths if not within(x, home) or x.suffix == ".py")
        packages = (x for x in map(Path, sys.path) if within(x, home))  # a project has two sets
        return shown([*sources, *packages, Path(sys.prefix), home / "hosts"], [workspace])

    def _with_asked_paths(self, grant: Grant, call: ToolCall) -> Grant:
        """Add a command's `read` and `write`, which the guard has asked the user about."""
        opened, own, protected = [*grant.opened], [*grant.own], [*grant.protected]
        for text, path in self.writes_elsewhere(call).items():
            if not path.exists():
                (path if text.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
                path.touch()
            own.append(path)
            protected += self.policy(call.session).protected_in(path)
        for text, path in (self.asked(call, "read") | self.writes_elsewhere(call)).items():
            if os.path.realpath(path) != str(path):
                raise ToolError(f"{path} became a link while the user was being asked", "DENIED")
            opened += [*route(self.path(call, text))[:-1], path]
        return grant._replace(opened=opened, own=own, protected=protected)

    def writes_elsewhere(self, call: ToolCall) -> dict[str, Path]:
        """Return the paths of `write` outside the workspace. Checkpoints ask about the others."""
        own = (self._ctx.workspace.resolve(), self.temp(call.session))
        asked = self.asked(call, "write").items()
        return {text: path for text, path in asked if not any(within(path, x) for x in own)}

    def git_advice(self, call: ToolCall) -> str | None:
        """Return the note for a git command that failed, if `gitWrite` would not help."""
        grant = self.policy(call.session).grant()[0]
        grant = grant._replace(opened=[*grant.opened, *self.asked(call, "read").values()])
        return forecast.advice(call.args["command"], call.workspace.resolve(), grant)

    def git_attributes(self, call: ToolCall) -> Path | None:
        """Return a `core.attributesFile` that keeps git from printing what the project hides."""
        hidden = tuple(self.project.for_sandbox(hidden=True))
        return attributes_file(hidden, call.workspace, self.temp(call.session))

    def only_reads(self, call: ToolCall) -> bool:
        """Whether an allowed call is sure to leave the workspace unchanged."""
        if call.name == "bash":
            return self.confines(call) and self.policy(call.session).why_read_only() is not None
        return not call.writes or call.name in ("read", "glob", "grep")


def apply(ctx: Context, config: Config) -> None:
    async def around_call(call: ToolCall, next: Next[Any]) -> Any:
        permissions.before_call(call)
        try:
            with permissions.checking_new_files(call):
                value = await next()
            if call.name in ("glob", "grep"):
                return permissions.project.without_denied(call, permissions.target(call), value)
            return value
        finally:
            # The call may have created a file, and printed it.
            permissions.secret_files.read_changed()
            permissions.after_call(call)

    def deny_commands(call: ToolCall) -> str | None:
        return denial(str(call.args.get("command", "")), denied) if call.name == "bash" else None

    permissions, denied = Permissions(ctx, config), config.denied()
    # Guards always run, whereas an earlier listener can skip a later listener.
    ctx.tools.guard(deny_commands)
    ctx.tools.guard(permissions.project.guard)
    ctx.tools.guard(permissions.guard.check)
    ctx.tools.guard(permissions.hosts.guard)
    ctx.on("session/event", permissions.on_event)
    ctx.on("dispose", permissions.stop_watching)
    ctx.on("tools/execute", around_call)
    ctx.prompt.add("permissions", permissions.prompt)
    ctx.provide("permissions", permissions)


def make_temp(ctx: Context, name: str) -> Path:
    """Make a session's private temporary directory.

    It is named after the session, since the prompt gives its path. A new path after a resume would
    miss the provider's cache, and make the paths in the conversation wrong.
    """
    import shutil
    import tempfile

    path = Path(tempfile.gettempdir()).resolve() / f"dsh-{name}"
    with suppress(FileExistsError):  # left by a dsh that was killed
        path.mkdir(mode=0o700)
    info = path.lstat()
    if (info.st_uid, info.st_mode & ~stat.S_ISGID) != (os.geteuid(), stat.S_IFDIR | 0o700):
        path = Path(tempfile.mkdtemp(prefix="dsh-", dir=path.parent))  # it is somebody else's
    ctx.on("dispose", lambda: shutil.rmtree(path, ignore_errors=True))
    return path
