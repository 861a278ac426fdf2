"""`permissions`: what the shell and the file tools may do without asking."""

import dataclasses
import os
import re
import stat
import weakref
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dsh import Ask, Context, DshError, Event, Next, Session, ToolCall, ToolError, show
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.permissions.command_rules import Extra, extra_of, question
from dsh.builtin.sandbox.permissions.config import Config
from dsh.builtin.sandbox.permissions.modes import (
    PROMPTS,
    STRICTEST_FIRST,
    Mode,
    last_mode,
    record_mode,
)
from dsh.builtin.sandbox.permissions.policy import Policy, Sources
from dsh.builtin.sandbox.permissions.project_rules import ProjectRules
from dsh.builtin.sandbox.protected.git_paths import GitPaths
from dsh.builtin.sandbox.protected.hard_links import HardLinks
from dsh.builtin.sandbox.protected.secret_files import SecretFiles
from dsh.builtin.sandbox.protected.stores import Stores
from dsh.builtin.sandbox.protected.tracked import attributes_file, tracked_files
from dsh.builtin.sandbox.protected.walk import Survey
from dsh.builtin.shared.paths import within

__all__ = ["Config", "apply", "inject"]

inject = ["prompt", "tools"]

_PATH_PARAMETERS = {
    "read": "file_path",
    "write": "file_path",
    "edit": "file_path",
    "glob": "path",
    "grep": "path",
}


class Permissions:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._mode = ctx, config.mode
        workspace = ctx.workspace.resolve()
        survey, links = Survey(workspace), HardLinks()
        self.stores = Stores(ctx.home, workspace, config.hide, config.allow_read)
        self.secret_files = SecretFiles(workspace, self.stores, survey)
        self.project = project = ProjectRules(workspace, survey, self.stores.opened)
        self.stores.is_denied = lambda path: project.against_path(path, writes=False) is not None
        self._sources = Sources(survey, GitPaths(workspace), self.stores, links, project, [])
        self._policies: weakref.WeakKeyDictionary[object, Policy] = weakref.WeakKeyDictionary()
        # By task, since agents may start their turns side by side.
        self._starting: ContextVar[Session | None] = ContextVar("starting", default=None)
        self._targets: dict[int, Path] = {}
        self._let_through: weakref.WeakValueDictionary[int, ToolCall]
        self._let_through = weakref.WeakValueDictionary()
        self._rules = config.rules()
        self.unconfined_job = links.unconfined_job

    def policy(self, session: Session | None) -> Policy:
        if (key := session or self) not in self._policies:
            if session and session.parent:  # so that they can hand each other files
                temp = self.temp(session.parent)
            else:
                temp = make_temp(self._ctx, session.id if session else os.urandom(6).hex())
            self._policies[key] = Policy(self._ctx, self._mode_for(session), temp, self._sources)
        return self._policies[key]

    def mode(self, session: Session | None) -> Mode:
        return self.policy(session).mode

    def choose(self, session: Session | None, mode: Mode) -> None:
        if mode not in STRICTEST_FIRST:
            raise DshError(f"there is no mode {mode!r}", f"choose {', '.join(STRICTEST_FIRST)}")
        self.policy(session).mode = mode
        for other, policy in self._policies.items():
            if isinstance(other, Session) and session in other.lineage():
                policy.mode = mode
        if session and session.history.turns:  # else its first turn does, and it may never have one
            record_mode(session, mode)

    def hold(self, paths: Iterable[Path]) -> None:
        """Make these read-only to each command that does not list them under `write`. Whoever
        calls this must ask the user about a command that does."""
        self._sources.held[:] = paths

    def asked_to_write(self, call: ToolCall) -> list[Path]:
        asked = call.args.get("write", ()) if call.name == "bash" else ()
        return [Path(os.path.realpath(self.path(call, each))) for each in asked]

    def temp(self, session: Session | None) -> Path:
        return self.policy(session).temp

    async def readable(self, call: ToolCall, path: str | Path) -> Path:
        return await self._allowed(call, path, writes=False)

    async def writable(self, call: ToolCall, path: str | Path) -> Path:
        return await self._allowed(call, path, writes=True)

    async def _allowed(self, call: ToolCall, given: str | Path, writes: bool) -> Path:
        path = Path(os.path.realpath(named := self.path(call, str(given))))
        if reason := self._about_path(call, path, named, writes):
            await self._ctx.approval.require(call, self._ask(call, path, writes, reason))
        return path

    def _mode_for(self, session: Session | None) -> Mode:
        """A session goes on in no looser a mode than it had, unless the command line says so."""
        last = last_mode(session) if session and self._ctx.layer != "--permission" else None
        loosest = self.mode(session.parent) if session and session.parent else self._mode
        mode = min(loosest, last or loosest, key=STRICTEST_FIRST.index)
        if mode != loosest:
            show(f"dsh: this session was {mode}, and stays so; --permission changes that")
        return mode

    def begin_turn(self, session: Session, event: Event) -> None:
        if event.type == "turn/start":
            self._starting.set(session)
            record_mode(session, self.policy(session).mode)
            self.secret_files.read_changed()
            self._sources.links.forget()
            self.project.report(self._ctx.tools.schemas)

    def before_call(self, call: ToolCall) -> None:
        self._let_through[id(call)] = call
        self.secret_files.read_changed()  # the call may print a file, then delete it

    def vetted(self, call: ToolCall) -> ToolCall:
        """A call that a plugin made by hand has passed no guard, so its wishes do not count."""
        if call.name == "bash" and id(call) not in self._let_through:
            return dataclasses.replace(call, name="sandbox")
        return call

    def after_call(self, call: ToolCall) -> None:
        """Whatever ran unconfined may have made hard links, as an installer does."""
        was_confined = self.confines(call) if call.name == "bash" else self.only_reads(call)
        if not was_confined and call.name not in _PATH_PARAMETERS:
            self._sources.links.forget()

    def prompt(self) -> str:
        """For the session whose turn is starting."""
        policy = self.policy(self._starting.get())
        why = policy.mode == "workspace-write" and policy.why_read_only()
        text = f"{PROMPTS['read-only']} The cause: {why}." if why else PROMPTS[policy.mode]
        return f"{text} $TMPDIR, for scratch files, is {policy.temp}{self.project.prompt()}"

    def path(self, call: ToolCall, given: str) -> Path:
        """A path as a model writes it, which may start as it would in a shell."""
        starts = {"TMPDIR": self.policy(call.session).temp, "HOME": "~", "PWD": call.workspace}
        variable = re.match(r"\$\{?([A-Z][A-Z0-9_]*)\}?(?=/|$)", given)
        if variable and variable[1] in starts:
            given = f"{starts[variable[1]]}{given[variable.end() :]}"
        elif variable and not os.path.lexists(call.workspace / variable[0]):
            raise ToolError(f"{variable[0]} is not expanded here; give the path", "INVALID_ARGS")
        return call.workspace / os.path.expanduser(given)

    def target(self, call: ToolCall) -> Path:
        """The resolved path of a file tool's call. The tool must use this, the one that was
        judged: a link may have changed since, while the user was being asked."""
        if id(call) not in self._targets:
            self._targets[id(call)] = Path(os.path.realpath(self._named(call)))
            weakref.finalize(call, self._targets.pop, id(call))
        return self._targets[id(call)]

    def _named(self, call: ToolCall) -> Path:
        return self.path(call, str(call.args.get(_PATH_PARAMETERS[call.name], "")))

    def extra(self, call: ToolCall) -> Extra:
        """What a call has beyond the mode. The guard has asked about it, or found a rule."""
        if call.name != "bash":
            return Extra()
        sandbox, extra = self._ctx.get("sandbox"), extra_of(call.args)
        return extra if extra.outside or (sandbox and sandbox.likely) else Extra(outside=True)

    def confines(self, call: ToolCall) -> bool:
        return self.mode(call.session) != "full-access" and not self.extra(call).outside

    def grant(self, call: ToolCall) -> Grant:
        """What a confined call's program may touch."""
        policy, extra = self.policy(call.session), self.extra(call)
        git = policy.git_directories() if extra.git else []
        policy.forget_links()
        grant = policy.grant(asked=self.asked_to_write(call))[0]
        denied = self.project.for_sandbox(hidden=True) if git else []
        stores = self.stores.hidden() if denied else {}
        tracked = tracked_files(denied, call.workspace)
        opened = [*grant.opened, *(x for x in tracked if not any(within(x, y) for y in stores))]
        return grant._replace(network=extra.network, git=git, own_sockets=True, opened=opened)

    def git_attributes(self, call: ToolCall) -> Path | None:
        """A file for `core.attributesFile`, if git could print what the project's rules hide."""
        hidden = tuple(self.project.for_sandbox(hidden=True))
        return attributes_file(hidden, call.workspace, self.temp(call.session))

    def only_reads(self, call: ToolCall) -> bool:
        """Whether a call that was let through is sure to leave the workspace as it is."""
        if call.name == "bash":
            return self.confines(call) and self.policy(call.session).why_read_only() is not None
        return not call.writes or call.name in ("read", "glob", "grep")

    def guard(self, call: ToolCall) -> str | Ask | None:
        if call.name == "bash":
            return self._about_command(call)
        if call.name not in _PATH_PARAMETERS:
            return None
        try:
            writes = call.name in ("write", "edit")
            reason = self._about_path(call, path := self.target(call), self._named(call), writes)
        except ValueError as error:
            return f"that is not a valid path: {error}"
        return self._ask(call, path, writes, reason) if reason else None

    def _about_command(self, call: ToolCall) -> str | Ask | None:
        if (mode := self.mode(call.session)) == "full-access":
            return None
        sandbox, extra = self._ctx.get("sandbox"), self.extra(call)
        if not any(extra):
            return None
        if extra.git and not extra.outside and not sandbox.backend.writes_git:
            return f"{sandbox.backend.name} cannot grant gitWrite here; use outsideSandbox"
        circumstances = " in the background" * bool(call.args.get("run_in_background"))
        rules = {} if mode == "read-only" else self._rules
        is_here = call.workspace / str(call.args.get("workdir", "")) == call.workspace
        args = {**call.args, "workdir": ""} if is_here else call.args
        ask = question(args, extra.wishes(), rules, circumstances + self._in_mode(call))
        if ask and extra.outside and not call.args.get("outsideSandbox"):
            why = sandbox.absence if sandbox else "the row 'sandbox' is not mounted"
            return Ask(f"the command would run unconfined: {why}", ask.always)
        return ask

    def _ask(self, call: ToolCall, path: Path, writes: bool, reason: str) -> Ask:
        return Ask(reason, (f"{'writing' if writes else 'reading'} {path}{self._in_mode(call)}",))

    def _in_mode(self, call: ToolCall) -> str:
        """So that an "always" from a looser mode does not hold in a session resumed read-only."""
        return " in read-only mode" * (self.mode(call.session) == "read-only")

    def _about_path(self, call: ToolCall, path: Path, named: Path, writes: bool) -> str | None:
        """The question to ask, if any. Raises if nobody may allow it. `named` leads to `path`."""
        if writes and within(path, self._ctx.data_root.resolve()):
            raise ToolError(f"{path} is a plugin's data, which no tool may write", "DENIED")
        restricted = f"{'writing' if writes else 'reading'} {path} is restricted"
        if rule := self.project.against_path(named, writes):
            if rule.asks:
                return f"{restricted}: {rule.reason}"
            raise ToolError(f"{restricted}: {rule.reason}", "DENIED")
        if (policy := self.policy(call.session)).mode == "full-access":
            return None
        reason = policy.against_writing(path) if writes else policy.against_reading(path)
        return reason and f"{restricted}: {reason}"


def apply(ctx: Context, config: Config) -> None:
    async def around_call(call: ToolCall, next: Next[Any]) -> Any:
        permissions.before_call(call)
        try:
            value = await next()
            if call.name in ("glob", "grep"):
                return permissions.project.without_denied(call, permissions.target(call), value)
            return value
        finally:
            permissions.secret_files.read_changed()  # or make one, then print it
            permissions.after_call(call)

    permissions = Permissions(ctx, config)
    # A guard, since those always run: a listener that was added earlier can skip a later one.
    ctx.tools.guard(permissions.project.guard)
    ctx.tools.guard(permissions.guard)
    ctx.on("session/event", permissions.begin_turn)
    ctx.on("tools/execute", around_call)
    ctx.prompt.add("permissions", permissions.prompt)
    ctx.provide("permissions", permissions)


def make_temp(ctx: Context, name: str) -> Path:
    """Named after the session, since the prompt gives its path and a resume must not alter that:
    a provider's cache would miss, and the paths in the conversation would be wrong."""
    import shutil
    import tempfile

    path = Path(tempfile.gettempdir()).resolve() / f"dsh-{name}"
    with suppress(FileExistsError):  # left by a dsh that was killed
        path.mkdir(mode=0o700)
    facts = path.lstat()
    if (facts.st_uid, facts.st_mode & ~stat.S_ISGID) != (os.geteuid(), stat.S_IFDIR | 0o700):
        path = Path(tempfile.mkdtemp(prefix="dsh-", dir=path.parent))  # it is somebody else's
    ctx.on("dispose", lambda: shutil.rmtree(path, ignore_errors=True))
    return path
