"""What it costs to run a plugin in a process of its own."""

from collections.abc import Iterator
from functools import partial

from bench.measure import Job, interleave, require
from bench.packages import new_name, tool_wheel
from bench.report import Row, per_step
from bench.sides.ours import Dsh
from bench.stage import Stage

_PLUGINS, _CALLS, _DIRECTORIES = 10, 200, 1000
_MORE_ROUNDS = 3  # the differences are near the spread of a few runs


def idle(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh().fill()
    wheels = [tool_wheel(dsh.directory, new_name(), "pandas") for _ in range(_PLUGINS)]
    dsh.run("plugin", "add", "--isolated", *wheels)
    jobs: dict[str, Job] = {"dsh": dsh.turn, "none": stage.dsh().fill().turn}
    taken = interleave(jobs, stage.runs * _MORE_ROUNDS)
    offered = [tool["name"] for tool in dsh.events("request/header")[0]["data"]["tools"]]
    require(sum(name.startswith("bench") for name in offered) == _PLUGINS, "a tool is not offered")
    work = f"Turn with {_PLUGINS} isolated plugins that import pandas, none called"
    yield Row(work, taken.pop("dsh"), taken, 1.15)


def calls(stage: Stage) -> Iterator[Row]:
    apart, inside = _with_tool(stage, "--isolated"), _with_tool(stage)
    first, later = _first_and_later(stage, apart, inside)
    yield first
    yield later
    for dsh in (apart, inside):
        for number in range(_DIRECTORIES):
            (dsh.workspace / f"{number // 40}/{number}").mkdir(parents=True)
    _, later = _first_and_later(stage, apart, inside)
    yield later._replace(work=f"The same, among {_DIRECTORIES:,} directories")


def _first_and_later(stage: Stage, apart: Dsh, inside: Dsh) -> Iterator[Row]:
    jobs = {
        f"{place} {count}": partial(dsh.turn, count)
        for place, dsh in (("apart", apart), ("inside", inside))
        for count in (1, _CALLS)
    }
    apart_once, apart_often, once, often = interleave(jobs, stage.runs * _MORE_ROUNDS).values()
    yield Row(
        "Turn with a first call to a trivial one", apart_once, {"in-process": once}, added_ms=250
    )
    each = per_step(apart_often, apart_once, _CALLS - 1)
    yield Row(
        "Each later call", each, {"in-process": per_step(often, once, _CALLS - 1)}, added_ms=2
    )


def _with_tool(stage: Stage, *options: str) -> Dsh:
    dsh = stage.dsh().fill()
    dsh.tool = new_name()
    dsh.run("plugin", "add", *options, tool_wheel(dsh.directory, dsh.tool))
    return dsh
