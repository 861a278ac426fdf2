"""Rewrite a tool's schema so that OpenAI accepts it. A refused schema fails the whole request.

Only the model sees the rewrite: dsh checks a call against the tool's original schema.
"""

import json
from collections.abc import Mapping
from typing import Any

_CHOICES = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = (*_CHOICES, "enum", "const", "not")
_HOLD_SCHEMAS = (*_CHOICES, "items", "prefixItems", "additionalProperties")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def acceptable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return an object schema with `properties`, no top-level union, and `items` on every array."""
    top = {name: value for name, value in schema.items() if name not in _NOT_AT_THE_TOP}
    properties = dict(schema.get("properties", {}))
    for choice in (each for name in _CHOICES for each in schema.get(name, ())):
        if isinstance(choice, Mapping):
            properties = {**choice.get("properties", {}), **properties}
    if rules := {name: schema[name] for name in _NOT_AT_THE_TOP if name in schema}:
        told = f"The arguments must also match {json.dumps(rules, ensure_ascii=False)}"
        top["description"] = f"{top.get('description', '')} {told}".strip()
    return dict(_with_items(top | {"type": "object", "properties": properties}))


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return list(map(_with_items, schema))
    if not isinstance(schema, Mapping):
        return schema
    filled = dict(schema)
    for name, value in schema.items():
        if name in _HOLD_SCHEMAS:
            filled[name] = _with_items(value)
        elif name in _NAME_SCHEMAS and isinstance(value, Mapping):
            filled[name] = {key: _with_items(each) for key, each in value.items()}
    if "array" in schema.get("type", ()):  # one name, or a list of them
        filled.setdefault("items", {})
    return filled
