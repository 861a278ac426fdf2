"""The temporary rows above the prompt that show what is running."""

import time
from collections.abc import Iterator

from dsh import Agent, Context
from dsh.builtin.apps.cells import clip_output, printed_lines
from dsh.builtin.apps.progress import Progress
from dsh.builtin.apps.results import OUTPUT_LINES
from dsh.builtin.apps.screen import CYAN, DIM
from dsh.builtin.todos import todos_in

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
FRAME_SECONDS = 0.25
JOBS = 3


def fullness(ctx: Context, agent: Agent, brief: bool = False) -> str:
    if (compaction := ctx.get("dsh-compaction")) is None:
        return ""
    tokens, window = compaction.fullness(agent)
    if window is None:
        return f"context: {tokens:,} tokens"
    return f"context: {tokens / window:.0%}" + ("" if brief else f" of {window:,}")


def activity(
    ctx: Context, agent: Agent, progress: Progress, began: float, columns: int
) -> Iterator[tuple[str, str]]:
    """Yield each row's style and text. `began` is the work's start, by the monotonic clock."""
    for (session, _), printed in progress.printed.items():
        shown = 1 if session and session.parent else OUTPUT_LINES
        margin = (session and progress.label(session)) or "  "
        for line in printed_lines(printed)[-shown:]:
            yield DIM, margin + clip_output(line, columns - len(margin))
    for each in progress.subagents.running.values():
        if each.description:
            calls = f"{each.calls} call{'s' * (each.calls != 1)}"
            yield CYAN, f"  [{each.number}] {calls} so far: {each.description}"
    yield from running_jobs(progress)
    seconds = time.monotonic() - began
    spinner = _SPINNER[int(seconds / FRAME_SECONDS) % len(_SPINNER)]
    facts = [f"{spinner} {_duration(int(seconds))}", *_status_words(agent, progress)]
    facts.append(fullness(ctx, agent, brief=True))
    yield DIM, " · ".join(filter(None, facts))


def running_jobs(progress: Progress) -> Iterator[tuple[str, str]]:
    jobs = list(progress.jobs.items())
    yield from ((DIM, f"job {job_id} is running: {command}") for job_id, command in jobs[:JOBS])
    if len(jobs) > JOBS:
        yield DIM, f"… and {len(jobs) - JOBS} more"


def _status_words(agent: Agent, progress: Progress) -> Iterator[str]:
    if progress.is_compacting:
        yield "compacting"
    elif agent.session.history.in_turn:
        todos = todos_in(agent.session.latest("todo/write")) or []
        if (done := sum(x["status"] == "completed" for x in todos)) < len(todos):
            yield f"todo: {done} of {len(todos)} done"


def _duration(seconds: int) -> str:
    return f"{seconds // 60} min {seconds % 60} s" if seconds >= 60 else f"{seconds} s"
