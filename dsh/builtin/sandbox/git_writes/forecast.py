"""Tell beforehand that `gitWrite` would not be enough, so that nobody approves it in vain.

This only chooses the advice. Whatever it misses, the writer still refuses.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh.builtin.sandbox.git_writes.data import settings
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.permissions.shell import every_command
from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import git_directory, holds_home, tree_above, within

_BEYOND = r"""(?x)
    worktree\ (add|move|remove)\b | sparse-checkout\ (set|add|init)\b | submodule\ add\b
    | remote\ (add|rename|remove|rm|set-url)\b
    | rebase(\ \S+)*?\ (--(exec|rebase-merges|strategy|strategy-option)\b | -[xXsr])
"""
_NOTE = "gitWrite is not enough: {}. Call again with outsideSandbox: true."
_PLAIN_OPTIONS = ("-q", "--quiet", "--autostash", "--autosquash", "-i", "--interactive")


def refusal(args: Mapping[str, Any]) -> str | None:
    """Return why a call's request for `gitWrite` is sure to be in vain."""
    command = str(args.get("command", ""))
    # Elsewhere, as in $TMPDIR, a repository may need no grant at all.
    if args.get("workdir") or re.search(r"\b(cd|pushd|env|init|GIT_DIR)\b", command):
        return None
    why = _by_its_words(command)
    return why and f"nothing was run. {_NOTE.format(why)}"


def advice(command: str, workspace: Path, grant: Grant) -> str | None:
    """Return the note for a git command that failed, if `gitWrite` would not help."""
    if (tree := tree_above(workspace)) and not holds_home(tree):
        real = Path(os.path.realpath(git_directory(tree)))
        if os.path.isfile(real / "HEAD") and not grant.readable()(real):
            return (
                f"{tree / '.git'} leads to {real}, which the sandbox does not show. Call again "
                f"with read: {json.dumps([str(real)])}, or to change it with outsideSandbox: true."
            )
    why = _by_its_words(command) or _by_the_repository(command, workspace, grant.protected)
    return why and _NOTE.format(why)


def _by_its_words(command: str) -> str | None:
    for words in _git_commands(command):
        if (match := re.match(_BEYOND, " ".join(words))) and not {"-h", "--help"} & {*words}:
            return f"`git {match[0]} …` writes files that decide what git runs"
    return None


def _by_the_repository(command: str, workspace: Path, protected: Sequence[Path]) -> str | None:
    """Return what in the repository would stop a command's first rebase or switch of branch."""
    moves = (x for x in _git_commands(command) if x[0] in ("rebase", "switch", "checkout"))
    verb, *operands = [each for each in next(moves, [""]) if each not in _PLAIN_OPTIONS]
    if len(operands) != 1 or operands[0].startswith("-") or not (tree := tree_above(workspace)):
        return None

    def ask(*args: str) -> str:
        with suppress(subprocess.TimeoutExpired):
            return ask_git(tree, git_directory(tree), workspace, *args) or ""
        return ""

    changed = ask("diff-tree", "-r", "--name-only", "HEAD", f"{operands[0]}^{{commit}}")
    for name in changed.split("\0")[:-1]:
        path = tree / name
        if not within(path, workspace) or any(within(path, each) for each in protected):
            return f"`git {verb} {operands[0]}` changes {path}, which is read-only to commands"
    signs = dict(settings(ask("config", "--list"))).get("commit.gpgsign", "false")
    if verb == "rebase" and (signs is None or signs.lower() in ("true", "yes", "on", "1")):
        return "`git rebase` signs its commits here, as commit.gpgSign says"
    return None


def _git_commands(command: str) -> Iterator[list[str]]:
    return (words[1:] for words in every_command(command) if words[0] == "git" and words[1:])
