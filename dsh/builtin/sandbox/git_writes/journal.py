"""Record what one git command changes, to roll it back if dsh must refuse a later write."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple


class PinnedPath(NamedTuple):
    path: Path
    """The path, resolved except for its last component."""
    held: str
    """The same path through its directory's open descriptor, so that no link can be swapped in."""


@contextmanager
def hold(path: str | Path) -> Iterator[PinnedPath]:
    parent, name = os.path.split(path)
    descriptor = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        held = f"/proc/self/fd/{descriptor}"
        yield PinnedPath(Path(os.readlink(held), name), f"{held}/{name}")
    finally:
        os.close(descriptor)


class Journal:
    """Keeps old versions in `store`, which no command can write. Most get there by a rename."""

    def __init__(self, git_directory: Path) -> None:
        self.store = git_directory / f"dsh-before-{os.urandom(6).hex()}"
        self._steps: list[tuple[Path, Callable[[str], None]]] = []
        # Only a file's first version is kept: a rebase writes the index for every commit.
        self._known: set[Path] = set()

    def made(self, place: PinnedPath) -> None:
        self._note(place, _remove)

    def before_writing(self, place: PinnedPath) -> None:
        self._keep(place, _copy)

    def before_replacing(self, place: PinnedPath) -> None:
        self._keep(place, _link)

    def unlink(self, place: PinnedPath) -> None:
        if stat.S_ISDIR(os.lstat(place.held).st_mode) or not self._keep(place, _move):
            os.unlink(place.held)

    def rmdir(self, place: PinnedPath) -> None:
        mode = stat.S_IMODE(os.lstat(place.held).st_mode)
        os.rmdir(place.held)
        self._steps.append((place.path, partial(_make_directory, mode=mode)))

    def renamed(self, source: PinnedPath, target: PinnedPath) -> None:
        def back(held: str) -> None:
            with _again(target.path) as moved:
                os.rename(moved, held)

        self._steps.append((source.path, back))
        self._known.clear()  # these paths may now lead to other files

    def undo(self) -> bool:
        """Roll back, and return whether everything was restored. If not, the store is kept."""
        is_whole = True
        for path, step in reversed(self._steps):
            try:
                with _again(path) as held:
                    step(held)
            except OSError:
                is_whole = is_whole and step is _remove and not os.path.isfile(path)
        if is_whole:
            self.forget()
        return is_whole

    def forget(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)

    def _keep(self, place: PinnedPath, save: Callable[[str, str], None]) -> bool:
        if place.path in self._known:
            return False
        self.store.mkdir(mode=0o700, exist_ok=True)
        save(place.held, kept := f"{self.store}/{len(self._steps)}-{place.path.name[-50:]}")
        self._note(place, partial(_move, kept))
        return True

    def _note(self, place: PinnedPath, step: Callable[[str], None]) -> None:
        self._steps.append((place.path, step))
        self._known.add(place.path)


@contextmanager
def _again(path: Path) -> Iterator[str]:
    with hold(path) as place:
        if place.path != path:
            raise OSError(errno.ELOOP, "a link has taken the place of its directory")
        yield place.held


def _make_directory(held: str, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(held, mode)


def _remove(held: str) -> None:
    (os.rmdir if stat.S_ISDIR(os.lstat(held).st_mode) else os.unlink)(held)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        _copy(source, target)


def _move(source: str, target: str) -> None:
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # a worktree may lie on another file system
            raise
        with suppress(FileNotFoundError):
            os.unlink(target)
        _copy(source, target)
        os.unlink(source)


def _copy(source: str, target: str) -> None:
    """Copy a file. Unlike shutil, follow no link that a command puts at either end meanwhile."""
    if os.path.islink(source):
        return os.symlink(os.readlink(source), target)
    reading = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(reading, "rb") as original, open(target, "xb") as copy:
        info = os.fstat(reading)
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.chmod(copy.fileno(), info.st_mode & 0o777)
        os.utime(copy.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))
