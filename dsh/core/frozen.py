"""Lossless JSON, copied into containers that nobody can change afterwards."""

import math
from typing import Any, NoReturn

from dsh.core.terminal import well_formed

MAX_DEPTH = 100
MAX_INTEGER_BITS = 14_000  # Python neither writes nor reads more than 4,300 digits


class NotJson(ValueError):
    """The value would not come back from JSON as it went in."""


def _refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("this value is frozen; change a copy of it")


class FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # copy.deepcopy gives containers that can be changed


class FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def freeze(value: object, depth: int = 0) -> Any:
    """Return a frozen deep copy. An error says what is wrong, but never quotes the value."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise NotJson("it holds an integer too long to write")
    if value is None or isinstance(value, (int, FrozenDict, FrozenList)):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotJson("it holds NaN or an infinity")
        return value
    if depth > MAX_DEPTH:
        raise NotJson(f"it holds a cycle, or is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise NotJson("it holds a key that is not a string")
        return FrozenDict({well_formed(k): freeze(v, depth + 1) for k, v in value.items()})
    if isinstance(value, (list, tuple)):
        return FrozenList([freeze(item, depth + 1) for item in value])
    raise NotJson(f"it holds a value of type {type(value).__name__}")
