"""Turn a row's mapping into the plugin's `Config`: a pydantic model or a dataclass.

A dataclass boots faster, since pydantic is imported only if a value needs conversion. pydantic's
`Field` and validators hold on it too, and `__post_init__` may raise ValueError to refuse a value.
Text is converted, since `!env` gives nothing else, but `true` is no number and `1` is not `true`.
`dsh config show` prints `Field(description=...)`, or the docstring under a dataclass's field.
"""

from __future__ import annotations

import dataclasses
import inspect
import json
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from dsh.core.errors import did_you_mean
from dsh.core.kernel.config_keys import ConfigError, camel, folded
from dsh.core.kernel.sensitive import Sensitive


def build_config(schema: type | None, given: Mapping[str, Any]) -> Any:
    """Validate a row's config, and return it as an instance of `schema`."""
    if schema is None:
        return dict(given)
    if not dataclasses.is_dataclass(schema):
        return _by_pydantic(schema, given)

    fields = {field.name: field for field in dataclasses.fields(schema) if field.init}
    names = {folded(name): name for name in fields}
    is_plain = _has_no_rules(schema)
    values: dict[str, Any] = {}
    for key, value in given.items():
        name = names.get(folded(str(key)), None if is_plain else key)  # it may be an alias
        if name is None:
            raise ConfigError(f"unknown key {key!r}{did_you_mean(str(key), map(camel, fields))}")
        if name in values:
            raise ConfigError(f"{camel(name)!r} is given twice, in two spellings")
        values[name] = value
    # Importing pydantic would add over a quarter to a scripted turn, so it runs only when there is
    # a rule to check, a value to convert or an error to explain.
    if not is_plain or (exact := _exact_values(schema, values)) is None:
        return _by_pydantic(schema, values)
    try:
        return schema(**exact)
    except (ValueError, AssertionError) as error:  # pydantic treats these two as invalid input
        raise ConfigError(str(error)) from error


def schema_of(plugin: Any) -> dict[str, Any] | None:
    """Return the JSON Schema of a plugin's config, or None if it cannot be generated."""
    from dsh.core.kernel.marks import SCHEMA_KEY, marks_of

    try:
        schema: dict[str, Any] = json.loads(json.dumps(_schema(plugin)))
    except Exception:
        return None
    marks = marks_of(plugin)
    return schema | ({SCHEMA_KEY: marks.to_json()} if marks != (None, ()) else {})


def _schema(plugin: Any) -> dict[str, Any]:
    if getattr(plugin, "Config", None) is None:
        takes_any = len(inspect.signature(plugin.apply).parameters) > 1
        return {"type": "object", "additionalProperties": takes_any}
    if _has_pydantic_1():
        from dsh.core.kernel.config_pydantic_1 import config_schema
    else:
        from dsh.core.kernel.config_model import config_schema
    return config_schema(plugin)


def _has_pydantic_1() -> bool:
    import pydantic

    return pydantic.VERSION.startswith("1.")


def _by_pydantic(schema: type, given: Mapping[str, Any]) -> Any:
    if _has_pydantic_1():
        from dsh.core.kernel.config_pydantic_1 import validate

        config = validate(schema, given)
    else:
        from dsh.core.kernel.config_model import validate_dataclass, validate_model

        check = validate_dataclass if dataclasses.is_dataclass(schema) else validate_model
        config = check(schema, given)
    if problems := list(_misread(given, config, "")):
        raise ConfigError("; ".join(problems))
    return config


def _misread(given: Any, built: Any, where: str) -> Iterator[str]:
    """Report booleans that pydantic took for numbers, and numbers that it took for booleans.

    Its strict mode would catch them, but would also refuse the strings that `!env` gives.
    """
    if isinstance(given, Mapping):
        is_model = not isinstance(built, Mapping)
        fields = {folded(name): x for name, x in getattr(built, "__dict__", {}).items()}
        for key, value in given.items():
            inner = fields.get(folded(str(key))) if is_model else built.get(key)
            name = camel(str(key)) if is_model else key
            yield from _misread(value, inner, f"{where}.{name}" if where else name)
    elif isinstance(given, list) and isinstance(built, list | tuple):
        for index, pair in enumerate(zip(given, built, strict=False)):
            yield from _misread(*pair, f"{where}.{index}")
    elif type(given) is bool and type(built) in (int, float) and given == built:
        yield f"{where}: Input should be a number, not true or false"
    elif type(given) in (int, float) and type(built) is bool and given == built:
        yield f"{where}: Input should be true or false, not a number"


def _has_no_rules(schema: Any) -> bool:
    """Whether a dataclass has only plain types: no pydantic `Field`, validator or setting."""
    attributes = [each for base in schema.__mro__ for each in vars(base).items()]
    fields = dataclasses.fields(schema)
    values = [*(value for _, value in attributes), *(field.default for field in fields)]
    return not (
        any(name.startswith("__pydantic") for name, _ in attributes)
        or any(type(value).__module__.startswith("pydantic") for value in values)
        or any(field.metadata for field in fields)
        or not all(map(_has_only_marks, _annotated(schema)))
    )


def _annotated(schema: Any) -> list[Any]:
    """Return the field types that may hold a rule.

    String annotations are evaluated only if needed.
    """
    found = {x.name: x.type for x in dataclasses.fields(schema) if "Annotated" in str(x.type)}
    if any(isinstance(each, str) for each in found.values()):
        found = get_type_hints(schema, include_extras=True)
    return list(found.values())


def _has_only_marks(hint: Any) -> bool:
    is_own = all(isinstance(each, Sensitive) for each in getattr(hint, "__metadata__", ()))
    return is_own and all(map(_has_only_marks, get_args(hint)))


def _exact_values(schema: Any, values: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the fields' values, or None if a required one is absent or one has another type."""
    absent = (x for x in dataclasses.fields(schema) if x.init and x.name not in values)
    if any(field.default is field.default_factory for field in absent):  # both are MISSING
        return None
    hints = get_type_hints(schema, include_extras=True) if values else {}
    built = {name: _with_dataclasses(hints[name], value) for name, value in values.items()}
    return built if all(_is_exactly(hints[name], x) for name, x in built.items()) else None


def _with_dataclasses(hint: Any, value: Any) -> Any:
    """Build each nested dataclass that its mapping fits exactly, and leave the rest as it is."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _with_dataclasses(args[0], value)
    if origin is list and args and isinstance(value, list):
        return [_with_dataclasses(args[0], item) for item in value]
    if origin is dict and args and isinstance(value, dict):
        return {key: _with_dataclasses(args[1], item) for key, item in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        own = (field.name for field in dataclasses.fields(hint) if field.init)
        names = {key: name for name in own for key in (name, camel(name))}
        values = {names[key]: item for key, item in value.items() if key in names}
        with suppress(ValueError, AssertionError, NameError):  # pydantic then explains it
            if len(values) == len(value) and _has_no_rules(hint):
                exact = _exact_values(hint, values)
                return value if exact is None else hint(**exact)
    return value


def _is_exactly(hint: Any, value: object) -> bool:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _has_only_marks(hint) and _is_exactly(args[0], value)
    if origin in (Union, types.UnionType):
        return any(_is_exactly(arg, value) for arg in args)
    if origin is Literal:
        return any(type(arg) is type(value) and arg == value for arg in args)
    if origin is list and args:
        return isinstance(value, list) and all(_is_exactly(args[0], item) for item in value)
    if origin is dict and args:
        return isinstance(value, dict) and all(
            _is_exactly(args[0], key) and _is_exactly(args[1], item) for key, item in value.items()
        )
    return hint is Any or hint is type(value)
