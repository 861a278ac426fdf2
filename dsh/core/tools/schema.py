"""JSON Schema validation. jsonschema decides; a shortcut accepts only what it surely would.

Nothing is coerced. By JSON Schema's rule `1.0` is an integer, so a tool may get it as a float.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from dsh.core.errors import DshError

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}


class Schema:
    """A valid JSON Schema.

    Importing jsonschema would add over a quarter to a scripted turn, so simple schemas, and values
    that clearly fit them, are accepted without it.
    """

    is_checked_elsewhere = False

    def __init__(self, schema: Mapping[str, Any], what: str, is_checked: bool = False) -> None:
        self.json = schema
        if not (is_checked or self.is_checked_elsewhere):
            self.check(what)

    def problem(self, value: Any) -> str | None:
        """Return why `value` does not fit, or None. The text may quote the value."""
        return self._problems(value, lambda error: str(error.message)[:300])

    def problem_without_value(self, value: Any) -> str | None:
        """Return why `value` does not fit, or None. The text quotes only the schema."""
        return self._problems(
            value, lambda error: f"it fails {error.validator}: {error.validator_value!r}"[:300]
        )

    def _problems(self, value: Any, word: Callable[[Any], str]) -> str | None:
        if self._plain and surely_fits(self.json, value):
            return None
        errors = zip(range(5), self._validator.iter_errors(value), strict=False)
        return "; ".join(f"{error.json_path}: {word(error)}" for _, error in errors) or None

    @cached_property
    def _plain(self) -> bool:
        return is_plain(self.json)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        kind = validators.validator_for(self.json, default=Draft202012Validator)
        return kind(self.json, registry=Registry())  # an empty registry fetches no $ref

    def check(self, what: str) -> None:
        """Refuse a schema that is not valid."""
        if self._plain:
            return
        from jsonschema import SchemaError

        try:
            self._validator.check_schema(self.json)
        except SchemaError as error:
            raise DshError(
                f"{what} is not a valid JSON Schema: {error.json_path}: {error.message}"
            ) from None
        if reference := _dangling_reference(self.json):
            raise DshError(f"{what} has a $ref that leads to nothing inside it: {reference}")


def _dangling_reference(schema: Mapping[str, Any]) -> str | None:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    pending = [(root, Registry().resolver_with_root(root))]
    for resource, resolver in pending:
        if isinstance(resource.contents, Mapping):
            try:
                resolver.lookup(resource.contents.get("$ref", "#"))
            except Unresolvable:
                return str(resource.contents["$ref"])
            inner = (each for each in resource.subresources() if isinstance(each.contents, Mapping))
            pending += [(each, resolver.in_subresource(each)) for each in inner]
    return None


def _distinct_strings(value: Any) -> bool:
    strings = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return strings and len(set(value)) == len(value)


def _type_names(value: Any) -> bool:
    names = [value] if isinstance(value, str) else value
    return _distinct_strings(names) and bool(names) and all(name in _TYPES for name in names)


def _is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(re.compile(value))
    except re.error:
        return False


_PLAIN_KEYWORDS: dict[str, Callable[[Any], bool]] = {
    "type": _type_names,
    "title": lambda value: isinstance(value, str),
    "description": lambda value: isinstance(value, str),
    "default": lambda value: True,
    "enum": _distinct_strings,
    "required": _distinct_strings,
    "minimum": lambda value: type(value) in (int, float),
    "maximum": lambda value: type(value) in (int, float),
    "minLength": lambda value: type(value) is int and value >= 0,
    "pattern": _is_pattern,
    "maxItems": lambda value: type(value) is int and value >= 0,
    "additionalProperties": lambda value: isinstance(value, bool),
    "items": lambda value: is_plain(value),
    "properties": lambda value: isinstance(value, dict) and all(map(is_plain, value.values())),
}


def is_plain(schema: Any) -> bool:
    """Whether `schema` is valid, and uses only the keywords that `surely_fits` knows."""
    return isinstance(schema, dict) and all(
        keyword in _PLAIN_KEYWORDS and _PLAIN_KEYWORDS[keyword](value)
        for keyword, value in schema.items()
    )


def surely_fits(schema: Mapping[str, Any], value: Any) -> bool:
    if "type" in schema:
        names = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        if isinstance(value, bool) and "boolean" not in names:
            return False
        if not any(isinstance(value, _TYPES[name]) for name in names):
            return False
    if "enum" in schema and value not in schema["enum"]:
        return False
    if isinstance(value, str):
        matches = re.search(schema.get("pattern", ""), value) is not None
        return matches and len(value) >= schema.get("minLength", 0)
    if isinstance(value, (int, float)):
        return bool(schema.get("minimum", value) <= value <= schema.get("maximum", value))
    if isinstance(value, list):
        return len(value) <= schema.get("maxItems", len(value)) and (
            "items" not in schema or all(surely_fits(schema["items"], each) for each in value)
        )
    if isinstance(value, dict):
        known, is_open = schema.get("properties", {}), schema.get("additionalProperties", True)
        return all(key in value for key in schema.get("required", ())) and all(
            surely_fits(known[key], each) if key in known else is_open
            for key, each in value.items()
        )
    return True
