"""What `.gitignore` files and `.git/info/exclude` rule out, in a repository or not."""

import os
import re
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


def tree_above(root: Path) -> Path | None:
    """The working tree that `root` is, or lies in."""
    return next((each for each in [root, *root.parents] if os.path.lexists(each / ".git")), None)


def inherited_rules(root: Path, workspace: Path) -> list[Rule]:
    """The rules from above `root`; none if they ignore `root` itself, which the caller named."""
    above = [root, *root.parents]
    top = above.index(tree_above(root) or (workspace if workspace in above else root))
    rules = [rule for each in reversed(above[1 : top + 1]) for rule in rules_of(each)]
    return [] if any(is_ignored(str(each), True, rules) for each in above[:top]) else rules


def ignores_its_content(directory: Path, own: list[Rule]) -> bool:
    """A directory such as .venv has a rule of its own that fits every name."""
    return is_ignored(f"{directory}/\0", False, own)


def git_directory(tree: Path) -> Path:
    """The .git of a worktree or a submodule is a file that says where its directory is."""
    named = _text(tree / ".git").removeprefix("gitdir:").strip()
    return Path(os.path.normpath(tree / (named or ".git")))


def is_ignored(path: str, is_directory: bool, rules: list[Rule]) -> bool:
    for base, pattern, ignores, directories_only in reversed(rules):
        if (is_directory or not directories_only) and pattern.fullmatch(path, base):
            return ignores
    return False


def rules_of(directory: Path) -> list[Rule]:
    rules, base = [], len(str(directory).rstrip("/")) + 1
    git = git_directory(directory)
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
