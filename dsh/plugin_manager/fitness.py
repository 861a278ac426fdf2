"""Whether installed packages fit the host and each other. Pure."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from dsh.core.errors import DshError
from dsh.profiles.graph import Edge, walk
from dsh.profiles.host import Host
from dsh.profiles.manifest import Requirement
from dsh.profiles.package import Package


class Graph(NamedTuple):
    """The profile's requirements, followed through its packages and the host's."""

    host: Host
    packages: Mapping[str, Package]
    edges: list[Edge]

    def unmet(self) -> list[Edge]:
        def is_met(edge: Edge) -> bool:
            found = self.packages.get(edge.name)
            specifier = edge.requirement.specifier
            return found is not None and specifier.contains(found.version, prereleases=True)

        return [edge for edge in self.edges if not is_met(edge)]

    def above(self, names: Iterable[str]) -> set[str]:
        """These packages, and all that need one of them."""
        return _reach(names, ((edge.name, edge.parent) for edge in self.edges))

    def below(self, names: Iterable[str]) -> set[str]:
        """These packages, and all that one of them needs."""
        return _reach(names, ((edge.parent, edge.name) for edge in self.edges))

    def unfit(self, failed: Mapping[str, str]) -> dict[str, str]:
        """Each of the profile's packages that cannot run, and why. `failed` were not installed."""
        causes = {name: f"{name} could not be installed: {why}" for name, why in failed.items()}
        for edge in self.unmet():
            found = self.packages.get(edge.name)
            holder = "the host" if edge.name in self.host.packages else "the profile"
            has = f"{holder} has {edge.name} {found.version}" if found else "it is not installed"
            cause = f"{edge.parent or 'the profile'} requires {edge.line}, but {has}"
            causes.setdefault(edge.parent or edge.name, causes.get(edge.name, cause))
        for name, package in self.packages.items():
            if name not in self.host.packages and not _runs_here(package.requires_python):
                needs, here = package.requires_python, platform.python_version()
                causes[name] = f"{name} requires Python {needs}, but {here} is the host's"
        return {
            name: cause
            for source, cause in causes.items()
            if source not in self.host.packages
            for name in self.above([source])
            if name not in self.host.packages
        }


def graph_of(
    requirements: Iterable[Requirement], host: Host, installed: Mapping[str, Package]
) -> Graph:
    packages = {**installed, **host.packages}
    return Graph(host, packages, walk((each.line for each in requirements), packages.get))


def clashes(host: Host, installed: Mapping[str, Package]) -> dict[tuple[str, str], DshError]:
    """Import packages and entry-point names that two distributions both claim."""
    found = {}
    owners: dict[tuple[str, str], str] = {}
    for package in (*host.packages.values(), *installed.values()):
        label = f"{package.name} (the host's)" if package.name in host.packages else package.name
        tops = {name.partition(".")[0] for name in package.imports}
        # The host's packages are linked whole, so nobody can add a module inside one.
        imports = {*package.imports, *(tops & host.links.keys())}
        claims = [("import package", name) for name in sorted(imports)]
        for kind, name in (*claims, *(("entry-point name", name) for name in package.plugins)):
            owner = owners.setdefault((kind, name), label)
            if owner != label and package.name in installed:
                message = f"the {kind} {name!r} is claimed by both {owner} and {label}"
                hint = "one of them must rename it; until then, keep them in separate profiles"
                found[kind, name] = DshError(message, hint)
    return found


def _runs_here(requires_python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(platform.python_version(), prereleases=True)
    except InvalidSpecifier:
        return True


def _reach(start: Iterable[str], links: Iterable[tuple[str | None, str | None]]) -> set[str]:
    neighbours = defaultdict(list)
    for source, target in links:
        if source and target:
            neighbours[source].append(target)
    pending = list(start)
    found = set(pending)
    for name in pending:
        fresh = set(neighbours[name]) - found
        found |= fresh
        pending += fresh
    return found
