"""Directories in which a process gets only the entries that are there as it starts.

A mount can cover only a file that exists, and falls off when another takes its name. In a sealed
directory, neither a new file nor a replacement ever comes within the process's reach.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.shared.paths import within

# Each entry is a mount, and bubblewrap's time grows with the square of their number.
MAX_ENTRIES = 600
_OF_THE_KERNEL = [Path("/dev"), Path("/proc")]


def sealed(grant: Grant, places: Iterable[Path], live: Sequence[Path]) -> Grant:
    """The grant with a seal on the directory of each place, which need not exist yet.

    None is put in a `live` directory or a writable one, whose changes the process must see.
    """
    live = [*live, *grant.writable(), *filter(None, [grant.workspace]), *_OF_THE_KERNEL]
    holders = {_nearest(each) for each in {place.parent for place in places}} - {Path("/")}
    room, chosen = MAX_ENTRIES, []
    for directory in sorted(filter(grant.readable(), holders), key=lambda x: (len(x.parts), x)):
        if not any(within(directory, each) for each in live):
            with suppress(OSError):
                if (count := len(os.listdir(directory))) <= room:
                    room -= count
                    chosen.append(directory)
    return grant._replace(sealed=chosen)


def _nearest(directory: Path) -> Path:
    return next(filter(os.path.isdir, (directory, *directory.parents)))
