"""Judge a new version of a file that decides what git runs. Git itself parses those it can."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh.builtin.sandbox.git_writes import data as git_data
from dsh.builtin.shared.git import ask_git

_MAX_BYTES = 1 << 30


class Refused(Exception):
    """Its text goes on from "the sandbox does not let it"."""


@contextmanager
def judged_copy(source: str, target: Path, name: str, workspace: Path) -> Iterator[str]:
    """A safe copy of `source`, to take the place of `target`, whose `name` is in `JUDGED`.
    A copy, since the command may still have the original open."""
    repository = target.parents[name.count("/")]
    draft, facts = repository / f"dsh-{os.urandom(6).hex()}", os.stat(source)
    try:
        with open(source, "rb") as original:
            content = original.read(min(facts.st_size, _MAX_BYTES))
        mode = (target.stat() if target.exists() else facts).st_mode & 0o666 | 0o600
        draft.touch(0o600)  # a config may hold a token
        draft.write_bytes(content)
        draft.chmod(mode)
        os.utime(draft, ns=(facts.st_atime_ns, facts.st_mtime_ns))  # git compares files to it
        _judge(name, draft, target, workspace)
        yield str(draft)
    finally:
        draft.unlink(missing_ok=True)


def _judge(name: str, new: Path, old: Path, workspace: Path) -> None:
    def ask(*args: str, **variables: str) -> str:
        with suppress(subprocess.TimeoutExpired):
            output = ask_git(workspace, new.parent, workspace, *args, **variables)
            if output is not None:
                return output
        raise Refused(f"put a file that dsh cannot check in the place of {old}")

    def settings(file: Path) -> list[git_data.Setting]:
        return git_data.settings(ask("config", "--file", str(file), "--no-includes", "--list"))

    def submodules(index: Path) -> set[str]:
        variables = {"GIT_INDEX_FILE": str(index), "GIT_OPTIONAL_LOCKS": "0"}
        return git_data.submodules(ask("ls-files", "--stage", **variables))

    if name == "HEAD":
        is_safe, what = git_data.is_head(new.read_bytes()), "write an unsound HEAD"
    elif name == "index":  # `git status` enters a submodule, and obeys its configuration
        is_safe = not (modules := submodules(new)) or modules <= submodules(old)
        what = "add a submodule"
    elif name == "config":
        is_safe = git_data.only_tracking_differs(settings(old), settings(new))
        what = f"change anything in {old} but which of the known remotes a branch tracks"
    elif name == "sequencer/opts":
        is_safe, what = git_data.are_pick_options(settings(new)), "store these options"
    else:
        is_safe, what = git_data.only_picks(new.read_bytes()), "plan any step but a pick"
    if not is_safe:
        raise Refused(what)
