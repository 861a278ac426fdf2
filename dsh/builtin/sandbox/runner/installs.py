"""Make hard-linked packages writable for an installer, by putting copies in the place of the links.

uv and pnpm link an environment's files to a cache that all of the user's projects share.
"""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.shared.disk import parent_of
from dsh.builtin.shared.paths import within

_VERBS = r"\b[^;&|\n]*? (?:add|remove|rm|sync|i|ci|install|uninstall|update|up)(?![\w./-])"
PYTHON_INSTALL = rf"\b(?:uv(?! run)|pip3?|poetry|pdm){_VERBS}"
_NODE_INSTALL = rf"\b(?:npm|pnpm|yarn|bun){_VERBS}"
_DRAFT = ".dsh-copy.tmp"


def linked_packages(grant: Grant) -> list[Path]:
    """Return the read-only directories of installed packages."""
    found = (x for x in grant.protected if x.name == "site-packages" or _is_of_node(x))
    return list(filter(os.path.isdir, found))


def packages_to_copy(grant: Grant, command: str, asked: Collection[Path]) -> list[Path]:
    """Return the packages that a command installs into, or that it names under `write`."""
    return [
        path
        for path in linked_packages(grant)
        if re.search(_NODE_INSTALL if _is_of_node(path) else PYTHON_INSTALL, command)
        or any(within(path, each) or within(each, path) for each in asked)
    ]


def copy_links(directories: Collection[Path]) -> None:
    """Give each file an inode of its own. What cannot be copied stays linked, and so read-only."""
    for top in directories:
        with suppress(OSError):
            if 2 * sum(info.st_size for *_, info in _links(top)) < shutil.disk_usage(top).free:
                for directory, name, info in _links(top):
                    _copy(directory, name, info)


def _is_of_node(path: Path) -> bool:
    return path.parent.name == "node_modules"


def _links(top: Path) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yield each hard-linked file with its open directory, so that no symbolic link is followed."""
    with parent_of(top) as parent:
        for _, _, names, directory in os.fwalk(top.name, dir_fd=parent):
            for name in filter(_DRAFT.__ne__, names):
                info = os.lstat(name, dir_fd=directory)
                if stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                    yield directory, name, info


def _copy(directory: int, name: str, info: os.stat_result) -> None:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=directory)

    with suppress(FileNotFoundError):  # left by a dsh that was killed
        os.unlink(_DRAFT, dir_fd=directory)
    with open(name, "rb", opener=opener) as old, open(_DRAFT, "xb", opener=opener) as new:
        shutil.copyfileobj(old, new)
        new.flush()
        with suppress(PermissionError):  # only root may give a file away
            os.fchown(new.fileno(), info.st_uid, info.st_gid)
        os.fchmod(new.fileno(), info.st_mode & 0o777)
        os.utime(new.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))  # keeps bytecode valid
    os.replace(_DRAFT, name, src_dir_fd=directory, dst_dir_fd=directory)
