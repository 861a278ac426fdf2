"""What a checkpoint knows of one file, link or directory."""

import hashlib
import os
import stat
from typing import NamedTuple

DRAFT = ".dsh-undo.tmp"


class Entry(NamedTuple):
    mode: int
    size: int
    ctime: int
    mtime: int
    inode: int
    uid: int
    gid: int
    content: str | None = None
    """The hash of a file or of a link's target, and empty for a directory. None if left out."""
    settled: bool = False
    """It was old when it was read. A newer one could change again and keep its times."""

    @classmethod
    def of(cls, s: os.stat_result) -> "Entry":
        return cls(s.st_mode, s.st_size, s.st_ctime_ns, s.st_mtime_ns, s.st_ino, s.st_uid, s.st_gid)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def is_untouched_since(self, earlier: "Entry | None") -> bool:
        return earlier is not None and earlier.settled and self[:7] == earlier[:7]


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether the two are alike in all that an undo puts back."""
    if one is None or other is None:
        return one is other
    if None in (one.content, other.content) and not one.is_directory:
        return (one.mode, one.size, one.mtime) == (other.mode, other.size, other.mtime)
    return (one.mode, one.content) == (other.mode, other.content)


def digest(data: bytes) -> str:
    """The name that git would give it, so that a committed file needs no copy."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def read(path: str, entry: Entry, limit: int) -> bytes | None:
    """A file's bytes or a link's target. None if it is too large, or cannot be read."""
    try:
        if stat.S_ISLNK(entry.mode):
            return os.readlink(os.fsencode(path))
        if entry.size > limit or not stat.S_ISREG(entry.mode):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            return file.read()
    except OSError:
        return None
