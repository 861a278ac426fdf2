"""What a converted plugin's hook adds to a tool call."""

import json
from collections.abc import Iterator
from functools import partial

from bench.machine import fill_repository
from bench.measure import Sample, interleave, require
from bench.report import Row, per_step
from bench.sides.ours import Dsh
from bench.stage import Stage

_CALLS = 100
# The hook leaves a line for each run, and a sign that it could not see dsh's home.
_COMMAND = 'cat >/dev/null; test -e "$SESSIONS" || echo >>"$CLAUDE_PLUGIN_DATA/runs"'


def call(stage: Stage) -> Iterator[Row]:
    hooked, plain = with_hook(stage), stage.dsh().fill()
    yield _each_call(stage, "Each call with a trivial PreToolUse hook", hooked, plain)
    for dsh in (hooked, plain):
        fill_repository(dsh.workspace, tracked=2_000, installed=20_000)
    yield _each_call(stage, "The same, in a repository of 22,000 files", hooked, plain)


def _each_call(stage: Stage, work: str, hooked: Dsh, plain: Dsh) -> Row:
    jobs = {
        f"{name} {count}": partial(turn, count)
        for name, turn in (("hooked", partial(_checked_turn, hooked)), ("plain", plain.turn))
        for count in (1, _CALLS)
    }
    hooked_once, hooked_often, once, often = interleave(jobs, stage.runs).values()
    each = per_step(hooked_often, hooked_once, _CALLS - 1)
    return Row(work, each, {"no hook": per_step(often, once, _CALLS - 1)}, added_ms=25)


def _checked_turn(dsh: Dsh, calls: int) -> Sample:
    sample = dsh.turn(calls)
    runs = next(dsh.home.glob("profiles/headless/plugin-data/*/runs"), None)
    require(runs and len(runs.read_text()) == calls, "the hook did not run, confined, at each call")
    assert runs
    runs.unlink()
    return sample


def with_hook(stage: Stage) -> Dsh:
    dsh = stage.dsh().fill()
    command = _COMMAND.replace("$SESSIONS", str(dsh.home / "sessions"))
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}
    file = dsh.directory / "guard/hooks/hooks.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"hooks": hooks}))
    dsh.run("plugin", "add", "--yes", file.parents[1])
    return dsh
