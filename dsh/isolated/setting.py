"""The settings for running one row in a process of its own."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh.core.grants import to_allow


class Isolation(NamedTuple):
    package: str
    python: Path
    """The interpreter of the package's environment."""
    grants: Sequence[str] = ()
    code: Sequence[Path] = ()
    """The directories that the plugin imports from."""
    edited: Sequence[Path] = ()
    """The directories in `code` whose files may be edited while the plugin is installed."""
    path: Sequence[str] = ()
    """Directories to put first on the plugin's `sys.path`."""
    hide: Sequence[Path] = ()
    records: Path | None = None
    """The cache of its rows' registrations. With None, each row starts when it is mounted."""
    build: str = ""
    """Identifies the installed packages, for the cache's key."""
    allow: str = ""
    """The `plugin allow` command, less the grant. Empty while the plugin is being added."""
    trial: bool = False
    verbose: bool = False
    live_grants: Callable[[], Sequence[str]] | None = None
    """Reads the plugin's current grants, which another dsh may have changed since the boot."""

    def to_allow(self, *grants: str) -> str:
        return to_allow(self.allow, *grants)
