"""All that dsh must know to run one row in a process of its own."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple


class Isolation(NamedTuple):
    package: str
    python: Path
    """The interpreter of the package's environment."""
    grants: Sequence[str] = ()
    code: Sequence[Path] = ()
    """The directories that it imports from."""
    edited: Sequence[Path] = ()
    """Those of them whose files may change while it is installed."""
    path: Sequence[str] = ()
    """To put first on its `sys.path`."""
    hide: Sequence[Path] = ()
    records: Path | None = None
    """Where to keep what its rows register. With none, each starts when it is mounted."""
    build: str = ""
    """Changes whenever what is installed for it does."""
    allow: str = ""
    """The command that gives it a grant, less the grant. None does while it is being added."""
    trial: bool = False
    verbose: bool = False
    live_grants: Callable[[], Sequence[str]] | None = None
    """Reads what the profile grants it now, which another dsh may have changed since the boot."""

    def to_allow(self, *grants: str) -> str:
        if self.allow:
            return f"{self.allow} {shlex.join(grants)}"
        return "run the command again with " + " ".join(f"--allow {shlex.quote(x)}" for x in grants)
