"""What the kernel knows of a project. Plans use it too, so it does not import asyncio."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

Side = Literal["", "user", "project"]
"""In a project, who brought a plugin. Empty for dsh's own rows, and outside a project."""


class ProjectFacts(NamedTuple):
    """A project's packages, and what its rows have in place of the user's `data` and `command`."""

    packages: frozenset[str] = frozenset()
    data: Path | None = None
    command: Callable[[str], str] = "dsh {}".format
