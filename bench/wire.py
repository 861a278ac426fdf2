"""A user's turn, over HTTP, against the fastest native agents."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.measure import Job, Sample, interleave
from bench.report import Row, per_step
from bench.sides.agents import Agent, Dsh, Pi
from bench.stage import Stage

_STEPS = 200
_MORE_ROUNDS = 3  # for the headline


def turn(stage: Stage) -> Iterator[Row]:
    jobs: dict[str, Job] = {name: agent.turn for name, agent in stage.on_the_wire().items()}
    jobs["asyncio and httpx alone"] = stage.floor().turn
    jobs["those, click and PyYAML"] = stage.floor("click", "yaml").turn
    taken = interleave(jobs, stage.runs * _MORE_ROUNDS)
    yield Row("Turn with one command", taken.pop("dsh"), taken, 0.85, memory=0.3, aimed_at="Codex")


def step(stage: Stage) -> Iterator[Row]:
    yield _step(stage, f"One more of {_STEPS} steps that read 2 KB", Agent.reading, 1)


def command_step(stage: Stage) -> Iterator[Row]:
    yield _step(stage, "One more of as many commands that print 2 KB", Agent.running, None)


def _step(
    stage: Stage, work: str, job: Callable[[Agent, int], Sample], target: float | None
) -> Row:
    agents = stage.on_the_wire()
    jobs = {f"{name} {n}": partial(job, agents[name], n) for n in (1, _STEPS) for name in agents}
    taken = interleave(jobs, min(stage.runs, 3))  # each round is a mean of many steps already
    steps = {x: per_step(taken[f"{x} {_STEPS}"], taken[f"{x} 1"], _STEPS - 1) for x in agents}
    return Row(work, steps.pop("dsh"), steps, target)


def chat(stage: Stage) -> Iterator[Row]:
    agents = stage.on_the_wire().items()
    taken = interleave({n: x.chat for n, x in agents if isinstance(x, Dsh | Pi)}, stage.runs)
    yield Row("Chat's first prompt", taken.pop("dsh"), taken, 1)
