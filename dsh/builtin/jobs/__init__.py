"""`dsh-jobs`: keep the commands that `bash` starts in the background, and offer tools for them."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dsh import Agent, Commands, Context, DshError, TextBlock, ToolCall, ToolOutput, define_tool
from dsh.builtin.jobs.table import Job, Jobs

__all__ = ["Jobs", "render_job"]

inject = ["tools"]
wants = ["commands", "sandbox"]

DEFAULT_WAIT_MS, MAX_WAIT_MS = 30_000, 3_600_000
_JOB_ID = {"type": "string", "required": True}


def render_job(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    parts = [
        value["output"].removesuffix("\n"),
        f"[job {value['jobId']}: {value['status']}]",
        value["note"] and f"[{value['note']}]",
    ]
    return [TextBlock("\n".join(filter(None, parts)))]


def _render_list(args: Any, jobs: Sequence[Mapping[str, Any]]) -> list[TextBlock]:
    lines = (f"{job['jobId']}  {job['status']}  {job['command']}" for job in jobs)
    return [TextBlock("\n".join(lines) or "(no jobs)")]


def apply(ctx: Context) -> None:
    async def watch(job: Job, call: ToolCall) -> None:
        shown = ""
        while not job.process.has_ended:
            with suppress(TimeoutError):
                await asyncio.wait_for(job.process.wait(), 0.25)
            if (tail := job.process.tail()) != shown:
                ctx.emit("tools/output", call, shown := tail)

    async def output(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        job = jobs.find(call, args["job_id"])
        if args.get("wait"):
            with suppress(TimeoutError):
                seconds = args.get("timeoutMs", DEFAULT_WAIT_MS) / 1000
                await asyncio.wait_for(watch(job, call), seconds)
        return job.take()

    async def kill(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        job = jobs.find(call, args["job_id"])
        await job.stop("killed")
        return job.take()

    async def listing(args: Mapping[str, Any], call: ToolCall) -> list[dict[str, Any]]:
        return [job.summary() for job in jobs.of(call.session).values()]

    async def command(text: str, agent: Agent) -> str:
        known = jobs.of(agent.session)
        match text.split():
            case ["kill", job_id] if job_id in known:
                await known[job_id].stop("killed by the user")
            case ["open" | "close" as verb, port] if port.isdecimal() and 0 < int(port) < 1 << 16:
                ports = ctx.require("sandbox").ports(agent.session)
                if verb == "open":
                    return f"Port {port} is at http://127.0.0.1:{ports.open(int(port))}"
                ports.close(int(port))
                return f"Port {port} is closed."
            case [_, *_]:
                forms = "nothing, kill and a job's number, or open or close and a port"
                raise DshError(f"/jobs takes {forms}", "/jobs lists them")
        return _render_list(None, [job.summary() for job in known.values()])[0].text

    jobs = Jobs(ctx)
    tools = [
        define_tool(
            name="job_output",
            description="Get a background job's status and new output. wait: until it ends.",
            parameters={
                "job_id": _JOB_ID,
                "wait": {"type": "boolean"},
                "timeoutMs": {
                    "type": "integer",
                    "minimum": 1,
                    "maximum": MAX_WAIT_MS,
                    "default": DEFAULT_WAIT_MS,
                },
            },
            output=ToolOutput({"type": "object"}, render_job),
            execute=output,
            timeout=math.inf,
            writes=False,
            across_agents=True,
        ),
        define_tool(
            name="job_kill",
            description="End a background job.",
            parameters={"job_id": _JOB_ID},
            output=ToolOutput({"type": "object"}, render_job),
            execute=kill,
            writes=False,
        ),
        define_tool(
            name="job_list",
            description="List background jobs.",
            output=ToolOutput({"type": "array"}, _render_list),
            execute=listing,
            is_concurrency_safe=lambda args: True,
            writes=False,
        ),
    ]
    for each in tools:
        ctx.tools.register(each)
    ctx.on("agent/pre-step", jobs.report)
    ctx.provide("jobs", jobs)
    if isinstance(commands := ctx.get("commands"), Commands):  # a user's plugin may have the name
        about = "List background jobs; kill N ends one, open PORT shows its server"
        commands.register("jobs", command, help=about)
