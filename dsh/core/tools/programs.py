"""Start a program for a row, confined to the grants of the converted plugin that has the row."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from dsh.core.agent.loop import RUNNING
from dsh.core.context import Context
from dsh.core.credentials import Credentials
from dsh.core.errors import DshError
from dsh.core.grants import (
    CONTAINER_PROGRAMS,
    Grantee,
    allows,
    checked,
    meaning,
    paths,
    to_allow,
    values,
)
from dsh.core.proxies import CERTIFICATES
from dsh.core.redaction import secret_variables
from dsh.core.session.log import Session
from dsh.core.tools.confinement import Enclosure, Launch, Reach
from dsh.core.tools.keeper import KeptProcess

_GRACE_SECONDS = 0.5
_MOST_DENIALS = 5
# What a program prints when it misses a socket of the machine, which no narrower grant opens.
_NEEDS_ALL = {
    "use Docker": r"(?i)(docker|podman)\.sock|connect to (the )?(docker|podman)|DockerException",
    "use the desktop": r"(?i:(?:open|connect to) (?:the )?(?:X |wayland )?display)"
    r"|\bX ?[Ss]erver\b|\$DISPLAY\b",
}


class Program:
    """A running program. Always call `stop`, even after it has exited."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(
        self,
        ctx: Context,
        grants: Sequence[str],
        session: Session | None,
        process: KeptProcess,
        enclosure: Enclosure | None,
        held: ExitStack,
    ) -> None:
        self._ctx, self._grants, self._process = ctx, grants, process
        self._enclosure, self._held = enclosure, held
        self._standing = _standing(ctx, session) if enclosure else None
        self._code: int | None = None
        self._lapse: str | None = None

    async def wait(self) -> int:
        """Wait for the exit. Returns the exit code, or minus the number of a signal."""
        await asyncio.shield(self._process.exited)
        if self._code is None:
            status = self._process.status()
            self._code = 126 if status is None else status  # a shell's code for "cannot run"
        return self._code

    async def stop(self) -> None:
        """End the program and all that it started: with SIGTERM, and half a second later a kill."""
        try:
            self._process.terminate()
            await asyncio.wait([self._process.exited], timeout=_GRACE_SECONDS)
        finally:
            self._process.kill()
        await self.wait()
        self._held.close()

    def lapse(self, session: Session | None = None) -> str | None:
        """Return why the program must be started anew before it serves this session, or None.

        A program that could now reach too much is killed at once.
        """
        ctx, enclosure = self._ctx, self._enclosure
        session = session or _running_session()
        if ctx.grantee and {*ctx.grantee.grants()} != {*self._grants}:
            self._end("its grants have changed")
        elif enclosure and (reason := enclosure.lapse(afresh=True)):
            self._end(reason)
        elif enclosure and session and _standing(ctx, session) != self._standing:
            return self._lapse or "the session or its permission mode has changed"
        elif enclosure and enclosure.is_stale():
            return self._lapse or "its sandbox cannot show it the new files"
        return self._lapse

    def is_as_new(self, session: Session | None = None) -> bool:
        """Whether it still runs, with just the access that it would get if it started now."""
        return not (self._process.exited.done() or self.lapse(session))

    def denials(self, output: str = "") -> list[DshError]:
        """Return the hosts that it was refused since the last call, and the paths that the errors
        in `output` show that it lacks. Each hint is the command that allows it."""
        enclosure, grantee = self._enclosure, self._ctx.grantee
        if not (enclosure and grantee):
            return []
        wishes = {wish: "all" for wish, words in _NEEDS_ALL.items() if re.search(words, output)}
        wanted = [f"network={host}" for host in enclosure.take_denied_hosts()]
        for path, access in () if wishes else enclosure.missed_paths(output).items():
            if access == "protected":
                wishes[f"change {path}, which is protected"] = "all"
            elif Path(path).is_socket():
                wishes[f"connect to {path}"] = "all"
            else:
                wanted.append(f"{access}={path}")
        for text in wanted:
            with suppress(DshError):  # the program chose the text
                if not allows(self._grants, grant := checked(text, self._ctx.workspace)):
                    wishes[meaning(grant)] = grant
        return [_denial(grantee, *each) for each in wishes.items()][:_MOST_DENIALS]

    def _end(self, reason: str) -> None:
        self._lapse = self._lapse or reason
        self._process.kill()

    async def _connect(self) -> None:
        loop, popen, held = asyncio.get_running_loop(), self._process.popen, self._held
        held.callback(self._ctx.on("dispose", self._process.kill))
        if enclosure := self._enclosure:

            async def watch() -> None:
                self._end(await enclosure.lapsed())

            held.callback(loop.create_task(watch()).cancel)
        self.stdout, self.stderr = asyncio.StreamReader(), asyncio.StreamReader()
        for reader, pipe in (self.stdout, popen.stdout), (self.stderr, popen.stderr):
            protocol = partial(asyncio.StreamReaderProtocol, reader)
            held.callback((await loop.connect_read_pipe(protocol, pipe))[0].close)
        flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        writer, _ = await loop.connect_write_pipe(lambda: flow, popen.stdin)
        held.callback(writer.close)
        self.stdin = asyncio.StreamWriter(writer, flow, None, loop)


async def start_program(
    ctx: Context,
    argv: Sequence[str],
    *,
    cwd: str | Path = "",
    env: Mapping[str, str] | None = None,
    files: Sequence[Path] = (),
    data: Path | None = None,
    session: Session | None = None,
    shares_loopback: bool = False,
) -> Program:
    """Start a program with pipes on its three streams, or raise DshError.

    On a converted plugin's row it gets what a command of the session gets, and also `files` to
    read, `data` to write, the variables in `env`, and the plugin's current grants. With the grant
    `all`, or on any other row, it is unconfined.
    """
    grantee, session = ctx.grantee, session or _running_session()
    grants = grantee.grants() if grantee else ("all",)
    keys = {name: Credentials(ctx.home).get(name) for name in values(grants, "key")}
    given = {name: key for name, key in keys.items() if key} | {**(env or {})}
    if grantee:
        given["PATH"] = _search_path(ctx, grantee, given.get("PATH"), "all" in grants)
        argv = _with_stand_in(argv, grantee, files)
    launch, enclosure = Launch(argv, ctx.workspace / cwd, given), None
    _check_runnable(launch)
    with ExitStack() as held:
        if grantee is None or "all" in grants:
            withheld = {name for name, is_key in secret_variables().items() if is_key}
            inherited = {name: x for name, x in os.environ.items() if name not in withheld}
            launch = launch._replace(env=inherited | given)
        else:
            required_backend(ctx, f"the plugin {grantee.name} is confined", grantee.allow)
            reach = Reach(
                ctx.permissions.temp(session),
                read=paths(grants, "read"),
                write=[*filter(None, [data]), *paths(grants, "write")],
                hide=[ctx.home, ctx.data_root],
                writes_workspace=True,
                network="network" in grants,
                code=[*files, *grantee.code, *trusted_certificates(grants)],
                hosts=values(grants, "network"),
                shares_loopback=shares_loopback,
                as_command_of=grantee.name,
            )
            enclosure = held.enter_context(ctx.sandbox.enclose(launch, reach, session))
            launch = enclosure.launch
        try:
            process = KeptProcess(launch, (subprocess.PIPE,) * 3)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise DshError(f"cannot run {argv[0]}: {error}") from None
        held.callback(process.kill)
        program = Program(ctx, grants, session, process, enclosure, held.pop_all())
    await program._connect()
    return program


def required_backend(ctx: Context, subject: str, allow: str) -> str:
    """Return the sandbox's backend, or raise. `subject` says which plugin needs it."""
    backend, reasons = None, ["the rows 'sandbox' and 'permissions' are not both dsh's own."]
    if hasattr(ctx.get("sandbox"), "enclose") and ctx.get("permissions"):
        backend, reasons = ctx.sandbox.describe()
    if backend is None:
        why = reasons[0].rpartition("since ")[2].rstrip(".")
        hint = f"mend that, or let it run unconfined: {to_allow(allow, 'all')}"
        raise DshError(f"{subject}, and has no sandbox: {why}", hint)
    return backend


def trusted_certificates(grants: Sequence[str]) -> list[Path]:
    """Return the user's own certificate files, if these grants let a plugin connect anywhere."""
    connects = any(each.partition("=")[0] == "network" for each in grants)
    return [Path(os.environ[name]) for name in CERTIFICATES if connects and os.environ.get(name)]


def _running_session() -> Session | None:
    agent = RUNNING.get(None)
    return agent.session if agent else None


def _standing(ctx: Context, session: Session | None) -> object:
    """Return what a sandbox takes from a session: its $TMPDIR and loopback, and its mode."""
    return session and session.root, ctx.permissions.mode(session)


def _search_path(ctx: Context, grantee: Grantee, declared: str | None, has_all: bool) -> str:
    """Return a PATH on which the model cannot pose as the plugin's `python` or `node`.

    The workspace's directories, such as an active .venv, go last. Unconfined, they are left out.
    """
    workspace, home = ctx.workspace.resolve(), ctx.home.resolve()

    def is_the_models(directory: str) -> bool:
        inside = Path(os.path.realpath(workspace / directory)).is_relative_to
        return inside(workspace) and not inside(home) and not Path.home().is_relative_to(workspace)

    listed = (declared or os.environ.get("PATH", os.defpath)).split(os.pathsep)
    last = [each for each in listed if is_the_models(each)]
    first = [*map(str, grantee.path), *(each for each in listed if each not in last)]
    return os.pathsep.join(first if has_all else [*first, *last])


def _with_stand_in(argv: Sequence[str], grantee: Grantee, files: Sequence[Path]) -> Sequence[str]:
    """Run what is pinned for a launcher even if it is named by a path, such as /usr/bin/npx."""
    if isinstance(argv, str) or not argv or "/" not in argv[0]:
        return argv
    program = Path(argv[0])
    is_own = program.exists() and any(map(program.is_relative_to, files))
    is_pinned = any((each / program.name).is_file() for each in grantee.path)
    return [program.name, *argv[1:]] if is_pinned and not is_own else argv


def _check_runnable(launch: Launch) -> None:
    """Name the usual faults here, since inside a sandbox they all look alike."""
    if isinstance(launch.argv, str) or not launch.argv:
        raise DshError('argv is a list of words, such as ["git", "status"]')
    if not os.path.isdir(launch.cwd):
        raise DshError(f"{launch.cwd} is not a directory")
    name = launch.argv[0]
    if "/" in name and not shutil.which(launch.cwd / name):
        raise DshError(f"cannot run {name}: it is missing, or not executable")
    if "/" not in name and not shutil.which(name, path=launch.env.get("PATH")):
        more = "; it also needs the grant --allow all" * (name in CONTAINER_PROGRAMS)
        raise DshError(f"cannot run {name}: it is not on PATH", f"install {name}{more}")


def _denial(grantee: Grantee, wish: str, grant: str) -> DshError:
    message = f"the plugin {grantee.name} is confined, and may not {wish}"
    command = to_allow(grantee.allow, grant)
    if grant == "all":
        return DshError(message, f"only --allow all permits that, with all your rights: {command}")
    return DshError(message, f"to allow that: {command}")
