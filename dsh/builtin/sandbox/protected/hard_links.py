"""Find the workspace's files that are hard-linked elsewhere, where a write would also show.

A new link inside the workspace changes its directory, which the walk notices. A new link elsewhere
changes only the file, so finding it takes a sweep: a `stat` of every file.
"""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dsh.builtin.sandbox.protected.walk import Listing, WalkResult
from dsh.builtin.shared.paths import few_enough

# While a process runs, up to FEW_FILES files are swept at every check. With more files, sweeps
# pause for PAUSE_FACTOR times as long as the last sweep took.
FEW_FILES, PAUSE_FACTOR = 200, 100


class HardLinks:
    def __init__(self) -> None:
        self._shared: set[str] = set()
        self._paths: list[Path] = []
        self._sweep_at = 0.0
        self._unconfined_jobs = 0

    def paths(self, found: WalkResult, protected: Collection[Path]) -> list[Path]:
        """Return the paths to make read-only. A link in a `protected` path counts as elsewhere."""
        skipped = tuple(f"{each}/" for each in protected)
        is_due = self._unconfined_jobs or time.monotonic() >= self._sweep_at
        # Sweep if a file seems newly shared: its other name may be here, with a stale link count.
        if is_due or not (shared := {*_shared(found, skipped)}) <= self._shared:
            shared = self._sweep(found, skipped)
        if shared != self._shared:
            self._shared, self._paths = shared, sorted(map(Path, few_enough(sorted(shared))))
        return list(filter(os.path.lexists, self._paths))

    @contextmanager
    def unconfined_job(self) -> Iterator[None]:
        self._unconfined_jobs += 1
        try:
            yield
        finally:
            self._unconfined_jobs -= 1
            self.forget()

    def forget(self) -> None:
        self._sweep_at = 0

    def _sweep(self, found: WalkResult, skipped: tuple[str, ...]) -> set[str]:
        start = time.process_time()
        for listing in found.listings:
            listing.links = None
        shared = {*_shared(found, skipped)}
        is_small = sum(len(each.files) for each in found.listings) <= FEW_FILES
        self._sweep_at = (
            0 if is_small else time.monotonic() + PAUSE_FACTOR * (time.process_time() - start)
        )
        return shared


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
