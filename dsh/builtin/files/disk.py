"""Open and replace files by resolved paths, following no link that has appeared since."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# O_PATH needs no permission to list a directory, only to pass through it.
_PASS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def parent_of(path: Path, create: bool = False) -> Iterator[int]:
    descriptor = os.open("/", _PASS)
    try:
        for name in path.parent.parts[1:]:
            try:
                inner = os.open(name, _PASS, dir_fd=descriptor)
            except FileNotFoundError:
                if not create:
                    raise
                os.mkdir(name, dir_fd=descriptor)
                inner = os.open(name, _PASS, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def open_regular(path: Path) -> BinaryIO:
    """Open a file to read. Opening a pipe or a device could block, or have effects."""
    with parent_of(path) as parent:
        mode = os.lstat(path.name or ".", dir_fd=parent).st_mode
        if not stat.S_ISREG(mode):
            kind = "a directory; list it with glob" if stat.S_ISDIR(mode) else "not a regular file"
            raise OSError(errno.EINVAL, f"it is {kind}")
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(path.name, flags, dir_fd=parent), "rb")


def replace(path: Path, data: bytes) -> None:
    """Write so that a crash leaves the old content or the new, with the old mode and owner."""
    with parent_of(path, create=True) as parent:
        old = None
        with suppress(FileNotFoundError):
            old = os.lstat(path.name, dir_fd=parent)
        if old and not os.access(path.name, os.W_OK, dir_fd=parent):  # a rename would not notice
            raise OSError(errno.EACCES, "the file is read-only")
        draft, flags = f".dsh-{os.urandom(6).hex()}.tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                        with suppress(OSError):  # only root may give a file away
                            os.fchown(descriptor, *owner)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)
            os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            os.unlink(draft, dir_fd=parent)
            raise
