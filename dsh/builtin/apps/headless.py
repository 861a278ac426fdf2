"""`app-headless`: run one task, and print the model's last text."""

import os
import sys
from dataclasses import dataclass
from typing import TextIO

from dsh import Commands, Context, Event, Invocation, Session, report_error, show

inject = ["agents", "sessions"]


@dataclass
class Config:
    default_task: str | None = None
    """The task of a run that is given none."""


class Headless:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx, self._default_task = ctx, config.default_task

    async def run(self, invocation: Invocation) -> int:
        ctx, stdout = self._ctx, invocation.stdout
        task = self._default_task if invocation.task is None else invocation.task
        if task is None or not task.strip():
            report_error("there is no task", 'give one, as in dsh "fix the test", or run dsh chat')
            return 2

        watched = sys.stderr.isatty()
        one_screen = watched and _same_terminal(stdout, sys.stderr)
        if watched and not (invocation.json and one_screen):
            from dsh.builtin.apps.progress import Progress
            from dsh.builtin.apps.screen import Screen

            ctx.on("session/event", progress := Progress(Screen(sys.stderr)))
            ctx.on("tools/output", progress.on_output)
        else:
            ctx.on("session/event", _report_failed_call)
        if invocation.json:
            ctx.on(
                "session/event", lambda session, event: _print(event.to_json(session.id), stdout)
            )

        # A new session is made last, so that a bad route leaves no empty log.
        session = invocation.open_session(ctx.sessions) if invocation.resumes else None
        agent = ctx.agents.create(session)
        if isinstance(commands := ctx.get("commands"), Commands):
            task = await commands.expand(task, agent) or task
        result = await agent.run(task)
        # On one screen, it was just streamed.
        if result.text and not invocation.json and not one_screen:
            _print(result.text, stdout)
        if result.failure:
            report_error(result.failure.message, result.failure.hint)
        return 0 if result.kind == "completed" else 1


def _same_terminal(one: TextIO, other: TextIO) -> bool:
    return one.isatty() and os.path.sameopenfile(one.fileno(), other.fileno())


def _print(text: str, stdout: TextIO) -> None:
    try:
        show(text, stdout)
    except BrokenPipeError:  # as after `| head`: the turn goes on, and the log has it all
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stdout.fileno(), inheritable=False)


def _report_failed_call(session: Session, event: Event) -> None:
    if event.type in ("tool/result", "inner/result") and event.data["is_error"]:
        error = event.data["error"]
        show(f"dsh: {event.data['name']} failed ({error['code']}): {error['message']}")


def apply(ctx: Context, config: Config) -> None:
    ctx.provide("app", Headless(ctx, config))
