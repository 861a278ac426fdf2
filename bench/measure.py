"""Run a command under the stopwatch, and run jobs in turn."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

_STOPWATCH = (sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py"))
_DEADLINE = 900


class Failed(Exception):
    """A command failed or did not do its work, so its time means nothing."""


class Sample(NamedTuple):
    ms: float
    mib: float
    disk_kib: float | None = None
    out: str = ""
    err: str = ""


Job = Callable[[], Sample]
"""Prepares, runs one timed command, checks what it did, and cleans up."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failed(complaint)


def environment(**variables: str | Path) -> dict[str, str]:
    """The caller's, less what changes how Python or dsh runs, as PYTHONDONTWRITEBYTECODE does."""
    dropped = ("PYTHON", "DSH_", "DEEPSEEK_", "VIRTUAL_ENV", "PIPX_", "LLM_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {name: str(value) for name, value in variables.items()}


def run(*words: str | Path, cwd: Path, env: Mapping[str, str]) -> Sample:
    command = shlex.join(map(str, words[:8]))
    with (
        tempfile.NamedTemporaryFile("r") as report,
        subprocess.Popen(
            [*_STOPWATCH, report.name, *words],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            out, err = process.communicate(timeout=_DEADLINE)
        except subprocess.TimeoutExpired:
            raise Failed(f"{command} was still running after {_DEADLINE} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        require(not process.returncode, f"{command} failed:\n{(out + err).strip()[-2000:]}")
        seconds, peak = map(float, report.read().split())
    return Sample(seconds * 1000, peak / 2**20, out=out, err=err)


def interleave(jobs: Mapping[str, Job], runs: int) -> dict[str, list[Sample]]:
    """One unrecorded round to warm up, then `runs` rounds, each begun by the next job."""
    names = list(jobs)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for round_ in range(runs + 1):
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(jobs[name]())
    return {name: taken[1:] for name, taken in samples.items()}


def disk_kib(*roots: Path) -> float:
    """Blocks in use, with each hard-linked file counted once."""
    stats = (path.lstat() for root in roots for path in root.rglob("*"))
    return sum({stat.st_ino: stat.st_blocks for stat in stats}.values()) / 2
