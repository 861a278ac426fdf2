"""Find the workspace's files that are hard-linked elsewhere, where a write would also show.

A new link inside the workspace changes its directory, which the walk notices. A new link elsewhere
changes only the file, so finding it takes a sweep: a `stat` of every file. That is done
once a turn, and after an unconfined call.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from dsh.builtin.sandbox.protected.walk import Listing, WalkResult
from dsh.builtin.shared.paths import few_enough


class HardLinks:
    def __init__(self) -> None:
        self._shared: set[str] = set()
        self._paths: list[Path] = []
        self._needs_sweep = True
        self._judged: tuple[WalkResult, bool] | None = None

    def paths(self, found: WalkResult, protected: Collection[Path]) -> list[Path]:
        """Return the paths to make read-only. A link in a `protected` path counts as elsewhere."""
        skipped = tuple(f"{each}/" for each in protected)
        # Sweep if a file seems newly shared: its other name may be here, with a stale link count.
        if self._needs_sweep or not (shared := {*_shared(found, skipped)}) <= self._shared:
            for listing in found.listings:
                listing.links = None
            shared, self._needs_sweep = {*_shared(found, skipped)}, False
        if shared != self._shared:
            self._shared, self._paths = shared, sorted(map(Path, few_enough(sorted(shared))))
        return list(filter(os.path.lexists, self._paths))

    def only_packages(self, found: WalkResult) -> bool:
        """Whether no file has a name elsewhere, apart from installed packages."""
        if self._judged is None or self._judged[0] is not found:
            self._judged = found, found.linked_packages.issuperset(_shared(found, ()))
        return self._judged[1]

    def forget(self) -> None:
        """Sweep at the next call of `paths`."""
        self._needs_sweep = True


def _shared(found: WalkResult, skipped: tuple[str, ...]) -> Iterator[str]:
    """Yield each file with a link elsewhere or, for installed packages, their directory."""
    yield from found.linked_packages
    names: dict[tuple[int, int], list[tuple[str, int]]] = defaultdict(list)
    for listing in found.listings:
        if listing.packages in found.linked_packages:
            continue
        if listing.links is None and not f"{listing.path}/".startswith(skipped):
            listing.links = list(_linked(listing))
        if listing.is_closed:
            yield listing.path
        for path, info in listing.links or ():
            if not f"{path}/".startswith(skipped):
                names[info.st_dev, info.st_ino].append((path, info.st_nlink))
    for here in names.values():
        # A file whose names are all here, as in a build directory, is not shared.
        if len(here) < max(count for _, count in here):
            yield from (path for path, _ in here)


def _linked(listing: Listing) -> Iterator[tuple[str, os.stat_result]]:
    for name in listing.files:
        try:
            info = os.lstat(path := f"{listing.path}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # its path is too long, or its directory was closed just now
            listing.is_closed = True
            return
        if info.st_nlink > 1:
            yield path, info
