"""Which directories a checkpoint covers: all but the ignored ones that hold nothing tracked."""

import os
from functools import cached_property
from pathlib import Path

from dsh.builtin.checkpoints.repository import Repository
from dsh.builtin.files import ignoring


class Coverage:
    def __init__(self, workspace: Path, repository: Repository) -> None:
        self._workspace, self._repository = workspace, repository
        self._rules: dict[str, list[ignoring.Rule]] = {}
        self._ignored = {"": False}

    def covers(self, directory: str) -> bool:
        return not self._is_ignored(directory) or self.is_tracked(directory)

    def is_tracked(self, directory: str) -> bool:
        return directory in self._tracked

    def _is_ignored(self, directory: str) -> bool:
        if directory not in self._ignored:
            parent, path = os.path.dirname(directory), self._workspace / directory
            self._ignored[directory] = (
                self._is_ignored(parent)
                or ignoring.is_ignored(str(path), True, self._rules_in(parent))
                or self._ignores_itself(path)
            )
        return self._ignored[directory]

    def _ignores_itself(self, path: Path) -> bool:
        # One that keeps its .gitignore, as logs/ often does, is a directory of ignored files.
        own = ignoring.rules_of(path) if os.path.lexists(f"{path}/.gitignore") else []
        keeps_nothing = ignoring.is_ignored(f"{path}/.gitignore", False, own)
        return keeps_nothing and ignoring.ignores_its_content(path, own)

    def _rules_in(self, directory: str) -> list[ignoring.Rule]:
        if directory not in self._rules:
            path = self._workspace / directory
            if os.path.lexists(path / ".git"):  # a repository of its own, with rules of its own
                above = []
            elif directory:
                above = self._rules_in(os.path.dirname(directory))
            else:
                above = ignoring.inherited_rules(path, path)
            has_own = any(os.path.lexists(f"{path}/{name}") for name in (".git", ".gitignore"))
            self._rules[directory] = above + ignoring.rules_of(path) if has_own else above
        return self._rules[directory]

    @cached_property
    def _tracked(self) -> set[str]:
        return self._repository.tracked_directories()
