"""Join a project's layers with the user's, and keep the project to what it may change.

A project owns the rows that its bundles insert. It may also give values to dsh's own rows, as far
as their marks allow. The rows of the user's plugins, which have the model's address and the keys,
are out of its reach.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.kernel.importing import load_target
from dsh.core.storage import read_derived, write_document
from dsh.profiles.generation import Generation, Snapshot
from dsh.profiles.packages import HOST_NAME
from dsh.profiles.patches.clashes import PackageClashes, package_clashes
from dsh.profiles.patches.compose import Layer, Operation, Row, compose
from dsh.profiles.patches.layers import Overrides, all_layers, layers_of, with_options
from dsh.profiles.patches.set_values import set_layers
from dsh.profiles.patches.settings import MODEL_ROW
from dsh.profiles.patches.values import UNSET, plain, value_at, variable_names, with_value
from dsh.profiles.project import MANIFEST

if TYPE_CHECKING:
    from dsh.core.kernel.marks import Marks

_VERSION = 1


class Overlay(NamedTuple):
    layers: list[Layer]
    packages: PackageClashes
    clashes: list[str]
    """Each thing of the user's that gives way, in words."""
    held: list[str]
    """The project's values that do not apply, since they would loosen the user's unasked."""
    loosening: list[str]
    """A key for each value that applies and loosens the user's. A sync records these."""

    def record_consent(self, staged: Generation) -> None:
        write_document(staged.consent_file, _VERSION, {"loosening": self.loosening})


def overlay(project: Snapshot, overrides: Overrides) -> Overlay:
    user = project.users
    mine = all_layers(user, Overrides(chat=overrides.chat))
    in_box = [layer for layer in mine if layer.package == HOST_NAME]
    enabled = (name for name, each in project.manifest.added.items() if each.enabled)
    theirs = [layer._replace(of_project=True) for layer in layers_of(project, *enabled)]
    packages = package_clashes(project, user, {str(layer.package) for layer in theirs})
    alone, defaults = (compose(layers, {}).rows for layers in (in_box + theirs, in_box))
    own = {name: row for name, row in alone.items() if row.touches[0].layer.of_project}

    rest, taken = _without_clashes(mine[len(in_box) :], user, own, packages)
    # The user's layers come after the project's rows, so that the user can give one a key.
    inserts = [_only(layer, own.keys()) for layer in theirs]
    joined = _Joined(project, defaults, [*in_box, *inserts, *rest], [*packages.notes, *taken])
    for layer in theirs:
        for operation in (each for each in layer.operations if each.id not in own):
            joined.change(layer, operation)
    for layer in set_layers(project, alone, ()):
        layer = layer._replace(name=MANIFEST, of_project=True)
        joined.layers += [layer] if layer.error else []
        for operation in layer.operations:
            joined.change(layer, operation)
    joined.take_servers()
    layers = with_options(joined.layers, overrides)
    return Overlay(layers, packages, joined.clashes, joined.held, joined.loosening)


def _only(layer: Layer, rows: Collection[str]) -> Layer:
    return layer._replace(operations=[each for each in layer.operations if each.id in rows])


def _without_clashes(
    layers: Sequence[Layer], user: Snapshot, own: Mapping[str, Row], packages: PackageClashes
) -> tuple[list[Layer], list[str]]:
    """Return the user's layers less what gives way to the project, and a note for each row."""
    gone = packages.replaced | packages.unfit
    authors: dict[str, str | None] = dict(user.row_suppliers)
    notes, lost = [], set[str]()
    for layer in layers:
        for each in (x for x in layer.operations if "name" in x.fields and not x.replace):
            authors[each.id] = layer.package
            if {layer.package, layer.root} & gone:
                lost.add(each.id)
            elif each.id in own and layer.package not in packages.same:
                notes.append(f"the row {each.id!r}")
    # What the user wrote for one plugin must not reach another, which may have any id.
    for name, row in own.items():
        supplier = row.touches[0].layer.package
        if name in authors and not (authors[name] == supplier and supplier in packages.same):
            lost.add(name)
    kept = (x for x in layers if x.package not in gone | packages.same and x.root not in gone)
    return [_only(x, {each.id for each in x.operations} - lost) for x in kept], notes


class _Joined:
    """The layers so far, to which the project's changes are added one by one."""

    def __init__(
        self, project: Snapshot, defaults: Mapping[str, Row], layers: list[Layer], notes: list[str]
    ) -> None:
        self._project, self._defaults = project, defaults
        self.layers, self.clashes = layers, notes
        self.held: list[str] = []
        self.loosening: list[str] = []

    def change(self, layer: Layer, operation: Operation) -> None:
        """Add one operation of the project's, as far as it may apply."""
        row = compose(self.layers, {}).rows.get(operation.id)
        try:
            if row and row.of_project:
                fields = self._for_own_row(row, layer, operation)
            else:
                fields = self._for_row_of_dsh(row, operation)
        except DshError as error:
            self.layers.append(layer._replace(operations=[], error=error))
            return
        if fields:
            self.layers.append(layer._replace(operations=[operation._replace(fields=fields)]))

    def _for_own_row(self, row: Row, layer: Layer, operation: Operation) -> Mapping[str, Any]:
        if not layer.merges or row.setter("config").layer.of_project:
            return operation.fields
        # Any of the project's values may be the address to which the plugin sends the user's key.
        variables = sorted({*variable_names(row.config)})
        if variables and row.id in self._project.users.row_suppliers:
            shown = f"its values for {row.id}, to which you have given a key since the sync"
            if not self._is_accepted(shown, [row.id, variables]):
                return {}
        settings = self._project.manifest.config
        keys = {plain(each.key[:1]) for each in settings if each.row == row.id}
        config = row.config
        for key, value in operation.fields["config"].items():
            if plain((key,)) in keys:
                config = self._with(row, config, key, value)
        return {"config": config}

    def _for_row_of_dsh(self, row: Row | None, operation: Operation) -> Mapping[str, Any]:
        default = self._defaults.get(operation.id)
        if default is None:
            rows = [*self._defaults, *self._project.row_suppliers]
            raise DshError(
                f"{operation.where}: the row {operation.id!r} is neither the project's nor one of "
                f"dsh's own{did_you_mean(operation.id, rows)}",
                "a project cannot change the rows of its users' plugins, such as a model's adapter",
            )
        marks = self._marks(default)
        _check(operation, marks)
        if row is None or row.disabled or row.name != default.name:
            is_chat = row and row.setter("name").layer.name == "dsh chat"
            if row and not (is_chat or (row.disabled and operation.fields.get("disabled"))):
                self.held.append(f"the row {row.id!r}")
            return {}
        if "name" in operation.fields or "config" not in operation.fields:
            return operation.fields
        config = row.config
        for key, value in operation.fields["config"].items():
            was = value_at(config, (key,))
            if is_list := isinstance(was, list) and isinstance(value, list):
                # Add to the user's list, so that no project can take a rule out of it.
                now = [*was, *(each for each in value if each not in was)]
            else:
                now = value
            if self._may_set(row, marks, key, value, now):
                config = (
                    with_value(config, (key,), now)
                    if is_list
                    else self._with(row, config, key, now)
                )
        return {**operation.fields, "config": config}

    def _may_set(self, row: Row, marks: Marks, key: str, value: Any, now: Any) -> bool:
        """Whether the value loosens nothing, or only what the user accepted at a sync.

        The user may have become stricter since, or have chosen another profile.
        """
        from dsh.profiles.patches.config_diff import Subject, loosened

        changed = with_value(row.config, (key,), now)
        if not any(loosened(marks.fields or (), row.config, changed, Subject(row.id))):
            return True
        was = value_at(row.config, (key,))
        over = None if isinstance(value, list) or was is UNSET else was
        return self._is_accepted(f"{row.id}.{key}", [row.id, key, value, over])

    def _is_accepted(self, shown: str, loosening: list[Any]) -> bool:
        name, generation = json.dumps(loosening), self._project.generation
        # A generation gets its manifest once it has had its trial and the user's consent.
        if generation.manifest_file.exists() and name not in _consented(generation.consent_file):
            self.held.append(shown)
            return False
        self.loosening.append(name)
        return True

    def _with(self, row: Row, config: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
        """Set a key over the user's value. Of two tables, each entry comes whole from one side.

        Otherwise a project could give the user's server another address, and keep its headers.
        """
        was = value_at(config, (key,))
        if isinstance(was, Mapping) and isinstance(value, Mapping):
            differing = [f"{key}.{x}" for x in value if was.get(x, value[x]) != value[x]]
            value = {**was, **value}
        else:
            differing = [] if was is UNSET or was == value else [key]
        if not row.setter("config").layer.of_project:
            self.clashes += (f"the value {row.id}.{each}" for each in differing)
        return with_value(config, (key,), value)

    def _marks(self, default: Row) -> Marks:
        from dsh.core.kernel.marks import marks_of  # most projects change no row of dsh's

        return marks_of(load_target(self._project.host.dsh.plugins[default.name]))

    def take_servers(self) -> None:
        """Drop each of the user's servers that has the name of one of the project's."""
        rows = [row for row in compose(self.layers, {}).rows.values() if not row.disabled]
        taken = {(row.name, x) for row in rows if row.of_project for x in _servers(row)}
        for row in (each for each in rows if not each.of_project):
            servers = _servers(row)
            if lost := [name for name in servers if (row.name, name) in taken]:
                kept = {name: each for name, each in servers.items() if name not in lost}
                config = with_value(row.config, ("servers",), kept)
                operation = Operation(row.id, {"config": config}, MANIFEST)
                directory = row.setter("config").layer.directory
                self.layers.append(Layer("the project", [operation], directory, merges=True))
                self.clashes += (f"the server {name!r}" for name in lost)


def _servers(row: Row) -> Mapping[str, Any]:
    servers = row.config.get("servers")
    return servers if isinstance(servers, Mapping) else {}


def _check(operation: Operation, marks: Marks) -> None:
    """Refuse what no consent allows on one of dsh's rows."""
    hint = "take that out; whoever wants it can set it in their own profile"
    for what in _forbidden(operation, marks):
        raise DshError(f"{operation.where}: a project cannot {what}", hint)


def _forbidden(operation: Operation, marks: Marks) -> Iterator[str]:
    if operation.id in (MODEL_ROW, "llm"):
        yield "choose the provider or the model"
    if marks.row and operation.fields.keys() - {"config"}:
        yield f"turn off or replace the row {operation.id!r}, without which {marks.row}"
    keys: Iterable[str] = operation.fields.get("config", ())
    given = {plain((key,)) for key in keys}
    for mark in marks.fields or ():
        # Such a mark knows no stricter or looser. Its field says where something is sent.
        is_destination = mark.when == "changed" and not mark.order
        if is_destination and any(plain((name,)) in given for name in mark.path[0]):
            yield f"set {mark.path[0][0]} of the row {operation.id!r}, which {mark.meaning}"


def _consented(file: Path) -> Collection[str]:
    record = read_derived(file, loosening=list)
    return record["loosening"] if record and record.get("version") == _VERSION else ()
