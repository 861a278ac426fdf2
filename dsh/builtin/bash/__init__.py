"""`tool-bash`: run a shell command, in the sandbox unless the user has allowed otherwise."""

import errno
import math
import os
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError, ToolOutput, define_tool
from dsh.builtin.bash import variables
from dsh.builtin.bash.process import Outcome, run
from dsh.builtin.sandbox.contract import Launch
from dsh.builtin.sandbox.paths import find_program

inject = ["permissions", "prompt", "tools"]

DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS = 120_000, 3_600_000

_DESCRIPTION = (
    "Run a command with bash and return its output. Each call is a new shell with no input, and "
    "whatever it leaves running is stopped when it ends. Long output is cut in the middle. "
    "Put scratch files in $TMPDIR, not /tmp."
)
_PARAMETERS: dict[str, dict[str, Any]] = {
    "command": {"type": "string", "minLength": 1, "required": True},
    "description": {
        "type": "string",
        "description": "What the command does, in a few words, for the user.",
        "required": True,
    },
    "workdir": {"type": "string", "description": "Where to run. Default: the workspace."},
    "timeoutMs": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_TIMEOUT_MS,
        "default": DEFAULT_TIMEOUT_MS,
    },
    "outsideSandbox": {
        "type": "boolean",
        "description": "Ask the user to let this one call run unconfined: for the network, "
        "git commands that write, or files outside the workspace.",
    },
}
_VALUE = {
    "exitCode": {"type": ["integer", "null"]},
    "signal": {"type": ["string", "null"]},
    "timedOut": {"type": "boolean"},
    "stdout": {"type": "string"},
    "stderr": {"type": "string"},
    "truncated": {"type": "boolean"},
    "sandbox": {"type": ["string", "null"]},
    "note": {"type": ["string", "null"]},
}
# These tools run no test unless they can write to their cache.
_CACHES = ("UV_CACHE_DIR", "GOCACHE")
_DENIAL = (
    r"(?i)read-only file system|permission denied|operation not permitted|resource busy"
    r"|network is unreachable|name resolution|could not resolve|connection refused"
    r"|n(?:'|o)t connect"
)


@dataclass
class Config:
    pass_env: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in self.pass_env):
            raise ValueError("passEnv lists the names of variables, with no values or wildcards")


def apply(ctx: Context, config: Config) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        permissions = ctx.get("permissions")
        policy, confines = permissions.policy(call.session), permissions.confines(call)
        env = variables.environment(config.pass_env, confines) | {"TMPDIR": str(policy.temp)}
        command = _command(call, permissions.path(call, args.get("workdir", "")), env)
        seconds = args.get("timeoutMs", DEFAULT_TIMEOUT_MS) / 1000
        if not confines:
            return _value(await _run(command, seconds))
        backend = ctx.get("sandbox").backend
        grant, why_read_only = policy.grant()
        caches = {name: str(policy.temp / f".{name.lower()}") for name in _CACHES}
        command = command._replace(env={**command.env, **caches})
        with backend.confine(command, grant) as confined:
            value = _value(await _run(confined, seconds)) | {"sandbox": backend.name}
        output = value["stderr"] + (value["stdout"] if value["exitCode"] else "")
        fails_mutely = value["exitCode"] and "git stash" in args["command"]
        if fails_mutely or re.search(_DENIAL, output):
            value["note"] = _denial(why_read_only, backend.advice)
        return value

    ctx.prompt.add("tool-bash", lambda: variables.prompt(config.pass_env))
    ctx.tools.register(
        define_tool(
            name="bash",
            description=_DESCRIPTION,
            parameters=_PARAMETERS,
            output=ToolOutput(
                {"type": "object", "properties": _VALUE, "required": list(_VALUE)}, _render
            ),
            execute=execute,
            timeout=math.inf,  # timeoutMs ends it, and keeps the output
        )
    )


def _command(call: ToolCall, cwd: Path, env: Mapping[str, str]) -> Launch:
    if "\0" in call.args["command"]:
        raise ToolError("the command holds a NUL character; write it as $'\\0'", "INVALID_ARGS")
    if not os.path.isdir(cwd):
        raise ToolError(f"the workdir {cwd} is not a directory", "INVALID_ARGS")
    if (bash := find_program("bash", call.workspace)) is None:
        raise ToolError("PATH has no bash outside the workspace")
    return Launch([bash, "-c", "--", call.args["command"]], cwd, env)


async def _run(launch: Launch, seconds: float) -> Outcome:
    try:
        return await run(launch, seconds)
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        raise ToolError("the command is too long; write it to a file and run that") from None


def _value(outcome: Outcome) -> dict[str, Any]:
    code, timed_out, stdout, stderr = outcome
    if code is None:
        raise ToolError(f"the sandbox did not start, so nothing ran: {stderr.text().strip()}")
    names = {each.value: each.name for each in signal.Signals} if code < 0 else {}
    return {
        "exitCode": code if code >= 0 else None,
        "signal": names.get(-code, f"SIG{-code}") if code < 0 else None,
        "timedOut": timed_out,
        "stdout": stdout.text(),
        "stderr": stderr.text(),
        "truncated": bool(stdout.omitted or stderr.omitted),
        "sandbox": None,
        "note": None,
    }


def _denial(why_read_only: str | None, advice: str) -> str:
    writes = (
        f"only in $TMPDIR, since {why_read_only}"
        if why_read_only
        else "only in $TMPDIR and the workspace, but not to .git or to what dsh itself loads"
    )
    return (
        f"The sandbox may have denied this. Commands have no network, cannot read credential "
        f"stores, and write {writes}. "
        f"To ask the user for more, call again with outsideSandbox: true. {advice}"
    ).strip()


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    parts = [
        value["stdout"],
        value["stderr"] and f"[stderr]\n{value['stderr']}",
        value["timedOut"] and f"[timed out after {args.get('timeoutMs', DEFAULT_TIMEOUT_MS)} ms]",
        value["signal"] and f"[killed by {value['signal']}]",
        value["exitCode"] and f"[exit code {value['exitCode']}]",
        value["note"] and f"[{value['note']}]",
    ]
    return [TextBlock("\n".join(x.removesuffix("\n") for x in parts if x) or "(no output)")]
