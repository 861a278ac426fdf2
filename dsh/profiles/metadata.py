"""Read a distribution's metadata, and follow its requirements through installed packages."""

import csv
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from importlib_metadata import Distribution
from packaging.requirements import Requirement

from dsh.profiles.packages import Package, normalized


class Edge(NamedTuple):
    """One requirement of one package."""

    parent: str | None
    """None for a root."""
    name: str
    line: str
    requirement: Requirement


@cache
def parse(line: str) -> Requirement | None:
    """Parse a requirement. Return None if packaging cannot, and leave the judgement to uv."""
    try:
        found = Requirement(line)
        if found.marker:
            found.marker.evaluate({"extra": ""})
    except (ValueError, KeyError):
        return None
    return found


def walk(roots: Iterable[str], find: Callable[[str], Package | None]) -> list[Edge]:
    """Return every requirement that applies, breadth first from the roots."""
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


def installed_files(distribution: Distribution) -> list[str]:
    record = distribution.read_text("RECORD") or ""
    return [row[0] for row in csv.reader(record.splitlines()) if row]


def scan(distribution: Distribution) -> Package:
    """Describe an installed distribution."""
    files = installed_files(distribution)
    lines = [
        line
        for name in files
        if name.endswith(".pth") and "/" not in name
        for line in Path(str(distribution.locate_file(name))).read_text("utf-8").splitlines()
    ]
    paths = [line.rstrip() for line in lines if Path(line).is_absolute()]
    return declared(distribution)._replace(imports=import_names(files), paths=paths)


def declared(distribution: Distribution) -> Package:
    """Describe a distribution from its metadata alone. It need not be installed."""
    metadata, entry_points = distribution.metadata, distribution.entry_points
    assert metadata is not None

    def group(name: str) -> dict[str, str]:
        found = entry_points.select(group=name)
        return {each.name: each.value.partition("[")[0].replace(" ", "") for each in found}

    return Package(
        name=normalized(metadata["Name"]),
        version=metadata["Version"],
        requires=metadata.get_all("Requires-Dist") or distribution.requires or [],
        requires_python=metadata.get("Requires-Python") or "",
        extras=metadata.get_all("Provides-Extra") or [],
        plugins=group("dsh.plugins"),
        bundles=group("dsh.bundle"),
        commands=group("dsh.cli"),
        for_llm=bool(group("llm")),
        summary=metadata.get("Summary") or "",
        imports=[],
        paths=[],
    )


def import_names(files: list[str]) -> list[str]:
    """Return the outermost modules and regular packages. Namespace packages belong to nobody."""
    modules = [re.fullmatch(r"((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))", f) for f in files]
    dotted = {match[1].replace("/", ".").removesuffix(".__init__") for match in modules if match}
    outermost: list[str] = []
    for name in sorted(dotted):
        if not outermost or not name.startswith(f"{outermost[-1]}."):
            outermost.append(name)
    return outermost


def with_source(package: Package, project: Path) -> Package:
    """Fill in an editable package's modules from its source, since its wheel lists none."""
    targets = [*package.plugins.values(), *package.bundles.values(), package.name.replace("-", "_")]
    tops = {target.replace(":", ".").partition(".")[0] for target in targets}
    # An install through an import hook names no directory.
    roots = [Path(path) for path in package.paths] or [
        each.parent for top in tops for each in (*project.glob(top), *project.glob(f"*/{top}"))
    ]
    modules = {
        entry.stem
        for root in filter(Path.is_dir, roots)
        for entry in root.iterdir()
        # The project's top directory also holds tests and scripts, which the package does not ship.
        if (root != project or entry.stem in tops)
        and (entry.suffix == ".py" or entry.name in tops or (entry / "__init__.py").exists())
    }
    paths = [str(root) for root in dict.fromkeys(roots)] or [str(project)]
    return package._replace(imports=sorted(modules), paths=paths)
