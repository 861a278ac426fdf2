"""`checkpoints`: record what each turn does to the workspace, so that it can be undone."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from dsh import Agent, Commands, Context, DshError, Event, Next, Sensitive, Session, ToolCall
from dsh.builtin.checkpoints.config import Config

if TYPE_CHECKING:
    from dsh.builtin.checkpoints.recorder import Recorder
    from dsh.builtin.checkpoints.undo import Undone

__all__ = ["Config", "apply", "inject"]

inject = ["sessions"]
wants = ["commands"]
sensitive = Sensitive("turns can no longer be undone")


class Checkpoints:
    """The service. It imports the rest on first use, so a turn that only reads pays nothing."""

    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self._recorders: dict[Session, Recorder] = {}

    def undo(self, session: str | Session | None = None, force: bool = False) -> Undone:
        """Undo the last turn of a session (open, or by its id), or else of the workspace."""
        from dsh.builtin.checkpoints.undo import undo

        return undo(self._ctx, session, force)

    def redo(self, session: str | Session | None = None, force: bool = False) -> Undone:
        """Take back the last undo. The arguments are those of `undo`."""
        from dsh.builtin.checkpoints.undo import redo

        return redo(self._ctx, session, force)

    async def around_call(self, call: ToolCall, next: Next[Any]) -> Any:
        ctx = self._ctx
        # Any tool that is not known to only read may write: a plugin's, or an MCP server's.
        only_reads = getattr(ctx.get("permissions"), "only_reads", lambda call: False)
        if call.session is None or only_reads(call):
            return await next()
        from dsh.builtin.checkpoints.recorder import covered

        async with covered(ctx, call, self._recorder(call.session)):
            return await next()

    def recording(self, session: Session) -> AbstractAsyncContextManager[None]:
        """Count what a program writes during this block as the work of the session's turn."""
        if not session.history.in_turn:
            return nullcontext()
        from dsh.builtin.checkpoints.recorder import recorded

        return recorded(self._ctx, session, self._recorder(session))

    def _recorder(self, session: Session) -> Recorder:
        from dsh.builtin.checkpoints.recorder import Recorder

        # A subagent's calls belong to the turn that started it, and are undone with that turn.
        turn = [session, *(x for x in session.lineage() if x.history.in_turn)][-1]
        if turn not in self._recorders:
            workspace = self._ctx.workspace.resolve()
            self._recorders[turn] = Recorder(self._ctx.home, workspace, self._config, turn)
        return self._recorders[turn]

    def after_event(self, session: Session, event: Event) -> None:
        if session not in self._recorders:
            return
        if event.type == "turn/end":
            self._recorders.pop(session).end()
        elif event.type in ("job/start", "job/end") and "job_id" in event.data:
            self._recorders[session].note_job(event)


def apply(ctx: Context, config: Config) -> None:
    def add_command(commands: Commands, name: str, help: str) -> None:
        def run(text: str, agent: Agent) -> str:
            if text not in ("", "--force"):
                raise DshError(f"/{name} takes nothing but --force", "repeat it to go further")
            files, notes = getattr(checkpoints, name)(agent.session, force=bool(text))
            return "\n".join([*files, *notes])

        commands.register(name, run, help=help)

    checkpoints = Checkpoints(ctx, config)
    ctx.on("tools/execute", checkpoints.around_call)
    ctx.on("session/event", checkpoints.after_event)
    ctx.provide("checkpoints", checkpoints)
    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        add_command(commands, "undo", "Put back what the last turn changed")
        add_command(commands, "redo", "Take back the last undo")
