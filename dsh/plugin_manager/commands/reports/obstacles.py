"""What stands between a package and its newest release."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from dsh.plugin_manager.commands.reports.releases import Offer, one_line
from dsh.plugin_manager.resolve.held_back import objection, pins_in_the_way, settled
from dsh.plugin_manager.resolve.per_index import Round
from dsh.plugin_manager.resolve.requirements import Graph
from dsh.profiles.generation import Snapshot


class Obstacle(NamedTuple):
    kind: Literal["range", "package", "host", "exclude-newer", "python", "build"]
    reason: str
    package: str | None = None
    """The other package that is in the way."""


NEEDS_A_BUILD = Obstacle("build", "only a build can tell whether it fits; try update --dry-run")


def obstacles(
    name: str,
    offer: Offer,
    live: Snapshot,
    graph: Graph,
    moving: Collection[str],
    step: Round | None,
) -> list[Obstacle]:
    """`moving` are those that an update would replace; `step` is where it chose this one."""
    found = list(_stated(name, offer.latest, graph, moving))
    if offer.unusable:
        found.append(_by_python(offer.unusable) or Obstacle("python", offer.unusable))
    elif step and all(each.kind == "range" for each in found):
        found += _by_asking(name, offer.latest, live, step)
    if offer.cutoff and offer.allowed != offer.latest:
        found.append(Obstacle("exclude-newer", f"too new for --exclude-newer {offer.cutoff!r}"))
    return list(dict.fromkeys(found))


def _stated(name: str, latest: str, graph: Graph, moving: Collection[str]) -> Iterator[Obstacle]:
    """The ranges that rule it out, as the installed metadata has them."""
    for edge in graph.edges:
        specifier = edge.requirement.specifier
        if edge.name != name or edge.parent in moving or specifier.contains(latest, True):
            continue
        if edge.parent is None:
            yield Obstacle("range", f"it was added as {edge.line}")
        else:
            version = graph.packages[edge.parent].version
            reason = f"{edge.parent} {version} needs {name}{specifier}"
            is_hosts = edge.parent in graph.host.packages
            yield Obstacle("host" if is_hosts else "package", reason, edge.parent)


def _by_python(text: str) -> Obstacle | None:
    if not (needed := re.search(r"(?:depends on|requires) Python ?([<>=!~]\S*[\d*])", text)):
        return None
    reason = f"it needs Python {needed[1]}, and {platform.python_version()} is the host's"
    return Obstacle("python", reason)


def _by_asking(name: str, latest: str, live: Snapshot, step: Round) -> list[Obstacle]:
    """What uv has against it, with its own range and the cutoff out of the way."""
    step = settled(step)
    line = re.split(r"[<>=!~]", step.problem.lines.get(name, name))[0]
    problem = step.problem._replace(lines={**step.problem.lines, name: line})
    step = step._replace(uv=step.uv.without_cutoff(), problem=problem)
    text = objection(step, {name: latest})
    if not text:
        return []
    found = []
    for pinned, who, demand in pins_in_the_way(step, live, {name: latest}):
        package, is_hosts = live.package(pinned), pinned in live.host.packages
        assert package is not None
        need = f"another {pinned}" if demand == pinned else demand
        has = f"the {'host' if is_hosts else 'profile'} has {package.version}"
        reason = f"{f'{name} {latest}' if who == name else who} needs {need}, and {has}"
        found.append(Obstacle("host" if is_hosts else "package", reason, pinned))
    if found:
        return found
    if python := _by_python(text):
        return [python]
    if "no usable wheels" in text:
        return [NEEDS_A_BUILD]
    others = re.findall(r"(?<![\w.=<>,-])([a-z0-9-]+)\S* depends? on", text)
    other = next((each for each in others if each != name and live.package(each)), None)
    return [Obstacle("package", one_line(text), other)]
