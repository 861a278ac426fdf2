"""A patch file, as a list of operations on rows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError, did_you_mean
from dsh.core.grants import checked
from dsh.profiles.packages import normalized
from dsh.profiles.patches.compose import Operation, Row
from dsh.profiles.patches.yaml_reader import Map, Seq, read_yaml

VERSION = 1
_FIELDS: dict[str, tuple[type, str]] = {
    "id": (str, "text"),
    "name": (str, "text"),
    "config": (dict, "a mapping"),
    "disabled": (bool, "true or false"),
    "optional": (bool, "true or false"),
    "yields": (bool, "true or false"),
    "replace": (bool, "true or false"),
    "isolated": (bool, "true or false"),
    "needs": (list, "a list, such as [network, key=NAME]"),
}
_SHAPE = "a patch is a list: each entry starts with `- id: ROW` or `- insert:`"


def is_file_name(name: str) -> bool:
    return name.endswith(".py") or "/" in name


def top_module(target: str) -> str:
    """Return `a` for `a`, `a.b` or `a.b:c`."""
    return target.replace(":", ".").partition(".")[0]


def plugin_name(row: Row) -> str:
    """Return the row's `name`, with a file's path made absolute."""
    if not is_file_name(row.name):
        return row.name
    directory = row.setter("name").layer.directory or ""
    return os.path.abspath(os.path.join(directory, os.path.expanduser(row.name)))


def read_patch(
    path: Path, label: str | None = None, is_bundle: bool = False
) -> Sequence[Operation]:
    label = label or str(path)
    document = read_yaml(path, label)
    if document is None:
        return []
    if not isinstance(document, Seq):
        found = "a mapping" if isinstance(document, Map) else "plain text"
        line = getattr(document, "line", 1)
        raise DshError(f"{label}:{line}: the top level is {found}, not a list", _SHAPE)
    operations = []
    for line, entry in zip(document.lines, document, strict=True):
        if isinstance(entry, Map) and "insert" in entry:
            rows = _inserted(entry, label)
            operations += [_row(row, label, at, insert=True) for at, row in rows]
        elif isinstance(entry, Map) and "include" in entry:
            operations.append(_include(entry, f"{label}:{line}", is_bundle))
        elif isinstance(entry, Map) and list(entry) == ["version"]:
            if entry["version"] != VERSION:
                message = f"{label}:{line}: this dsh reads patches of version {VERSION} only"
                raise DshError(message, "upgrade dsh")
        else:
            operations.append(_row(entry, label, line, insert=False))
    for each in operations:
        if (each.isolated or each.needs) and not is_bundle:
            raise DshError(
                f"{each.where}: only a bundle's row can say `isolated` or `needs`",
                "isolate its package: dsh plugin add --isolated --allow WHAT SPEC",
            )
    return operations


def _include(entry: Map, where: str, is_bundle: bool) -> Operation:
    if not is_bundle:
        message = f"{where}: only a bundle's patch can include another bundle"
        raise DshError(message, "add the package to the profile: dsh plugin add NAME")
    if len(entry) > 1 or not isinstance(entry["include"], str):
        message = f"{where}: `include` takes one package's name, and has no keys beside it"
        raise DshError(message, "write `- include: NAME` for each")
    return Operation(normalized(entry["include"]), {}, where, include=True)


def _inserted(entry: Map, label: str) -> list[tuple[int, Any]]:
    rows = entry["insert"]
    if len(entry) > 1 or not isinstance(rows, Seq | None):
        raise DshError(
            f"{label}:{entry.line}: `insert` takes a list of rows, and has no keys beside it",
            "indent the rows under it, each starting with `- id: ROW`",
        )
    return list(zip(rows.lines, rows, strict=True)) if rows else []


def _row(entry: Any, label: str, line: int, *, insert: bool) -> Operation:
    where = f"{label}:{line}"
    if not isinstance(entry, Map):
        raise DshError(f"{where}: this entry is not a row", _SHAPE)
    fields = dict(entry)
    if fields.get("config", {}) is None:
        fields["config"] = {}
    for key, value in fields.items():
        at = f"{label}:{entry.lines.get(key, line)}"
        if key not in _FIELDS:
            raise DshError(
                f"{at}: unknown row field {key!r}{did_you_mean(key, [*_FIELDS, 'insert'])}",
                f"a row has {', '.join(_FIELDS)}; a plugin's own settings go under `config`",
            )
        kind, wanted = _FIELDS[key]
        if not isinstance(value, kind) or value == "":
            hint = "correct the value; `!env` works only for the values inside `config`"
            raise DshError(f"{at}: `{key}` must be {wanted}", hint)
    for key in ("id", "name") if insert else ("id",):
        if key not in fields:
            raise DshError(f"{where}: this row has no `{key}`", f"add `{key}: ...` to it")
    row_id, replace = fields.pop("id"), fields.pop("replace", False)
    isolated, needs = fields.pop("isolated", False), fields.pop("needs", ())
    try:
        grants = tuple(map(checked, needs))
    except DshError as error:
        raise DshError(f"{where}: in `needs`, {error.message}", error.hint) from None
    return Operation(row_id, fields, where, insert, replace, isolated=isolated, needs=grants)
