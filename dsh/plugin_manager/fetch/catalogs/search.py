"""`plugin search`: offline, in the first-party packages and the stored catalogs."""

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh import __version__
from dsh.core.storage import read_derived, write_atomic
from dsh.plugin_manager.fetch.catalogs.stored import Catalog, Entry, Preview, cache_of
from dsh.profiles.host import first_party_sources
from dsh.profiles.packages import normalized


class Match(NamedTuple):
    name: str
    kind: str
    description: str
    catalog: str | None
    """None for a package that comes with dsh."""
    command: str
    left_out: list[dict[str, str]]
    """The parts that dsh is known to leave out, each with `what` and `why`."""


def search(words: Sequence[str], home: Path, catalogs: Sequence[Catalog]) -> list[Match]:
    """Find the entries that contain every word. Matches in the name rank first."""
    wanted = " ".join(words).casefold().split()
    groups: list[tuple[str | None, list[Entry], dict[str, Preview]]] = [
        (None, [*_first_party()], {})
    ]
    groups += [(each.name, each.entries, _previews(home, each)) for each in catalogs]
    ranked, unknown = [], Preview()
    for catalog, entries, previews in groups:
        for entry in entries:
            preview = previews.get(entry.name, unknown)
            description = entry.description or preview.description
            text = f"{entry.name} {description} {entry.keywords}".casefold()
            if all(word in text for word in wanted):
                name = entry.name.casefold()
                rank = (name != "-".join(wanted), -sum(word in name for word in wanted), name)
                command = f"dsh plugin add {entry.name}" + (f"@{catalog}" if catalog else "")
                left_out = [{"what": what, "why": why} for what, why in preview.left_out]
                match = Match(entry.name, entry.kind, description, catalog, command, left_out)
                ranked.append((rank, match))
    return [match for _, match in sorted(ranked, key=lambda pair: pair[0])]


def _previews(home: Path, catalog: Catalog) -> dict[str, Preview]:
    """Read a catalog's plugins at its first search, since adding one by name needs no preview."""
    file = cache_of(home, catalog.name) / "previews.json"
    key = [__version__, catalog.commit, catalog.time]
    if (cached := read_derived(file, key=list, previews=dict)) and cached["key"] == key:
        with suppress(TypeError):
            return {name: Preview(*each) for name, each in cached["previews"].items()}
    from dsh.plugin_manager.fetch.catalogs.preview import (
        previews_of,  # slow to import
    )

    previews = previews_of(catalog, file.parent)
    with suppress(OSError):  # the home may be read-only
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(file, json.dumps({"key": key, "previews": previews}))
    return previews


def _first_party() -> Iterator[Entry]:
    for source in first_party_sources():
        name, description = _wheel_summary(source) if source.is_file() else _project_summary(source)
        yield Entry(normalized(name), "python", description, "first-party", name, {})


def _wheel_summary(wheel: Path) -> tuple[str, str]:
    name, version, *_ = wheel.name.split("-")
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(f"{name}-{version}.dist-info/METADATA").decode()
    summary = re.search(r"(?m)^Summary: (.*)", metadata)
    return name, summary[1] if summary else ""


def _project_summary(directory: Path) -> tuple[str, str]:
    import tomllib  # only a checkout needs it

    project = tomllib.loads((directory / "pyproject.toml").read_text("utf-8"))["project"]
    return project["name"], project.get("description", "")
