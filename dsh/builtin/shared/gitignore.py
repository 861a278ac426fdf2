"""Match paths against `.gitignore` files and `.git/info/exclude`, in a repository or not.

pathspec is not used: it disagrees with git on some negated rules and character classes, and
importing it would slow every search. A property test holds this module to git's answers.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.shared.disk import text_of
from dsh.builtin.shared.paths import git_directory, tree_above

MAX_ALTERNATIVES = 256

_TOKEN = r"(?<![^/])\*\*+(?:/|$)|\*+|\[[!^]?+\]?+(?>(?:\[:\w+:\]|\\.|[^\]\\])*)\]|\\.|."
_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


class Rule(NamedTuple):
    base: int
    """The offset in an absolute path at which the pattern starts to match."""
    pattern: re.Pattern[str]
    ignores: bool
    directories_only: bool


def inherited_rules(root: Path, workspace: Path) -> list[Rule]:
    """Return the rules from above `root`, or none if they ignore `root`, which the caller named."""
    above = [root, *root.parents]
    top = above.index(tree_above(root) or (workspace if workspace in above else root))
    rules = [rule for each in reversed(above[1 : top + 1]) for rule in rules_of(each)]
    return [] if any(is_ignored(str(each), True, rules) for each in above[:top]) else rules


def ignores_its_content(directory: Path, own: list[Rule]) -> bool:
    """Whether a directory's own rules ignore every name in it, as those of .venv do."""
    return is_ignored(f"{directory}/\0", False, own)


def is_ignored(path: str, is_directory: bool, rules: list[Rule]) -> bool:
    for base, pattern, ignores, directories_only in reversed(rules):
        if (is_directory or not directories_only) and pattern.fullmatch(path, base):
            return ignores
    return False


def rules_of(directory: Path) -> list[Rule]:
    rules, base = [], len(str(directory).rstrip("/")) + 1
    git = git_directory(directory)
    common = Path(os.path.normpath(git / text_of(git / "commondir").strip()))
    for path in (common / "info/exclude", directory / ".gitignore"):
        for line in re.split(r"(?<!\\) *\r?\n|\n", f"{text_of(path)}\n"):
            if line and not line.startswith("#"):
                with suppress(re.error):  # git too passes over a pattern that makes no sense
                    pattern = re.compile(translate(line.removeprefix("!").removesuffix("/")))
                    rules.append(Rule(base, pattern, line[0] != "!", line.endswith("/")))
    return rules


def compile_glob(pattern: str) -> re.Pattern[str]:
    """Compile a pattern in .gitignore's syntax, with `{a,b}` for alternatives."""
    # Models also copy a name such as app/[id], and list patterns with commas.
    listed = re.split(r", ?", pattern) if "{" not in pattern and "[" not in pattern else []
    done, pending = [], [*{pattern, re.sub(r"(?<!\\)\[", r"\\[", pattern), *listed}]
    for each in pending:
        if group := re.search(r"(?<!\\)\{([^{}]*,[^{}]*)\}", each):
            pending += [
                each[: group.start()] + x + each[group.end() :] for x in group[1].split(",")
            ]
        else:
            done.append(translate(each.removeprefix(".") if each.startswith("./") else each))
        if len(pending) > MAX_ALTERNATIVES:
            raise re.error("it has too many alternatives")
    return re.compile("|".join(done))


def translate(pattern: str) -> str:
    """Return a regular expression for relative paths. With no slash, it matches at any depth."""
    parts = [] if "/" in pattern else ["(?:.*/)?"]
    for token in re.findall(_TOKEN, pattern.removeprefix("/"), re.DOTALL):
        parts.append(_piece(token, pattern))
    return f"(?s:{''.join(parts)})"


def _piece(token: str, pattern: str) -> str:
    if token == "?":
        return "[^/]"
    if token.startswith("*"):
        if token.endswith("/"):
            return "(?:.*/)?"
        return ".+" if pattern.endswith(f"/{token}") and len(token) > 1 else "[^/]*"
    if token.startswith("[") and len(token) > 1:
        negated = token[1] in "!^"
        members = re.findall(r"\[:\w+:\]|\\.|.", token[1 + negated : -1], re.DOTALL)
        inside = (_CLASSES.get(x) or ("-" if x == "-" else re.escape(x[-1])) for x in members)
        return f"(?!/)[{'^' * negated}{''.join(inside)}]"
    return re.escape(token[-1])


def walk(root: Path, workspace: Path, skipped: Collection[str]) -> Iterator[str]:
    """Yield the files below `root` that git would not ignore, in order, following no links.

    The paths are absolute. `root` itself is searched even if it is ignored, since the caller named
    it.
    """
    unruled = root != workspace and ignores_its_content(root, rules_of(root))
    pending = [(str(root), True, inherited_rules(root, workspace))]
    while pending:
        path, is_directory, rules = pending.pop()
        if not is_directory:
            yield path
            continue
        with suppress(OSError), os.scandir(path) as listing:
            found = {entry.name: entry for entry in listing}
            if found.pop(".git", None):  # a repository of its own, with rules of its own
                rules = rules_of(Path(path))
            elif ".gitignore" in found and not (unruled and path == str(root)):
                rules = rules + rules_of(Path(path))
            for _, entry in sorted(found.items(), reverse=True):
                is_directory = entry.is_dir(follow_symlinks=False)
                if entry.path not in skipped and not is_ignored(entry.path, is_directory, rules):
                    pending.append((entry.path, is_directory, rules))
