"""Read the user's git repository, whose committed files need no copy. It is never written."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsh.builtin.checkpoints import stat_index
from dsh.builtin.checkpoints.store import Store
from dsh.builtin.shared.git import ask_git, start_git
from dsh.builtin.shared.paths import git_directory, tree_above


class Repository:
    """Every answer is empty if the workspace is in no repository, or git is not installed."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._tree = tree_above(workspace) or workspace
        self._git = git_directory(self._tree)
        self._inside = f"{workspace.relative_to(self._tree)}/".removeprefix("./")

    def index_stamp(self) -> int | None:
        """Return a value that changes whenever the set of tracked files may have changed."""
        index = self._git / "index"
        return index.stat().st_ctime_ns if index.exists() else None

    def identity(self) -> list[int] | None:
        """Return a value that changes if the repository is deleted and created again."""
        made_once = (self._git / name for name in ("description", "commondir", "config"))
        info = next((path.stat() for path in made_once if path.exists()), None)
        return info and [info.st_ino, info.st_mtime_ns]

    def tracked(self) -> set[str]:
        return set(self._listed("ls-files", "--stage"))

    def committed(self, store: Store) -> dict[str, tuple[str, int]]:
        """Return the hash and size of each file that is untouched since it was committed.

        A file whose size on disk differs went through a filter, such as LFS or a change of line
        ends. A file that is only staged is left out, since `git gc` may drop its content.
        """
        touched = stat_index.touched(self._git / "index", self._tree, self._workspace, store)
        if touched is None:
            return {}
        index = self._listed("ls-files", "--stage", "-v")
        for path in touched:
            if path.startswith(self._inside):
                index.pop(path[len(self._inside) :], None)
        return {
            path: (name, int(size))
            for path, (mode, kind, name, size) in self._listed("ls-tree", "-rl", "HEAD").items()
            # The flag H means that the file is not marked assume-unchanged or skip-worktree.
            if kind == "blob" and index.get(path) == ["H", mode, name, "0"]
        }

    def copy_into(self, store: Store, names: Iterable[str]) -> None:
        """Copy each of these blobs that the store lacks, if the repository has it."""
        lacking = {name for name in names if not store.has(name)}
        words = ("cat-file", "--batch")
        if not lacking or not (git := start_git(self._tree, self._git, self._workspace, *words)):
            return
        assert git.stdin and git.stdout
        with suppress(BrokenPipeError), git:  # git exits at once if there is no repository
            for name in lacking:
                git.stdin.write(f"{name}\n".encode())
                git.stdin.flush()
                if len(found := git.stdout.readline().split()) == 3:
                    store.keep(git.stdout.read(int(found[2]) + 1)[:-1])

    def _listed(self, *words: str) -> dict[str, list[str]]:
        """Run a git listing. Map each file in the workspace to the columns before its path."""
        if not os.path.exists(self._git):
            return {}
        output = ask_git(self._tree, self._git, self._workspace, *words) or ""
        rows = (row.partition("\t") for row in output.split("\0"))
        return {
            path[len(self._inside) :]: columns.split()
            for columns, _, path in rows
            if path and path.startswith(self._inside)
        }
