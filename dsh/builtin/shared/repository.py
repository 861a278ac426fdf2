"""Where a repository's own text is looked for, and which files that text may draw in."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dsh import is_private_key, is_secret_file
from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.paths import holds_home, within

# Text below these directories belongs to a dependency, not to the project.
_NOT_THE_PROJECT = {"node_modules", "site-packages", ".git"}
_DEPLOYED = b"dsh sync wrote this"


class Repository:
    """The repository around a workspace. With no repository, the workspace stands for it."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace = Path(os.path.realpath(workspace))
        self.root = _root(workspace)
        self._holds_home = holds_home(self.root)

    def directories(self) -> list[Path]:
        """Return the directories from the root down to the workspace."""
        return self._down_to(self.workspace)

    def others_above(self, file: Path) -> list[Path]:
        """Return the project's directories that hold a file and not the workspace, root first."""
        found = []
        for directory in self._down_to(file.parent):
            if self.workspace.is_relative_to(directory):
                continue
            if directory.name in _NOT_THE_PROJECT:
                break
            found.append(directory)
        return found

    def is_home(self, directory: Path) -> bool:
        """Whether a directory's `.claude` is the user's own, and so no project's."""
        return self._holds_home and holds_home(directory)

    def limit(self, directory: Path) -> Path:
        """Return where the links and imports of a directory's files must stay.

        A home that is a repository, for its dotfiles, is not thereby open to a project inside it.
        """
        if not self._holds_home:
            return self.root
        return self.workspace if within(directory, self.workspace) else directory

    def _down_to(self, directory: Path) -> list[Path]:
        return [x for x in [directory, *directory.parents][::-1] if x.is_relative_to(self.root)]


def _root(workspace: Path) -> Path:
    """As in git, a repository that another user made above the workspace does not count."""
    for directory in (workspace, *workspace.parents):
        with suppress(OSError):
            owner = os.lstat(directory / ".git").st_uid
            return directory if owner in (os.geteuid(), workspace.stat().st_uid) else workspace
    return workspace


def is_deployed(file: str) -> bool:
    """Whether `dsh sync` wrote a resolved file for another agent. dsh reads the plugin instead.

    The mark opens the .gitignore of a skill's folder, and is the last line of any other file.
    """
    is_skill = file.endswith("/SKILL.md")
    marked = f"{os.path.dirname(file)}/.gitignore" if is_skill else file
    if os.path.isfile(marked):
        with suppress(OSError), open_regular(Path(marked)) as stream:
            if is_skill:
                return stream.read(100).startswith(b"# " + _DEPLOYED)
            stream.seek(max(stream.seek(0, os.SEEK_END) - 400, 0))
            return stream.read().rstrip().rpartition(b"\n")[2].startswith(b"<!-- " + _DEPLOYED)
    return False


def why_private(named: Path, real: Path, limit: Path, hides: Callable[[Path], object]) -> str:
    """Say why a link or an import may not give the model a file, or return "" if it may.

    A repository may be a stranger's, and the model can write in it. Its text is read with no gate,
    so it could otherwise have any of the user's files sent to the model.
    """
    if not within(real, limit):
        return f"outside {limit}"
    if hides(real) or (named != real and hides(named)):
        return "which is hidden"
    inside = os.path.relpath(real, limit)
    is_gits = ".git" in inside.lower().split("/")  # a remote's URL may hold a token
    if is_gits or is_secret_file(inside) or is_secret_file(named.name) or is_private_key(real):
        return "which may hold secrets"
    return ""
