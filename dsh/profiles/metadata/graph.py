"""Follow requirements through installed packages, with markers and extras."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement

from dsh.profiles.metadata.package import Package, normalized


class Edge(NamedTuple):
    parent: str | None
    """None for a root."""
    name: str
    line: str
    requirement: Requirement


@cache
def parse(line: str) -> Requirement | None:
    """None if packaging cannot read it, or evaluate its marker. uv then has the last word."""
    try:
        found = Requirement(line)
        if found.marker:
            found.marker.evaluate({"extra": ""})
    except (ValueError, KeyError):
        return None
    return found


def walk(roots: Iterable[str], find: Callable[[str], Package | None]) -> list[Edge]:
    """Every requirement that applies, the nearest to the roots first."""
    edges: list[Edge] = []
    seen: set[tuple[str, str]] = set()

    def follow(parent: str | None, lines: Iterable[str], extra: str) -> None:
        for line in lines:
            conditional = "extra" in line.partition(";")[2]
            if extra and not conditional:
                continue
            found = parse(line)
            if found and (found.marker is None or found.marker.evaluate({"extra": extra})):
                edges.append(Edge(parent, normalized(found.name), line, found))

    follow(None, roots, "")
    for edge in edges:
        package = find(edge.name)
        for extra in ("", *sorted(edge.requirement.extras)):
            if package and (edge.name, extra) not in seen:
                seen.add((edge.name, extra))
                follow(edge.name, package.requires, extra)
    return edges
