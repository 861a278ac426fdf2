"""`tool-bash`: run a shell command, in the sandbox unless the user has allowed otherwise."""

import errno
import math
import os
import re
import signal
from collections.abc import Collection, Mapping
from typing import Any

from dsh import Context, TextBlock, ToolCall, ToolError, ToolOutput, define_tool, looks_secret
from dsh.builtin.bash.process import Outcome, run
from dsh.builtin.sandbox.contract import Launch
from dsh.builtin.sandbox.paths import find_program

inject = ["credentials", "permissions", "tools"]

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


def apply(ctx: Context) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        permissions = ctx.get("permissions")
        command = _command(args, call, ctx.credentials.asked)
        seconds = args.get("timeoutMs", DEFAULT_TIMEOUT_MS) / 1000
        command = command._replace(env={**command.env, "TMPDIR": str(permissions.temp)})
        if not permissions.confines(call):
            return _value(await _run(command, seconds))
        backend = ctx.get("sandbox").backend
        grant, why_read_only = permissions.grant()
        caches = {name: str(permissions.temp / f".{name.lower()}") for name in _CACHES}
        command = command._replace(env={**command.env, **caches})
        with backend.confine(command, grant) as confined:
            value = _value(await _run(confined, seconds)) | {"sandbox": backend.name}
        output = value["stderr"] + (value["stdout"] if value["exitCode"] else "")
        fails_mutely = value["exitCode"] and "git stash" in args["command"]
        if fails_mutely or re.search(_DENIAL, output):
            value["note"] = _denial(why_read_only, backend.advice)
        return value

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


def _command(args: Mapping[str, Any], call: ToolCall, keys: Collection[str]) -> Launch:
    if "\0" in args["command"]:
        raise ToolError("the command holds a NUL character; write it as $'\\0'", "INVALID_ARGS")
    cwd = call.workspace / os.path.expanduser(args.get("workdir", ""))
    if not os.path.isdir(cwd):
        raise ToolError(f"the workdir {cwd} is not a directory", "INVALID_ARGS")
    if (bash := find_program("bash", call.workspace)) is None:
        raise ToolError("PATH has no bash outside the workspace")
    env = {k: v for k, v in os.environ.items() if k not in keys and not looks_secret(k, v)}
    if "GIT_CONFIG_COUNT" in env:  # its keys were withheld, and git fails on half a setting
        env = {k: v for k, v in env.items() if not re.match("GIT_CONFIG_(COUNT|VALUE_)", k)}
    return Launch([bash, "-c", "--", args["command"]], cwd, env)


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
        f"The sandbox may have denied this. Commands have no network, and write {writes}. "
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
