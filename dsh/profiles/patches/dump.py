"""Rows as YAML, with the layer behind each one."""

from collections.abc import Iterable
from typing import Any

from dsh.core.terminal import printable
from dsh.profiles.patches.compose import Row
from dsh.profiles.patches.parse import plugin_name
from dsh.profiles.patches.yaml_writer import to_yaml


def as_mapping(row: Row) -> dict[str, Any]:
    fields = {
        "config": row.config,
        "disabled": row.disabled,
        "optional": row.optional,
        "yields": row.yields,
    }
    return {"id": row.id, "name": plugin_name(row), **{k: v for k, v in fields.items() if v}}


def dump(rows: Iterable[Row]) -> str:
    parts, heading = [], None
    for row in rows:
        supplier, *changers = (" ".join(printable(t.layer.name).split()) for t in row.touches)
        origin = f"# == {supplier}" + "".join(f", changed by {each}" for each in changers)
        if origin != heading:
            parts.append(f"{origin}\n")
        parts.append(to_yaml([as_mapping(row)]))
        heading = origin
    return "".join(parts)
