"""Detect when a running process can reach more than it would be granted now."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.syscalls.linux import birth_of
from dsh.builtin.shared.paths import mount_point, stamp, within


class AccessMonitor:
    """What a process can reach. Create it after confining the process, to miss no access."""

    def __init__(self, grant: Grant, backend: Backend) -> None:
        self._grant, self._reading = grant, dict(grant.reading())
        self._protected = {*grant.protected}
        self._shown = DirectorySnapshot(
            fixed_directories(grant, backend), {*grant.hidden} - {*grant.opened}
        )
        carved = grant.protected if backend.mechanism == "rules" and not grant.git else []
        top = grant.workspace or Path("/")
        leading = {x for path in carved for x in path.parents if within(x, top)}
        self._writable = DirectorySnapshot(leading, self._protected)
        covered = [*grant.hidden, *grant.protected] if backend.mechanism == "mounts" else []
        points = {x: x if x.is_symlink() else mount_point(x) for x in covered}
        self._mounts = {x: (point, _lifetime(point)) for x, point in points.items()}

    def stop_reason(self, now: Grant) -> str | None:
        """Return why the process must stop, if it can reach more than the grant `now` allows."""
        if why := self.exposure(now.hidden, now.opened):
            return why
        if self._grant.workspace is None:
            return None
        if now.workspace is None:
            return "the workspace is now read-only"
        path = next(filter(self._may_write, now.protected), None)
        return f"{path} is now protected, and was within its reach" if path else None

    def is_new_repository(self, git_directory: Path) -> bool:
        """Whether it appeared after the start. The process may have made it, so may write it."""
        return self._protected.isdisjoint([git_directory, *git_directory.parents])

    def exposure(self, hidden: Iterable[Path], opened: Collection[Path]) -> str | None:
        path = next((x for x in hidden if x not in opened and self._is_exposed(x)), None)
        return f"{path} is now hidden, and was within its reach" if path else None

    def _is_exposed(self, path: Path) -> bool:
        if path in self._grant.opened:  # the user granted it
            return False
        rule = next((x for x in (path, *path.parents) if x in self._reading), Path("/"))
        if not self._reading.get(rule) and self._holds(rule):
            return False
        # An opened path has a grant of its own, so its parents' entries do not matter.
        return not self._shown.is_new_entry(path, rule if self._reading.get(rule) else Path("/"))

    def _may_write(self, path: Path) -> bool:
        covers = (x for x in (path, *path.parents) if x in self._protected)
        return not (any(map(self._holds, covers)) or self._writable.is_new_entry(path, Path("/")))

    def _holds(self, path: Path) -> bool:
        """Whether a path is still covered. A mount stays with its file, not with the name."""
        if path not in self._mounts:
            return True
        point, lifetime = self._mounts[path]
        return _lifetime(point) == lifetime


class DirectorySnapshot:
    """The entries of some directories, as they were when a process was granted each entry."""

    def __init__(self, directories: Iterable[Path], ignored: Collection[Path] = ()) -> None:
        self._ignored = ignored
        self._stamps = {each: stamp(each) for each in directories}
        self._held = {each: (_identity(each), self._list(each)) for each in self._stamps}

    def is_new_entry(self, path: Path, start: Path) -> bool:
        """Whether the way from `start` to `path` passes an entry added since the snapshot."""
        for step in (path, *path.parents[:-1]):
            if step.parent in self._held and within(step.parent, start):
                identity, held = self._held[step.parent]
                if identity == _identity(step.parent) and _identity(step) not in held.values():
                    return True
        return False

    def have_changed(self) -> bool:
        for directory, (_, held) in self._held.items():
            if (now := stamp(directory)) is None or now != self._stamps[directory]:
                if self._list(directory) != held:
                    return True
                self._stamps[directory] = now
        return False

    def _list(self, directory: Path) -> dict[Path, object]:
        with suppress(OSError):
            return {x: _identity(x) for x in directory.iterdir() if x not in self._ignored}
        return {}


def fixed_directories(grant: Grant, backend: Backend) -> set[Path]:
    """Return the directories in which the process cannot read entries that are added later."""
    if backend.mechanism != "rules":
        return {*grant.sealed} if backend.mechanism == "mounts" else set()
    hidden = [path for path, readable in grant.reading() if not readable]
    leading = {x for path in (*hidden, *grant.sealed) for x in path.parents} | {*grant.sealed}
    return {*filter(grant.readable(), leading)}


def _identity(path: Path) -> object:
    """Identify a file by its inode, which a grant keeps from reuse, and a link by its target."""
    with suppress(OSError):
        info = os.lstat(path)
        return os.readlink(path) if os.path.islink(path) else (info.st_dev, info.st_ino)
    return None


def _lifetime(path: Path) -> object:
    """Identify a file by inode and birth time, since a new file often reuses a freed inode."""
    return _identity(path), birth_of(path)
