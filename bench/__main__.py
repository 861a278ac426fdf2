"""Time dsh, installed from this checkout's wheel, beside its peers; print Markdown tables."""

import argparse
import os
import platform
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import (
    catalogs,
    checkpoints,
    growth,
    hooks,
    installs,
    isolated,
    serve,
    servers,
    skills,
    sync,
    wire,
)
from bench.measure import Failed
from bench.report import METHOD, Row, table
from bench.sides import agents, pipx
from bench.stage import CHECKOUT, Stage

SECTIONS: dict[str, dict[str, Callable[[Stage], Iterator[Row]]]] = {
    "Over HTTP": {
        "task": wire.task,
        "home": wire.home,
        "http-turn": wire.turn,
        "http-step": wire.step,
        "chat": wire.chat,
    },
    "Installing": {
        "add-catalog": installs.catalog,
        "add": installs.package,
        "add-isolated": installs.isolated,
    },
    "Growth": {
        "bundles-100": growth.bundles_100,
        "bundles-1000": growth.bundles_1000,
        "skills": skills.skills,
        "search": catalogs.search,
        "heavy": growth.heavy,
        "long-turn": growth.long_turn,
        "resume": growth.resume,
    },
    "Projects": {"sync": sync.cold, "sync-idle": sync.idle},
    "Isolated plugins": {"isolated-idle": isolated.idle, "isolated-calls": isolated.calls},
    "Hooks": {"hook": hooks.call},
    "MCP servers": {"servers-idle": servers.idle},
    "For another agent": {"serve": serve.serve, "hook-command": serve.hook},
    "Checkpoints": {"checkpoint": checkpoints.checkpoint},
}


def parse() -> argparse.Namespace:
    names = [name for section in SECTIONS.values() for name in section]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="Exits 1 if a run failed or did not do its work, but not for a missed target. "
        "The peers from npm need Node 22 or newer.",
    )
    parser.add_argument("--runs", type=int, default=7, metavar="N", help="timed rounds (7)")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument("--no-peers", action="store_true", help="run dsh alone")
    parser.add_argument(
        "--work",
        type=Path,
        default=CHECKOUT / ".tools/bench",
        metavar="DIR",
        help="for the homes, and the environments that later runs reuse (.tools/bench)",
    )
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    return options


def measure(stage: Stage, only: list[str]) -> list[str]:
    """Print each section's table, and return the failures."""
    failures = []
    for title, section in SECTIONS.items():
        rows: list[Row] = []
        for name in filter(only.__contains__, section):
            began = time.monotonic()
            try:
                for row in section[name](stage):
                    rows.append(row)
            except Failed as error:
                failures.append(f"{name}: {error}")
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
        if rows:
            print(f"## {title}\n\n{table(rows)}\n", flush=True)
    return failures


def main() -> int:
    options = parse()
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=work) as scratch, socket.socket() as port:
        port.bind(("127.0.0.1", 0))  # ours, and never listening: whatever calls it is refused
        nowhere = f"http://127.0.0.1:{port.getsockname()[1]}"
        stage = Stage(work, Path(scratch), nowhere, options.runs, not options.no_peers)
        try:
            stage.install_dsh()
        except Failed as error:
            sys.exit(f"bench: cannot install dsh: {error}")
        pins = (agents.CODEX, installs.CLAUDE_CODE, pipx.PIPX, sync.APM, sync.SKILLS)
        peers = ", ".join([agents.PI, *(each[0] for each in pins)])
        print(
            f"{platform.platform()}, {os.cpu_count()} CPUs, Python {platform.python_version()}. "
            f"Timed rounds: {options.runs}. Peers: {'none' if options.no_peers else peers}.\n"
        )
        failures = measure(stage, options.only)
    for what, why in stage.skipped.items():
        print(f"Skipped {what}: {why}\n")
    for failure in failures:
        print(f"**Failed** {failure}\n")
    print(METHOD, end="")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
