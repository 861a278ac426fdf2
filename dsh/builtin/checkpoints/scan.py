"""Bring a store up to date with its workspace, and find what has changed since the last scan."""

import itertools
import os
import stat
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from dsh import DshError, show
from dsh.builtin.checkpoints import entries, stat_index
from dsh.builtin.checkpoints.config import Config
from dsh.builtin.checkpoints.coverage import Coverage, directory_bytes
from dsh.builtin.checkpoints.entries import CACHE, DRAFT, Change, Entry, parents, same
from dsh.builtin.checkpoints.repository import Repository
from dsh.builtin.checkpoints.retention import make_room
from dsh.builtin.checkpoints.store import Directory, Listing, Store

# Some file systems, and git, keep times in whole seconds, or in twos.
SETTLED_AFTER = 2 * 10**9
WORTH_WATCHING = 1000
# Below these sizes, committed files are copied too, and so survive even the loss of .git.
MANY_FILES, MANY_BYTES = 5000, 64 << 20
MAX_FILES = 500_000


class Scan:
    """One pass over the workspace. A scan `before_call` fails unless it can copy all it must.

    With `only`, it reads just the directories on the way to that file.
    """

    def __init__(
        self,
        store: Store,
        workspace: Path,
        config: Config,
        before_call: bool = False,
        only: str | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self._store, self._workspace, self._config = store, workspace, config
        self._top, self._before_call, self._stop = f"{workspace}/", before_call, stop
        self._limit = config.max_file_mib << 20
        self._settled = time.time_ns() - SETTLED_AFTER
        self._repository = Repository(workspace)
        self._coverage = Coverage(workspace, self._repository, config)
        self._own = {str(each) for each in store.place.parents[:2]}  # DSH_HOME may lie inside
        self._index = self._repository.index_stamp()
        self._index_changed = self._index != store.fact("index")
        self._limits_changed = vars(config) != store.fact("scanned with")
        # Files that were left to git must be read again if the repository has been replaced.
        self._repository_replaced = before_call and store.fact("lender") not in (
            None,
            self._repository.identity(),
        )
        self._way = None if only is None or self._repository_replaced else {"", *parents(only)}
        self._known: dict[str, Directory] = {}
        self._inside: dict[str, list[str]] = defaultdict(list)
        self._now: dict[str, Entry | None] = {}
        self._large: set[str] | None = None
        """The directories that are too large to copy, if this scan has had to weigh them."""
        self._before: dict[str, Listing] = {}
        self._found: dict[str, tuple[Entry, Listing]] = {}
        """The directories that may have changed, as they were and as they are."""

    def run(self) -> dict[str, Change]:
        if self._repository_replaced:
            self._store.set_fact("lender", None)
        touched = self._load_directories()
        present = self._walk(touched)
        if present is None or self._store.size() + self._unread()[1] > self._room():
            self._large = self._coverage.too_large(self._is_cache)
            present = self._walk(touched) or set()
        gone = self._known.keys() - present
        self._read_contents(frees_room=bool(gone))
        changes = self._save(gone)
        if self._way is None:
            self._watch_more(present)
            self._store.set_fact("index", self._index)
            self._store.set_fact("scanned with", vars(self._config))
        return changes

    def _load_directories(self) -> set[str] | None:
        """Load the known directories. Return those with a touched file, if git can tell."""
        is_usual = self._way is None and not self._repository_replaced and not self._limits_changed
        index = stat_index.current(self._store) if is_usual else None
        with ThreadPoolExecutor(1) as pool:  # git checks the files while we check the directories
            touched = index and pool.submit(
                stat_index.touched_directories, index, self._workspace, self._store
            )
            self._known = self._store.directories()
            for path in filter(None, self._known):
                self._inside[path.rpartition("/")[0]].append(path)
            self._now = {path: self._stat(path) for path in self._way or self._known}
        return touched.result() if touched else None

    def _stat(self, path: str) -> Entry | None:
        try:
            return Entry.of(os.lstat(self._top + path))
        except OSError:
            return None

    def _walk(self, touched: set[str] | None) -> set[str] | None:
        """Return the directories that exist, or None if much is new and must be weighed first."""
        self._found.clear()
        present, pending, count, size = set(), [""], 0, 0
        for path in pending:
            self._check_stop()
            known = self._known.get(path)
            if self._way is not None and path not in self._way:
                present.add(path)
                pending += self._inside[path]
                continue
            if (entry := self._now.get(path) or self._stat(path)) is None:
                continue
            present.add(path)
            quiet = known and known.watched and touched is not None and path not in touched
            if known and quiet and self._large is None and entry.is_untouched_since(known.entry):
                pending += self._inside[path]
                continue
            was_large = known is not None and known.entry.content is None
            is_large = was_large if self._large is None else path in self._large
            if self._is_cache(path):
                self._leave_out(path, entry, CACHE)
            elif was_large and self._large is None and self._may_differ(path, entry):
                return None
            elif is_large or (names := self._names_in(path)) is None:
                self._leave_out(path, entry, None)
            else:
                new = names - self._listing_before(path).keys()
                count += len(new)
                if self._large is None and count > MANY_FILES:
                    return None
                pending += self._list(path, entry, names)
                files = self._found[path][1]
                size += sum(files[name].size for name in new if name in files)
                if self._large is None and size > min(MANY_BYTES, directory_bytes(self._config)):
                    return None
            if self._before_call and count > MAX_FILES:
                message = f"the workspace has more than {MAX_FILES:,} files"
                raise DshError(message, "start dsh in the directory that it is to work on")
        return present

    def _may_differ(self, path: str, entry: Entry | None) -> bool:
        """Whether a known directory's coverage may need to be decided again."""
        return self._limits_changed or entry is None or entry[:7] != self._known[path].entry[:7]

    def _is_cache(self, path: str) -> bool:
        """Whether to leave a directory out as a cache.

        A directory with covered files stays covered, even if a turn makes it look like a cache.
        """
        if self._top + path in self._own:
            return True
        if not path:
            return False
        if known := self._known.get(path):
            was_cache = known.entry.content == CACHE
            if not self._may_differ(path, self._now.get(path)):
                return was_cache and not self._is_newly_tracked(path)
            if was_cache:
                looks = self._coverage.looks_like_cache(path)
                return looks and not self._is_newly_tracked(path)
            if self._inside[path] or self._listing_before(path):
                return False
        if not self._coverage.looks_like_cache(path) or self._was_renamed(path):
            return False
        return not self._coverage.holds_tracked(path)

    def _was_renamed(self, path: str) -> bool:
        """Whether this is a covered directory under a new name."""
        now = self._stat(path)
        return now is not None and self._covered.get((now.inode, now.mtime), path) != path

    @cached_property
    def _covered(self) -> dict[tuple[int, int], str]:
        known = self._known.items()
        return {(x.inode, x.mtime): path for path, (x, _) in known if x.is_covered}

    def _is_newly_tracked(self, path: str) -> bool:
        return self._index_changed and self._coverage.holds_tracked(path)

    def _listing_before(self, path: str) -> Listing:
        if path not in self._before:
            is_listed = path in self._known and self._known[path].entry.is_covered
            self._before[path] = self._store.listing(path) if is_listed else {}
        return self._before[path]

    def _names_in(self, path: str) -> set[str] | None:
        try:
            return set(os.listdir(self._top + path)) - {".git", DRAFT}
        except OSError:
            return None

    def _leave_out(self, path: str, entry: Entry, content: str | None) -> None:
        self._found[path] = entry._replace(content=content), {}

    def _list(self, path: str, entry: Entry, names: set[str]) -> list[str]:
        """Note a directory's files, and return the directories in it."""
        before, files, directories = self._listing_before(path), {}, []
        for name in names:
            if (file := self._stat(f"{path}/{name}")) is None:
                continue
            if file.is_directory:
                directories.append(os.path.join(path, name))
            elif stat.S_ISREG(file.mode) or stat.S_ISLNK(file.mode):
                is_known = not self._repository_replaced and file.is_untouched_since(
                    before.get(name)
                )
                has_copy = is_known and (before[name].is_covered or file.size > self._limit)
                files[name] = before[name] if has_copy else file
        self._found[path] = entry._replace(content="", settled=entry.ctime < self._settled), files
        return directories

    def _room(self) -> int:
        return self._config.max_store_mib << 20

    def _read_contents(self, frees_room: bool) -> None:
        unread, size = self._unread()
        if len(unread) > MANY_FILES:
            show(f"dsh: making a checkpoint of {len(unread):,} files; later ones are quick")
        if len(unread) > MANY_FILES or size > min(MANY_BYTES, self._room()):
            self._leave_to_git(unread)
            unread, size = self._unread()
        fits = make_room(self._store, size, self._config)
        if not fits and not (frees_room and size <= self._room()):
            if self._before_call:
                raise DshError(
                    f"its files take more than {self._config.max_store_mib:,} MiB",
                    "raise maxStoreMib on the row 'checkpoints'",
                )
            return  # new files get no copy, but deleted files can still be restored
        for path, name, files in unread:
            self._check_stop()
            data = entries.read(f"{self._top}{path}/{name}", files[name], self._limit)
            content = None if data is None else self._store.keep(data)
            files[name] = Entry(*files[name][:7], content, files[name].ctime < self._settled)

    def _unread(self) -> tuple[list[tuple[str, str, Listing]], int]:
        """Return each unread file as (directory, name, listing), and the total size to copy."""
        unread = [
            (path, name, files)
            for path, (_, files) in self._found.items()
            for name, file in files.items()
            if not file.settled
        ]
        sizes = (files[name].size for _, name, files in unread)
        return unread, sum(size for size in sizes if size <= self._limit)

    def _leave_to_git(self, unread: list[tuple[str, str, Listing]]) -> None:
        committed = self._repository.committed(self._store)
        for path, name, files in unread:
            content, size = committed.get(os.path.join(path, name), (None, None))
            file = files[name]
            if file.size == size and size <= self._limit and file.ctime < self._settled:
                files[name] = Entry(*file[:7], content, True)
        if committed:
            self._store.set_fact("lender", self._repository.identity())

    def _save(self, gone: set[str]) -> dict[str, Change]:
        old: dict[str, Entry] = {}
        new: dict[str, Entry] = {}
        for path in gone | self._found.keys():
            old |= _by_path(path, self._listing_before(path))
            old |= {path: self._known[path].entry} if path in self._known else {}
        for path in gone:
            self._store.drop_directory(path)
        for path, (entry, files) in self._found.items():
            new |= {path: entry, **_by_path(path, files)}
            if (entry, files) != (old.get(path), self._before[path]):
                self._store.put_directory(path, entry, files)
        uncopied = {path for path, entry in new.items() if entry.content is None}
        self._store.set_uncopied({*self._store.uncopied()} - old.keys() | uncopied)
        return self._differences(old, new)

    def _differences(self, old: dict[str, Entry], new: dict[str, Entry]) -> dict[str, Change]:
        """Return the changes. A file is not added or removed just because coverage changed."""
        both = [(x, old[x], new[x]) for x in self._found.keys() & self._known.keys()]
        opened = {x for x, was, now in both if not was.is_covered and was.inode == now.inode}
        closed = {x for x, was, now in both if was.is_covered and not now.is_covered}
        changes = {}
        for path in old | new:
            was, now = old.get(path), new.get(path)
            if same(was, now):
                continue
            above = {"", *parents(path)} if path else set()
            if not above.isdisjoint(closed) and was:
                now = entries.read_entry(self._workspace / path, self._limit)
            if above.isdisjoint(opened) and not same(was, now):
                changes[path] = Change(was, now)
        return changes

    def _watch_more(self, present: set[str]) -> None:
        """Rewrite the stat index once enough files that it lacks have settled."""
        ready = {
            path: files
            for path, (entry, files) in self._found.items()
            if entry.settled and all(file.settled for file in files.values())
        }
        if sum(map(len, ready.values())) < WORTH_WATCHING or not stat_index.works(self._workspace):
            return
        listings = ready | {path: self._store.listing(path) for path in present - {*self._found}}
        listed = (_by_path(path, files).items() for path, files in listings.items())
        stat_index.write(self._store, dict(itertools.chain.from_iterable(listed)))
        self._store.watch(ready)

    def _check_stop(self) -> None:
        if self._stop and self._stop.is_set():
            raise InterruptedError


def _by_path(directory: str, files: Listing) -> dict[str, Entry]:
    return {f"{directory}/{name}": each for name, each in files.items()} if directory else files
