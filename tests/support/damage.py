"""Ways to damage a JSON file."""

import json


def _nulled(value, depth):
    if depth == 0 or not isinstance(value, dict | list):
        return None if depth == 0 else value
    if isinstance(value, list):
        return [_nulled(each, depth - 1) for each in value]
    return {key: _nulled(each, depth - 1) for key, each in value.items()}


def _null_at(depth):
    def damage(path):
        if path.read_text().endswith(("}", "}\n")):  # not if it was damaged already
            path.write_text(json.dumps(_nulled(json.loads(path.read_text()), depth)))

    return damage


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_text(""),
    "no fields": lambda path: path.write_text("{}"),
    "null fields": _null_at(1),
    "nulls further in": _null_at(3),
}
