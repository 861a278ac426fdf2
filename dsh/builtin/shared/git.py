"""Ask git about a repository from dsh's own process, which no sandbox confines."""

import os
import subprocess
from pathlib import Path

from dsh.builtin.shared.paths import find_program

# Part of the line that dsh adds to a call's output when it rolls back a git command.
STOPPED = "was stopped, since the sandbox does not let it"


def start_git(
    tree: Path, git_directory: Path, workspace: Path, *args: str, **variables: str
) -> subprocess.Popen[bytes] | None:
    """Start git with pipes for stdin and stdout. Return None if git is not installed."""
    if (git := find_program("git", workspace)) is None:
        return None
    # Git must not run a file system monitor, fetch anything or preload a library.
    kept = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG")
    env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    env |= {"GIT_DIR": str(git_directory), "GIT_WORK_TREE": str(tree), "GIT_ALLOW_PROTOCOL": ""}
    return subprocess.Popen(
        [git, "-c", "core.fsmonitor=", *args],
        cwd=tree,
        env=env | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def ask_git(
    tree: Path, git_directory: Path, workspace: Path, *args: str, **variables: str
) -> str | None:
    """Run git with -z and return its output, or None if git is missing or fails. May raise
    TimeoutExpired."""
    if (git := start_git(tree, git_directory, workspace, *args, "-z", **variables)) is None:
        return None
    with git:
        try:
            output, _ = git.communicate(timeout=20)
        finally:
            git.kill()
    return None if git.returncode else os.fsdecode(output)
