"""Questions about paths that the policy and the backends share."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from dsh.builtin.shared.disk import text_of

_MAX_LINKS = 40
# Each path costs a mount, of up to a millisecond. Past the first number, enough for a flat
# node_modules, directories stand in for their files until the second is reached.
MAX_PATHS, FEW_PATHS = 500, 50
# In nanoseconds: a tick of the kernel's clock, and of a file system that keeps whole seconds.
_TICK, _SLOW_TICK = 20_000_000, 2_000_000_000


def within(path: Path, directory: Path) -> bool:
    """Whether `path` is `directory` or lies below it. Both must be resolved."""
    inner, outer = f"{path}/", f"{str(directory).rstrip('/')}/"
    if sys.platform == "darwin":  # where one file has many spellings
        from unicodedata import normalize

        inner, outer = (normalize("NFD", each).casefold() for each in (inner, outer))
    return inner.startswith(outer)


def route(path: Path) -> list[Path]:
    """Each symbolic link on the way to `path`, then its end: to replace any is to replace it."""
    links: list[str] = []  # as text, since pathlib would take most of the time
    here, pending = "", list(reversed(str(path.absolute()).split("/")))
    while pending:
        if (name := pending.pop()) in ("", "."):
            continue
        step = here.rpartition("/")[0] if name == ".." else f"{here}/{name}"
        if os.path.islink(step) and len(links) < _MAX_LINKS:
            links.append(step)
            pending += reversed((target := os.readlink(step)).split("/"))
            here = "" if target.startswith("/") else here
        else:
            here = step
    return [*map(Path, links), Path(here or "/")]


def entries(directory: Path) -> list[Path]:
    """What `directory` holds, but for symbolic links, which a grant would follow."""
    try:
        with os.scandir(directory) as found:
            return [directory / each.name for each in found if not each.is_symlink()]
    except OSError:
        return []


def mount_point(path: Path) -> Path:
    """The path or, since nothing can be mounted on a link or a missing one, what holds it."""
    while os.path.islink(path) or not os.path.exists(path):
        path = path.parent
    return path


def stamp(directory: str | Path) -> tuple[int, int] | None:
    """What differs after any change to its entries. None if it is gone, or changed so lately
    that the next change could bear the same time."""
    try:
        facts = os.lstat(directory)
    except OSError:
        return None
    changed = facts.st_ctime_ns
    is_settled = abs(time.time_ns() - changed) > (_TICK if changed % 10**9 else _SLOW_TICK)
    return (facts.st_ino, changed) if is_settled else None


def few_enough(paths: list[str]) -> list[str]:
    return paths if len(paths) <= MAX_PATHS else at_most(FEW_PATHS, paths)


def at_most(limit: int, paths: list[str]) -> list[str]:
    """The paths, with a directory in the place of those in it where they are most crowded."""
    if len(paths) <= limit:
        return paths
    top, branches = os.path.commonpath(paths), defaultdict(list)
    for path in paths:
        branches[path[len(top) + 1 :].partition("/")[0]].append(path)
    if len(branches) > limit:
        return [top]
    kept: list[str] = []
    for done, branch in enumerate(sorted(branches.values(), key=len)):
        kept += at_most((limit - len(kept)) // (len(branches) - done), branch)
    return kept


def carve(root: Path, excluded: Collection[Path], split: Collection[Path] = ()) -> Iterator[Path]:
    """The fewest existing paths that cover all of `root` but `excluded` and what leads to it.
    A directory in `split` is covered by its entries too."""
    leading = {parent for path in (*excluded, *split) for parent in path.parents} | {*split}
    pending = [] if any(within(root, path) for path in excluded) else [root]
    for path in pending:
        if path in excluded:  # even if it leads to another that is
            continue
        if path in leading:
            pending += entries(path)
        else:
            yield path


def find_program(name: str, workspace: Path) -> str | None:
    """A program on PATH that no confined command can have put there."""
    for directory in [*os.get_exec_path(), *os.defpath.split(os.pathsep)]:
        path = Path(directory, name)
        if path.is_absolute() and os.path.isfile(path) and os.access(path, os.X_OK):
            steps = route(path)
            if holds_home(workspace) or not any(within(step, workspace) for step in steps):
                return str(path)
    return None


def holds_home(workspace: Path) -> bool:
    """Whether this is the user's home directory or above it, and so is never granted."""
    return within(Path(os.path.realpath(os.path.expanduser("~"))), workspace)


def tree_above(root: Path) -> Path | None:
    """The working tree that `root` is, or lies in."""
    return next((each for each in [root, *root.parents] if os.path.lexists(each / ".git")), None)


def git_directory(tree: Path) -> Path:
    """The .git of a worktree or a submodule is a file that says where its directory is."""
    named = text_of(tree / ".git").removeprefix("gitdir:").strip()
    return Path(os.path.normpath(tree / (named or ".git")))
