"""Open and replace files by resolved paths, following no link that has appeared since."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# O_PATH needs no permission to list a directory, only to pass through it.
_PASS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
LOCK_SECONDS = 10.0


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
                with suppress(FileExistsError):  # another process was quicker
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


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO | None]:
    """Yield the file, open and locked against other dsh processes, or None if it is missing.

    The lock is on the file itself, so it works across homes and leaves no lock file behind.
    """
    while True:
        try:
            file = open_regular(path)
        except FileNotFoundError:
            break
        with file:
            _lock(file.fileno())
            if _is_same(path, os.fstat(file.fileno())):  # or else it was replaced during the wait
                yield file
                return
    yield None


def names_below(root: Path, info: os.stat_result) -> list[Path]:
    """Return a file's hard links below `root`. The search stops once it has them all."""
    names: list[Path] = []
    pending = [str(root)]
    for directory in pending:
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.inode() == info.st_ino and _is_same(Path(entry.path), info):
                    names.append(Path(entry.path))
        if len(names) >= info.st_nlink:
            break
    return names


def create(path: Path, data: bytes) -> None:
    """Create a file atomically. Raise FileExistsError if another dsh has made it first."""
    with ExitStack() as stack:
        parent = stack.enter_context(parent_of(path, create=True))
        draft = _draft(parent, data, None, stack)
        with suppress(PermissionError):  # only a directory that can be listed can be locked
            stack.callback(os.close, directory := os.open(".", os.O_RDONLY, dir_fd=parent))
            _lock(directory)
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "another program has just made it; read it first")
        os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)


def replace(names: Sequence[Path], data: bytes, old: os.stat_result) -> None:
    """Put one new file, with the old mode and owner, under each of these names.

    After a crash, each name has the old content or the new. Hard links that are not listed keep the
    old content.
    """
    with ExitStack() as stack:
        first, *others = parents = [stack.enter_context(parent_of(each)) for each in names]
        if not os.access(names[0].name, os.W_OK, dir_fd=first):  # a rename would not notice
            raise OSError(errno.EACCES, "the file is read-only")
        drafts = [_draft(first, data, old, stack)]
        for parent in others:  # link all before renaming any, so that a failure changes nothing
            drafts.append(_draft_name(parent, stack))
            os.link(
                drafts[0], drafts[-1], src_dir_fd=first, dst_dir_fd=parent, follow_symlinks=False
            )
        for draft, parent, path in zip(drafts, parents, names, strict=True):
            os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)


def _draft(parent: int, data: bytes, old: os.stat_result | None, stack: ExitStack) -> str:
    """Write a temporary file, locked until `stack` closes, and return its name."""
    name, flags = _draft_name(parent, stack), os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(name, flags, 0o600 if old else 0o666, dir_fd=parent)
    file = stack.enter_context(os.fdopen(descriptor, "wb"))
    _lock(descriptor)
    file.write(data)
    file.flush()
    if old:
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.fchown(descriptor, *owner)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    os.fsync(descriptor)
    return name


def _draft_name(parent: int, stack: ExitStack) -> str:
    name = f".dsh-{os.urandom(6).hex()}.tmp"

    @stack.callback
    def remove() -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)

    return name


def _lock(descriptor: int) -> None:
    """Lock a file by polling: flock has no timeout, and another program may never unlock."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
        except OSError:
            return None  # the file system has no such locks
    raise OSError(errno.EAGAIN, "another program keeps it locked; try again, or use bash")


def _is_same(path: Path, info: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.lstat(path), info)
    return False


def text_of(path: Path) -> str:
    """Return a regular file's text, or "" if it cannot be read."""
    with suppress(OSError, ValueError), open_regular(path) as file:
        return file.read().decode("utf-8-sig", "surrogateescape")
    return ""
