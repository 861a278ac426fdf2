"""The `Grant` that says what a process may touch, and the `Backend` that enforces it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from dsh import Launch
from dsh.builtin.sandbox.network.gateway import Gateway


class Grant(NamedTuple):
    """What a process may touch. It cannot read anything that is not `opened`."""

    temp: Path
    workspace: Path | None
    """None if the workspace is read-only too."""
    protected: Sequence[Path]
    """Read-only paths inside the writable ones. A path may be a symbolic link, or missing."""
    hidden: Sequence[Path]
    """What may not be read even inside an opened directory. These exist, and are resolved."""
    opened: Sequence[Path] = ()
    """What may be read, with any symbolic links that lead there. The nearest rule decides."""
    own: Sequence[Path] = ()
    """Paths to write in, besides `temp` and the workspace. They must be opened too."""
    network: bool = False
    hidden_files_fail: bool = False
    """Whether opening a hidden file must fail, where it would otherwise look empty."""
    own_sockets: bool = False
    """Whether it may use Unix sockets that commands made, if the backend can tell them apart."""
    git: Sequence[Path] = ()
    """Git directories whose data it may write, and nothing else in them."""
    join_network: Callable[[], None] | None = None
    """Joins the shared private network. It comes from `Backend.loopback`."""
    sealed: Sequence[Path] = ()
    """Read-only directories in which it sees only the entries that exist at its start."""
    stand_ins: Mapping[Path, bytes] = {}
    """What to show in the place of a hidden file, for a backend that works by mounts."""
    moved: Mapping[Path, Path] = {}
    """For the same backends, the writable directory to show in the place of each of these."""
    gateway: Gateway | None = None
    """Its way to single hosts, without `network`. It needs `Backend.grants_hosts`."""

    def writable(self) -> list[Path]:
        """Return the command's own writable directories, wherever they lie."""
        return [self.temp, *self.own]

    def reading(self) -> list[tuple[Path, bool]]:
        """Return (path, is readable) wherever that differs from the parent, outermost first."""
        return [*_rules(frozenset(self.hidden), frozenset(filter(os.path.lexists, self.opened)))]

    def readable(self) -> Callable[[Path], bool]:
        """Return a function that says whether a resolved path is readable."""
        rules = dict(self.reading())
        return lambda path: next((rules[x] for x in (path, *path.parents) if x in rules), False)


@lru_cache(8)  # each command asks several times, and most have the same paths
def _rules(hidden: frozenset[Path], opened: frozenset[Path]) -> Sequence[tuple[Path, bool]]:
    rules: dict[Path, bool] = {}
    for path in sorted(hidden | opened):
        above = next((rules[parent] for parent in path.parents if parent in rules), False)
        if (path in opened) != above:
            rules[path] = not above
    return list(rules.items())


class Backend(Protocol):
    name: str
    mechanism: Literal["mounts", "rules", "names"]
    """How it denies a path: by a mount over it, by allowing only its neighbours, or by name."""
    guarantees: list[str]
    enclosed: list[str]
    """What it guarantees of an isolated plugin, besides `ENCLOSED`."""
    writes_git: bool
    """Whether it can honour `Grant.git`, for which dsh must intercept system calls."""
    grants_hosts: bool
    """Whether it can honour `Grant.gateway`."""
    is_reusable: bool
    """Whether it takes a command with no `argv`, and a socket as the first of its `pass_fds`. The
    sandbox then runs each `argv` that `marshal` writes there, and answers with the wait status."""

    @property
    def advice(self) -> str:
        """Text to add to the note about a denied command, and to `dsh doctor`."""

    def probe(self) -> None:
        """Raise, with the cause and the fix, if the backend is installed but does not work."""

    def loopback(self, stack: ExitStack) -> Callable[[], None] | None:
        """Make a private network that lasts until `stack` closes. Return a function to join it, or
        None if the backend cannot."""

    def confine(self, command: Launch, grant: Grant) -> AbstractContextManager[Launch]: ...


GUARANTEES = [
    "Commands read only the system's files, toolchains, and the workspace with its repository.",
    "They write only in the workspace and a private temporary directory.",
    "They cannot change DSH_HOME, dsh, plugin sources, patch files, or git's hooks and config.",
    "They cannot read credential stores, such as ~/.ssh, nor dsh's keys, logs and checkpoints.",
]
ENCLOSED = [
    "Isolated plugins read only the system's files, their own, the workspace and what you allow.",
    "They cannot read files of secrets there, such as .env, unless you name one.",
    "They write only their data and a temporary directory, and have no network unless allowed.",
]
