"""The files that say what a project runs: dsh.toml, dsh.lock, and the other agents' settings.

A sandbox can keep a file from being changed. It cannot keep one name from being created without
closing the whole directory, so a new file is moved aside afterwards.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import git_directory, tree_above, within

MANIFEST = "dsh.toml"
OWN_FILES = (MANIFEST, "dsh.lock")
# Each names hooks or servers, which its agent runs unconfined. A sync deploys to most of them.
_OF_AGENTS = (
    *(".mcp.json", ".claude/settings.json", ".claude/settings.local.json"),
    *(".codex/config.toml", ".codex/hooks.json", ".cursor/mcp.json", ".cursor/hooks.json"),
    ".gemini/settings.json",
)
REASON = "says what this project runs"


def projects_above(directory: Path) -> list[Path]:
    return [x for x in (directory, *directory.parents) if os.path.lexists(f"{x}/{MANIFEST}")]


def project_files(directories: Iterable[Path]) -> Iterator[Path]:
    """Yield the files that exist in these directories. Another agent's count only in a project."""
    for directory in dict.fromkeys(directories):
        names = OWN_FILES + _OF_AGENTS * os.path.lexists(directory / MANIFEST)
        yield from (directory / name for name in names if os.path.lexists(f"{directory}/{name}"))


def would_be_project_file(path: Path) -> bool:
    """Whether a file at `path` would count, on a file system that ignores case too."""
    if path.name.casefold() in OWN_FILES:
        return True
    text = str(path).casefold()
    depths = (name.count("/") for name in _OF_AGENTS if text.endswith(f"/{name}"))
    return any(os.path.lexists(path.parents[depth] / MANIFEST) for depth in depths)


class NewFiles:
    """Find the project files that appear while a confined process can write in the workspace.

    Nothing tells who made a file. So the caller looks only after dsh's own work, and accepts what
    is there when that work begins, since the user may have made it.
    """

    def __init__(self, workspace: Path, inner_projects: Callable[[], Iterable[Path]]) -> None:
        self._workspace, self._inner_projects = workspace, inner_projects
        self._writers = self._approved_calls = 0
        self._known: set[Path] | None = None
        """None if no confined process has been able to write since the last look."""

    @contextmanager
    def writer(self, protected: Iterable[Path]) -> Iterator[None]:
        """Wrap the life of a confined process that can write all but the `protected` paths."""
        if self._known is None:
            self._known = {*protected}
        self._writers += 1
        try:
            yield
        finally:
            self._writers -= 1

    @contextmanager
    def approved(self) -> Iterator[None]:
        """Wrap a call that can make such a file only with the user's approval."""
        self._approved_calls += 1
        try:
            yield
        finally:
            self._approved_calls -= 1
            self.accept()

    def accept(self) -> None:
        self._known = {*self._present()} if self._writers else None

    def move_aside(self) -> list[str]:
        """Rename each new file. Returns a line for each."""
        if (known := self._known) is None or self._approved_calls:
            return []
        lines = []
        # The manifest comes first: without a new one, the other agents' files do not count.
        for file in self._present():
            if known.isdisjoint([file, *file.parents]) and self._must_go(file):
                endings = (f".proposed{n or ''}" for n in itertools.count())
                aside = next(x for x in (f"{file}{x}" for x in endings) if not os.path.lexists(x))
                with suppress(OSError):
                    file.rename(aside)
                    lines.append(f"dsh: {file} {REASON}, so only the user may make it: see {aside}")
        self._known = known if self._writers else None
        return lines

    def _present(self) -> list[Path]:
        # Outside a project a walk after each command would cost too much, so only the top counts.
        inner = self._inner_projects() if projects_above(self._workspace) else ()
        return [*project_files([self._workspace, *inner])]

    def _must_go(self, file: Path) -> bool:
        """A repository that was cloned brings its own files, and so does a switch or a pull."""
        tree, workspace = tree_above(file.parent), self._workspace
        is_here = tree == tree_above(workspace) and within(file.parent.resolve(), workspace)
        if not (is_here and would_be_project_file(file)):
            return False

        def listed(top: Path, option: str) -> bool:
            names = ask_git(top, git_directory(top), workspace, "ls-files", option) or ""
            return str(file.relative_to(top)) in names.split("\0")

        return not (tree and listed(tree, "--cached") and not listed(tree, "--modified"))
