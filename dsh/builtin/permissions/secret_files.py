"""Learn the secrets in files such as `.env`, so that they are redacted however they are printed."""

import os
import stat
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from dsh import hide_secrets_of
from dsh.builtin.permissions.stores import Stores
from dsh.builtin.permissions.survey import Survey, secret_files

MAX_BYTES = 256 * 1024


class SecretFiles:
    def __init__(self, workspace: Path, stores: Stores, survey: Survey) -> None:
        self._workspace, self._stores, self._survey = workspace, stores, survey
        self._stamps: dict[Path, tuple[int, int, int]] = {}

    def read_changed(self) -> None:
        top = _named_in(self._workspace)  # where a new one usually appears
        for path in dict.fromkeys([*top, *self._known]):
            with suppress(OSError):
                facts = path.stat()
                stamp = facts.st_ino, facts.st_ctime_ns, facts.st_size
                small = stat.S_ISREG(facts.st_mode) and facts.st_size <= MAX_BYTES
                if small and self._stamps.get(path) != stamp:
                    self._stamps[path] = stamp
                    hide_secrets_of(path.read_text("utf-8-sig", "replace"))

    @cached_property
    def _known(self) -> list[Path]:
        # A project's .env is often above the directory that one works in.
        above = (file for parent in self._workspace.parents for file in _named_in(parent))
        below = (file for each in self._survey.own_directories() for file in each.secret_files)
        found = (*below, *above, *self._stores.text_files())
        return list(filter(os.path.isfile, found))


def _named_in(directory: Path) -> list[Path]:
    with suppress(OSError):
        return secret_files(directory, os.listdir(directory))
    return []
