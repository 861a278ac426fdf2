"""What a running process has within its reach, to hold against what it would be granted now."""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from dsh import DshError
from dsh.builtin.sandbox.grant import Backend, Grant
from dsh.builtin.sandbox.syscalls.linux import birth_of
from dsh.builtin.shared.paths import mount_point, stamp, within

# Between two looks: so long, or so many times as long as a look takes.
PAUSE_SECONDS, REST = 0.25, 100


class View:
    """Make it after the backend has confined the process, so that it misses nothing granted."""

    def __init__(self, grant: Grant, backend: Backend) -> None:
        self._grant, self._reading = grant, dict(grant.reading())
        self._protected = {*grant.protected}
        self._shown = Entries(fixed_directories(grant, backend), {*grant.hidden} - {*grant.opened})
        carved = grant.protected if backend.means == "rules" and not grant.git else []
        top = grant.workspace or Path("/")
        leading = {x for path in carved for x in path.parents if within(x, top)}
        self._writable = Entries(leading, self._protected)
        covered = [*grant.hidden, *grant.protected] if backend.means == "mounts" else []
        self._mounts = {x: (point := mount_point(x), _lifetime(point)) for x in covered}

    def lapse(self, now: Grant) -> str | None:
        """Why the process has more than it would get now, if it has."""
        if why := self.exposure(now.hidden, now.opened):
            return why
        if self._grant.workspace is None:
            return None
        if now.workspace is None:
            return "the workspace is now read-only"
        path = next(filter(self._may_write, now.protected), None)
        return f"{path} is now protected, and was within its reach" if path else None

    def exposure(self, hidden: Iterable[Path], opened: Collection[Path]) -> str | None:
        path = next((x for x in hidden if x not in opened and self._may_read(x)), None)
        return f"{path} is now hidden, and was within its reach" if path else None

    def _may_read(self, path: Path) -> bool:
        rule = next((x for x in (path, *path.parents) if x in self._reading), Path("/"))
        if not self._reading.get(rule, True) and self._holds(rule):
            return False
        # What was opened has a grant of its own, whatever lies on the way to it.
        return not self._shown.bar(path, rule if self._reading.get(rule) else Path("/"))

    def _may_write(self, path: Path) -> bool:
        covers = (x for x in (path, *path.parents) if x in self._protected)
        return not (any(map(self._holds, covers)) or self._writable.bar(path, Path("/")))

    def _holds(self, path: Path) -> bool:
        """A mount goes with the file that it was put on, not with its name."""
        if path not in self._mounts:
            return True
        point, lifetime = self._mounts[path]
        return _lifetime(point) == lifetime


class Entries:
    """What some directories held when a process was granted each entry of theirs."""

    def __init__(self, directories: Iterable[Path], ignored: Collection[Path] = ()) -> None:
        self._ignored = ignored
        self._stamps = {each: stamp(each) for each in directories}
        self._held = {each: (_identity(each), self._list(each)) for each in self._stamps}

    def bar(self, path: Path, start: Path) -> bool:
        """Whether the way from `start` to `path` leads through an entry that has come since."""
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
    """Those in which the process cannot read an entry that comes later."""
    if backend.means != "rules":
        return {*grant.sealed} if backend.means == "mounts" else set()
    hidden = [path for path, readable in grant.reading() if not readable]
    leading = {x for path in (*hidden, *grant.sealed) for x in path.parents} | {*grant.sealed}
    return {*filter(grant.readable(), leading)}


async def first_lapse(look: Callable[[], str | None]) -> str:
    """Look again and again, until there is one."""
    costs = [0.0]
    while True:
        # The cheaper of the last two, or one sweep for hard links would put the next look off.
        await asyncio.sleep(max(PAUSE_SECONDS, REST * min(costs)))
        start = time.process_time()
        try:
            # Twice, since a look that met a build's links half made finds one of them shared.
            if look() and (why := look()):
                return why
        except (DshError, OSError) as error:
            return f"dsh cannot tell what to keep from it ({error})"
        costs = [costs[-1], time.process_time() - start]


def _identity(path: Path) -> object:
    """A grant keeps an inode in use, so no later file has its number. Not so a link's."""
    with suppress(OSError):
        facts = os.lstat(path)
        return os.readlink(path) if os.path.islink(path) else (facts.st_dev, facts.st_ino)
    return None


def _lifetime(path: Path) -> object:
    """With its birth, since a new file often gets the inode of one that was just removed."""
    return _identity(path), birth_of(path)
