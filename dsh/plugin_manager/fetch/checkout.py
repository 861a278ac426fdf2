"""Write out the parts of a commit that a plugin needs: its directory, links and submodules."""

import os
import posixpath
import re
import tempfile
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from dsh.core.errors import DshError
from dsh.core.secrets import public
from dsh.core.terminal import progress
from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.fetch.formats.files import check_size
from dsh.plugin_manager.fetch.git import Address, Commit, File, fetch_commit, with_scheme

_MAX_LINKS = 40  # in one path, as on Linux
_MAX_SUBMODULES = 32


class Checkout:
    """Each file lies below `top` as it does in the repository, so that links resolve on disk."""

    def __init__(self, commit: Commit, top: Path, *, offline: bool = False) -> None:
        self.commit, self.top, self._offline = commit, top.resolve(), offline
        self.top.mkdir(parents=True)
        self.submodules: dict[str, str] = {}
        """The commit of each submodule that has been seen and not fetched, by its path."""
        self.left_out: list[Omission] = []
        self._commits = {"": commit}
        self._written: set[str] = set()
        self._fetches = self._files = self._bytes = 0

    def find(self, path: str) -> Path | None:
        """Follow a path, writing the links on its way and a file at its end. None if it fails."""
        here, ahead, links = "", path.split("/"), 0
        while ahead:
            name = ahead.pop(0)
            if name == "..":
                if not here:
                    return None
                here = posixpath.dirname(here)
            elif name not in ("", "."):
                if not (file := _listing(*self._holder(here)).get(name)):
                    return None
                self._unpack(here, [file])
                if file.is_link:
                    target, links = os.readlink(self.top / here / name), links + 1
                    if target.startswith("/") or links > _MAX_LINKS:
                        return None
                    ahead = target.split("/") + ahead
                else:
                    here = posixpath.join(here, name)
                    self._fetch(here)
        return self.top / here

    def write(self, directory: Path) -> None:
        """Write all of a directory that `find` returned, and all that its links lead to."""
        pending = [self._name(directory)]
        while pending:
            path = pending.pop()
            if path in self._written or not (self.top / path).is_dir():
                continue
            commit, inner = self._holder(path)
            files = commit.files(inner) or []
            self._unpack(path, files)
            self._written.add(path)
            targets = (self.find(f"{path}/{each.path}") for each in files if each.is_link)
            # A link to a directory above the plugin is a loop, and is left out.
            pending += [self._name(x) for x in targets if x and x not in directory.parents]

    def write_submodules(self, but: Collection[str] = ()) -> None:
        """Fetch and write the submodules in all that has been written, and then theirs."""
        while paths := [each for each in self.submodules if each not in but]:
            for path in paths:
                if self._fetch(path):
                    self.write(self.top / path)

    def _name(self, path: Path) -> str:
        return "/".join(path.relative_to(self.top).parts)

    def _holder(self, path: str) -> tuple[Commit, str]:
        """Return the commit that holds a path, and the path within that commit."""
        mount = max((x for x in self._commits if f"{path}/".startswith(f"{x}/") or not x), key=len)
        return self._commits[mount], path.removeprefix(mount).lstrip("/")

    def _unpack(self, directory: str, files: list[File]) -> None:
        check_size(len(files), 0)  # a longer list has been cut short
        target = self.top / directory
        new = [each for each in files if not os.path.lexists(target / each.path)]
        self._files += len(new)
        self._bytes += sum(each.size for each in new)
        check_size(self._files, self._bytes)
        self._holder(directory)[0].unpack(new, target)
        self.submodules |= {posixpath.join(directory, x.path): x.id for x in new if x.is_submodule}

    def _fetch(self, path: str) -> bool:
        """Fetch the submodule at `path`, if one waits there. One that fails is left out."""
        if not (wanted := self.submodules.pop(path, None)):
            return False
        parent, inner = self._holder(path)
        settings = parent.submodule_settings(inner)
        if settings.get("update") == "none":
            self.left_out.append(Omission(path, "it is a submodule that git skips too", False))
            return False
        try:
            self._fetches += 1
            if self._fetches > _MAX_SUBMODULES:
                raise DshError(f"there are more than {_MAX_SUBMODULES}")
            url = _submodule_url(settings.get("url", ""), parent.url)
            if not self._offline:
                progress(f"Fetching the submodule {public(url)}")
            store = Path(tempfile.mkdtemp(dir=self.commit.store.parent), "git")
            self._commits[path] = fetch_commit(Address(url, wanted), store, offline=self._offline)
        except DshError as error:
            why = f"it is a submodule that cannot be fetched: {error.message}"
            self.left_out.append(Omission(path, why))
        return path in self._commits


@lru_cache(256)  # the plugins of one repository share their parent directories
def _listing(commit: Commit, directory: str) -> Mapping[str, File]:
    return {each.path: each for each in commit.files(directory, deep=False) or []}


def _submodule_url(url: str, parent: str) -> str:
    """Resolve a submodule's URL. Only a repository on this machine may name another one here."""
    if url.startswith(("./", "../")):
        scheme, _, rest = parent.partition("://")
        host, _, path = rest.partition("/")
        url = f"{scheme}://{host}{posixpath.normpath(f'/{path}/{url}')}"
    url = with_scheme(f"file://{url}" if url.startswith("/") else url)
    if not (url.isprintable() and re.match(r"(https?|ssh|git)://\w|file://", url)):
        raise DshError(".gitmodules gives it no URL that dsh can use")
    # With `insteadOf`, a URL can stand for a local mirror, which ".." would lead out of.
    is_local = url.startswith("file:") or ".." in unquote(url).split("/")
    if is_local and not parent.startswith("file:"):
        raise DshError("its URL leads to this machine, and its repository is from the network")
    return url
