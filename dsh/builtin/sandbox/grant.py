"""What a backend is asked to do, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from dsh import Launch

if TYPE_CHECKING:
    from dsh.builtin.sandbox.syscalls.broker import Service


class Grant(NamedTuple):
    """What a command may touch. Everything else it may only read."""

    temp: Path
    workspace: Path | None
    """None where the workspace too is read-only."""
    protected: Sequence[Path]
    """Inside the workspace, and to stay as they are. One may be a symbolic link, or missing."""
    hidden: Sequence[Path]
    """Files and directories that may not be read. They exist, and are resolved."""
    opened: Sequence[Path] = ()
    """Inside those, and readable all the same. One may be a symbolic link on the way to another."""
    own: Sequence[Path] = ()
    """Directories to write in, besides `temp`."""
    network: bool = False
    hides_names: bool = False
    """What is hidden cannot be listed either."""
    own_sockets: bool = False
    """It may use the Unix sockets that commands made, where the backend can tell those apart."""
    git: Sequence[Path] = ()
    """Git directories whose data it may write, and nothing else in them."""
    join_network: Callable[[], None] | None = None
    """From `Backend.loopback`."""
    sealed: Sequence[Path] = ()
    """Read-only directories in which it gets only the entries that are there now."""
    observers: Sequence["Service"] = ()
    """They hear of its system calls, and answer none. Only for a backend that `writes_git`."""
    stand_ins: Mapping[Path, bytes] = {}
    """What to show in the place of a hidden file, for a backend that works by mounts."""

    def writable(self) -> list[Path]:
        """The places that are the command's own, wherever they lie."""
        return [self.temp, *self.own]

    def reading(self) -> list[tuple[Path, bool]]:
        """Each path that differs from what is above it, outermost first, and if it is readable."""
        rules: dict[Path, bool] = {}
        for path in sorted({*self.hidden, *filter(Path.exists, self.opened)}):
            above = next((rules[parent] for parent in path.parents if parent in rules), True)
            if (path in self.opened) != above:
                rules[path] = not above
        return list(rules.items())

    def readable(self) -> Callable[[Path], bool]:
        """A test for resolved paths."""
        rules = dict(self.reading())
        return lambda path: next((rules[x] for x in (path, *path.parents) if x in rules), True)


class Backend(Protocol):
    name: str
    means: Literal["mounts", "rules", "names"]
    """How it keeps a path from a process: by a mount over it, by rules for the files around it,
    or by its name."""
    guarantees: list[str]
    enclosed: list[str]
    """What it guarantees of an isolated plugin, besides `ENCLOSED`."""
    advice: str
    """What to add to a denial."""
    writes_git: bool
    """Whether it can honour `Grant.git`, for which dsh must hear its system calls."""

    def probe(self) -> None:
        """Raises, with the cause and the fix, if it is installed and yet does not work."""

    def loopback(self, stack: ExitStack) -> Callable[[], None] | None:
        """Make a private network for commands to share until `stack` closes, if that can be."""

    def confine(self, command: Launch, grant: Grant) -> AbstractContextManager[Launch]: ...


GUARANTEES = [
    "Commands write only in the workspace and a private temporary directory.",
    "They cannot change DSH_HOME, dsh, plugin sources, patch files, or git's hooks and config.",
    "They cannot read credential stores, such as ~/.ssh, nor dsh's keys, logs and checkpoints.",
    "A job is stopped if something within its reach comes to be hidden or protected.",
]
ENCLOSED = [
    "Isolated plugins read only the system's files, their own, the workspace and what you allow.",
    "They cannot read files of secrets there, such as .env, unless you name one.",
    "They write only their data and a temporary directory, and have no network unless allowed.",
]
