"""`sandbox`: the service that runs a program with what the session's permissions grant it."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from dsh import (
    Context,
    CustomEvent,
    DshError,
    Event,
    Launch,
    ProcessResult,
    Reach,
    Sensitive,
    Session,
    ToolCall,
    ToolError,
)
from dsh.builtin.sandbox.backends import Backends
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.runner import process
from dsh.builtin.sandbox.runner.caches import PrivateCaches
from dsh.builtin.sandbox.runner.environment import inherited_variables, with_tools
from dsh.builtin.sandbox.runner.installs import copy_links, packages_to_copy
from dsh.builtin.sandbox.runner.process import LiveOutput
from dsh.builtin.sandbox.runner.reusable import IdleSandbox, ReusableSandbox

if TYPE_CHECKING:
    from dsh import Background, Enclosure
    from dsh.builtin.sandbox.network.open_ports import OpenPorts
    from dsh.builtin.sandbox.runner.monitor import AccessMonitor

sensitive = Sensitive("commands run unconfined")
_CHANGES = Sensitive("changes the sandbox", order=("auto",))
_APART = "Later commands cannot connect to a port that it opens"


@dataclass
class Config:
    backend: Annotated[
        Literal["auto", "bubblewrap", "landlock", "sandbox-exec", "none"], _CHANGES
    ] = "auto"
    """What confines commands; `auto` takes the best that this machine has."""


class Sandbox(Backends):
    def __init__(self, ctx: Context, choice: str) -> None:
        super().__init__(choice, ctx.workspace)
        self._ctx, self._caches = ctx, PrivateCaches(ctx.home, ctx.workspace)
        # The shared network of each top-level session. It is made for the session's first job.
        self._loopbacks: dict[Session | None, Callable[[], None] | None] = {}
        self._ports: dict[Session, OpenPorts] = {}
        self._idle = IdleSandbox()
        ctx.on("session/event", self._on_event)
        ctx.on("dispose", self._idle.clear)

    async def run(
        self,
        by: ToolCall | Session,
        argv: Sequence[str],
        *,
        cwd: str | Path = "",
        env: Mapping[str, str] | None = None,
        pass_env: Collection[str] = (),
        timeout: float = 120,
    ) -> ProcessResult:
        call, backend, command = await self._prepare(by, argv, cwd, pass_env)
        live = self._live_output(lambda text: self._ctx.emit("tools/output", call, text))
        notes: list[str] = []
        with ExitStack() as held:
            held.callback(live.stop)
            grant, command = await self._equipped(call, backend, command, env, is_job=False)
            if grant and grant.workspace:
                new_files = self._ctx.require("permissions").new_files
                if call.session and not call.session.history.in_turn:
                    new_files.accept()
                held.callback(lambda: notes.extend(new_files.move_aside()))
                held.enter_context(new_files.writer(grant.protected))
            if backend and grant and (reusable := self._idle.take(backend, grant, command)):
                held.callback(self._give_back, reusable, call.session)
                if reusable.gateway:
                    self._ctx.require("permissions").hosts.swap_gateway(call, reusable.gateway)
                running = reusable.run(command.argv, timeout, live.add)
            else:
                if backend and grant:
                    command = held.enter_context(backend.confine(command, grant))
                running = process.wait(process.spawn(command), timeout, live.add)
            try:
                ending = await running
            except asyncio.CancelledError:
                call.printed.text = live.text()
                raise
        if ending.returncode is None and backend is not self.backend:  # nothing has run
            return await self.run(by, argv, cwd=cwd, env=env, pass_env=pass_env, timeout=timeout)
        result = _result(ending, backend.name if backend else None)
        return result._replace(stderr=result.stderr + "".join(f"{note}\n" for note in notes))

    async def start(
        self,
        by: ToolCall | Session,
        argv: Sequence[str],
        *,
        cwd: str | Path = "",
        env: Mapping[str, str] | None = None,
        pass_env: Collection[str] = (),
    ) -> Background:
        from dsh.builtin.sandbox.runner.background import BackgroundProcess
        from dsh.builtin.sandbox.runner.monitor import AccessMonitor

        call, backend, command = await self._prepare(by, argv, cwd, pass_env)
        backend = backend and self.backend  # a job gets no second try
        notes = self._open_loopback(call, backend)
        if sys.platform != "linux":
            notes.append("A process that leaves its process group will outlive dsh.")
        with ExitStack() as held:
            grant, launch = await self._equipped(call, backend, command, env, is_job=True)
            if grant and grant.workspace:
                held.enter_context(
                    self._ctx.require("permissions").new_files.writer(grant.protected)
                )
            if backend and grant:
                launch = held.enter_context(backend.confine(launch, grant))
            monitor = backend and grant and AccessMonitor(grant, backend)
            name, checks = backend.name if backend else None, held.enter_context(ExitStack())
            running = BackgroundProcess(launch, held, name, notes, self._live_output(None))
        if monitor:
            rechecking = self._ctx.require("permissions").rechecking
            checks.enter_context(
                rechecking(lambda: running.stop_for(self._stop_reason(call, monitor)))
            )
        self._ctx.spawn(running.supervise())
        return running

    def enclose(
        self, command: Launch, reach: Reach, session: Session | None = None
    ) -> AbstractContextManager[Enclosure]:
        from dsh.builtin.sandbox.runner.enclosure import CommandTools, EnclosedProgram

        if self.backend is None:
            raise DshError(self.absence)
        permissions, workspace = self._ctx.require("permissions"), self._ctx.workspace.resolve()
        policy, tools = permissions.policy(session), None
        if reach.as_command_of:
            caches = PrivateCaches(self._ctx.home, workspace, reach.as_command_of)
            tools = CommandTools(caches, permissions.stores)
        program = EnclosedProgram(command, reach, policy, workspace, self.backend, tools)
        is_shared = reach.shares_loopback and not reach.network
        join = self._loopback(session and session.root, self.backend) if is_shared else None
        return program.entered(permissions.rechecking(program.check), permissions.new_files, join)

    def ports(self, session: Session) -> OpenPorts:
        """Return the means to open ports of the session's private loopback to the user."""
        from dsh.builtin.sandbox.network.open_ports import OpenPorts

        if (join := self._loopbacks.get(session.root)) is None:
            hint = "start the server as a job; one with `network` is on your own loopback already"
            raise DshError("no job has a private loopback in this session", hint)
        return self._ports.setdefault(session.root, OpenPorts(self._ctx, join))

    async def _prepare(
        self, by: ToolCall | Session, argv: Sequence[str], cwd: str | Path, passed: Collection[str]
    ) -> tuple[ToolCall, Backend | None, Launch]:
        """Return the call, its backend if it is confined, and the command before confinement."""
        if isinstance(argv, str) or not argv:
            raise ToolError('argv is a list of words, such as ["git", "status"]')
        ctx, permissions = self._ctx, self._ctx.require("permissions")
        shown = {"argv": list(argv)}
        call = by if isinstance(by, ToolCall) else ToolCall("", "sandbox", shown, ctx.workspace, by)
        call = permissions.checked_call(call)
        if not os.path.isdir(directory := permissions.path(call, str(cwd))):
            raise ToolError(f"the workdir {directory} is not a directory", "INVALID_ARGS")
        confined = permissions.confines(call)
        if confined and self.likely is None:
            await ctx.approval.require(call, f"{argv[0]} would run unconfined: {self.absence}")
        backend = self.likely if confined else None
        given = inherited_variables(passed, backend is not None)
        given["TMPDIR"] = str(permissions.temp(call.session))
        added: list[Path] = []
        ctx.emit(CustomEvent("dsh-sandbox/path"), added.append)
        if added:  # last, so that a plugin's program never takes the place of the user's
            given["PATH"] = os.pathsep.join([given.get("PATH") or os.defpath, *map(str, added)])
        if attributes := permissions.git_attributes(call):
            setting = f"core.attributesFile={attributes}".replace("'", r"'\''")
            earlier = given.get("GIT_CONFIG_PARAMETERS", "")
            given["GIT_CONFIG_PARAMETERS"] = f"{earlier} '{setting}'".strip()
        return call, backend, Launch(argv, directory, given)

    async def _grant(
        self, call: ToolCall, command: Launch, backend: Backend, is_job: bool
    ) -> Grant:
        permissions = self._ctx.require("permissions")
        grant: Grant = permissions.grant(call)
        if linked := packages_to_copy(
            grant, " ".join(command.argv), permissions.asked_to_write(call)
        ):
            await asyncio.to_thread(copy_links, linked)
            permissions.forget_links()
            grant = permissions.grant(call)
        if not grant.readable()(directory := command.cwd.resolve()):
            message = f"the sandbox does not show the workdir {directory}"
            raise ToolError(f"{message}; to ask for it, name it under `read` too", "DENIED")
        if not grant.network:
            root = call.session and call.session.root
            grant = grant._replace(join_network=self._loopbacks.get(root))
        if not grant.network and backend.grants_hosts:
            grant = grant._replace(gateway=permissions.hosts.gateway(call, may_ask=not is_job))
        return grant

    async def _equipped(
        self,
        call: ToolCall,
        backend: Backend | None,
        command: Launch,
        env: Mapping[str, str] | None,
        is_job: bool,
    ) -> tuple[Grant | None, Launch]:
        """Return the grant, if the command is confined, and the command with all its variables."""
        grant, given = None, command.env
        if backend:
            grant = await self._grant(call, command, backend, is_job)
            grant = grant._replace(stand_ins=self._ctx.require("permissions").stores.stand_ins())
            may_download = grant.network or bool(call.args.get("hosts"))
            grant, given = with_tools(grant, command, backend, self._caches, may_download)
        return grant, command._replace(env={**given, **(env or {})})

    def _stop_reason(self, call: ToolCall, monitor: AccessMonitor) -> str | None:
        policy = self._ctx.require("permissions").policy(call.session)
        if policy.mode == "full-access":
            return None
        # A file that grows too large for undo, such as the job's own log, is no reason to stop it.
        try:
            now = policy.grant(monitor.is_new_repository, asked=policy.held())[0]
        except (DshError, OSError) as error:
            return f"dsh cannot tell what to keep from it ({error})"
        return monitor.stop_reason(now)

    def _open_loopback(self, call: ToolCall, backend: Backend | None) -> list[str]:
        """Let later commands share a job's network. Return notes for the model if they cannot."""
        permissions, root = self._ctx.require("permissions"), call.session and call.session.root
        if permissions.mode(call.session) == "full-access" or self.backend is None:
            return []
        if backend is None or permissions.extra(call).network:
            return [f"It is on the machine's network. {_APART} unless they have network: true."]
        if self._loopback(root, backend):
            return []
        cannot = f"{backend.name} cannot give commands a loopback to share here"
        return [f"{_APART}: {cannot}. For a server, give it and its clients network: true."]

    def _loopback(self, root: Session | None, backend: Backend) -> Callable[[], None] | None:
        """Return the function that joins a session's private network, made on first use."""
        if root not in self._loopbacks:
            stack = ExitStack()
            self._ctx.on("dispose", stack.close)
            # A plugin's server starts before any session, which then joins the server's network.
            self._loopbacks[root] = self._loopbacks.get(None) or backend.loopback(stack)
        return self._loopbacks[root]

    def _give_back(self, sandbox: ReusableSandbox, session: Session | None) -> None:
        """Keep a sandbox only within a turn, whose end closes it."""
        self._idle.give_back(sandbox, may_keep=bool(session and session.history.in_turn))

    def _on_event(self, session: Session, event: Event) -> None:
        if event.type == "turn/end":
            self._idle.clear()

    def _live_output(self, show: Callable[[str], None] | None) -> LiveOutput:
        return LiveOutput(show, self._ctx.require("permissions").secret_files.read_changed)


def _result(ending: process.ProcessEnd, backend: str | None) -> ProcessResult:
    code, timed_out, stdout, stderr = ending
    if code is None:
        cause = stderr.text().strip().rpartition("\n")[2]
        raise ToolError(f"the sandbox did not start, so nothing ran: {cause}")
    names = {each.value: each.name for each in signal.Signals} if code < 0 else {}
    return ProcessResult(
        code if code >= 0 else None,
        names.get(-code, f"SIG{-code}") if code < 0 else None,
        timed_out,
        stdout.text(),
        stderr.text(),
        bool(stdout.omitted or stderr.omitted),
        backend,
    )


def apply(ctx: Context, config: Config) -> None:
    ctx.provide("sandbox", Sandbox(ctx, config.backend))
