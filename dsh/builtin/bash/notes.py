"""Notes for the model when a command's output suggests that the sandbox stopped it. Pure."""

import json
import re
from typing import NamedTuple

from dsh.builtin.shared.git import STOPPED

_DENIAL = (
    r"(?i:read-only file system|permission denied|operation not permitted|resource busy"
    r"|network is unreachable|name resolution|could not resolve|connection refused"
    r"|n(?:'|o)t connect|name or service not known|no matching distribution|dns error"
    r"|failed to (?:fetch|download|connect)|unable to write (?:new )?index)"
    r"|\b(?:EROFS|EACCES|EPERM|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED)\b"
)
_MISSING = r"(?i)no such file|not (?:found|exist)|permission denied|not appear to be|ENOENT"
_PATH = r"(?<![\w/.:-])(?:~|\$HOME|\.\.)?/[^\s'\"`:;,|&<>()]+"
_UV_IS_BEHIND = r"ModuleNotFoundError|PackageNotFoundError|Failed to spawn"


class Limits(NamedTuple):
    """The access that a confined command had."""

    network: bool
    git: bool
    why_read_only: str | None
    advice: str


def looks_denied(command: str, exit_code: int | None, stdout: str, stderr: str) -> bool:
    # The exit code of a list or a pipeline is only its last command's.
    may_have_failed = exit_code != 0 or re.search(r"[|;&\n]", command)
    output = stderr + (stdout if may_have_failed else "")
    fails_mutely = exit_code and "git stash" in command
    return STOPPED not in stdout + stderr and bool(fails_mutely or re.search(_DENIAL, output))


def named_paths(command: str, exit_code: int | None, output: str) -> list[str]:
    """Return the paths that a failed command, or an error in its output, may have missed."""
    errors = [line for line in output.splitlines()[-200:] if re.search(_MISSING, line)]
    text = "\n".join([*errors, command if errors or exit_code else ""])
    return list(dict.fromkeys(each.rstrip(".") for each in re.findall(_PATH, text)))[:50]


def about_unseen(paths: list[str]) -> str:
    listed = json.dumps(paths[:3])
    return (
        f"The sandbox does not show {', '.join(paths[:3])}. To ask the user, call again with "
        f"read: {listed}, or with write: {listed} to change anything there."
    )


def denial(limits: Limits) -> str:
    git = "git's hooks, config or submodules" if limits.git else ".git"
    writes = (
        f"only in $TMPDIR, since {limits.why_read_only}"
        if limits.why_read_only
        else f"only in $TMPDIR and the workspace, but not to {git}, to what dsh itself loads, or "
        "to a hard link to a file elsewhere (which the write and edit tools can change)"
    )
    narrow = ["hosts: [HOST] or network: true"] * (not limits.network) + ["gitWrite: true"] * (
        not limits.git
    )
    ways = f"{' or '.join(narrow)}, or failing that " if narrow else ""
    return (
        f"The sandbox may have denied this. The command {'had no network, ' * (not limits.network)}"
        f"could read only the system, toolchains and the repository, and could write {writes}. "
        f"To ask the user for more, call again with {ways}outsideSandbox: true. {limits.advice}"
    ).strip()


def about_held(held: list[str], text: str) -> str:
    """Explain the paths that are read-only since undo has no copy, preferring those in `text`."""
    named = [path for path in held if any(part in text for part in path.split("/"))]
    if not (paths := (named or held)[:5]):
        return ""
    return (
        f"These are read-only, as they are too large for undo to copy: {', '.join(paths)}. To ask "
        f"to change one, call again with, for example, write: {json.dumps(paths[:1])}. "
    )


def general_note(command: str, output: str, confined: bool) -> str | None:
    if confined and STOPPED in output:
        return (
            "gitWrite does not cover the git command that was stopped; the call's other commands "
            "were not taken back. If you need it, run it again with outsideSandbox: true."
        )
    if re.search(r"(?<![&\\])&\s*$", command):
        return "What a command leaves running is stopped; use run_in_background, with no &."
    if confined and "uv run" in command and re.search(_UV_IS_BEHIND, output):
        return (
            "In the sandbox, uv run takes the environment as it is. If dependencies have changed, "
            "run uv sync with network: true."
        )
    return None
