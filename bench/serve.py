"""How long another agent waits for `dsh serve` and `dsh hook`, each from its start to its exit."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.hooks import with_hook
from bench.machine import fill_repository
from bench.measure import Sample, interleave, require, run
from bench.report import Row
from bench.servers import with_servers
from bench.sides.ours import Dsh
from bench.stage import Stage

_LIST = [{"id": 1, "method": "initialize"}, {"id": 2, "method": "tools/list"}]
_CALL = {"id": 3, "method": "tools/call", "params": {"name": "t0"}}
_BASH = {"tool_name": "Bash", "tool_input": {"command": "ls"}}


def serve(stage: Stage) -> Iterator[Row]:
    dsh = with_servers(stage)
    jobs = {
        "`dsh serve`: the handshake and the list": partial(_fed, dsh, "serve", _LIST, '"tools"'),
        "`dsh serve SERVER`: the same": partial(_fed, dsh, "serve kit0_api", _LIST, '"t9"'),
        "The same, and a first call": partial(
            _fed, dsh, "serve kit0_api", [*_LIST, _CALL], "found"
        ),
    }
    for work, samples in interleave(jobs, stage.runs).items():
        yield Row(work, samples, {})


def hook(stage: Stage) -> Iterator[Row]:
    dsh = with_hook(stage)
    job = partial(_fed, dsh, "hook codex guard PreToolUse", [_BASH], "")
    yield Row("`dsh hook`, for a trivial hook", interleave({"": job}, stage.runs)[""], {})
    fill_repository(dsh.workspace, tracked=2_000, installed=20_000)
    yield Row(
        "The same, in a repository of 22,000 files", interleave({"": job}, stage.runs)[""], {}
    )
    runs = "".join(x.read_text() for x in dsh.home.glob("profiles/headless/plugin-data/*/runs"))
    require(len(runs) == 2 * (stage.runs + 1), "the hook did not run, confined, at each call")


def _fed(dsh: Dsh, words: str, lines: list[Any], expected: str) -> Sample:
    (file := dsh.directory / "input").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    script = f'exec "$0" {words} < "$1"'
    sample = run("/bin/sh", "-c", script, dsh.executable, file, cwd=dsh.workspace, env=dsh.env)
    require(expected in sample.out, f"dsh {words} did not print {expected}")
    return sample
