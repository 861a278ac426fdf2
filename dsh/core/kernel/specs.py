"""Declarations of events, so that a wrong listener fails when it is added."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from dsh.core.errors import DshError, did_you_mean


class CustomEvent(str):
    """The name of a plugin's own event. Type checkers take any listener for one."""


class EventSpec(NamedTuple):
    name: str
    """The part before a slash is reserved: an undeclared event may not start with it."""
    arguments: tuple[str, ...] = ()
    """The names of a listener's arguments. In a waterfall, the last is `next`."""
    streams: bool = False
    """Whether the waterfall returns a stream, so that a listener may iterate `next()` directly."""
    mistakes: Mapping[str, str] = {}
    """Advice for authors, keyed by a pattern of the names that they mistake for this event."""


def check_listener(
    event: str, listener: Callable[..., object], specs: Mapping[str, EventSpec]
) -> None:
    if event in specs:
        check_signature(listener, f"a listener for {event}", *specs[event].arguments)
        return
    if isinstance(event, CustomEvent):
        return
    for spec in specs.values():
        for pattern, advice in spec.mistakes.items():
            if re.fullmatch(pattern, event):
                raise DshError(f"{event!r} {advice}")
        # A policy on a misspelled gate would never run, and so would allow everything.
        namespace, slash, _ = spec.name.partition("/")
        if (slash and event.startswith(f"{namespace}/")) or _letters(event) == _letters(spec.name):
            raise DshError(f"there is no event {event!r}{did_you_mean(event, specs)}")


def _letters(name: str) -> str:
    return re.sub(r"s?[\W_]|s$", "", name.lower())


def check_signature(function: Callable[..., object], what: str, *arguments: str) -> None:
    """Refuse now a function that would fail whenever it was called."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise DshError(f"{what} must take ({', '.join(arguments)})") from None
    except ValueError:
        pass  # a built-in that has no signature to check
