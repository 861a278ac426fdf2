"""What a sandbox shows. Anything else is not there, until somebody asks for it."""

import os
import pwd
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from dsh.builtin.sandbox.protected.git_paths import GitPaths
from dsh.builtin.sandbox.protected.stores import Stores
from dsh.builtin.sandbox.protected.toolchains import toolchain_paths
from dsh.builtin.shared.paths import Resolver, holds_home, tree_above, within

# The directories under / that hold programs, libraries and their settings, and nobody's files.
SYSTEM = """
    bin sbin lib lib32 lib64 libx32 usr etc opt nix gnu snap sys Library Applications
""".split()  # noqa: SIM905
# System files that lie in directories that are otherwise not shown. On macOS, /System/Volumes/Data
# is a second name for every user's files.
_ELSEWHERE = """
    /etc/resolv.conf /etc/ssl/certs /etc/localtime /run/current-system /var/lib/ca-certificates
    /var/cache/fontconfig /var/lib/dpkg /var/lib/rpm /private/etc /private/var/db/timezone
    /System/Library /System/Applications /System/Cryptexes /System/Volumes/Preboot/Cryptexes
    /System/iOSSupport
"""


class CommandView:
    """The paths that every command and file tool may read, found once a turn."""

    def __init__(self, workspace: Path, git: GitPaths, stores: Stores) -> None:
        self._workspace, self._git, self._stores = workspace, git, stores
        self._added: dict[str, Sequence[Path]] = {}
        self._paths: list[Path] | None = None

    def add(self, owner: str, paths: Sequence[Path]) -> None:
        if paths != self._added.get(owner, []):
            self._added[owner], self._paths = paths, None

    def forget(self) -> None:
        self._stores.forget()
        self._paths = None

    def paths(self) -> list[Path]:
        """Return resolved paths, and the symbolic links that lead to them."""
        if self._paths is None:
            added = (path for paths in self._added.values() for path in paths)
            files, named, _ = self._stores.settings()
            tools = [*toolchain_paths(self._workspace), *files, *named]
            wanted = dict.fromkeys([*tools, *added, *self._repository()])
            own = [] if holds_home(self._workspace) else [self._workspace]
            self._paths = [
                *system_paths(),
                *(x for x in shown(wanted, own) if not holds_home(x)),
                *shown([self._workspace], []),
            ]
        return self._paths

    def _repository(self) -> list[Path]:
        """Return the working tree and git's directories, unless the whole home is the tree."""
        tree = tree_above(self._workspace)
        return [tree, *self._git.shown(tree)] if tree and not holds_home(tree) else []


def system_paths() -> list[Path]:
    """Return the system's directories and dsh's Python, with the links that lead to them."""
    tops = (Path("/", name) for name in SYSTEM)
    return shown([*tops, *map(Path, _ELSEWHERE.split()), *_python()], [])


def shown(paths: Iterable[Path], writable: Sequence[Path]) -> list[Path]:
    """Resolve the paths that exist, and add the links on the way to each.

    Skip a path that leaves a `writable` directory by a link: a command may have put it there.
    """
    found = []
    for *links, end in map(Resolver().route, filter(os.path.exists, paths)):
        if not any(within(link, x) and not within(end, x) for link in links for x in writable):
            found += [*links, end]
    return list(map(Path, dict.fromkeys(found)))


def homes() -> list[Path]:
    """Return the user's home directory, both as `$HOME` and as the system knows it."""
    real = dict.fromkeys(map(Resolver().real, [Path.home(), *_registered_home(os.geteuid())]))
    return [each for each in real if each.is_dir() and each != each.parent]


@cache  # the answer may come from a directory server
def _registered_home(user: int) -> list[Path]:
    with suppress(KeyError):  # a container may run as a user with no name
        return [Path(pwd.getpwuid(user).pw_dir)]
    return []


def _python() -> Iterator[Path]:
    """Yield Python's own directories, rather than its whole prefix, which may be ~/.local."""
    yield Path(os.__file__).parent
    for prefix in {sys.base_prefix, sys.base_exec_prefix}:
        yield from (Path(prefix, name) for name in ("bin", "lib", "lib64", "ssl", "Python"))
