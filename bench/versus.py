"""dsh against its peers."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.measure import Failed, Job, Sample, interleave
from bench.packages import new_name
from bench.report import Row, per_step
from bench.sides.base import Installer, time_add, time_remove
from bench.stage import Stage

_STEPS = 200


def turn(stage: Stage) -> Iterator[Row]:
    jobs: dict[str, Job] = {"dsh": stage.dsh().turn}
    if upstream := stage.upstream("bash", bwrap=0):
        jobs["upstream"] = upstream.turn
    taken = interleave(jobs, stage.runs)
    yield Row("Turn with one sandboxed `bash` call", taken.pop("dsh"), taken, 0.25, memory=0.2)


def add(stage: Stage) -> Iterator[Row]:
    yield _change(stage, "Add a local package", time_add, 0.7)


def remove(stage: Stage) -> Iterator[Row]:
    yield _change(stage, "Remove one", time_remove, 0.6)


def _change(stage: Stage, work: str, job: Callable[[Installer], Sample], target: float) -> Row:
    sides: dict[str, Installer] = {"dsh": stage.dsh().fill(), **stage.installers()}
    taken = interleave({name: partial(job, side) for name, side in sides.items()}, stage.runs)
    return Row(work, taken.pop("dsh"), taken, target)


def add_isolated(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh().fill()

    def ours() -> Sample:
        sample = dsh.add_isolated(name := new_name())
        dsh.remove(name)
        return sample

    jobs: dict[str, Job] = {"dsh": ours}
    if pipx := stage.pipx():
        jobs["`pipx install`"] = lambda: pipx.install(new_name())
    taken = interleave(jobs, stage.runs)
    yield Row("Add one isolated", taken.pop("dsh"), taken, 0.7)


def start(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh()
    ours: dict[str, Job] = {
        "`--version`": partial(dsh.prints, "dsh ", "--version"),
        "`--help`": partial(dsh.prints, "Usage: dsh", "--help"),
    }
    theirs: dict[str, Job] = {}
    if upstream := stage.upstream("start"):
        theirs["upstream `--version`"] = partial(upstream.prints, "0.2.1", "--version")
    yield from _each_against(stage, ours, theirs, 0.5)


def inspect(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh().fill(1)
    ours: dict[str, Job] = {
        "`--dump-config`": partial(dsh.prints, "tool-bash", "--dump-config"),
        "`plugin list`": partial(dsh.prints, "dsh-llm-deepseek", "plugin", "list"),
        "`profile rollback`": stage.dsh().fill(1).rollback,
    }
    theirs: dict[str, Job] = {}
    if upstream := stage.upstream("inspect"):
        words = ("--profile", "headless", "--dump-config")
        theirs["upstream `--dump-config`"] = partial(upstream.prints, "tool-bash", *words)
    yield from _each_against(stage, ours, theirs, 0.7)


def _each_against(
    stage: Stage, ours: dict[str, Job], theirs: dict[str, Job], target: float
) -> Iterator[Row]:
    taken = interleave(ours | theirs, stage.runs)
    for work in ours:
        yield Row(work, taken[work], {name: taken[name] for name in theirs}, target)


def step(stage: Stage) -> Iterator[Row]:
    found = {"dsh": stage.dsh(), "upstream": stage.upstream("step")}
    turns = {name: side.turn for name, side in found.items() if side}
    jobs = {f"{name} {n}": partial(turns[name], n) for n in (1, _STEPS) for name in turns}
    taken = interleave(jobs, stage.runs)
    steps = {
        name: per_step(taken[f"{name} {_STEPS}"], taken[f"{name} 1"], _STEPS - 1) for name in turns
    }
    yield Row(f"One more step of a {_STEPS}-step turn", steps.pop("dsh"), steps, 0.25)


def first_run(stage: Stage) -> Iterator[Row]:
    def upstream_turn() -> Sample:
        if side := stage.upstream("bash"):
            return side.turn()
        raise Failed("upstream stopped working in the middle of the run")

    jobs: dict[str, Job] = {"dsh": lambda: stage.dsh().turn()}
    if stage.upstream("bash", bwrap=0):
        jobs["upstream"] = upstream_turn
    taken = interleave(jobs, stage.runs)
    yield Row("First turn, on an empty home", taken.pop("dsh"), taken)
