"""Tell the repositories that a long-running process made from others that appeared meanwhile.

It may write its own repositories, or a `git clone` in the background would be stopped.
"""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.syscalls import seccomp
from dsh.builtin.sandbox.syscalls.broker import AT_FDCWD, Handler, Notification
from dsh.builtin.sandbox.syscalls.linux import birth_of

# The directories whose creation marks a new repository: an ordinary one, and a bare one.
_MARKS = (".git", "refs")
# Tolerances in seconds: file times use a coarser clock, and the process may be scheduled late.
_EARLY, _LATE = 0.02, 0.5


class OwnRepositories:
    def __init__(self) -> None:
        self._made: deque[tuple[tuple[int, str], float]] = deque(maxlen=1000)

    def observe(self, grant: Grant, backend: Backend) -> Grant:
        """Return the grant with a handler that watches the directories that the process makes."""
        if not (grant.workspace and backend.writes_git):
            return grant
        rules = [seccomp.Rule(call, seccomp.NOTIFY) for call in ("mkdir", "mkdirat")]
        return grant._replace(observers=[Handler(rules, self._note)])

    def include(self, git_directory: Path) -> bool:
        return bool(self._made) and any(map(self._is_own, (git_directory, git_directory / "refs")))

    def _is_own(self, path: Path) -> bool:
        """Whether a directory was created just as the process called mkdir for that path."""
        with suppress(OSError):
            place, born = _place(str(path)), birth_of(path) or 0
            return any(x == place and -_EARLY < born - at < _LATE for x, at in self._made.copy())
        return False

    def _note(self, notice: Notification) -> None:
        at, name, *_ = [*[AT_FDCWD] * (notice.call == "mkdir"), *notice.arguments]
        with suppress(OSError):
            path = notice.path(at, notice.text(name).rstrip("/"))
            if os.path.basename(path) in _MARKS and not os.path.lexists(path):
                self._made.append((_place(path), time.time()))


def _place(path: str) -> tuple[int, str]:
    """Identify a path by its name and its parent's inode, which survives a rename."""
    directory, name = os.path.split(path)
    return os.stat(directory).st_ino, name
