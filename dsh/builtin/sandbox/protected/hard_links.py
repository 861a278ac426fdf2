"""The files of a workspace that have a name elsewhere, where a write in place would show too.

A new name in the workspace changes its directory, which the survey sees. A new name elsewhere
changes only the file, so to see that takes a sweep: a look at every file.
"""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dsh.builtin.sandbox.protected.walk import Found, Listing
from dsh.builtin.shared.paths import few_enough

# While a process runs, so many files are swept at every look. More are swept once so many times as
# long as the last sweep took has passed.
FEW_FILES, REST = 200, 100


class HardLinks:
    def __init__(self) -> None:
        self._shared: set[str] = set()
        self._paths: list[Path] = []
        self._sweep_at = 0.0
        self._unconfined_jobs = 0

    def paths(self, found: Found, protected: Collection[Path]) -> list[Path]:
        """What to keep commands from. A name in a `protected` path counts as one elsewhere."""
        skipped = tuple(f"{each}/" for each in protected)
        is_due = self._unconfined_jobs or time.monotonic() >= self._sweep_at
        # A file that seems newly shared may have its other name where the count is out of date.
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

    def _sweep(self, found: Found, skipped: tuple[str, ...]) -> set[str]:
        start = time.process_time()
        for listing in found.listings:
            listing.links = None
        shared = {*_shared(found, skipped)}
        is_small = sum(len(each.files) for each in found.listings) <= FEW_FILES
        self._sweep_at = 0 if is_small else time.monotonic() + REST * (time.process_time() - start)
        return shared


def _shared(found: Found, skipped: tuple[str, ...]) -> Iterator[str]:
    """Each such file or, for installed packages, the directory that holds them."""
    yield from found.linked_packages
    names: dict[tuple[int, int], list[tuple[str, int]]] = defaultdict(list)
    for listing in found.listings:
        if listing.packages in found.linked_packages:
            continue
        if listing.links is None and not f"{listing.path}/".startswith(skipped):
            listing.links = list(_linked(listing))
        if listing.is_closed:
            yield listing.path
        for path, facts in listing.links or ():
            if not f"{path}/".startswith(skipped):
                names[facts.st_dev, facts.st_ino].append((path, facts.st_nlink))
    for here in names.values():
        # Or else all its names are here, as in a build directory.
        if len(here) < max(count for _, count in here):
            yield from (path for path, _ in here)


def _linked(listing: Listing) -> Iterator[tuple[str, os.stat_result]]:
    for name in listing.files:
        try:
            facts = os.lstat(path := f"{listing.path}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # its path is too long, or its directory was closed just now
            listing.is_closed = True
            return
        if facts.st_nlink > 1:
            yield path, facts
