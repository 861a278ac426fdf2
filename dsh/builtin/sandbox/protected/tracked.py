"""Handle tracked files that a project's rule hides, which git would take for deleted."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import MAX_PATHS, at_most, git_directory, tree_above, within


def tracked_files(hidden: Sequence[Path], workspace: Path) -> list[Path]:
    """Return the hidden files that git tracks. With `gitWrite` they must be visible, or `git add
    -A` would remove them."""
    found = []
    for tree, names in _by_tree(hidden).items():
        listed = ask_git(tree, git_directory(tree), workspace, "ls-files") or ""
        starts = tuple(f"{name}/" for name in names)
        files = (f"{tree}/{x}" for x in listed.split("\0") if f"{x}/".startswith(starts))
        found += [x for x in files if os.path.isfile(x) and os.path.realpath(x) == x]
    shown = map(Path, at_most(MAX_PATHS, found))
    # If a directory replaces its files, open only the hidden paths that the rules put in it.
    return [x for top in shown for x in [y for y in hidden if within(y, top)] or [top]]


@lru_cache(16)
def attributes_file(hidden: tuple[Path, ...], workspace: Path, temp: Path) -> Path | None:
    """Write the user's global git attributes, plus lines that keep `git diff` off hidden files."""
    if not (trees := _by_tree(hidden)):
        return None
    tree = next(iter(trees))
    settings = ask_git(tree, git_directory(tree), workspace, "config", "--list", "--global") or ""
    chosen = re.findall(r"(?:^|\0)core\.attributesfile\n([^\0]+)", settings)
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    own = Path(os.path.expanduser(chosen[-1]) if chosen else f"{config_home}/git/attributes")
    lines = [line for names in trees.values() for name in names for line in _without_diff(name)]
    with tempfile.NamedTemporaryFile(dir=temp, prefix=".attributes-", delete=False) as file:
        file.write(own.read_bytes() if os.path.isfile(own) else b"")
        file.write(os.fsencode("\n".join(["", *lines, ""])))
    return Path(file.name)


def _without_diff(name: str) -> Iterator[str]:
    pattern = re.sub(r'[\s"\\*[]', "?", name)
    yield from (f"/{pattern} -diff", f"/{pattern}/** -diff")


def _by_tree(paths: Sequence[Path]) -> dict[Path, list[str]]:
    """Group paths by working tree, relative to its top. Paths in no tree are dropped."""
    found: dict[Path, list[str]] = {}
    for path in paths:
        if tree := tree_above(path.parent):
            found.setdefault(tree, []).append(str(path.relative_to(tree)))
    return found
