"""`tool-bash`: run a shell command, in the sandbox unless the user has allowed otherwise."""

import math
import os
import re
import shutil
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from dsh import Context, Sensitive, Session, TextBlock, ToolCall, ToolError, ToolOutput, define_tool
from dsh.builtin.bash import notes
from dsh.builtin.jobs import Jobs, render_job
from dsh.builtin.sandbox import Sandbox, about_hosts, logins_of, withheld_variables
from dsh.builtin.shared.error_paths import named_paths, written_paths
from dsh.builtin.shared.git import STOPPED
from dsh.builtin.shared.paths import find_program

inject = ["permissions", "prompt", "tools"]

DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS = 120_000, 3_600_000

_DESCRIPTION = (
    "Run a command with bash and return its output. Each call is a new shell with no input, and "
    "whatever it leaves running is stopped when it ends. Long output is cut in the middle. "
    "Put scratch files in $TMPDIR, not /tmp."
)
_PATHS = {"type": "array", "items": {"type": "string", "pattern": "^[^\\x00]+$"}}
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
    "run_in_background": {
        "type": "boolean",
        "description": "For a server or long task: start a job, with no time limit.",
    },
    "hosts": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Ask to reach these hosts by HTTP(S): HOST[:PORT] or *.DOMAIN.",
    },
    "network": {"type": "boolean", "description": "Ask for the whole network, if hosts fails."},
    "gitWrite": {"type": "boolean", "description": "Ask to write git's data: add, commit, switch."},
    "read": {**_PATHS, "description": "Ask to read these paths outside the workspace."},
    "write": {
        **_PATHS,
        "description": "Ask to change these paths, outside the workspace or too large for undo. "
        "End a new directory with /.",
    },
    "outsideSandbox": {
        "type": "boolean",
        "description": "Ask to run unconfined, where those are not enough.",
    },
}
_ASKS = ("hosts", "network", "gitWrite", "read", "write")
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
_MORE_VARIABLES = Sensitive("gives commands more variables", when="added")


@dataclass
class Config:
    pass_env: Annotated[list[str], _MORE_VARIABLES] = field(default_factory=list)
    """The names of secret variables that are passed to commands anyway."""

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in self.pass_env):
            raise ValueError("passEnv lists the names of variables, with no values or wildcards")


def apply(ctx: Context, config: Config) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        if "\0" in args["command"]:
            raise ToolError("the command holds a NUL character; write it as $'\\0'", "INVALID_ARGS")
        if (bash := find_program("bash", call.workspace)) is None:
            raise ToolError("PATH has no bash outside the workspace")
        sandbox = ctx.get("sandbox") or Sandbox(ctx, "none")
        argv = [bash, "-c", "--", await prelude(call) + args["command"]]
        if args.get("run_in_background"):
            return await in_background(argv, call)
        result = await sandbox.run(
            call,
            argv,
            cwd=args.get("workdir", ""),
            pass_env=config.pass_env,
            timeout=args.get("timeoutMs", DEFAULT_TIMEOUT_MS) / 1000,
        )
        note = explain(call, result.exit_code, result.stdout, result.stderr)
        return dict(zip(_VALUE, (*result, note), strict=True))

    async def prelude(call: ToolCall) -> str:
        """A prelude may be a confined plugin's code, so it gets no access that was asked for."""
        if any(map(call.args.get, _ASKS)) or not ctx.get("permissions").confines(call):
            return ""
        return str(await ctx.waterfall("tools/prelude", call, last=lambda call: ""))

    async def in_background(argv: list[str], call: ToolCall) -> dict[str, Any]:
        if not isinstance(jobs := ctx.get("jobs"), Jobs) or ctx.get("sandbox") is None:
            raise ToolError("run_in_background needs dsh's own rows 'jobs' and 'sandbox'")
        job = await jobs.start(
            call, argv, config.pass_env, lambda code, output: explain(call, code, output, "")
        )
        state = job.take()
        note = " ".join(filter(None, [state["note"], *job.process.notes])) or None
        printed = state["output"], "", "[output cut: " in state["output"]
        values = state["exitCode"], None, False, *printed, job.process.sandbox, note
        return dict(zip(_VALUE, values, strict=True)) | {"jobId": job.id, "status": job.status}

    def explain(call: ToolCall, exit_code: int | None, stdout: str, stderr: str) -> str | None:
        if not (denials := ctx.get("permissions").hosts.take_denials(call)):
            return from_output(call, exit_code, stdout, stderr)
        note = about_hosts(denials, call.args.get("hosts", ()))
        # The host may be only a check for updates, beside the real cause.
        if re.search("Read-only file system|EROFS|Permission denied", stdout + stderr):
            note += f" {from_output(call, exit_code, stdout, stderr) or ''}"
        return note.strip()

    def from_output(call: ToolCall, exit_code: int | None, stdout: str, stderr: str) -> str | None:
        permissions, command = ctx.get("permissions"), call.args["command"]
        confined, output = permissions.confines(call), stdout + stderr
        policy, asked = permissions.policy(call.session), permissions.asked_to_write(call)
        if confined and (about_paths := _about_paths(permissions, call, exit_code, output)):
            return about_paths
        is_denied = confined and notes.looks_denied(command, exit_code, stdout, stderr)
        note = notes.general_note(command, output, confined)
        is_of_git = (is_denied and ".git" in output) or (confined and "not a git repo" in output)
        if is_of_git and (about_git := permissions.git_advice(call)):
            return str(about_git)
        if is_denied:
            extra, (_, why) = permissions.extra(call), policy.grant(asked=asked)
            advice = ctx.get("sandbox").backend.advice
            note = notes.denial(notes.Limits(extra.network, extra.git, why, advice), output)
            note = note if note == notes.NEEDS_GIT else once_a_turn(call, note)
        if is_denied or (confined and STOPPED in output):
            held = [os.path.relpath(x, call.workspace.resolve()) for x in policy.held(asked)]
            return f"{notes.about_held(held, command + output)}{note}"
        return note

    def once_a_turn(call: ToolCall, note: str) -> str:
        if call.session is None:
            return note
        said, turn = told.setdefault(call.session, {}), call.session.history.turns
        if said.get(note) == turn:
            return notes.AGAIN
        said[note] = turn
        return note

    # The turn in which each session last got each long note.
    told: weakref.WeakKeyDictionary[Session, dict[str, int]] = weakref.WeakKeyDictionary()
    ctx.prompt.add("tool-bash", lambda: _about_variables(config.pass_env))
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
            across_agents=True,
        )
    )


def _about_paths(
    permissions: Any, call: ToolCall, exit_code: int | None, output: str
) -> str | None:
    """Return a note that names the path which a confined command lacked, if one can be found."""
    command, read = call.args["command"], call.args.get("read", ())
    is_online = bool(call.args.get("hosts") or call.args.get("network"))
    if notes.lacks_login(output) or "permission denied" in output:
        logins = [str(each) for each in logins_of(f"{command} ") if os.path.exists(each)]
        logins = [x for x in logins if notes.lacks_login(output) or x in output]
        if hidden := permissions.unseen(call, logins):
            return notes.about_logins(hidden, read, is_online)
    is_denied = notes.looks_denied(command, exit_code, output, "") or bool(exit_code)
    written = written_paths(output) if is_denied else []
    if note := notes.about_known_place(written, is_online):
        return note
    programs = filter(None, map(shutil.which, notes.missing_programs(output)))
    named = [*programs, *named_paths(command, exit_code, output)]
    if unseen := permissions.unseen(call, named):
        return notes.about_unseen(unseen, read)
    if unwritable := permissions.unwritable(call, written):
        return notes.about_unwritable(unwritable, call.args.get("write", ()))
    return None


def _about_variables(passed: Collection[str]) -> str:
    names = ", ".join(withheld_variables(passed, confined=True))
    return names and (
        f"These variables of the user's hold secrets, and are unset in the sandbox: {names}. If a "
        "command needs one, do not let it fall back to a default: run it with outsideSandbox, or "
        "have the user list the variable under passEnv on the row tool-bash."
    )


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    if "jobId" in value:
        return render_job(args, {**value, "output": value["stdout"]})
    parts = [
        value["stdout"],
        value["stderr"] and f"[stderr]\n{value['stderr']}",
        value["timedOut"] and f"[timed out after {args.get('timeoutMs', DEFAULT_TIMEOUT_MS)} ms]",
        value["signal"] and f"[killed by {value['signal']}]",
        value["exitCode"] and f"[exit code {value['exitCode']}]",
        value["note"] and f"[{value['note']}]",
    ]
    return [TextBlock("\n".join(x.removesuffix("\n") for x in parts if x) or "(no output)")]
