"""Carry out a plan. Each replaced or removed file is saved first, and changes in one rename."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dsh.builtin.checkpoints.entries import DRAFT, Entry, parents, stat_entry
from dsh.builtin.checkpoints.plan import Plan
from dsh.builtin.shared.disk import parent_of

Source = Callable[[str, Entry], bytes | Path]
"""Returns the content for a path, or a file that holds the content."""


def restore(workspace: Path, plan: Plan, source: Source, aside: Path) -> None:
    """Restore the files. Each step is idempotent, so an undo that was killed can be repeated."""
    steps = sorted(plan.steps.items())
    touched = [*plan.steps, *(path for move in plan.moves for path in move[:2])]
    directories = {"", *plan.steps}.union(*map(parents, touched))
    with _writable([workspace / path for path in sorted(directories)]):
        for move in plan.moves:
            if (found := stat_entry(workspace / move.source)) and found.inode == move.inode:
                os.rename(workspace / move.source, workspace / move.stopover)
        for path, (old, _) in reversed(steps):
            _clear(workspace / path, old, aside / path)
        for path, (old, _) in steps:
            if old and old.is_directory:
                with parent_of(workspace / path / "any", create=True):
                    _own(workspace / path, old)
            elif old:
                _put(workspace / path, old, source(path, old), aside / path)
        for move in plan.moves:
            _arrive(workspace / move.stopover, workspace / move.target)
    for path, (old, _) in reversed(steps):
        if old and old.is_directory:
            os.chmod(workspace / path, stat.S_IMODE(old.mode))


@contextmanager
def _writable(paths: list[Path]) -> Iterator[None]:
    def give_back(path: Path, entry: Entry) -> None:
        if (now := stat_entry(path)) and now.is_directory:
            os.chmod(path, stat.S_IMODE(entry.mode))

    with ExitStack() as stack:
        for path in paths:
            entry = stat_entry(path)
            if entry and entry.is_directory and entry.mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(path, stat.S_IMODE(entry.mode) | stat.S_IRWXU)
                stack.callback(give_back, path, entry)
        yield


def _clear(path: Path, old: Entry | None, aside: Path) -> None:
    """Remove a path, unless `old` is of the same kind (file or directory) and will replace it."""
    now = stat_entry(path)
    if now is None or (old and old.is_directory == now.is_directory):
        return
    if not now.is_directory:
        _set_aside(path, aside)
        path.unlink()
    elif not os.listdir(path):  # a new directory that holds others' files stays
        path.rmdir()


def _put(path: Path, old: Entry, content: bytes | Path, aside: Path) -> None:
    draft = path.with_name(DRAFT)
    with parent_of(path, create=True):  # which fails if a link is on the way
        draft.unlink(missing_ok=True)
        if isinstance(content, Path):
            _link_or_copy(content, draft)
        elif stat.S_ISLNK(old.mode):
            os.symlink(content, draft)
            _own(draft, old)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
                file.flush()
                _own(draft, old)
                os.fchmod(file.fileno(), stat.S_IMODE(old.mode))
                os.fsync(file.fileno())
        if os.path.lexists(path):
            _set_aside(path, aside)
        os.replace(draft, path)


def _arrive(stopover: Path, target: Path) -> None:
    if stat_entry(stopover):
        with parent_of(target, create=True):
            if os.path.lexists(target):  # a rename would replace it
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
            os.rename(stopover, target)


def _own(path: Path, old: Entry) -> None:
    with suppress(OSError):  # only root may give a file away
        os.chown(path, old.uid, old.gid, follow_symlinks=False)


def _set_aside(path: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)  # from an attempt that was killed
    if path.is_symlink() or path.is_file():  # a pipe or a socket holds nothing
        _link_or_copy(path, copy)


def _link_or_copy(path: Path, copy: Path) -> None:
    if path.lstat().st_nlink == 1:  # or a write under its other name would change the copy
        with suppress(OSError):  # it is on another file system
            os.link(path, copy, follow_symlinks=False)
            return
    shutil.copy2(path, copy, follow_symlinks=False)
