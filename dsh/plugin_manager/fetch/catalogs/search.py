"""`plugin search`: offline, in the first-party packages and the stored catalogs."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh.plugin_manager.fetch.catalogs.stored import Catalog, Entry
from dsh.profiles.host import first_party_sources
from dsh.profiles.packages import normalized


class Match(NamedTuple):
    name: str
    kind: str
    description: str
    catalog: str | None
    """None for a package that comes with dsh."""
    command: str


def search(words: Sequence[str], catalogs: Sequence[Catalog]) -> list[Match]:
    """The entries that have every word. Those with the words in their names come first."""
    wanted = " ".join(words).casefold().split()
    shelves: list[tuple[str | None, list[Entry]]] = [(None, [*_first_party()])]
    shelves += [(each.name, each.entries) for each in catalogs]
    ranked = []
    for catalog, entries in shelves:
        for entry in entries:
            text = f"{entry.name} {entry.description} {entry.keywords}".casefold()
            if all(word in text for word in wanted):
                name = entry.name.casefold()
                rank = (name != "-".join(wanted), -sum(word in name for word in wanted), name)
                command = f"dsh plugin add {entry.name}" + (f"@{catalog}" if catalog else "")
                ranked.append((rank, Match(*entry[:3], catalog, command)))
    return [match for _, match in sorted(ranked, key=lambda pair: pair[0])]


def _first_party() -> Iterator[Entry]:
    for source in first_party_sources():
        name, description = _of_wheel(source) if source.is_file() else _of_project(source)
        yield Entry(normalized(name), "python", description, "first-party", name, {})


def _of_wheel(wheel: Path) -> tuple[str, str]:
    name, version, *_ = wheel.name.split("-")
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(f"{name}-{version}.dist-info/METADATA").decode()
    summary = re.search(r"(?m)^Summary: (.*)", metadata)
    return name, summary[1] if summary else ""


def _of_project(directory: Path) -> tuple[str, str]:
    import tomllib  # only a checkout needs it

    project = tomllib.loads((directory / "pyproject.toml").read_text("utf-8"))["project"]
    return project["name"], project.get("description", "")
