"""Read a distribution's metadata and entry points. Done once, when it is installed."""

import csv
import re
from pathlib import Path

from importlib_metadata import Distribution

from dsh.profiles.metadata.package import Package, normalized


def installed_files(distribution: Distribution) -> list[str]:
    record = distribution.read_text("RECORD") or ""
    return [row[0] for row in csv.reader(record.splitlines()) if row]


def scan(distribution: Distribution) -> Package:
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
    """What its metadata says, with nothing about its files. It need not be installed."""
    metadata, entry_points = distribution.metadata, distribution.entry_points
    assert metadata is not None

    def group(name: str) -> dict[str, str]:
        found = entry_points.select(group=name)
        return {each.name: each.value.partition("[")[0].replace(" ", "") for each in found}

    return Package(
        name=normalized(metadata["Name"]),
        version=metadata["Version"],
        requires=distribution.requires or [],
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
    """Namespace directories are shared, so a name is claimed at the first module or package."""
    modules = [re.fullmatch(r"((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))", f) for f in files]
    dotted = {match[1].replace("/", ".").removesuffix(".__init__") for match in modules if match}
    outermost: list[str] = []
    for name in sorted(dotted):
        if not outermost or not name.startswith(f"{outermost[-1]}."):
            outermost.append(name)
    return outermost
