"""Find the workspace's files that are hard-linked elsewhere, where a write would also show.

A new link inside the workspace changes its directory, which the walk notices. A new link elsewhere
changes only the file, so finding it takes a sweep: a `stat` of every file. That is done
once a turn, and after an unconfined call. `find` does most of it, while dsh walks.
"""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.protected.walk import Listing, WalkResult
from dsh.builtin.shared.paths import few_enough, find_program, is_before

_MANY_FILES = 5000
_FRESH_NANOSECONDS = 500_000_000


class HardLinks:
    def __init__(self) -> None:
        self._shared: set[str] = set()
        self._paths: list[Path] = []
        self.needs_sweep = True
        self._judged: tuple[WalkResult, bool] | None = None
        self._checked_walk: WalkResult | None = None
        self._checked_skips: tuple[str, ...] = ()
        self._search: _Search | None = None

    def start_search(self, workspace: Path) -> None:
        """If a sweep is due, start `find` for it. Call this again just before the walk, since a
        search that is no longer fresh, as after a question to the user, must be replaced."""
        if self._search and time.time_ns() - self._search.began > _FRESH_NANOSECONDS:
            self.stop_search()
        if self.needs_sweep and not self._search and (find := find_program("find", workspace)):
            with suppress(OSError):
                self._search = _Search(find, workspace)

    def stop_search(self) -> None:
        if self._search:
            self._search.stop()
        self._search = None

    def paths(self, found: WalkResult, protected: Collection[Path]) -> list[Path]:
        """Return the paths to make read-only. A link in a `protected` path counts as elsewhere."""
        skipped = tuple(f"{each}/" for each in protected)
        if self.needs_sweep or found is not self._checked_walk or skipped != self._checked_skips:
            self._check(found, skipped)
            self._checked_walk, self._checked_skips = found, skipped
        return list(filter(os.path.lexists, self._paths))

    def _check(self, found: WalkResult, skipped: tuple[str, ...]) -> None:
        # Sweep if a file seems newly shared: its other name may be here, with a stale link count.
        if self.needs_sweep or not (shared := {*_shared(found, skipped)}) <= self._shared:
            suspects = self._search.directories(found, skipped) if self._search else None
            self.stop_search()
            for listing in found.listings:
                listing.links = None if suspects is None or listing.path in suspects else ()
            shared, self.needs_sweep = {*_shared(found, skipped)}, False
        if shared != self._shared:
            self._shared, self._paths = shared, sorted(map(Path, few_enough(sorted(shared))))

    def only_packages(self, found: WalkResult) -> bool:
        """Whether no file has a name elsewhere, apart from installed packages."""
        if self._judged is None or self._judged[0] is not found:
            self._judged = found, found.linked_packages.issuperset(_shared(found, ()))
        return self._judged[1]

    def forget(self) -> None:
        """Sweep at the next call of `paths`."""
        self.needs_sweep = True
        self.stop_search()


class _Search:
    """A run of `find` that lists a workspace's hard-linked files."""

    def __init__(self, find: str, workspace: Path) -> None:
        self.began = time.time_ns()
        outside_git = ("-name", ".git", "-type", "d", "-prune", "-o")
        self._process = subprocess.Popen(
            [find, workspace, *outside_git, "-type", "f", "-links", "+1", "-print0"],
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def directories(self, found: WalkResult, skipped: tuple[str, ...]) -> set[str] | None:
        """Return the directories that hold such files, or None if dsh must check them all."""
        # dsh skips linked packages and protected paths, so it is faster where those are large.
        protected = (x for x in found.listings if f"{x.path}/".startswith(skipped))
        if found.linked_packages or sum(len(x.files) for x in protected) > _MANY_FILES:
            return None
        # `find` may have passed a directory before a link or a subdirectory was moved into it.
        if not all(x.stamp and is_before(x.stamp[1], self.began) for x in found.listings):
            return None
        files = os.fsdecode(self._process.communicate()[0]).split("\0")
        return None if self._process.returncode else {x.rpartition("/")[0] for x in files}

    def stop(self) -> None:
        with self._process:
            self._process.kill()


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
