"""Check that installed packages fit the host and each other: their requirements and clashes."""

import platform
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from dsh.core.errors import DshError
from dsh.profiles.host import Host
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.metadata import Edge, walk
from dsh.profiles.packages import HOST_NAME, OWN_COMMANDS, Package

# Packages that get into wheels by mistake, and files that are only there to be read.
_STRAY_PACKAGES = ("test", "tests", "doc", "docs", "example", "examples", "benchmark", "benchmarks")
_PAPERWORK = re.compile(
    r"(?i)(.*/)?((readme|licen[sc]e|copying|notice|authors|change(s|log)|history|contributing)"
    r"([-_][\w-]*)?(\.(md|rst|txt))?|py\.typed|\.DS_Store|\.gitignore)"
    r"|(\.\./)*(pyproject\.toml|setup\.cfg|MANIFEST\.in|requirements[\w-]*\.txt|share/(doc|man)/.*)"
)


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

    def lacking(self, pinned: Collection[str]) -> set[str]:
        """Return the dependencies that are missing on this host, or have the wrong version.

        A `pinned` package that is missing could not be installed, which resolving does not mend.
        """
        direct = {edge.name for edge in self.edges if edge.parent is None}
        unmet = {edge.name for edge in self.unmet()} - self.host.packages.keys()
        return {n for n in unmet if n not in pinned or (n in self.packages and n not in direct)}

    def excluding(self, name: str, version: str) -> list[Edge]:
        """Return the requirements on a package that rule out this version."""
        named = (edge for edge in self.edges if edge.name == name)
        return [edge for edge in named if not edge.requirement.specifier.contains(version, True)]

    def above(self, names: Iterable[str]) -> set[str]:
        """Return these packages and every package that needs one of them."""
        return reach(names, ((edge.name, edge.parent) for edge in self.edges))

    def below(self, names: Iterable[str]) -> set[str]:
        """Return these packages and every package that they need."""
        return reach(names, ((edge.parent, edge.name) for edge in self.edges))

    def unfit(self, failed: Mapping[str, str]) -> dict[str, str]:
        """Return why each package that cannot run cannot. `failed` has the failed installs."""
        causes = {name: f"{name} could not be installed: {why}" for name, why in failed.items()}
        for edge in self.unmet():
            found = self.packages.get(edge.name)
            holder = "the host" if edge.name in self.host.packages else "the profile"
            has = f"{holder} has {edge.name} {found.version}" if found else "it is not installed"
            cause = f"{edge.parent or 'the profile'} requires {edge.line}, but {has}"
            causes.setdefault(edge.parent or edge.name, causes.get(edge.name, cause))
        for name, package in self.packages.items():
            if name not in self.host.packages and not runs_here(package.requires_python):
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
    requirements: Iterable[AddedPackage], host: Host, installed: Mapping[str, Package]
) -> Graph:
    packages = {**installed, **host.packages}
    return Graph(host, packages, walk((each.line for each in requirements), packages.get))


def clashes(host: Host, installed: Mapping[str, Package]) -> dict[tuple[str, str], DshError]:
    """Return an error for each import package, entry point or file that two packages claim."""
    used = {top for package in installed.values() for top in _own_tops(package)}
    strays = {*_STRAY_PACKAGES} - used
    found: dict[tuple[str, str], DshError] = {}
    owners: dict[tuple[str, str], Package] = {}
    reported = set()
    for package in (*host.packages.values(), *installed.values()):
        for kind, name in _claims(package, host, strays):
            owner = owners.setdefault((kind, name), package)
            if (
                owner is package
                or package.name not in installed
                or _agree(owner, package, kind, name)
            ):
                continue
            if (kind, owner.name, package.name) in reported and kind == "file":
                continue  # two builds of one library differ in hundreds
            reported.add((kind, owner.name, package.name))
            first = f"{owner.name} (the host's)" if owner.name in host.packages else owner.name
            what = f"{kind} {name.replace('../', '')!r}"
            message = f"the {what} is claimed by both {first} and {package.name}"
            hint = "one of them must rename it; until then, keep them in separate profiles"
            if kind == "file":
                message += ", with different content"
            found[kind, name] = DshError(message, hint)
    return found


def _claims(package: Package, host: Host, strays: Collection[str]) -> Iterator[tuple[str, str]]:
    tops = {name.partition(".")[0] for name in package.imports}
    # The host's packages are linked whole, so nobody can add a module inside one.
    for name in sorted({*package.imports, *(tops & host.links.keys())}):
        if name.partition(".")[0] not in strays:
            yield "import package", name
    yield from (("entry-point name", name) for name in package.plugins)
    commands = OWN_COMMANDS if package.name == HOST_NAME else package.commands
    yield from (("command", name) for name in commands)
    for path, digest in package.shared.items():
        if digest and path.partition("/")[0] not in strays and not _PAPERWORK.fullmatch(path):
            yield "file", path


def _agree(one: Package, other: Package, kind: str, name: str) -> bool:
    """Tell whether two packages can share a claim: its file is equal in both, or empty in one."""
    if kind in ("entry-point name", "command"):
        return False
    stem = name.replace(".", "/")
    paths = [name] if kind == "file" else [f"{stem}/__init__.py", f"{stem}.py"]
    if kind != "file":  # an extension module
        paths += [path for path in one.shared if re.fullmatch(rf"{stem}(\.[\w-]+)?\.so", path)]
    pairs = [
        {one.shared[x], other.shared[x]} for x in paths if x in one.shared and x in other.shared
    ]
    return any(len(pair - {""}) <= 1 for pair in pairs)


def _own_tops(package: Package) -> set[str]:
    """Return the top-level import packages that a package certainly means to ship."""
    targets = [*package.plugins.values(), *package.bundles.values(), package.name]
    return {re.split("[.:]", target)[0] for target in targets}


def runs_here(requires_python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(platform.python_version(), prereleases=True)
    except InvalidSpecifier:
        return True


def reach(start: Iterable[str], links: Iterable[tuple[str | None, str | None]]) -> set[str]:
    """Return `start` and every name that the links lead to from there."""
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
