"""Walk a workspace once, to find its repositories, files of secrets and hard links.

A directory is listed again only if it has changed, so a later walk costs one `stat` a directory.
Where Linux can tell that nothing has changed at all, it costs nothing.
"""

import itertools
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dsh import is_private_key, secret_files_among
from dsh.builtin.sandbox.protected.projects import OWN_FILES
from dsh.builtin.shared.paths import holds_home, stamp

if TYPE_CHECKING:
    from dsh.builtin.sandbox.protected.watch import Watch

# A whole home would take too long to go through, and commands cannot write in it.
_DIRECTORIES_OF_A_HOME = 2000
EXAMPLES = (".example", ".sample", ".template", ".dist", ".tmpl", ".md")
# If one of these is a hard link, an installer has linked all the packages there to its store.
_MANIFESTS = ("METADATA", "package.json")
# Opening every file would slow the walk, so only these names are checked for a key's header.
_MAY_BE_KEY = re.compile(r"key|rsa|ed25519|ssh|deploy|priv|id_|\.pem")


class Listing:
    """What a directory held when it was read."""

    def __init__(self, top: str, path: str, packages: str, stamp: tuple[int, int] | None) -> None:
        self.path, self.stamp = path, stamp
        self.packages = packages
        """The directory of installed packages that this is, or lies in, if any."""
        self.is_closed = False
        """Whether dsh cannot list it, though a command could reach into it."""
        self.links: Sequence[tuple[str, os.stat_result]] | None = None
        """Its hard-linked files, or None until `HardLinks` has checked."""
        try:
            with os.scandir(f"{path}/.") as found:  # the dot fails where files cannot be examined
                entries = list(found)
        except OSError:
            entries, self.is_closed = [], _may_enter(path)
        names = {each.name for each in entries}
        self.is_tree = ".git" in names
        self.is_bare = not self.is_tree and names >= {"HEAD", "objects", "refs"}
        self.has_project_file = not packages and not names.isdisjoint(OWN_FILES)
        # One string takes a sixth of the memory of a list of names.
        self._files = "/".join([x.name for x in entries if x.is_file(follow_symlinks=False)])
        self.secret_files = () if packages else secret_files(path, names, top)
        manifests = [f"{path}/{x}" for x in _MANIFESTS if x in names] if packages else ()
        self.linked_manifests = tuple(filter(_has_other_names, manifests))
        of_git = ("objects", "refs") if self.is_bare else (".git",)
        inside = [x.name for x in entries if x.is_dir(follow_symlinks=False)]
        self.inside = [
            (inner := f"{path}/{name}", packages or _as_packages(inner))
            for name in sorted(inside)
            if name not in of_git
        ]

    @property
    def files(self) -> list[str]:
        """The names of its regular files."""
        return self._files.split("/") if self._files else []

    @cached_property
    def private_keys(self) -> list[Path]:
        """Return its private keys, whatever their names. This opens each file that is not code."""
        paths = (f"{self.path}/{name}" for name in self.files if not self.packages)
        return sorted(map(Path, filter(is_private_key, paths)))


class WalkResult(NamedTuple):
    listings: list[Listing]
    trees: list[Path]
    bare: list[Path]
    """Working trees of git, and bare repositories."""
    linked_packages: set[str]
    """Directories of packages that are hard-linked to a store. The walk skips their contents."""
    projects: list[Path]
    """The directories that hold a dsh.toml or a dsh.lock."""


class Walker:
    def __init__(self, workspace: Path) -> None:
        self._top = str(workspace).rstrip("/")
        self._most = _DIRECTORIES_OF_A_HOME if holds_home(workspace) else None
        self._known: dict[str, Listing] = {}
        self._last: WalkResult | None = None
        self._watch: Watch | None = None
        self._watched: set[Listing] = set()
        self.is_watching = False
        """Whether the watch was on each directory before the last walk looked at it."""

    def walk(self) -> WalkResult:
        if current := self.unchanged():
            return current
        if (
            self._last and not self._watch and sys.platform == "linux"
        ):  # one walk would not repay it
            from dsh.builtin.sandbox.protected.watch import Watch

            self._watch = Watch(self._top or "/")
            self._cover(self._last.listings)
        self.is_watching = False
        if self._watch:
            self._watch.reset()
        linked: set[str] = set()
        listings = list(self._walk(linked, in_packages=True))
        self._known = {each.path: each for each in listings}
        trees = [Path(each.path) for each in listings if each.is_tree]
        bare = [Path(each.path) for each in listings if each.is_bare]
        projects = [Path(each.path or "/") for each in listings if each.has_project_file]
        self._last = WalkResult(listings, trees, bare, linked, projects)
        self.is_watching = self._cover(listings)
        return self._last

    def unchanged(self) -> WalkResult | None:
        """Return the last walk, if no file or directory that it passed has been written since."""
        return self._last if self.is_watching and self._watch and self._watch.is_quiet() else None

    def forget(self) -> None:
        """Stop watching, so that the next walk looks at every directory."""
        if self._watch:
            self._watch.close()
        self._last, self._watch, self._watched, self.is_watching = None, None, set(), False

    def _cover(self, listings: list[Listing]) -> bool:
        """Watch these directories. Return whether all of them were being watched already."""
        if self._watch is None:
            return False
        were_watched = self._watch.add(x.path for x in listings if x not in self._watched)
        if self._watch.is_quiet():  # else a rename may have led a path to another directory
            self._watched = {*listings}
        return were_watched

    def projects(self) -> list[Path]:
        """Return what `walk` would find of projects, without starting a watch."""
        if current := self.unchanged():
            return current.projects
        return [Path(each.path or "/") for each in self.own_directories() if each.has_project_file]

    def own_directories(self) -> Iterator[Listing]:
        """Walk the project's directories, without installed packages, whose keys are public."""
        return itertools.islice(self._walk(set(), in_packages=False), self._most)

    def _walk(self, linked: set[str], in_packages: bool) -> Iterator[Listing]:
        """Yield listings, the shallowest first. Add hard-linked package directories to `linked`."""
        pending = [(self._top, "")]
        for path, packages in pending:
            if packages and (packages in linked or not in_packages):
                continue
            listing, now = self._known.get(path), stamp(path)
            if listing is None or now is None or now != listing.stamp:
                listing = self._known[path] = Listing(self._top, path, packages, now)
            if packages and any(map(_has_other_names, listing.linked_manifests)):
                linked.add(packages)
            pending += listing.inside
            yield listing


def secret_files(
    directory: str | Path, names: Collection[str], top: str | None = None
) -> list[Path]:
    """Return the files of secrets among `names`. `top` is the project root, if it lies above."""
    place = "" if top is None else str(directory)[len(top) + 1 :]
    found = {*secret_files_among(place, names)}
    if _MAY_BE_KEY.search("/".join(names)):
        suspects = filter(_MAY_BE_KEY.search, names)
        found.update(name for name in suspects if is_private_key(f"{directory}/{name}"))
    return [Path(directory or "/", name) for name in sorted(found)]


def _as_packages(path: str) -> str:
    """Return the path if it holds installed packages. node_modules itself also holds caches."""
    parent, _, name = path.rpartition("/")
    return path if name == "site-packages" or parent.endswith("/node_modules") else ""


def _has_other_names(file: str) -> bool:
    with suppress(OSError):
        return os.lstat(file).st_nlink > 1 and os.path.isfile(file)
    return False


def _may_enter(directory: str) -> bool:
    """Whether a command could reach into a directory that cannot be read, if only by chmod."""
    with suppress(OSError):
        return os.lstat(directory).st_uid == os.geteuid() or os.access(directory, os.X_OK)
    return False
