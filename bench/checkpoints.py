"""What a checkpoint adds to a turn in a large repository."""

import json
import shutil
from collections.abc import Iterator
from functools import partial

from bench.machine import fill_repository
from bench.measure import Job, Sample, interleave, require
from bench.report import Row
from bench.sides.base import TASK
from bench.sides.ours import Dsh
from bench.stage import Stage

_FILES = 50_000
_MOST_MS = 300
_WRITE = {"name": "bash", "args": {"command": "date +%N > p0/m0/f0.py", "description": "Edit"}}
_READ = {"name": "read", "args": {"file_path": "p0/m0/f1.py"}}


def checkpoint(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh().fill()
    fill_repository(dsh.workspace, _FILES)
    for work, call, fresh, most in (
        (f"The first turn that writes, among {_FILES:,} files", _WRITE, True, None),
        ("Each later one", _WRITE, False, _MOST_MS),
        ("A turn that only reads there", _READ, False, None),
    ):
        jobs: dict[str, Job] = {
            "dsh": partial(_turn, dsh, call, True, fresh),
            "no checkpoints": partial(_turn, dsh, call, False, False),
        }
        taken = interleave(jobs, stage.runs)
        yield Row(work, taken.pop("dsh"), taken, added_ms=most)


def _turn(dsh: Dsh, call: object, checkpoints: bool, fresh: bool) -> Sample:
    rows = [
        {"id": "agent-default-model", "config": {"provider": "lab-scripted", "model": "bench"}},
        {"id": "model", "name": "scripted-llm", "config": {"firstToolCall": call}},
        {"id": "checkpoints", "disabled": not checkpoints},
    ]
    (patch := dsh.directory / "checkpoint.yml").write_text(json.dumps(rows))
    if fresh:
        shutil.rmtree(dsh.home / "checkpoints", ignore_errors=True)
    edited = dsh.workspace / "p0/m0/f0.py"
    before = edited.read_bytes()
    sample = dsh.run("run", "--patch", patch, TASK)
    require("failed" not in sample.err, f"the call failed: {sample.err}")
    require((edited.read_bytes() != before) == (call is _WRITE), "the call did not do its work")
    if checkpoints and call is _WRITE:
        dsh.run("session", "undo")
        require(edited.read_bytes() == before, "the turn could not be undone")
    return sample
