"""Find the files that git would read as configuration, or run, in a workspace's repositories."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsh import ToolError
from dsh.builtin.sandbox.git_writes.data import submodules
from dsh.builtin.sandbox.protected.walk import WalkResult
from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import within


class GitPaths:
    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._answers: dict[tuple[Path, str], tuple[object, str]] = {}

    def protected(
        self, below: WalkResult, is_exempt: Callable[[Path], bool] | None
    ) -> Iterator[Path]:
        """Yield the paths to protect, skipping each git directory for which `is_exempt` is true."""
        config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        yield from (Path(os.path.expanduser("~/.gitconfig")), Path(config_home, "git", "config"))
        above = [self._workspace, *self._workspace.parents]
        yield from (each for each in below.bare if not (is_exempt and is_exempt(each)))
        trees = [tree for tree in [*above, *below.trees] if os.path.lexists(tree / ".git")]
        seen = set()
        for tree in trees:
            if (real := os.path.realpath(tree)) in seen:
                continue
            seen.add(real)
            own = _pointer(tree / ".git", "gitdir: ") or tree / ".git"
            if is_exempt and is_exempt(own):
                continue
            # All of it, not only hooks/ and config: a new `commondir` file redirects both, and
            # a rebase's to-do list holds commands.
            yield tree / ".git"
            common = _pointer(own / "commondir", "") or own
            # A worktree may lie inside its bare repository.
            yield from (x for x in (own, common) if not within(tree, x.resolve()))
            yield from _with_links(common / "hooks")
            yield from self._configured(tree, own, common)
            for module in self._submodules(tree, own):
                if os.path.lexists(module / ".git"):
                    trees.append(module)
                else:  # `git status` would obey a repository that appeared here
                    yield module

    def directories(self, nested: list[Path]) -> list[Path]:
        """Return the git directories of the workspace's repository and of the `nested`
        repositories.

        An earlier command may have written a `.git` file. So a file that names a repository
        elsewhere counts only if that repository names it back.
        """
        above = [x for x in (self._workspace, *self._workspace.parents) if (x / ".git").exists()]
        near = [self._workspace, *(x / ".git" for x in above)]
        found = {*_kept_by_repo(above[0])} if above else set()
        for tree in {*above[:1], *nested}:
            own = (_pointer(tree / ".git", "gitdir: ") or tree / ".git").resolve()
            back = _pointer(own / "gitdir", "")
            is_worktree = back is not None and back.resolve() == tree / ".git"
            if is_worktree and own.parent.name == "worktrees":
                found |= {own, own.parent.parent}
            elif any(within(own, each) for each in near):
                found.add(own)
        return sorted(each for each in found if (each / "HEAD").is_file())

    def shown(self, tree: Path) -> list[Path]:
        """Return what git must read besides the workspace's working tree."""
        hooks = [x for kept in _kept_by_repo(tree)[:1] for x in _with_links(kept / "hooks")]
        return [*self.directories([]), *hooks]

    def _configured(self, tree: Path, own: Path, common: Path) -> Iterator[Path]:
        """Yield each config file, included files too, and the hooks that they point to."""
        ask = partial(self._git, tree, own, "config", "--list", "--show-origin")
        listing = self._cached(tree, common / "config", ask)
        fields = listing.split("\0")
        for origin, setting in dict.fromkeys(zip(fields[::2], fields[1::2], strict=False)):
            key, _, value = setting.partition("\n")
            file, value = tree / origin.removeprefix("file:"), os.path.expanduser(value)
            if origin.startswith("file:"):
                yield file
            if value and re.fullmatch(r"include(if\..*)?\.path", key):
                yield file.parent / value
            elif value and key == "core.hookspath":
                hooks = tree / value
                yield from _with_links(hooks)
                if hooks.name == "_":  # husky's stubs run the scripts of the same name one level up
                    yield hooks.parent
            elif key == "core.fsmonitor" and "/" in value:
                yield tree / value

    def _submodules(self, tree: Path, own: Path) -> list[Path]:
        """Return the submodules in the index, which git obeys and no command can add them to."""

        def ask() -> str:
            return "\0".join(sorted(submodules(self._git(tree, own, "ls-files", "--stage"))))

        return [tree / name for name in self._cached(tree, own / "index", ask).split("\0") if name]

    def _cached(self, tree: Path, source: Path, ask: Callable[[], str]) -> str:
        """Return `ask()`, cached until `source` changes."""
        try:
            info = source.stat()
        except OSError:
            return ""
        key, stamp = (tree, source.name), (info.st_ino, info.st_ctime_ns, info.st_size)
        if key not in self._answers or self._answers[key][0] != stamp:
            self._answers[key] = stamp, ask()
        return self._answers[key][1]

    def _git(self, tree: Path, own: Path, *args: str) -> str:
        try:
            return ask_git(tree, own, self._workspace, *args) or ""
        except subprocess.TimeoutExpired:
            raise ToolError(f"git did not answer in {tree}, so its hooks are unknown") from None


def _kept_by_repo(tree: Path) -> list[Path]:
    """Return the git directories that Android's `repo` keeps for a tree, and links from `.git`.

    They are found by the tree's place, not by the link, which a command may have made.
    """
    for top in tree.parents:
        if os.path.isdir(own := top / ".repo/projects" / f"{tree.relative_to(top)}.git"):
            return [own.resolve(), (own / "objects").resolve().parent]
    return []


def _pointer(file: Path, prefix: str) -> Path | None:
    """Return the directory that a file such as a worktree's `.git` names."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return None
    with open(file, "rb") as stream:
        text = os.fsdecode(stream.readline(4096)).rstrip("\r\n")
    named = text.startswith(prefix) and "\0" not in text and text.removeprefix(prefix)
    return file.parent / named if named else None


def _with_links(hooks: Path) -> list[Path]:
    """Return the hooks directory and its links, which often lead to scripts in the working tree."""
    with suppress(OSError), os.scandir(hooks) as found:
        return [hooks, *(hooks / each.name for each in found if each.is_symlink())]
    return [hooks]
