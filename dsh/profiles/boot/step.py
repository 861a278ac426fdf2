"""One step of a boot's plan: a row whose plugin is found and whose config is read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.grants import Grantee
from dsh.core.kernel.sides import Side
from dsh.isolated.setting import Isolation


class MountStep(NamedTuple):
    """All that mounting a row takes, as plain data that can be sent to a trial's process."""

    id: str
    target: str
    """`module`, `module:object`, or the path of a file."""
    package: str | None
    owner: str
    """How messages name the row."""
    config: Mapping[str, Any]
    layer: str
    """The name of the layer that set the config."""
    directory: Path | None
    """Where the config's relative paths start from."""
    unset: tuple[str, ...] = ()
    """The variables that the config needs and this shell lacks. With any, `config` is empty."""
    keys: tuple[str, ...] = ()
    """The names that its config reads with `!key`."""
    yields: bool = False
    isolation: Isolation | None = None
    grantee: Grantee | None = None
    side: Side = ""
