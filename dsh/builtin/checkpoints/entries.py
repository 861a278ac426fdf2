"""What a checkpoint knows of one file, link or directory."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh.builtin.shared.disk import parent_of

DRAFT = ".dsh-undo.tmp"
CACHE = "cache"


class Entry(NamedTuple):
    mode: int
    size: int
    ctime: int
    mtime: int
    inode: int
    uid: int
    gid: int
    content: str | None = None
    """The hash of a file or of a link's target.

    For a directory it is "", or CACHE if the directory can be rebuilt. None if no copy is kept,
    since it is too large or unreadable.
    """
    settled: bool = False
    """Whether it was old when it was read. A newer file could change again with the same times."""

    @classmethod
    def of(cls, s: os.stat_result) -> "Entry":
        return cls(s.st_mode, s.st_size, s.st_ctime_ns, s.st_mtime_ns, s.st_ino, s.st_uid, s.st_gid)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_covered(self) -> bool:
        return self.content not in (None, CACHE)

    def is_untouched_since(self, earlier: "Entry | None") -> bool:
        return earlier is not None and earlier.settled and self[:7] == earlier[:7]


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries agree in everything that an undo restores."""
    if one is None or other is None:
        return one is other
    if one.is_covered and other.is_covered:
        return (one.mode, one.content) == (other.mode, other.content)
    if one.is_directory:
        return (one.mode, one.inode) == (other.mode, other.inode)
    return (one.mode, one.size, one.mtime) == (other.mode, other.size, other.mtime)


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None

    @classmethod
    def from_json(cls, pair: list[list[Any] | None]) -> "Change":
        return cls(*(Entry(*fields) if fields else None for fields in pair))


def parents(path: str) -> list[str]:
    """Return the directories between a path and the workspace, the nearest first."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)]


def digest(data: bytes) -> str:
    """Return git's blob id for the data, so that a committed file needs no copy."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def read(path: str, entry: Entry, limit: int) -> bytes | None:
    """Return a file's bytes or a link's target, or None if it is too large or unreadable."""
    try:
        if stat.S_ISLNK(entry.mode):
            return os.readlink(os.fsencode(path))
        if entry.size > limit or not stat.S_ISREG(entry.mode):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            return file.read()
    except OSError:
        return None


def stat_entry(path: Path) -> Entry | None:
    """Return the entry at a resolved path, without its hash. No link on the way is followed."""
    with suppress(OSError), parent_of(path) as parent:
        return Entry.of(os.lstat(path.name, dir_fd=parent))
    return None


def read_entry(path: Path, limit: int) -> Entry | None:
    """Return the entry at a resolved path, with its hash."""
    if (entry := stat_entry(path)) is None or entry.is_directory:
        return entry and entry._replace(content="")
    data = read(str(path), entry, limit)
    return entry._replace(content=None if data is None else digest(data))
