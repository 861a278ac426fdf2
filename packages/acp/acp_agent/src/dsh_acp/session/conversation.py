"""Handle the editor's requests for this session. Each gets one `result` or `error`."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from dsh import (
    Agent,
    Commands,
    Context,
    DshError,
    Event,
    ImageBlock,
    Session,
    TextBlock,
    redact,
    warn,
)
from dsh_acp import MODES, PLAN
from dsh_acp.session.channel import Channel
from dsh_acp.session.models import Models, NoModel
from dsh_acp.session.reporter import Reporter


class NotFound(DshError):
    """No such session.

    The protocol has a code for this, on which an editor starts a new session.
    """


_CODES: dict[type, str] = {NotFound: "NO_SESSION", NoModel: "NO_MODEL"}


class Conversation:
    _agent: Agent
    _models: Models

    def __init__(self, ctx: Context, channel: Channel) -> None:
        self._ctx, self._channel, self._reporter = ctx, channel, Reporter(ctx, channel)
        self._session: Session | None = None
        self._work: set[asyncio.Task[Any]] = set()
        self._turn: asyncio.Task[Any] | None = None
        # Either row may be off, or a plugin of the user's may stand in its place.
        commands, permissions = ctx.get("commands"), ctx.get("permissions")
        self._commands = commands if isinstance(commands, Commands) else Commands(ctx)
        self._has_modes = hasattr(permissions, "choose")
        self._plan = ctx.get("dsh-plan-mode")
        ctx.on("session/event", self._on_event)

    async def run(self) -> None:
        """Handle requests until cancelled, which happens when the socket closes."""
        try:
            while True:
                self._take(await self._channel.receive())
        finally:
            for task in self._work:
                _cancel(task)
            await asyncio.gather(*self._work, return_exceptions=True)
            if self._session:  # editors open a session whenever their panel opens
                self._session.discard_if_empty()

    def _on_event(self, session: Session, event: Event) -> None:
        """Report a switch of plan mode at once: the editor must not show "Plan" during edits."""
        if event.type == "plan/mode" and self._plan and session.history.in_turn:
            self._channel.send("mode", mode=PLAN if event.data["on"] else event.data["mode"])

    def _take(self, message: Mapping[str, Any]) -> None:
        match message:
            case {"type": "open", "id": id, "session": session, "servers": servers}:
                self._start(id, self._open(session, servers))
            case {"type": "describe", "id": id, "replay": replay}:
                self._start(id, self._describe(replay))
            case {"type": "mode", "id": id, "mode": mode}:
                self._start(id, self._choose(mode))
            case {"type": "model", "id": id, "name": name}:
                self._start(id, self._models.choose(name))
            case {"type": "missing key", "id": id}:
                self._start(id, self._models.missing_key())
            case {"type": "prompt", "id": id, **fields}:
                self._turn = self._start(id, self._prompt(**fields))
            case {"type": "cancel"} if self._turn:
                # Cancel later, so that a task that has not started leaves no coroutine unawaited.
                asyncio.get_running_loop().call_soon(_cancel, self._turn)
            case {"type": "answer", "number": number, "choice": choice}:
                self._reporter.answered(number, choice)

    def _start(self, id: int, work: Awaitable[Any]) -> asyncio.Task[Any]:
        def reply(task: asyncio.Task[Any]) -> None:
            self._work.discard(task)
            if task.cancelled():
                if task is self._turn:  # any other was cancelled because the process is ending
                    self._channel.send("result", id=id, value={"kind": "cancelled"})
            elif error := task.exception():
                hint = error.hint if isinstance(error, DshError) else None
                code = _CODES.get(type(error), "HARNESS_ERROR")
                failure = {"code": code, "message": self._ctx.explain(error), "hint": hint}
                self._channel.send("error", id=id, failure=redact(failure))
            else:
                self._channel.send("result", id=id, value=task.result())

        self._work.add(task := asyncio.ensure_future(work))
        task.add_done_callback(reply)
        return task

    async def _open(self, session_id: str | None, servers: Mapping[str, Any]) -> str:
        ctx = self._ctx
        # A new session is made last, so that a bad route leaves no empty log.
        self._agent = ctx.agents.create(None if session_id is None else self._resume(session_id))
        self._session = session = self._agent.session
        self._models = Models(ctx, self._agent)
        if self._has_modes and session.history.turns:
            self._keep_last_mode(session)
        if trouble := getattr(ctx.get("sandbox"), "trouble", lambda: None)():
            warn(trouble.message, trouble.hint)
        if servers:
            from dsh_acp.session.servers import start_servers

            await start_servers(ctx, servers)
        return session.id

    def _keep_last_mode(self, session: Session) -> None:
        """Restore the session's last mode. The editor repeats --permission at every start."""
        permissions = self._ctx.permissions
        last = (session.latest("permissions/mode") or {"mode": "workspace-write"})["mode"]
        # Only a stricter mode: choosing is logged, and merely opening a session should change
        # nothing.
        if last in MODES[: MODES.index(permissions.mode(session))]:
            permissions.choose(session, last)
        mode = self._plan.earlier_mode(session) if self._plan else permissions.mode(session)
        permissions.choose(None, mode)  # also for calls outside the session

    def _resume(self, session_id: str) -> Session:
        sessions, here = self._ctx.sessions, self._ctx.workspace
        if session_id not in (log.stem for log in sessions.directory.glob("*.jsonl")):
            raise NotFound(f"there is no session {session_id!r}", "one with no message is not kept")
        session = sessions.resume(session_id)
        if session.began_in.resolve() != here.resolve():
            raise DshError(
                f"the session {session_id} belongs to {session.began_in}, not to {here}",
                f"open that directory, or go on here with `dsh chat --resume {session_id}`",
            )
        return session

    async def _describe(self, replay: bool) -> dict[str, Any]:
        agent, compaction = self._agent, self._ctx.get("dsh-compaction")
        if replay:
            self._reporter.replay(agent.session)
        tokens, window = compaction.fullness(agent) if compaction else (0, None)
        mode = self._ctx.permissions.mode(agent.session) if self._has_modes else None
        modes = [*MODES, *([PLAN] if self._plan else [])]
        mode = PLAN if self._plan and self._plan.is_on(agent.session) else mode
        more = {"tokens": tokens, "window": window} | self._models.describe()
        return {"mode": mode, "modes": modes, "commands": self._commands.list(), **more}

    async def _choose(self, mode: str) -> None:
        if not self._has_modes:
            raise DshError("this profile has no modes to choose from", "see the row 'permissions'")
        if self._plan:
            self._plan.switch(self._agent.session, mode == PLAN)
        if mode == PLAN:
            return
        for session in (self._agent.session, None):  # None covers calls outside the session
            self._ctx.permissions.choose(session, mode)

    async def _prompt(
        self, text: str, attached: Sequence[Mapping[str, str]], may_be_command: bool
    ) -> dict[str, Any]:
        agent, commands = self._agent, self._commands
        if may_be_command and commands.is_command(text):
            if (name := text.split()[0].removeprefix("/")) not in commands.names():
                hint = "to send this to the model, start it with another word"
                raise DshError(f"there is no command /{name}", hint)
            if (message := await commands.expand(text, agent)) is None:
                return {"kind": "completed", "shown": await commands.run(text, agent)}
            text = message
        blocks = [TextBlock(**x) if "text" in x else ImageBlock(**x) for x in attached]
        result = await agent.run([TextBlock(text), *blocks] if text.strip() else blocks)
        failure = result.failure and {
            field: getattr(result.failure, field) for field in ("code", "message", "hint")
        }
        return {"kind": result.kind, "failure": redact(failure)}


def _cancel(task: asyncio.Task[Any]) -> None:
    """Cancel a task only once: a second cancel would interrupt the clean-up of its commands."""
    if not task.cancelling():
        task.cancel()
