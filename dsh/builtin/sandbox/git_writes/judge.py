"""Check a new version of a file that decides what git runs. Git parses the files that it can."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from dsh.builtin.sandbox.git_writes import data as git_data
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import within

_MAX_BYTES = 1 << 30


class Refused(Exception):
    """A refused write. Its message continues the words "the sandbox does not let it"."""


@contextmanager
def judged_copy(
    source: str, target: Path, name: str, workspace: Path, tree: Path, grant: Grant
) -> Iterator[str]:
    """Yield a checked copy of `source`, to replace `target`, or raise `Refused`.

    It is a copy since the command may still have the original open. `name` is one of `JUDGED`,
    and `tree` is the repository's working tree.
    """
    repository = target.parents[name.count("/")]
    draft, info = repository / f"dsh-{os.urandom(6).hex()}", os.stat(source)
    try:
        with open(source, "rb") as original:
            content = original.read(min(info.st_size, _MAX_BYTES))
        mode = (target.stat() if target.exists() else info).st_mode & 0o666 | 0o600
        draft.touch(0o600)  # a config may hold a token
        draft.write_bytes(content)
        draft.chmod(mode)
        # Git compares files' times to the index's.
        os.utime(draft, ns=(info.st_atime_ns, info.st_mtime_ns))
        _judge(name, draft, target, workspace, tree, grant)
        yield str(draft)
    finally:
        draft.unlink(missing_ok=True)


def _judge(name: str, new: Path, old: Path, workspace: Path, tree: Path, grant: Grant) -> None:
    def ask(*args: str, **variables: str) -> str:
        with suppress(subprocess.TimeoutExpired):
            output = ask_git(workspace, new.parent, workspace, *args, **variables)
            if output is not None:
                return output
        raise Refused(f"put a file that dsh cannot check in the place of {old}")

    def settings(file: Path) -> list[git_data.Setting]:
        return git_data.settings(ask("config", "--file", str(file), "--no-includes", "--list"))

    @cache
    def staged(index: Path) -> str:
        variables = {"GIT_INDEX_FILE": str(index), "GIT_OPTIONAL_LOCKS": "0"}
        return ask("ls-files", "--stage", **variables)

    if name == "HEAD":
        is_safe, what = git_data.is_head(new.read_bytes()), "write an unsound HEAD"
    elif name == "index":
        if any(within(each, tree) for each in grant.hidden):
            _check_hidden_files(staged(old), staged(new), tree, grant)
        # `git status` enters a submodule, and obeys its configuration.
        modules = git_data.submodules(staged(new))
        is_safe = not modules or modules <= git_data.submodules(staged(old))
        what = "add a submodule"
    elif name == "config":
        is_safe = git_data.only_tracking_differs(settings(old), settings(new))
        what = f"change anything in {old} but which of the known remotes a branch tracks"
    elif name == "sequencer/opts":
        is_safe, what = git_data.are_pick_options(settings(new)), "store these options"
    elif name == "rebase-merge/update-refs":
        is_safe, what = git_data.only_branches(new.read_bytes()), "update anything but branches"
    else:
        is_safe, what = git_data.only_picks(new.read_bytes()), "plan any step but a pick"
    if not is_safe:
        raise Refused(what)


def _check_hidden_files(old: str, new: str, tree: Path, grant: Grant) -> None:
    """Refuse to stage what the sandbox shows of a hidden file: an empty file, or none at all."""
    is_readable = grant.readable()
    for name in sorted(git_data.emptied_or_removed(old, new)):
        if not is_readable(path := tree / name) and os.path.lexists(path):
            raise Refused(
                f"stage {path}, which is hidden and only looks empty or deleted; "
                "name the files to stage instead"
            )
