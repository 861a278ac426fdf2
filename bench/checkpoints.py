"""What a checkpoint adds to a turn in a large repository."""

import json
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import Job, Sample, environment, interleave, require, run
from bench.report import Row
from bench.sides.base import TASK
from bench.sides.ours import Dsh
from bench.stage import Stage

_DIRECTORIES, _FILES_IN_EACH = 2_500, 20
_MOST_MS = 300
_WRITE = {"name": "bash", "args": {"command": "date +%N > p0/m0/f0.py", "description": "Edit"}}
_READ = {"name": "read", "args": {"file_path": "p0/m0/f1.py"}}


def checkpoint(stage: Stage) -> Iterator[Row]:
    dsh = stage.dsh().fill()
    _fill(dsh.workspace)
    size = f"{_DIRECTORIES * _FILES_IN_EACH:,} files"
    for work, call, fresh, most in (
        (f"The first turn that writes, among {size}", _WRITE, True, None),
        ("Each later one", _WRITE, False, _MOST_MS),
        ("A turn that only reads there", _READ, False, None),
    ):
        jobs: dict[str, Job] = {
            "dsh": partial(_turn, dsh, call, True, fresh),
            "no checkpoints": partial(_turn, dsh, call, False, False),
        }
        taken = interleave(jobs, stage.runs)
        yield Row(work, taken.pop("dsh"), taken, added_ms=most)


def _fill(workspace: Path) -> None:
    """A committed tree of 1 KiB files, with an ignored directory and a few changes."""
    for number in range(_DIRECTORIES):
        directory = workspace / f"p{number // 50}/m{number % 50}"
        directory.mkdir(parents=True)
        for file in range(_FILES_IN_EACH):
            (directory / f"f{file}.py").write_text(f"# {number} {file}\n" + "x = 1\n" * 170)
    (workspace / ".gitignore").write_text("build/\n")
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
    for words in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "-qm", "All")):
        run(
            shutil.which("git") or "git",
            "-c",
            "gc.auto=0",
            *words,
            cwd=workspace,
            env=environment(),
        )
    (workspace / "build").mkdir()
    for name in ("notes.txt", "build/out", "p1/m1/f1.py"):
        (workspace / name).write_text("changed\n")
    time.sleep(2)  # a file that is newer than this is read again by the next checkpoint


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
