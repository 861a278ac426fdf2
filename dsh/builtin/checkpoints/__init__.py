"""`checkpoints`: record what each turn does to the workspace, so that it can be undone."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from dsh import Agent, Commands, Context, DshError, Event, Next, Sensitive, Session, ToolCall
from dsh.builtin.checkpoints.config import Config

if TYPE_CHECKING:
    from dsh.builtin.checkpoints.recorder import Recorder
    from dsh.builtin.checkpoints.undo import Undone

__all__ = ["Config", "apply", "inject"]

inject = ["sessions"]
wants = ["commands"]
sensitive = Sensitive("turns can no longer be undone")

Follow = Callable[[asyncio.Task[Any]], None]


class Checkpoints:
    """The service. It imports the rest on first use, so a turn that only reads pays nothing."""

    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self._recorders: dict[Session | None, Recorder] = {}
        """For each running turn, and under None for the programs that run outside any."""
        self._holds: dict[Recorder, int] = {}
        """How many turns and programs keep each checkpoint open."""
        self._tasks: WeakKeyDictionary[Session, str] = WeakKeyDictionary()

    def undo(self, session: str | Session | None = None, force: bool = False) -> Undone:
        """Undo the last turn of a session (open, or by its id), or else of the workspace."""
        from dsh.builtin.checkpoints.undo import undo

        return undo(self._ctx, session, force)

    def redo(self, session: str | Session | None = None, force: bool = False) -> Undone:
        """Take back the last undo. The arguments are those of `undo`."""
        from dsh.builtin.checkpoints.undo import redo

        return redo(self._ctx, session, force)

    async def diff_command(self, text: str, agent: Agent) -> str:
        if text not in ("", "session", "turn", "last"):
            raise DshError("/diff takes nothing, or `turn` for the last turn that changed files")
        from dsh.builtin.checkpoints.diff import diff

        home, workspace = self._ctx.home, self._ctx.workspace.resolve()
        only_last = text in ("turn", "last")
        return await asyncio.to_thread(diff, home, workspace, agent.session.id, only_last)

    async def around_call(self, call: ToolCall, next: Next[Any]) -> Any:
        ctx = self._ctx
        # Any tool that is not known to only read may write: a plugin's, or an MCP server's.
        only_reads = getattr(ctx.get("permissions"), "only_reads", lambda call: False)
        if call.session is None or only_reads(call):
            return await next()
        from dsh.builtin.checkpoints.recorder import covered

        async with covered(ctx, call, self._recorder(call.session)):
            return await next()

    @asynccontextmanager
    async def recording(self, session: Session | None, label: str) -> AsyncIterator[Follow]:
        """Count what a program writes during this block as the work of the session's turn.

        Outside a turn, it is undone by itself, under the `label`. Give the yielded function each
        task that outlasts the block: the checkpoint stays open until that is done too.
        """
        from dsh.builtin.checkpoints.recorder import recorded

        def follow(task: asyncio.Task[Any]) -> None:
            self._holds[recorder] += 1
            recorder.start_job(task)
            task.add_done_callback(partial(recorder.end_job, has_finished=True))
            task.add_done_callback(lambda _: self._release(recorder))

        recorder = self._recorder(session, label)
        self._holds[recorder] += 1
        try:
            async with recorded(self._ctx, session, recorder):
                yield follow
        finally:
            self._release(recorder)

    def _recorder(self, session: Session | None, label: str = "") -> Recorder:
        from dsh.builtin.checkpoints.recorder import Recorder

        # A subagent's calls belong to the turn that started it, and are undone with that turn.
        turns = [x for x in session.lineage() if x.history.in_turn] if session else []
        turn = turns[-1] if turns else None if label else session
        if turn not in self._recorders:
            ctx, task = self._ctx, self._tasks.get(turn, "") if turn else label
            new = Recorder(ctx.home, ctx.workspace.resolve(), self._config, turn or session, task)
            self._recorders[turn], self._holds[new] = new, int(turn is not None)
        return self._recorders[turn]

    def _release(self, recorder: Recorder) -> None:
        self._holds[recorder] -= 1
        if not self._holds[recorder]:
            del self._holds[recorder]
            self._recorders = {key: x for key, x in self._recorders.items() if x is not recorder}
            recorder.end()

    def after_event(self, session: Session, event: Event) -> None:
        recorder = self._recorders.get(session)
        if event.type == "user/message" and session not in self._tasks:
            self._note_task(session, event)
        elif event.type == "turn/start":
            self._tasks.pop(session, None)
        elif recorder and event.type == "turn/end":
            self._release(self._recorders.pop(session))
        elif recorder and event.type == "job/start" and "job_id" in event.data:
            recorder.start_job(event.data["job_id"])
        elif recorder and event.type == "job/end" and "job_id" in event.data:
            recorder.end_job(event.data["job_id"], has_finished=not event.data["stopped"])

    def _note_task(self, session: Session, event: Event) -> None:
        """A hook or a command's inline shell may have opened the checkpoint before this message."""
        if not event.data.get("origin"):
            text = "".join(block.get("text", "") for block in event.data["content"])
            first = text.strip().partition("\n\n")[0]  # a skill's text follows its command
            self._tasks[session] = task = " ".join(first[:200].split())[:60]
            if recorder := self._recorders.get(session):
                recorder.rename(task)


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
        about = "Show what this session changed; /diff turn, what its last turn did"
        commands.fall_back("diff", checkpoints.diff_command, about)
