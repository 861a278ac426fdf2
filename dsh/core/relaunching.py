"""`relaunch()`: for a `dsh.cli` command that starts dsh processes of its own."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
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
