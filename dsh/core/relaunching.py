"""`relaunch()` and `host_path()`: for code that starts processes from dsh's installation."""

import sys
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from dsh.core.errors import DshError


class Relaunch(NamedTuple):
    """How to start this dsh again, from any directory."""

    program: Sequence[str]
    """The command line up to the subcommand. It selects this profile."""
    options: Sequence[str]
    """The options of `dsh run` that the user gave before the subcommand, such as --permission."""
    env: Mapping[str, str]
    """The environment from before this process entered the profile."""


RELAUNCH: ContextVar[Relaunch] = ContextVar("RELAUNCH")


def relaunch() -> Relaunch:
    if (known := RELAUNCH.get(None)) is None:
        raise DshError("only a command of dsh can start dsh again", "run it as `dsh NAME`")
    return known


@cache
def host_path() -> tuple[str, ...]:
    """Return the directories of the packages that are installed with dsh, outside any profile."""
    # Not the rest of sys.path, which may hold the workspace.
    return tuple(x for x in sys.path if x.endswith(("/site-packages", "/dist-packages")))
