"""Compare, resolve and group paths."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dsh.builtin.shared.disk import text_of

_MAX_LINKS = 40
# Each path costs a mount, of up to a millisecond. MAX_PATHS is enough for a flat node_modules.
# Above it, directories replace their files until only FEW_PATHS are left.
MAX_PATHS, FEW_PATHS = 500, 50
# In nanoseconds: a tick of the kernel's clock, and of a file system that keeps whole seconds.
_TICK, _SLOW_TICK = 20_000_000, 2_000_000_000


def within(path: Path | str, directory: Path | str) -> bool:
    """Whether `path` is `directory` or lies below it. Both must be resolved."""
    return _as_prefix(path).startswith(_as_prefix(directory))


def outside(paths: Iterable[Path], directories: Iterable[Path]) -> list[Path]:
    """Return the paths that are `within` none of the directories."""
    prefixes = tuple(map(_as_prefix, directories))
    return [path for path in paths if not _as_prefix(path).startswith(prefixes)]


def _as_prefix(path: Path | str) -> str:
    text = f"{str(path).rstrip('/')}/"
    if sys.platform == "darwin":  # where one file has many spellings
        from unicodedata import normalize

        return normalize("NFD", text).casefold()
    return text


def route(path: Path) -> list[Path]:
    """Return each symbolic link on the way to `path`, then the resolved path. Replacing any of them
    changes what `path` means."""
    return [Path(step or "/") for step in _extended([""], str(path.absolute()))]


class Resolver:
    """Resolves many paths, and caches each directory. Make a new one when files may change."""

    def __init__(self) -> None:
        self._routes = {"": [""]}

    def route(self, path: Path) -> list[str]:
        """Return the same as the function `route`, as text."""
        known, names = str(path.absolute()), []
        while known not in self._routes:
            known, _, name = known.rpartition("/")
            names.append(name)
        steps = self._routes[known]
        for name in reversed(names):
            known = f"{known}/{name}"
            steps = self._routes[known] = _extended(steps, name)
        return [*steps[:-1], steps[-1] or "/"]

    def real(self, path: Path) -> Path:
        end = self.route(path)[-1]
        return path if end == str(path) else Path(end)


def _extended(steps: list[str], rest: str) -> list[str]:
    """Follow `rest` from the end of a route. Steps are text, for speed, and "" is the root."""
    *links, here = steps
    pending = rest.split("/")[::-1]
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
    return [*links, here]


def entries(directory: Path) -> list[Path]:
    """List a directory, without its symbolic links, which a grant would follow."""
    try:
        with os.scandir(directory) as found:
            return [directory / each.name for each in found if not each.is_symlink()]
    except OSError:
        return []


def mount_point(path: Path) -> Path:
    """Return the path or, if it is a link or missing, the nearest parent that can be mounted on."""
    while os.path.islink(path) or not os.path.exists(path):
        path = path.parent
    return path


def stamp(directory: str | Path) -> tuple[int, int] | None:
    """Return a value that changes whenever a directory's entries do.

    Return None if the directory is gone, or changed so recently that the next change could have the
    same timestamp.
    """
    try:
        info = os.lstat(directory)
    except OSError:
        return None
    changed = info.st_ctime_ns
    return (info.st_ino, changed) if abs(time.time_ns() - changed) > _tick(changed) else None


def is_before(changed: int, moment: int) -> bool:
    """Whether a file's timestamp is surely from before a moment. Both are in nanoseconds."""
    return moment - changed > _tick(changed)


def _tick(timestamp: int) -> int:
    return _TICK if timestamp % 10**9 else _SLOW_TICK


def few_enough(paths: list[str]) -> list[str]:
    return paths if len(paths) <= MAX_PATHS else at_most(FEW_PATHS, paths)


def at_most(limit: int, paths: list[str]) -> list[str]:
    """Reduce paths to `limit`, replacing the most crowded groups with their directory."""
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
    """Yield the fewest existing paths that cover `root` without `excluded` and their parents.

    A directory in `split` is also replaced by its entries.
    """
    leading = {parent for path in (*excluded, *split) for parent in path.parents} | {*split}
    pending = [] if any(within(root, path) for path in excluded) else [root]
    for path in pending:
        if path in excluded:  # even if another excluded path lies below it
            continue
        if path in leading:
            pending += entries(path)
        else:
            yield path


def find_program(name: str, workspace: Path) -> str | None:
    """Find a program on PATH, skipping any that a confined command could have put there."""
    for directory in [*os.get_exec_path(), *os.defpath.split(os.pathsep)]:
        path = os.path.join(directory, name)
        if os.path.isabs(path) and os.access(path, os.X_OK) and os.path.isfile(path):
            steps = route(program := Path(path))
            if not any(within(step, workspace) for step in steps) or holds_home(workspace):
                return str(program)
    return None


def path_leads_into(workspace: Path) -> bool:
    """Whether a confined command could put a program on PATH, as with an active `.venv`."""
    directories = [Path(each) for each in os.get_exec_path()]
    steps = (step for each in directories for step in route(each))
    return not all(map(Path.is_absolute, directories)) or any(within(x, workspace) for x in steps)


def holds_home(workspace: Path) -> bool:
    """Whether this is the user's home directory or above it, and so is never granted."""
    return within(Path(os.path.realpath(os.path.expanduser("~"))), workspace)


def tree_above(root: Path) -> Path | None:
    """Return the working tree that `root` is, or lies in."""
    return next((each for each in [root, *root.parents] if os.path.lexists(each / ".git")), None)


def git_directory(tree: Path) -> Path:
    """Return a tree's git directory. In a worktree or submodule, `.git` is a file that names it."""
    if not os.path.isfile(git := tree / ".git"):
        return git
    named = text_of(Path(os.path.realpath(git))).removeprefix("gitdir:").strip()
    return Path(os.path.normpath(tree / (named or ".git")))
