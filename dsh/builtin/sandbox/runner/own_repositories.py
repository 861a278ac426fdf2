"""Tell the repositories that a lasting process made from those that came while it ran.

Its own are its to write, or a `git clone` in the background would be stopped for what it does.
"""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.broker import AT_FDCWD, Notice, Service
from dsh.builtin.sandbox.syscalls.linux import birth_of

# The first directory of a repository, and one that a bare repository has too.
_MARKS = (".git", "refs")
# A file's time comes from a coarser clock than dsh's, and the process may have to wait its turn.
_EARLY, _LATE = 0.02, 0.5


class OwnRepositories:
    def __init__(self) -> None:
        self._made: deque[tuple[tuple[int, str], float]] = deque(maxlen=1000)

    def observe(self, grant: Grant, backend: Backend) -> Grant:
        """The grant, with which dsh hears of the directories that the process makes."""
        if not (grant.workspace and backend.writes_git):
            return grant
        rules = [seccomp.Rule(call, seccomp.NOTIFY) for call in ("mkdir", "mkdirat")]
        return grant._replace(observers=[Service(rules, self._note)])

    def include(self, git_directory: Path) -> bool:
        return bool(self._made) and any(map(self._is_own, (git_directory, git_directory / "refs")))

    def _is_own(self, path: Path) -> bool:
        """Whether it was born just as the process asked for one in its place."""
        with suppress(OSError):
            place, born = _place(str(path)), birth_of(path) or 0
            return any(x == place and -_EARLY < born - at < _LATE for x, at in self._made.copy())
        return False

    def _note(self, notice: Notice) -> None:
        at, name, *_ = [*[AT_FDCWD] * (notice.call == "mkdir"), *notice.arguments]
        with suppress(OSError):
            path = notice.path(at, notice.text(name).rstrip("/"))
            if os.path.basename(path) in _MARKS and not os.path.lexists(path):
                self._made.append((_place(path), time.time()))


def _place(path: str) -> tuple[int, str]:
    """By its directory's inode, which a rename of that keeps."""
    directory, name = os.path.split(path)
    return os.stat(directory).st_ino, name
