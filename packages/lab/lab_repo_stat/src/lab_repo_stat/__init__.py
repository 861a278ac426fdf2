"""The `repo_stat` tool: the HEAD commit and the changed files of a git repository."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError, ToolOutput, define_tool

inject = ["tools"]

MAX_ENTRIES = 20

OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "head": {"type": ["string", "null"]},
        "dirtyCount": {"type": "integer", "minimum": 0},
        "dirty": {"type": "array", "items": {"type": "string"}, "maxItems": MAX_ENTRIES},
    },
    "required": ["head", "dirtyCount", "dirty"],
    "additionalProperties": False,
}


def apply(ctx: Context) -> None:
    ctx.tools.register(
        define_tool(
            name="repo_stat",
            description="Report the state of a git repository: its HEAD commit, how many entries "
            f"`git status --porcelain` lists, and the first {MAX_ENTRIES} of them.",
            parameters={
                "path": {
                    "type": "string",
                    "description": "A directory in the repository. Default: the workspace.",
                }
            },
            output=ToolOutput(schema=OUTPUT_SCHEMA, render=render),
            is_concurrency_safe=lambda args: True,
            execute=execute,
            timeout=60,
        )
    )


def render(args: Mapping[str, Any], value: Any) -> list[TextBlock]:
    return [TextBlock(json.dumps(value, indent=2, ensure_ascii=False))]


async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
    directory = call.workspace / args.get("path", ".")
    if not directory.is_dir():
        raise ToolError(f"{directory} is not a directory")
    # With --quiet, status 1 means that there is no commit yet.
    head = await git(directory, "rev-parse", "--quiet", "--verify", "--short", "HEAD", ok=(0, 1))
    keys = await git(directory, "config", "--null", "--name-only", "--list")
    no_filters = [f"--config-env={k}=EMPTY" for k in keys.split("\0") if k.startswith("filter.")]
    # To look into a submodule's files, git would run there under that repository's own filters.
    status = await git(directory, *no_filters, "status", "--porcelain", "--ignore-submodules=dirty")
    dirty = status.split("\n")[:-1]
    return {"head": head.strip() or None, "dirtyCount": len(dirty), "dirty": dirty[:MAX_ENTRIES]}


async def git(directory: Path, *arguments: str, ok: Sequence[int] = (0,)) -> str:
    """Run git, and let it start no program.

    git is unconfined here, and a model may have written its config.
    """
    redirects = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG")
    env = {name: value for name, value in os.environ.items() if name not in redirects}
    # A partial clone fetches missing objects on demand, through a program that its config names.
    env |= {"EMPTY": "", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    settings = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "core.quotePath=false")
    command = ["git", "--no-optional-locks", *(x for each in settings for x in ("-c", each))]
    try:
        process = await asyncio.create_subprocess_exec(
            *command, *arguments, cwd=directory, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except FileNotFoundError:
        raise ToolError("repo_stat needs git, and there is none on PATH") from None
    try:
        output, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode not in ok:
        raise ToolError(f"git cannot read {directory}: {os.fsdecode(complaint).strip()}")
    return os.fsdecode(output)
