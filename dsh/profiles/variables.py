"""The `!env` values of a config that this shell cannot give."""

import os
from collections.abc import Iterator
from typing import Any

from dsh.profiles.yaml_reader import Env


def unset_variables(value: Any) -> Iterator[str]:
    if isinstance(value, Env):
        if value.name not in os.environ:
            yield from unset_variables(value.default[0]) if value.default else [value.name]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from unset_variables(each)


def with_stand_in(value: Any, stand_in: str) -> Any:
    """A plain copy of `value` with each `!env` read, and `stand_in` for those that are not set."""
    if isinstance(value, Env):
        return stand_in if any(unset_variables(value)) else value.read()
    if isinstance(value, dict):
        return {key: with_stand_in(each, stand_in) for key, each in value.items()}
    return [with_stand_in(each, stand_in) for each in value] if isinstance(value, list) else value
