"""Compose layers into rows. Problems are returned, so that a change can compare them all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean


class Operation(NamedTuple):
    """One entry of a patch."""

    id: str
    fields: Mapping[str, Any]
    """The fields of `Row` that it sets: name, config, disabled, optional or yields."""
    where: str
    """The file and line, for messages."""
    insert: bool = False
    replace: bool = False
    include: bool = False
    """`id` is not a row but a package, whose bundle is to come first."""
    isolated: bool = False
    needs: Sequence[str] = ()
    """The grants that the bundle's author asks for."""


class Layer(NamedTuple):
    """The operations of one patch file, bundle or command-line option."""

    name: str
    operations: Sequence[Operation]
    directory: Path | None = None
    """Where its relative paths start from."""
    package: str | None = None
    """For a bundle, the package that it came in."""
    shared: bool = False
    """It serves many profiles, so an id that matches no row is only a warning."""
    error: DshError | None = None
    root: str | None = None
    """For a bundle, the added package that brings it: its own, or a package that includes it."""
    merges: bool = False
    """It sets single keys of a config. Its operations copy the other keys from earlier layers."""
    fix: str | None = None
    """How to mend it, if not by editing a file."""
    of_project: bool = False


class Touch(NamedTuple):
    """An operation that was applied to a row, with its layer."""

    layer: Layer
    operation: Operation


class Row(NamedTuple):
    id: str
    name: str
    touches: tuple[Touch, ...]
    """The operation that made the row, then each operation that changed it."""
    config: Mapping[str, Any] = {}
    disabled: bool = False
    optional: bool = False
    yields: bool = False

    @property
    def of_project(self) -> bool:
        """Whether a project chose its plugin."""
        return self.setter("name").layer.of_project

    def setter(self, field: str, *, merged: bool = True) -> Touch:
        """Return the touch that last set a field. Without `merged`, skip the layers that merge."""
        touches = (each for each in reversed(self.touches) if merged or not each.layer.merges)
        return next((each for each in touches if field in each.operation.fields), self.touches[0])


class Problem(NamedTuple):
    layer: Layer
    row: str | None
    cause: str
    """What went wrong, without line numbers, so that it is the same after an unrelated edit."""
    error: DshError


class Composition(NamedTuple):
    rows: dict[str, Row]
    problems: list[Problem]
    warnings: list[DshError]
    left_out: list[str]
    """A note for each `yields` row that gave way to another row with its id."""


def compose(layers: Iterable[Layer], row_suppliers: Mapping[str, str]) -> Composition:
    """Apply the layers in order. A patch for a missing row only warns if a bundle once had it."""
    rows: dict[str, Row] = {}
    problems, warnings, left_out = [], [], []
    for layer in layers:
        if layer.error:
            problems.append(Problem(layer, None, layer.error.message, layer.error))
        for operation in layer.operations:
            row, touch = rows.get(operation.id), Touch(layer, operation)
            if row and row.yields and _is_another_row(row, operation):
                owner = rows.pop(row.id).touches[0].layer.name
                left_out.append(f"the row {row.id!r} of {owner} gives way to {layer.name}")
                row = None
            problem = _clash(row, touch) if row else None
            if row is None and "name" not in operation.fields:
                problem = _no_such_row(operation, rows, row_suppliers)
                problem.hint = layer.fix or problem.hint
                if layer.shared or operation.id in row_suppliers:
                    warnings.append(problem)
                    continue
            if problem:
                cause = f"{layer.name} finds it {'taken' if row else 'missing'}"
                problems.append(Problem(layer, operation.id, cause, problem))
                continue
            touches = (*row.touches, touch) if row else (touch,)
            if row and "name" not in operation.fields:
                rows[row.id] = row._replace(touches=touches, **operation.fields)
            else:
                rows[operation.id] = Row(operation.id, touches=touches, **operation.fields)
    return Composition(rows, problems, warnings, left_out)


def _is_another_row(row: Row, operation: Operation) -> bool:
    """Whether the operation brings a different row with the same id."""
    return operation.insert or (
        operation.fields.get("name", row.name) != row.name and not operation.replace
    )


def _clash(row: Row, touch: Touch) -> DshError | None:
    """Return an error if the operation inserts the row again, or swaps another bundle's plugin."""
    layer, operation = touch
    owner = row.touches[0]
    taken = (
        f"{operation.where}: the row id {row.id!r} is taken by {owner.layer.name}"
        f" ({owner.operation.where}), and {layer.name}"
    )
    if operation.insert:
        hint = "choose another id; to change the row that is there, write it without `insert`"
        return DshError(f"{taken} inserts it again", hint)
    swaps = operation.fields.get("name", row.name) != row.name
    if swaps and layer.package and layer.package != owner.layer.package and not operation.replace:
        hint = "choose another id or, if the swap is meant, add `replace: true` to the row"
        return DshError(f"{taken} swaps its plugin", hint)
    return None


def _no_such_row(
    operation: Operation, rows: Iterable[str], row_suppliers: Mapping[str, str]
) -> DshError:
    message = f"{operation.where}: no row has the id {operation.id!r}"
    nearest = did_you_mean(operation.id, rows)
    if bundle := row_suppliers.get(operation.id):
        hint = f"delete those lines, or keep them for when {bundle} is added or enabled"
        return DshError(f"{message}{nearest}; it comes with {bundle}, which is not in use", hint)
    return DshError(
        message + nearest, "`dsh --dump-default-config` lists ids; a new row needs `name`"
    )
