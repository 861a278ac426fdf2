"""Run the search worker for `glob` and `grep`, and report whether its answer is partial."""

import asyncio
import json
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError

PATH = {"type": "string", "description": "Where to search. Default: the workspace."}

# Isolated, so that it imports nothing from the workspace.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from dsh.builtin.files.worker import main; main()"
)


@dataclass
class Config:
    timeout_seconds: float = 20.0
    """After this, a search returns what it has found so far."""

    def __post_init__(self) -> None:
        if not 0 < self.timeout_seconds <= 3600:
            raise ValueError("timeoutSeconds must be above 0, and at most 3600")


async def search(
    ctx: Context,
    config: Config,
    call: ToolCall,
    names: str,
    regex: str | None,
    limit: int,
    context: int = 0,
) -> tuple[list[dict[str, Any]], dict[str, bool]]:
    """Return the hits, and the flags `truncated` and `timedOut`."""
    permissions = ctx.get("permissions")
    root = permissions.target(call)
    if names.startswith(f"{root}/"):
        names = names.removeprefix(str(root))
    elif names.startswith(("/", "../", "~/", "!")):  # these would quietly match nothing
        raise ToolError(
            f"the pattern {names!r} must name files below {root}; to search elsewhere, set path",
            "INVALID_ARGS",
        )
    request = {
        "root": str(root),
        "workspace": str(call.workspace),
        "skipped": [str(path) for path in permissions.policy(call.session).unreadable()],
        "seconds": config.timeout_seconds,
        "names": names,
        "regex": regex,
        "limit": limit,
        "context": context,
    }
    argv = [
        sys.executable,
        "-IS",
        "-Xutf8",
        "-Wignore",
        "-c",
        _START,
        str(Path(__file__).parents[3]),
    ]
    pipe = subprocess.PIPE
    # Not asyncio's own subprocesses, which fail once a plugin has set another event loop policy.
    worker = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    try:
        stdout, stderr = await asyncio.to_thread(worker.communicate, json.dumps(request).encode())
    finally:
        worker.kill()
    timed_out = worker.returncode == -signal.SIGALRM
    if worker.returncode and not timed_out:
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolError(last_line or f"the search ended with status {worker.returncode}")
    hits = [json.loads(line) for line in stdout.split(b"\n")[:-1]]
    return list(filter(None, hits)), {"truncated": None in hits, "timedOut": timed_out}


def listing(lines: list[str], value: Mapping[str, Any]) -> list[TextBlock]:
    if value["truncated"]:
        lines.append("[output cut: there is more; narrow the pattern or the path]")
    if value["timedOut"]:
        lines.append("[output cut: the search ran out of time; narrow the pattern or the path]")
    return [TextBlock("\n".join(lines) or "(no matches)")]
