"""Ask Linux's inotify whether anything has happened in a tree, which saves looking through it."""

import fcntl
import os
import re
import sys
import termios
import threading
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from dsh.builtin.sandbox.syscalls.linux import checked, libc
from dsh.builtin.shared.paths import within

# Every event but those of reading. A write through a memory map counts when its file is closed.
_CHANGES = 0xFCE
_ONLY_DIRECTORY, _NO_LINKS = 0x1000000, 0x2000000
# Other file systems can change without this kernel, as a share from a host or a server does.
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay"}
# The user's editor and dev server draw on the same allowance of watches.
_SHARE_OF_ALLOWANCE = 0.25


class Watch:
    """Any failure closes it, and a closed watch is never quiet."""

    def __init__(self, top: str) -> None:
        self._top, self._most = top, 0.0
        self._events: FileIO | None = None
        self._watched: set[int] = set()
        with suppress(OSError):
            if _reports_all_changes(Path(top)):
                allowance = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
                self._most = allowance * _SHARE_OF_ALLOWANCE
                self._events = FileIO(checked(libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)))

    def add(self, directories: Iterable[str]) -> bool:
        """Watch these directories. Return whether all of them were being watched already."""
        if self._events is None:
            return False
        count, descriptor = len(self._watched), self._events.fileno()
        flags = _CHANGES | _ONLY_DIRECTORY | _NO_LINKS
        try:
            for path in map(os.fsencode, directories):
                with suppress(FileNotFoundError, NotADirectoryError):  # its parent reports that
                    self._watched.add(checked(libc.inotify_add_watch(descriptor, path, flags)))
                if len(self._watched) > self._most:
                    raise OSError("too many directories")
        except OSError:
            self.close()
            return False
        return len(self._watched) == count

    def is_quiet(self) -> bool:
        """Whether nothing has happened since `reset`."""
        # No event tells that a parent was renamed, and another directory now has the top's path.
        return os.path.isdir(self._top) and self.add([self._top]) and not self._waiting()

    def reset(self) -> None:
        if self._events:
            self._events.read(self._waiting())

    def close(self) -> None:
        if self._events:
            # Closing waits for the kernel, for some 10 ms.
            threading.Thread(target=self._events.close).start()
            self._events = None

    def _waiting(self) -> int:
        assert self._events
        return int.from_bytes(fcntl.ioctl(self._events, termios.FIONREAD, bytes(4)), sys.byteorder)


def _reports_all_changes(top: Path) -> bool:
    """Whether the tree is on local file systems, with no single file mounted in it. A write to such
    a file is reported to the directory that it came from."""
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        name = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        point = Path(os.fsdecode(name))
        is_near = within(top, point) or within(point, top)
        if is_near and not (os.fsdecode(kind) in _LOCAL and point.is_dir()):
            return False
    return True
