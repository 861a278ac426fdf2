"""A user's turn, over HTTP, on a lived-in machine, against the fastest native agents."""

from collections.abc import Iterator
from functools import partial

from bench.measure import Job, Sample, interleave
from bench.report import Row, per_step
from bench.sides.agents import Agent, Dsh, Pi
from bench.stage import Stage

_COMMANDS, _STEPS = 20, 200
_MORE_ROUNDS = 3  # for the short rows


def task(stage: Stage) -> Iterator[Row]:
    agents = stage.on_the_wire()
    for work, job, target in (
        (f"Task of {_COMMANDS} commands", _task, {"Codex": 0.5}),
        ("The same, as the first run in that repository", _first_task, None),
    ):
        taken = interleave({name: partial(job, x) for name, x in agents.items()}, stage.runs)
        yield Row(work, taken.pop("dsh"), taken, target)


def _task(agent: Agent) -> Sample:
    return agent.running(_COMMANDS)


def _first_task(agent: Agent) -> Sample:
    agent.forget_repository()
    return _task(agent)


def home(stage: Stage) -> Iterator[Row]:
    sides = {"dsh": stage.dsh_on_the_wire(10), "an empty home": stage.dsh_on_the_wire(0)}
    taken = interleave({name: partial(_task, x) for name, x in sides.items()}, stage.runs)
    yield Row("The task, in a home ten times as full", taken.pop("dsh"), taken, 1.1)


def turn(stage: Stage) -> Iterator[Row]:
    jobs: dict[str, Job] = {name: agent.turn for name, agent in stage.on_the_wire().items()}
    taken = interleave(jobs, stage.runs * _MORE_ROUNDS)
    yield Row("Turn with one command", taken.pop("dsh"), taken, {"Codex": 1.25}, memory=0.3)


def step(stage: Stage) -> Iterator[Row]:
    agents = stage.on_the_wire()
    jobs = {f"{name} {n}": partial(agents[name].reading, n) for n in (1, _STEPS) for name in agents}
    taken = interleave(jobs, min(stage.runs, 3))  # each round is a mean of many steps already
    steps = {x: per_step(taken[f"{x} {_STEPS}"], taken[f"{x} 1"], _STEPS - 1) for x in agents}
    yield Row(f"One more of {_STEPS} steps that read 2 KB", steps.pop("dsh"), steps, 1)


def chat(stage: Stage) -> Iterator[Row]:
    agents = stage.on_the_wire().items()
    taken = interleave({n: x.chat for n, x in agents if isinstance(x, Dsh | Pi)}, stage.runs)
    yield Row("Chat's first prompt", taken.pop("dsh"), taken, 1)
