"""Carry out an undo's steps. Whatever goes is copied first, and each file changes in one rename."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dsh.builtin.checkpoints import entries
from dsh.builtin.checkpoints.entries import DRAFT, Entry
from dsh.builtin.checkpoints.plan import parents
from dsh.builtin.checkpoints.store import Change
from dsh.builtin.files.disk import parent_of


class Tree:
    """The workspace, by paths from its top. No link on the way to a path is followed."""

    def __init__(self, root: Path, limit: int) -> None:
        self.root, self._limit = root, limit

    def stat(self, path: str) -> Entry | None:
        with suppress(OSError), parent_of(self.root / path) as parent:
            return Entry.of(os.lstat((self.root / path).name, dir_fd=parent))
        return None

    def look(self, path: str) -> Entry | None:
        if (entry := self.stat(path)) is None or entry.is_directory:
            return entry and entry._replace(content="")
        data = entries.read(str(self.root / path), entry, self._limit)
        return entry._replace(content=None if data is None else entries.digest(data))

    def names_in(self, path: str) -> list[str]:
        entry = self.stat(path)
        return os.listdir(self.root / path) if entry and entry.is_directory else []


def restore(
    tree: Tree, steps: Mapping[str, Change], content: Callable[[str], bytes], aside: Path
) -> None:
    """Each step is safe to take again, so an undo that was killed can be repeated."""
    directories = {"", *steps}.union(*map(parents, steps))
    with _writable(tree, sorted(directories)):
        for path, (old, _) in sorted(steps.items(), reverse=True):
            _clear(tree, path, old, aside)
        for path, (old, _) in sorted(steps.items()):
            if old and old.is_directory:
                with parent_of(tree.root / path / "any", create=True):
                    _own(tree.root / path, old)
            elif old:
                _put(tree, path, old, content(str(old.content)), aside)
    for path, (old, _) in sorted(steps.items(), reverse=True):
        if old and old.is_directory:
            os.chmod(tree.root / path, stat.S_IMODE(old.mode))


@contextmanager
def _writable(tree: Tree, paths: list[str]) -> Iterator[None]:
    def give_back(path: str, entry: Entry) -> None:
        if (now := tree.stat(path)) and now.is_directory:
            os.chmod(tree.root / path, stat.S_IMODE(entry.mode))

    with ExitStack() as stack:
        for path in paths:
            entry = tree.stat(path)
            if entry and entry.is_directory and entry.mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(tree.root / path, stat.S_IMODE(entry.mode) | stat.S_IRWXU)
                stack.callback(give_back, path, entry)
        yield


def _clear(tree: Tree, path: str, old: Entry | None, aside: Path) -> None:
    """Take away what is there, unless what was there is of its kind and can replace it."""
    now, place = tree.stat(path), tree.root / path
    if now is None or (old and old.is_directory == now.is_directory):
        return
    if not now.is_directory:
        _copy_aside(place, aside / path)
        place.unlink()
    elif not os.listdir(place):
        place.rmdir()
    elif old:  # the undo was forced. A new directory that holds others' files just stays
        shutil.copytree(place, aside / path, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(place)


def _put(tree: Tree, path: str, old: Entry, data: bytes, aside: Path) -> None:
    place = tree.root / path
    draft = place.with_name(DRAFT)
    with parent_of(place, create=True):  # which fails if a link is on the way
        draft.unlink(missing_ok=True)
        if stat.S_ISLNK(old.mode):
            os.symlink(data, draft)
            _own(draft, old)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
                file.flush()
                _own(draft, old)
                os.fchmod(file.fileno(), stat.S_IMODE(old.mode))
                os.fsync(file.fileno())
        if os.path.lexists(place):
            _copy_aside(place, aside / path)
        os.replace(draft, place)


def _own(path: Path, old: Entry) -> None:
    with suppress(OSError):  # only root may give a file away
        os.chown(path, old.uid, old.gid, follow_symlinks=False)


def _copy_aside(path: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(path, copy, follow_symlinks=False)
    except OSError:  # on another file system
        if path.is_symlink() or path.is_file():  # a pipe or a socket holds nothing
            shutil.copy2(path, copy, follow_symlinks=False)
