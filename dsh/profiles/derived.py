"""Read a record that dsh can make again, and so need never trust."""

import json
from pathlib import Path
from typing import Any


def read_derived(path: Path, **fields: type) -> dict[str, Any] | None:
    """The record, or None unless it has these fields with these types, and no null anywhere."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict) or holds_null(record):
        return None
    return record if all(type(record.get(name)) is kind for name, kind in fields.items()) else None


def holds_null(record: dict[str, Any]) -> bool:
    values: list[Any] = [record]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return None in values
