"""The files below a directory that git would not ignore, in order, following no links."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.files.disk import open_regular
from dsh.builtin.files.patterns import translate


class Rule(NamedTuple):
    base: int
    """Where, in an absolute path, the part starts that the pattern is about."""
    pattern: re.Pattern[str]
    ignores: bool
    directories_only: bool


def walk(root: Path, workspace: Path, skipped: Collection[str]) -> Iterator[str]:
    """Absolute paths. `root` itself is searched even if it is ignored: the caller named it."""
    above = [root, *root.parents]
    trees = (n for n, each in enumerate(above) if os.path.lexists(each / ".git"))
    top = next(trees, above.index(workspace) if workspace in above else 0)
    inherited = [rule for each in reversed(above[1 : top + 1]) for rule in _rules(each)]
    if any(_ignored(str(each), True, inherited) for each in above[:top]):
        inherited = []
    # A directory such as .venv ignores itself, with a rule of its own that fits every name.
    unruled = root != workspace and _ignored(f"{root}/\0", False, _rules(root))

    pending = [(str(root), True, inherited)]
    while pending:
        path, is_directory, rules = pending.pop()
        if not is_directory:
            yield path
            continue
        with suppress(OSError), os.scandir(path) as listing:
            found = {entry.name: entry for entry in listing}
            if found.pop(".git", None):  # a repository of its own, with rules of its own
                rules = _rules(Path(path))
            elif ".gitignore" in found and not (unruled and path == str(root)):
                rules = rules + _rules(Path(path))
            for _, entry in sorted(found.items(), reverse=True):
                is_directory = entry.is_dir(follow_symlinks=False)
                if entry.path not in skipped and not _ignored(entry.path, is_directory, rules):
                    pending.append((entry.path, is_directory, rules))


def _ignored(path: str, is_directory: bool, rules: list[Rule]) -> bool:
    for base, pattern, ignores, directories_only in reversed(rules):
        if (is_directory or not directories_only) and pattern.fullmatch(path, base):
            return ignores
    return False


def _rules(directory: Path) -> list[Rule]:
    rules, base = [], len(str(directory).rstrip("/")) + 1
    # The .git of a worktree or a submodule is a file that says where its directory is.
    named = _text(directory / ".git").removeprefix("gitdir:").strip()
    git = Path(os.path.normpath(directory / (named or ".git")))
    common = Path(os.path.normpath(git / _text(git / "commondir").strip()))
    for path in (common / "info/exclude", directory / ".gitignore"):
        for line in re.split(r"(?<!\\) *\r?\n|\n", f"{_text(path)}\n"):
            if line and not line.startswith("#"):
                with suppress(re.error):  # git too passes over a pattern that makes no sense
                    pattern = re.compile(translate(line.removeprefix("!").removesuffix("/")))
                    rules.append(Rule(base, pattern, line[0] != "!", line.endswith("/")))
    return rules


def _text(path: Path) -> str:
    with suppress(OSError, ValueError), open_regular(path) as file:
        return file.read().decode("utf-8-sig", "surrogateescape")
    return ""
