"""Notes for the model when a command's output suggests that the sandbox stopped it. Pure."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from dsh.builtin.shared.git import STOPPED

_DENIAL = (
    r"(?i:read-only file system|permission denied|operation not permitted|resource busy"
    r"|network is unreachable|name resolution|could not resolve|connection refused"
    r"|n(?:'|o)t connect|name or service not known|no matching distribution|dns error"
    r"|failed to (?:fetch|download|connect)|unable to write (?:new )?index)"
    r"|\b(?:EROFS|EACCES|EPERM|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED)\b"
)
# Matched against lower-case text. Each alternative starts with a letter, which speeds the search.
_NO_LOGIN = (
    r"auth login|az login|not logged in|no oauth token|no token found|locate credentials"
    r"|authentication (?:required|failed|credentials)|40[13] (?:unauthorized|forbidden)|: 40[13],"
    r"|e(?<!\we)40[13]\b|eneedauth|fetch_40[13]|u(?<!\wu)ser for \S+: |localhost:8080 was refused"
)
_DOWNLOADS = r"cargo/(?:registry|git)|/pkg/(?:mod|sumdb)|\.m2/repository"
_MOST_NAMED = 3
NEEDS_GIT = "Git's data is read-only. To ask the user, call again with gitWrite: true."
AGAIN = "The sandbox may have denied this too; see the earlier note."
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


def missing_programs(output: str) -> list[str]:
    end = output[-4000:] if "not found" in output else ""
    return re.findall(r"(?m)([\w.+-]{1,99}): (?:command )?not found$", end)[:_MOST_NAMED]


def lacks_login(output: str) -> bool:
    return re.search(_NO_LOGIN, output.lower()) is not None


def about_unseen(paths: list[str], asked: Sequence[str]) -> str:
    named = paths[:_MOST_NAMED]
    return (
        f"The sandbox does not show {', '.join(named)}. To ask the user, call again with "
        f"read: {json.dumps([*asked, *named])}, or use `write` to change anything there."
    )


def about_logins(paths: list[str], asked: Sequence[str], is_online: bool) -> str:
    return (
        "The sandbox hides the user's logins. To ask for this program's, call again with read: "
        f"{json.dumps([*asked, *paths])}{'' if is_online else ', and its server under `hosts`'}."
    )


def about_unwritable(paths: list[str], asked: Sequence[str]) -> str:
    named = paths[:_MOST_NAMED]
    return (
        f"The sandbox does not let this change {', '.join(named)}. To ask for that, call again "
        f"with write: {json.dumps([*asked, *named])}."
    )


def about_known_place(written: list[str], is_online: bool) -> str | None:
    """Explain a refused write that `write` is not the answer to."""
    if not is_online and re.search(_DOWNLOADS, " ".join(written)):
        return (
            "The user's downloads are read-only. Call again with the registry under `hosts`, "
            "which gives the command a cache of its own."
        )
    if any(".git/hooks/" in path for path in written):
        return "Git's hooks run unconfined, so only outsideSandbox: true can install one."
    if any(re.fullmatch(r"/tmp/[^/]+/?", path) for path in written):
        return "/tmp is not writable in the sandbox; use $TMPDIR."
    return None


def denial(limits: Limits, output: str) -> str:
    if not (limits.git or limits.why_read_only) and re.search(r"\.git/\S*\.lock", output):
        return NEEDS_GIT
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
    reach = "" if limits.network else "had no network but its hosts, "
    return (
        f"The sandbox may have denied this. The command {reach}"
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
            "run uv sync with the index under `hosts`."
        )
    return None
