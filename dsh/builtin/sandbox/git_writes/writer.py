"""Make git's writes on a command's behalf, so that each git command completes or is rolled back.

The command's own view of the git directory stays read-only: no mount or Landlock rule can allow
`index.lock` and deny a new `commondir` beside it. dsh also makes git's writes in the working tree,
to journal them, and rolls the whole command back at the first write that it must refuse.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from dsh.builtin.sandbox.git_writes import data as git_data
from dsh.builtin.sandbox.git_writes.commands import Command, Commands, is_maintenance
from dsh.builtin.sandbox.git_writes.data import JUDGED
from dsh.builtin.sandbox.git_writes.journal import Journal, PinnedPath, hold
from dsh.builtin.sandbox.git_writes.judge import Refused, judged_copy
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.broker import AT_FDCWD, Handler, Notification
from dsh.builtin.shared.paths import within

# What each call does, and its arguments: d a directory, p a path, m a mode, f flags, t a link's
# target. Git does without hard links.
_CALLS = {
    "open": ("open", "pfm"), "openat": ("open", "dpfm"),
    "mkdir": ("mkdir", "pm"), "mkdirat": ("mkdir", "dpm"), "rmdir": ("rmdir", "p"),
    "unlink": ("unlink", "p"), "unlinkat": ("unlink", "dpf"),
    "chmod": ("chmod", "pm"), "fchmodat": ("chmod", "dpm"),
    "symlink": ("symlink", "tp"), "symlinkat": ("symlink", "tdp"),
    "rename": ("rename", "pp"), "renameat": ("rename", "dpdp"), "renameat2": ("rename", "dpdpf"),
}  # fmt: skip
_RULES = [
    seccomp.Rule(call, seccomp.NOTIFY, kinds.index("f"), access, os.O_ACCMODE)
    if action == "open"
    else seccomp.Rule(call, seccomp.NOTIFY)
    for call, (action, kinds) in _CALLS.items()
    for access in (os.O_WRONLY, os.O_RDWR)
]
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_APPEND
_REMOVE_DIRECTORY = 0x200
# Objects are not journalled: an object that no ref leads to is harmless.
_OBJECTS = ("objects/", "lfs/")


class Write(NamedTuple):
    notice: Notification
    action: str
    places: list[PinnedPath]
    """One path, or two for a rename."""
    flags: int
    mode: int
    link: str


@contextmanager
def handler(grant: Grant, workspace: Path) -> Iterator[Handler]:
    writer = _Writer(grant, workspace)
    try:
        yield Handler(_RULES, writer.answer)
    finally:
        writer.close()


class _Writer:
    def __init__(self, grant: Grant, workspace: Path) -> None:
        self._grant, self._workspace = grant, workspace
        self._innermost_first = sorted(grant.git, reverse=True)
        self._protected = set(map(_folded, grant.protected))
        self._leading = {parent for path in self._protected for parent in path.parents}
        self._commands = Commands(self._innermost_first[-1])
        self._locks: dict[Path, Command | None] = {}
        self._new_repositories: set[Path] = set()

    def close(self) -> None:
        self._commands.forget(everything=True)
        for lock in self._locks:  # left by a killed git, and would block the user's git
            lock.unlink(missing_ok=True)

    def answer(self, notice: Notification) -> int | None:
        self._commands.forget()
        with ExitStack() as stack:
            if (write := _read(notice, stack)) is None:
                return None
            command = self._commands.of(notice.pid)
            try:
                if any(map(self._in_git_directory, write.places)):
                    return self._write_data(write, command)
                return self._write_tree(write, command.journal) if command else None
            except Refused as refusal:
                if command and _matters(write) and not is_maintenance(notice.pid):
                    for lock in [x for x, holder in self._locks.items() if holder is command]:
                        del self._locks[lock]
                        lock.unlink(missing_ok=True)
                    self._commands.stop(command, notice.pid, str(refusal))
                return None

    def _in_git_directory(self, place: PinnedPath) -> str:
        """Return the path relative to its git directory, or "" if it is in none."""
        holders = (each for each in self._innermost_first if each in place.path.parents)
        return next((str(place.path.relative_to(each)) for each in holders), "")

    def _write_data(self, write: Write, command: Command | None) -> int:
        place, target = write.places[0], write.places[-1]
        name, target_name = self._in_git_directory(place), self._in_git_directory(target)
        if write.action in ("unlink", "rmdir"):
            os.lstat(place.held)  # raise ENOENT, where a read-only mount would say EROFS
            is_allowed = git_data.is_removable(name)
        elif write.action == "mkdir":
            is_allowed = git_data.is_data_directory(name)
        else:
            is_allowed = all(map(git_data.is_data, (name, target_name))) and name not in JUDGED
        is_odd = write.action == "rename" and (write.flags or not _is_file(place))
        if not is_allowed or is_odd or write.action == "symlink":
            raise Refused(f"write {target.path}")

        journal = command.journal if command and not target_name.startswith(_OBJECTS) else None
        is_lock = name.endswith(".lock")  # not journalled: another git may hold it by the rollback
        if write.action == "rename":
            if journal and not is_lock:
                journal.before_writing(place)
            self._rename_data(write, target_name, journal)
            result = 0
        else:
            mode = write.mode & (0o666 if write.action == "open" else 0o2777)
            mode |= stat.S_IRWXU if write.action == "mkdir" else 0
            result = _perform(write._replace(mode=mode), None if is_lock else journal)
        if write.action == "open" and write.flags & os.O_EXCL and is_lock:
            self._locks[place.path] = command
        elif write.action not in ("open", "chmod"):
            self._locks.pop(place.path, None)
        return result

    def _rename_data(self, write: Write, name: str, journal: Journal | None) -> None:
        source, target = write.places
        with ExitStack() as stack:
            new = source.held
            if name in JUDGED:
                tree = _working_tree(write.notice)
                new = stack.enter_context(
                    judged_copy(source.held, target.path, name, self._workspace, tree, self._grant)
                )
            if journal and _is_file(target):
                journal.before_replacing(target)
            is_new = not os.path.lexists(target.held)
            os.rename(new, target.held)
            if journal and is_new:
                journal.made(target)
            if new != source.held:
                os.unlink(source.held)

    def _write_tree(self, write: Write, journal: Journal) -> int | None:
        """Make a write in the working tree, as bubblewrap would allow. Landlock alone would deny it
        beside a protected path."""
        if False in [self._is_in_tree(each.path, write.notice) for each in write.places]:
            return None
        place = write.places[0]
        if write.action == "open" and os.path.lexists(place.held):
            if not _is_file(place) or os.lstat(place.held).st_nlink > 1:
                return None
        elif write.action == "rename" and write.flags:
            return None
        result = _perform(write._replace(mode=write.mode & 0o777), journal)
        if write.action == "mkdir" and place.path.name == ".git":
            self._new_repositories.add(place.path)
        return result

    def _is_in_tree(self, path: Path, notice: Notification) -> bool:
        """Whether dsh makes this write for git. Raise `Refused` if the path is forbidden."""
        grant, folded = self._grant, _folded(path)
        if any(within(path, each) for each in grant.writable()):
            return False
        if not (grant.workspace and grant.workspace in path.parents):
            if within(path, _working_tree(notice)):  # which may start above the workspace
                raise Refused(f"write {path}")
            return False
        if folded in self._leading or not self._protected.isdisjoint([folded, *folded.parents]):
            raise Refused(f"write {path}")
        # A repository that appeared after the command started is missing from the protected paths.
        repositories = (x for x in (path, *path.parents) if x.name.casefold() == ".git")
        return all(x in self._new_repositories or not os.path.lexists(x) for x in repositories)


def _working_tree(notice: Notification) -> Path:
    """Return the caller's current directory: git always changes to the top of its working tree."""
    return Path(os.readlink(notice.path(AT_FDCWD, "")))


def _read(notice: Notification, stack: ExitStack) -> Write | None:
    """Decode a system call. Return None for an invalid path, which the kernel will report."""
    action, kinds = _CALLS[notice.call]
    given = list(zip(kinds, notice.arguments, strict=False))
    flags, mode, link = (dict(given).get(kind, 0) for kind in "fmt")
    places, at = [], AT_FDCWD
    try:
        for kind, value in given:
            if kind == "d":
                at = value
            elif kind == "p":
                path = notice.outer_path(at, notice.text(value)).rstrip("/")
                if os.path.basename(path) in ("", ".", ".."):
                    return None
                places.append(stack.enter_context(hold(path)))
        action = "rmdir" if action == "unlink" and flags & _REMOVE_DIRECTORY else action
        return Write(notice, action, places, flags, mode, notice.text(link))
    except OSError:
        return None


def _perform(write: Write, journal: Journal | None) -> int:
    place, target, result = write.places[0], write.places[-1], 0
    is_new = not os.path.lexists(target.held)
    if write.action == "open":
        if journal and not is_new and not write.flags & os.O_EXCL:
            journal.before_writing(place)
        result = _open(write)
    elif write.action == "mkdir":
        os.mkdir(place.held, write.mode)
    elif write.action == "symlink":
        os.symlink(write.link, place.held)
    elif write.action == "chmod":
        descriptor = os.open(place.held, os.O_PATH | os.O_NOFOLLOW)
        try:
            os.chmod(f"/proc/self/fd/{descriptor}", write.mode)
        finally:
            os.close(descriptor)
    elif write.action == "rename":
        if journal and _is_file(target):
            journal.before_replacing(target)
        os.rename(place.held, target.held)
        if journal:
            journal.renamed(place, target)
        return 0
    elif journal:
        (journal.rmdir if write.action == "rmdir" else journal.unlink)(place)
    else:
        (os.rmdir if write.action == "rmdir" else os.unlink)(place.held)
    if journal and is_new:
        journal.made(place)
    return result


def _open(write: Write) -> int:
    flags = write.flags & _OPEN_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(write.places[0].held, flags, write.mode)
    try:
        if os.fstat(descriptor).st_nlink > 1:  # a local clone shares its objects
            raise OSError(errno.EPERM, "it has a name elsewhere")
        if write.flags & os.O_TRUNC:
            os.ftruncate(descriptor, 0)
        return write.notice.give(descriptor, write.flags & os.O_CLOEXEC)
    finally:
        os.close(descriptor)


def _matters(write: Write) -> bool:
    """Whether refusing this write leaves git half done.

    Git can do without many writes: tidying up, making a directory that exists, or refreshing an
    index that it only reads.
    """
    place = write.places[0]
    if write.action == "mkdir":
        return not os.path.lexists(place.held)
    if write.action == "unlink":
        return _is_file(place) or os.path.islink(place.held)
    is_refresh = write.action == "open" and place.path.name == "index.lock"
    return write.action not in ("rmdir", "chmod") and not is_refresh


def _is_file(place: PinnedPath) -> bool:
    return os.path.isfile(place.held) and not os.path.islink(place.held)


def _folded(path: Path) -> Path:
    """Fold a path's case, since some file systems ignore case."""
    return Path(str(path).casefold())
