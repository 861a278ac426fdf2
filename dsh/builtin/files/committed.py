"""Tell redaction which values the workspace's path and its committed files show anyway.

A model must not unmask a secret by committing it. So only the commit that the run started from
counts, without any file that was committed while a dsh, in this run or another, had the repository
open.
"""

import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from dsh import Context, Next, ToolCall, add_witness
from dsh.builtin.shared.git import start_git
from dsh.builtin.shared.paths import git_directory, stamp, tree_above

# Beyond these, a value stays hidden: git's search slows with each one.
_MAX_VALUES, _MAX_SECONDS = 500, 10
_SEARCH = ("grep", "-IFoz", "--no-color", "--no-line-number", "--no-column", "-f", "-")


class CommittedFiles:
    def __init__(self, workspace: Path, home: Path) -> None:
        self._workspace = workspace
        self._record = home / "commits" / "v1"
        self._stamp: object = None
        self._is_too_slow = False
        self._last = ""

    def public_values(self, values: Collection[str]) -> Iterator[tuple[str, str | None]]:
        yield from ((each, None) for each in values if each in str(self._workspace))
        wanted = sorted(each for each in values if each.isprintable())[:_MAX_VALUES]
        if not self._files or not wanted:
            return
        paths = "\n".join(self._files)
        yield from ((each, None) for each in wanted if each in paths)
        found = self._git(*_SEARCH, self.first, "--", given="\n".join(wanted))
        for line in set(found.split("\n")):
            file, _, match = line.removeprefix(f"{self.first}:").partition("\0")
            if file in self._files:  # git prints only the longer of two values with one prefix
                yield from ((each, file) for each in wanted if each in match)

    @cached_property
    def first(self) -> str:
        """The commit that this run started from, if any."""
        self._stamp, self._last = self._git_stamp(), self._head()
        return self._last

    def note_commits(self) -> None:
        """Record the files that have been committed since the last call."""
        if (now := self._git_stamp()) is not None and now == self._stamp:
            return
        self._stamp = now
        if (head := self._head()) and head != self._last:
            new = self._entries(head).keys() - self._entries(self._last).keys()
            self._record.parent.mkdir(parents=True, exist_ok=True)
            with open(self._record, "a") as record:
                record.write("".join(f"{each}\n" for each in sorted(new - self._recorded())))
            self._last = head

    @cached_property
    def _files(self) -> set[str]:
        entries = self._entries(self.first)
        return {entries[each] for each in entries.keys() - self._recorded()}

    def _recorded(self) -> set[str]:
        with suppress(FileNotFoundError):
            return set(self._record.read_text("ascii", "replace").split())
        return set()

    def _entries(self, commit: str) -> dict[str, str]:
        """Map a digest of each file's path and blob id to the path."""
        import hashlib

        listed = self._git("ls-tree", "-rz", commit).split("\0")[:-1] if commit else []
        return {
            hashlib.sha256(os.fsencode(x)).hexdigest()[:16]: x.split("\t", 1)[1] for x in listed
        }

    def _git_stamp(self) -> tuple[int, int] | None:
        """Stamp the git directory, in which git takes a lock to move HEAD."""
        tree = tree_above(self._workspace)
        return stamp(git_directory(tree)) if tree else None

    def _head(self) -> str:
        return self._git("rev-parse", "-q", "--verify", "HEAD").strip()

    def _git(self, *args: str, given: str = "") -> str:
        tree = None if self._is_too_slow and given else tree_above(self._workspace)
        git = tree and start_git(
            tree, tree / ".git", self._workspace, *args, GIT_NO_REPLACE_OBJECTS="1"
        )
        if not git:
            return ""
        with git:
            try:
                return os.fsdecode(git.communicate(os.fsencode(given), _MAX_SECONDS)[0])
            except subprocess.TimeoutExpired:
                self._is_too_slow = True
                return ""
            finally:
                git.kill()


def apply(ctx: Context) -> None:
    async def around_call(call: ToolCall, next: Next[Any]) -> Any:
        if not call.writes:
            return await next()
        _ = committed.first  # before the call can move HEAD
        try:
            return await next()
        finally:
            committed.note_commits()

    committed = CommittedFiles(ctx.workspace.resolve(), ctx.home)
    ctx.on("tools/execute", around_call)
    ctx.effect(lambda: add_witness(committed.public_values))
