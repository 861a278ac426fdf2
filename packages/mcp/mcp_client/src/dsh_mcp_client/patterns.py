r"""A schema's patterns are JavaScript's, and Python cannot read some, such as `\p{L}`.

Such patterns move to the description, and the server is left to check them.
"""

import re
import warnings
from typing import Any

_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("const", "default", "enum", "examples")


def checkable(schema: Any) -> Any:
    """Return a schema without such patterns, which accepts every value that `schema` accepts."""
    if isinstance(schema, list):
        return list(map(checkable, schema))
    if not isinstance(schema, dict):
        return schema
    new = {name: _checkable_part(name, part) for name, part in schema.items()}
    if not _is_readable(new.get("pattern")):
        told = f"{new.get('description', '')} Must match the pattern {new.pop('pattern')}"
        new["description"] = told.strip()
    keyed = new.get("patternProperties")
    if isinstance(keyed, dict) and not all(map(_is_readable, keyed)):
        told = f"{new.get('description', '')} Keys match {' or '.join(keyed)}"
        new["description"] = told.strip()
        new["patternProperties"] = {key: x for key, x in keyed.items() if _is_readable(key)}
        _drop(new, "additionalProperties", "unevaluatedProperties")
    # Loosening a part under oneOf, not or if would tighten the whole, so loosen those too.
    if new.get("oneOf") != schema.get("oneOf"):
        new["anyOf"] = new.pop("oneOf")
    if new.get("not") != schema.get("not"):
        _drop(new, "not")
    if new.get("if") != schema.get("if"):
        _drop(new, "if", "then", "else")
    return new


def _checkable_part(name: str, part: Any) -> Any:
    if name in _NAME_SCHEMAS and isinstance(part, dict):
        return {key: checkable(each) for key, each in part.items()}
    return part if name in _DATA else checkable(part)


def _drop(schema: dict[str, Any], *names: str) -> None:
    for name in names:
        schema.pop(name, None)


def _is_readable(pattern: object) -> bool:
    try:
        with warnings.catch_warnings(action="error"):  # as for [[:alpha:]], which it misreads
            return not isinstance(pattern, str) or bool(re.compile(pattern))
    except (re.error, Warning, OverflowError):
        return False
