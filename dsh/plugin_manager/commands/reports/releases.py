"""Ask each package's source what it offers now. Only listings are read, so nothing is built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dsh.plugin_manager.resolve.conflicts import plain, yanked_in
from dsh.plugin_manager.resolve.indexes import (
    Origin,
    Provenance,
    file_host,
    including,
    local_path,
    source_of,
)
from dsh.plugin_manager.resolve.solver import Problem, Solution, solve
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.profiles.generation import Pins
from dsh.profiles.manifest import Indexes


class Offer(NamedTuple):
    latest: str = ""
    """For any Python, and of any age."""
    allowed: str = ""
    """The newest that passes the cutoff."""
    cutoff: str = ""
    yanked: str | None = None
    """Why the installed release was withdrawn, if it was."""
    unusable: str = ""
    """Why this Python or platform cannot have the latest, if it cannot."""
    error: str = ""


def offers(pins: Pins, provenance: Provenance, uv: Uv) -> dict[str, Offer]:
    groups: dict[tuple[Indexes, Origin | None], Pins] = defaultdict(dict)
    for name, pin in pins.items():
        origin = provenance.origin(name)
        groups[source_of(origin, provenance.owners(name)), origin][name] = pin
    found: dict[str, Offer] = {}
    for (source, origin), group in groups.items():
        there = uv._replace(indexes=including(source, [origin] if origin else []))
        try:
            found |= _offers_of(origin, group, there)
        except UvError as error:
            found |= dict.fromkeys(group, Offer(error=one_line(plain(error))))
    return found


def _offers_of(origin: Origin | None, pins: Pins, uv: Uv) -> dict[str, Offer]:
    if uv.is_offline and not local_path((origin and origin.url) or user_settings().indexes.default):
        return dict.fromkeys(pins, Offer(error="uv is set to be offline"))
    names = {name: name for name in pins}
    refresh = [] if uv.is_offline else ["--refresh"]
    newest, errors = _ask(names, origin, uv.without_cutoff(), ["--universal", *refresh])
    latest = _pins(newest)
    for name in latest if origin is None else ():
        if file_host(latest[name]) != file_host(pins[name]):
            errors[name] = "its source is not recorded, and no index in use has its files"
    exact = {name: f"{name}=={pin['version']}" for name, pin in pins.items()}
    installed, missing = _ask(exact, origin, uv.without_cutoff(), [])
    yanked = {name: why for each in installed for name, why in yanked_in(each.messages).items()}
    there = {name: f"{name}=={latest[name]['version']}" for name in pins if name not in errors}
    newer = {name: line for name, line in there.items() if line != exact[name]}
    _, unusable = _ask(newer, origin, uv.without_cutoff(), [])
    allowed = latest
    if uv.cutoff:
        allowed = _pins(_ask({name: name for name in there}, origin, uv, ["--universal"])[0])

    def offer(name: str) -> Offer:
        if name in errors:  # as it is when every release is yanked
            return Offer(yanked=yanked[name]) if name in yanked else Offer(error=errors[name])
        return Offer(
            latest[name]["version"],
            allowed.get(name, {}).get("version", ""),
            uv.cutoff,
            "its source no longer has it" if name in missing else yanked.get(name),
            unusable.get(name, ""),
        )

    return {name: offer(name) for name in pins}


def _ask(
    lines: Mapping[str, str], origin: Origin | None, uv: Uv, flags: list[str]
) -> tuple[list[Solution], dict[str, str]]:
    """uv's answers, and why it has none for some. One such would spoil a question for all."""
    if not lines:
        return [], {}
    origins = dict.fromkeys(lines, origin) if origin else {}
    try:
        return [solve(uv, Problem(lines, origins=origins, flags=["--no-deps", *flags]))], {}
    except UvError as error:
        if "No solution" not in error.output:
            raise
        if len(lines) == 1:
            return [], dict.fromkeys(lines, one_line(plain(error)))
    items = list(lines.items())
    first, errors = _ask(dict(items[::2]), origin, uv, flags)
    second, more = _ask(dict(items[1::2]), origin, uv, flags)
    return [*first, *second], errors | more


def _pins(solutions: Iterable[Solution]) -> Pins:
    return {name: pin for each in solutions for name, pin in each.pins.items()}


def one_line(text: str) -> str:
    """A message of uv's, fit for a table."""
    text = text.replace("error: No solution found when resolving dependencies", "")
    return " ".join(text.split()).removeprefix("error: ").removeprefix("cause: ")
