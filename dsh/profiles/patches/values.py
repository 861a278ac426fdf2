"""Values in a config: nested keys, `!env` and `!key`. No function changes its argument."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dsh.core.kernel.config_keys import camel, folded
from dsh.profiles.patches.yaml_reader import Env

Key = tuple[str, ...]

UNSET: Any = object()


def dotted(key: Key) -> str:
    """Return the key as a user types it."""
    return ".".join(x if re.fullmatch(r'[^\s."=]+', x) else json.dumps(x) for x in key)


def plain(key: Key) -> Key:
    """Return the spelling by which keys are compared.

    Nested names keep their case, since they may be data, as http_proxy and HTTP_PROXY are.
    """
    return (*map(folded, key[:1]), *map(camel, key[1:]))


def is_within(key: Key, outer: Key) -> bool:
    return plain(key[: len(outer)]) == plain(outer)


def as_spelled(config: Mapping[str, Any], key: Key) -> Key:
    """Return `key` with the spellings that `config` already uses."""
    found: Key = ()
    inner: Any = config
    for name in key:
        names = inner if isinstance(inner, Mapping) else {}
        alike = (each for each in names if plain((*found, each)) == plain((*found, name)))
        found += (name if name in names else next(alike, name),)
        inner = names.get(found[-1])
    return found


def value_at(config: Mapping[str, Any], key: Key) -> Any:
    """Return the value at `key`, or `UNSET`."""
    value: Any = config
    for name in as_spelled(config, key):
        value = value.get(name, UNSET) if isinstance(value, Mapping) else UNSET
    return value


def with_value(config: Mapping[str, Any], key: Key, value: Any) -> dict[str, Any]:
    """Return a copy with `value` at `key`. `UNSET` removes the key, and any mapping left empty."""
    return _with_value(config, as_spelled(config, key), value)


def _with_value(config: Any, key: Key, value: Any) -> dict[str, Any]:
    result = dict(config) if isinstance(config, Mapping) else {}
    if key[1:]:
        value = _with_value(result.get(key[0]), key[1:], value) or UNSET
    result[key[0]] = value
    return {name: each for name, each in result.items() if each is not UNSET}


def unset_variables(value: Any) -> Iterator[str]:
    """Yield the name of each `!env` or `!key` that has neither a value nor a default."""
    if isinstance(value, Env):
        if value.variable() is None:
            yield from unset_variables(value.default[0]) if value.default else [value.name]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from unset_variables(each)


def with_stand_in(value: Any, stand_in: str) -> Any:
    """Return a copy with each `!env` read, and `stand_in` for the variables that are not set."""
    if isinstance(value, Env):
        return stand_in if any(unset_variables(value)) else value.read()
    if isinstance(value, dict):
        return {key: with_stand_in(each, stand_in) for key, each in value.items()}
    return [with_stand_in(each, stand_in) for each in value] if isinstance(value, list) else value


def as_written(value: object) -> object:
    """Return only what the file holds: each `!env` is replaced by its default, or None."""
    if isinstance(value, Env):
        return as_written(value.default[0]) if value.default else None
    if isinstance(value, dict):
        return {key: as_written(each) for key, each in value.items()}
    return [as_written(each) for each in value] if isinstance(value, list) else value


def key_names(value: Any) -> Iterator[str]:
    """Yield the name of each `!key` that would be read."""
    if isinstance(value, Env):
        if value.tag == "!key" and not value.withheld:
            yield value.name
        else:
            yield from key_names(list(value.default))
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from key_names(each)


def variable_names(value: Any) -> Iterator[str]:
    """Yield the name of each `!env` or `!key` that would be read."""
    if isinstance(value, Env):
        if not value.withheld:
            yield value.name
        yield from variable_names(list(value.default))
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from variable_names(each)


def with_stored_keys(value: Any, stored: Mapping[str, str]) -> Any:
    """Return a copy with the stored key in place of each `!key` that no variable supplies."""
    if isinstance(value, Env):
        if value.tag == "!key" and value.variable() is None and not value.withheld:
            return stored.get(value.name, value)
        return value._replace(default=tuple(with_stored_keys(list(value.default), stored)))
    if isinstance(value, dict):
        return {key: with_stored_keys(each, stored) for key, each in value.items()}
    return [with_stored_keys(each, stored) for each in value] if isinstance(value, list) else value
