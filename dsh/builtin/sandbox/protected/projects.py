"""The files that say what a project runs: dsh.toml, dsh.lock, and the other agents' settings.

A sandbox can keep a file from being changed. It cannot keep one name from being created without
closing the whole directory, so a new file is moved aside once the command that made it has ended.
"""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dsh.builtin.shared.paths import tree_above, within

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


def move_aside(files: Iterable[Path], protected: Collection[Path], workspace: Path) -> list[str]:
    """Rename each of `files` that a command could write. Returns a line for each."""
    lines, known = [], {*protected}
    # The manifest comes first: without a new one, the other agents' files beside it do not count.
    for file in files:
        is_new = known.isdisjoint([file, *file.parents]) and would_be_project_file(file)
        # A repository that the command cloned brings its own files. A link may lead anywhere.
        if is_new and tree_above(file.parent) == tree_above(workspace):
            endings = (f".proposed{n or ''}" for n in itertools.count())
            aside = next(x for x in (f"{file}{x}" for x in endings) if not os.path.lexists(x))
            with suppress(OSError):
                if within(file.parent.resolve(), workspace):
                    file.rename(aside)
                    lines.append(f"dsh: {file} {REASON}, so only the user may make it: see {aside}")
    return lines
