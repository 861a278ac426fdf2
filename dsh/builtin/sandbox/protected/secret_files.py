"""Learn the secrets in files such as `.env`, so that they are redacted however they are printed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from dsh import hide_secrets_of, is_private_key, is_secret_file
from dsh.builtin.sandbox.protected.stores import Stores
from dsh.builtin.sandbox.protected.walk import Walker, secret_files
from dsh.builtin.shared.paths import git_directory

MAX_BYTES = 10 * 2**20
# Larger files are read at the first tool call, so that they do not delay the first turn.
_MAX_BYTES_AT_START = 256 * 1024
# This many files, the shallowest first, are opened to find private keys with ordinary names.
_OPENED_FILES = 2000


class SecretFiles:
    def __init__(self, workspace: Path, stores: Stores, walker: Walker) -> None:
        self._workspace, self._stores, self._walker = workspace, stores, walker
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._has_started = False

    def read_changed(self, at_once: bool = False) -> None:
        """The first reading leaves the slow files for the next, unless `at_once`."""
        self._has_started |= at_once
        top = _named_in(self._workspace)  # where a new file of secrets usually appears
        keys = self._private_keys if self._has_started else []
        most = MAX_BYTES if self._has_started else _MAX_BYTES_AT_START
        self._has_started = True
        for path, is_secret in (self._known | dict.fromkeys([*top, *keys], True)).items():
            with suppress(OSError):
                info = path.stat()
                stamp = info.st_ino, info.st_ctime_ns, info.st_size
                small = stat.S_ISREG(info.st_mode) and info.st_size <= most
                if small and self._stamps.get(path) != stamp:
                    self._stamps[path] = stamp
                    if "\0" not in (text := path.read_text("utf-8-sig", "replace")):
                        hide_secrets_of(text, path.name if is_secret else None)

    @cached_property
    def _known(self) -> dict[Path, bool]:
        """Map each file to True for a file of secrets, or False for settings that hold some."""
        listings = list(self._walker.own_directories())
        below = (file for each in listings for file in each.secret_files)
        # A project's .env is often above the directory that one works in.
        above = (file for parent in self._workspace.parents for file in _named_in(parent))
        found = dict.fromkeys((*below, *above), True)
        for file in self._stores.text_files():
            found.setdefault(file, is_secret_file(file) or is_private_key(file))
        trees = [self._workspace, *self._workspace.parents]
        trees += [Path(each.path) for each in listings if each.is_tree]
        found |= {file: False for tree in trees for file in _git_configs(tree)}
        return {file: is_secret for file, is_secret in found.items() if os.path.isfile(file)}

    @cached_property
    def _private_keys(self) -> list[Path]:
        keys, left = [], _OPENED_FILES
        for listing in self._walker.own_directories():
            if (left := left - len(listing.files)) < 0:
                break
            keys += listing.private_keys
        return keys


def _git_configs(tree: Path) -> Iterator[Path]:
    """Yield a working tree's git config files, in which a remote's URL may hold a token."""
    git = git_directory(tree)
    yield git / "config"
    if git.parent.name == "worktrees":
        yield git.parent.parent / "config"


def _named_in(directory: Path) -> list[Path]:
    with suppress(OSError):
        return secret_files(directory, os.listdir(directory))
    return []
