"""What stops a profile from working, as data, so that two generations' faults can be compared."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from dsh.core.errors import DshError
from dsh.profiles.patches.compose import Layer, Problem

Kind = Literal[
    "packages",  # their metadata alone shows that they do not go together
    "layer",  # a patch cannot be read, or does not compose
    "plugin",  # a row names a plugin that is not there
    "variable",  # a row's config reads a variable that is not set
    "service",  # a row injects a service that never came
    "mount",  # a row raised, hung or ended the process
    "environment",  # the process cannot start
    "app",  # nothing provides the app
    "request",  # everything mounts, and a turn fails before its model answers
]


class Fault(NamedTuple):
    kind: Kind
    row: str | None
    causes: tuple[str, ...]
    """The variables or services that are missing, or else the one error."""
    message: str
    hint: str | None = None
    layer: Layer | None = None
    """The layer that is to blame."""
    runs: str | None = None
    """The package that the row's plugin is in."""
    missing: tuple[str, ...] = ()
    """The config keys that the row still needs."""
    traceback: str = ""

    @property
    def package(self) -> str | None:
        return self.layer.package if self.layer else None

    def identities(self) -> set[tuple[Kind, str | None, str]]:
        """Return a key for each cause. Numbers are masked: ports and addresses vary by run."""
        without_numbers = (
            re.sub(r"0x[0-9a-f]+|\d+|(?<=generations/)staging", "#", x) for x in self.causes
        )
        exact = self.kind in ("variable", "service")
        return {
            (self.kind, self.row, cause) for cause in (self.causes if exact else without_numbers)
        }

    def error(self, message: str, hint: str | None) -> DshError:
        """Return an error that carries the fault's traceback as a note, for `--verbose`."""
        error = DshError(message, hint)
        if self.traceback:
            error.add_note(self.traceback)
        return error


def layer_fault(problem: Problem) -> Fault:
    error = problem.error
    return Fault("layer", problem.row, (problem.cause,), error.message, error.hint, problem.layer)
