"""Seal directories, so that a process sees only the entries that exist when it starts.

A mount can cover only an existing file, and is lost when another file takes that name. In a sealed
directory, the process never sees a new file or a replacement.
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
    """Return the grant with the directory of each place sealed. A place need not exist yet.

    `live` and writable directories are never sealed, since the process must see their changes.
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
