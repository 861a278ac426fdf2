"""The state that all of a kernel's contexts share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dsh.core.errors import describe
from dsh.core.grants import Grantee
from dsh.core.kernel.events import Events
from dsh.core.kernel.sides import ProjectFacts, Side


class AddedPlugin(NamedTuple):
    """A package that was added to the profile or the project, or a file that a patch mounts."""

    name: str
    version: str = ""
    enabled: bool = True
    of_project: bool = False
    confined: bool | None = False
    """Whether its code runs in a sandbox. None if it has only text."""
    grants: Sequence[str] = ()


class Surroundings(NamedTuple):
    """The facts of this process that every context carries."""

    home: Path
    workspace: Path
    trusted_paths: tuple[Path, ...] = ()
    trial: bool = False
    data: Path | None = None
    """The parent of each row's `ctx.data`. Default: under the home."""
    explain: Callable[[BaseException], str] = describe
    """Describes a plugin's exception."""
    bundles: Mapping[str, Sequence[Path]] = {}
    disabled: frozenset[str] = frozenset()
    command: Callable[[str], str] = "dsh {}".format
    """Words a command of dsh for this profile."""
    project: ProjectFacts = ProjectFacts()
    added_plugins: Callable[[], Sequence[AddedPlugin]] = tuple


class Entry(NamedTuple):
    """A plugin to mount, and the words that name it in messages."""

    id: str
    owner: str
    load: Callable[[], object]
    config: Mapping[str, Any]
    layer: str = ""
    directory: Path | None = None
    yields: bool = False
    """Whether the plugin gives up any name that another plugin claims."""
    grantee: Grantee | None = None
    side: Side = ""


class Child(Protocol):
    """A plugin's child. Await it to have it mounted at once."""

    def __await__(self) -> Generator[Any, None, Any]: ...
    async def dispose(self) -> None: ...


class Shared(ABC):
    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.trusted_paths = list(surroundings.trusted_paths)
        self.events = Events(surroundings.explain)
        self.services: dict[str, tuple[str, object]] = {}
        self.yielding: set[str] = set()
        """The owners of the entries that yield."""
        self.left_out: list[str] = []
        """A message for each name that an entry gave up."""
        self.sides: dict[str, Side] = {}
        """Each entry's side, by its owner."""
        self.clashes: list[str] = []
        """Each name that a project's entry and one of the user's both claimed."""

    @abstractmethod
    def rows(self) -> frozenset[str]: ...

    @abstractmethod
    def add_child(self, parent: Any, plugin: object, config: Mapping[str, Any]) -> Child: ...
