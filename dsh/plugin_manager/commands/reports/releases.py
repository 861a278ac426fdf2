"""Ask each package's source for its newest release, and find what keeps that release out.

Only listings and wheels' metadata are read, so nothing is built.
"""

from __future__ import annotations

import platform
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from dsh.core.storage import local_path
from dsh.plugin_manager.resolve.conflicts import plain, yanked_in
from dsh.plugin_manager.resolve.held_back import why_not
from dsh.plugin_manager.resolve.indexes import (
    Origin,
    Provenance,
    including,
    recorded_origins,
    source_of,
)
from dsh.plugin_manager.resolve.per_index import Step
from dsh.plugin_manager.resolve.requirements import Graph
from dsh.plugin_manager.resolve.solver import exact_lines, look_up
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.profiles.generation import Pins, Snapshot
from dsh.profiles.manifest import Indexes


class Offer(NamedTuple):
    """What a package's source has now."""

    latest: str = ""
    """The newest release, for any Python and of any age."""
    cutoff: str = ""
    """The cutoff that keeps the latest release out, if one does."""
    yanked: str | None = None
    """Why the installed release was withdrawn, if it was."""
    unusable: str = ""
    """Why this Python or platform cannot have the latest release, if it cannot."""
    error: str = ""


class Obstacle(NamedTuple):
    kind: Literal["range", "package", "host", "exclude-newer", "python", "build"]
    reason: str
    package: str | None = None
    """The other package that is in the way."""


NEEDS_A_BUILD = Obstacle("build", "only a build can tell whether it fits; try update --dry-run")


def offers(pins: Pins, provenance: Provenance, uv: Uv) -> dict[str, Offer]:
    """Return an offer for each pin that has an origin."""
    groups: dict[tuple[Indexes, Origin], Pins] = defaultdict(dict)
    for name, origin in recorded_origins(pins).items():
        groups[source_of(origin, provenance.owners(name)), origin][name] = pins[name]
    found: dict[str, Offer] = {}
    for (source, origin), group in groups.items():
        try:
            found |= _offers_of(origin, group, uv._replace(indexes=including(source, [origin])))
        except UvError as error:
            found |= dict.fromkeys(group, Offer(error=one_line(plain(error))))
    return found


def _offers_of(origin: Origin, pins: Pins, uv: Uv) -> dict[str, Offer]:
    if uv.is_offline and not local_path(origin.url or user_settings().indexes.default):
        return dict.fromkeys(pins, Offer(error="uv is set to be offline"))
    any_age = uv.without_cutoff()
    latest = look_up(
        {n: n for n in pins}, origin, any_age, ["--universal", *uv.refresh_flags(pins)]
    )
    installed = look_up(exact_lines(pins), origin, any_age)
    yanked = yanked_in(installed.messages)
    newer = {n: pin for n, pin in latest.pins.items() if pin["version"] != pins[n]["version"]}
    unusable = look_up(exact_lines(newer), origin, any_age).missing
    allowed = latest
    if uv.cutoff:
        allowed = look_up({name: name for name in latest.pins}, origin, uv, ["--universal"])

    def offer(name: str) -> Offer:
        if name in latest.missing:  # which is also uv's answer when every release is yanked
            error = one_line(plain(latest.missing[name]))
            return Offer(yanked=yanked[name]) if name in yanked else Offer(error=error)
        version = latest.pins[name]["version"]
        return Offer(
            version,
            "" if allowed.pins.get(name, {}).get("version") == version else uv.cutoff,
            "its source no longer has it" if name in installed.missing else yanked.get(name),
            one_line(plain(unusable[name])) if name in unusable else "",
        )

    return {name: offer(name) for name in pins}


def obstacles(
    name: str,
    offer: Offer,
    live: Snapshot,
    graph: Graph,
    moving: Collection[str],
    step: Step | None,
) -> list[Obstacle]:
    """Return the reasons why an update does not take a package's latest release.

    The update would replace the `moving` packages, and chose this package's version in `step`.
    """
    found = list(_installed_ranges(name, offer.latest, graph, moving))
    if offer.unusable:
        found.append(_python_obstacle(offer.unusable) or Obstacle("python", offer.unusable))
    elif step and all(each.kind == "range" for each in found):
        found += _ask_resolver(name, offer.latest, live, step)
    if offer.cutoff:
        found.append(Obstacle("exclude-newer", f"too new for --exclude-newer {offer.cutoff!r}"))
    return list(dict.fromkeys(found))


def _installed_ranges(
    name: str, latest: str, graph: Graph, moving: Collection[str]
) -> Iterator[Obstacle]:
    """Yield each requirement of the profile, or of an installed package, that excludes `latest`."""
    for edge in graph.excluding(name, latest):
        if edge.parent is None:
            yield Obstacle("range", f"it was added as {edge.line}")
        elif edge.parent not in moving:
            version = graph.packages[edge.parent].version
            reason = f"{edge.parent} {version} needs {name}{edge.requirement.specifier}"
            is_hosts = edge.parent in graph.host.packages
            yield Obstacle("host" if is_hosts else "package", reason, edge.parent)


def _ask_resolver(name: str, latest: str, live: Snapshot, step: Step) -> list[Obstacle]:
    """Ask uv why it refuses `latest`, with the package's own range and the cutoff lifted."""
    line = re.split(r"[<>=!~]", step.problem.lines.get(name, name))[0]
    problem = step.problem._replace(lines={**step.problem.lines, name: line})
    step = step._replace(uv=step.uv.without_cutoff(), problem=problem)
    text, blockers = why_not(step, live, {name: latest})
    if blockers or not text:
        return [
            Obstacle(
                "host" if each.holder == "host" else "package",
                f"{each.unmet_need({name: latest})}, and the {each.holder} has {each.version}",
                each.name,
            )
            for each in blockers
        ]
    if python := _python_obstacle(text):
        return [python]
    if "no usable wheels" in text:
        return [NEEDS_A_BUILD]
    others = re.findall(r"(?<![\w.=<>,-])([a-z0-9-]+)\S* depends? on", text)
    other = next((each for each in others if each != name and live.package(each)), None)
    return [Obstacle("package", one_line(text), other)]


def _python_obstacle(text: str) -> Obstacle | None:
    if not (needed := re.search(r"(?:depends on|requires) Python ?([<>=!~]\S*[\d*])", text)):
        return None
    reason = f"it needs Python {needed[1]}, and {platform.python_version()} is the host's"
    return Obstacle("python", reason)


def one_line(text: str) -> str:
    """Shorten a message of uv's to fit a table."""
    text = text.replace("error: No solution found when resolving dependencies", "")
    return " ".join(text.split()).removeprefix("error: ").removeprefix("cause: ")
