"""The catalogs stored in a home. `plugin search` reads them, so keep the imports light."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError, did_you_mean
from dsh.core.storage import read_document, write_atomic

VERSION = 2

FILES = {
    ".claude-plugin/marketplace.json": "claude-code",
    "marketplace.json": "",
    ".agents/plugins/marketplace.json": "codex",
    ".cursor-plugin/marketplace.json": "cursor",
    ".github/plugin/marketplace.json": "copilot",
    ".plugin/marketplace.json": "copilot",
}
"""Where a repository keeps a catalog, and the format of the agent that looks there."""

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
"""The name of a catalog or an entry. It goes into file names, and commands that users paste."""


class WellKnown(NamedTuple):
    source: str
    about: str


WELL_KNOWN = {
    "claude-plugins-official": WellKnown(
        "github:anthropics/claude-plugins-official", "Anthropic's list for Claude Code"
    ),
    "anthropic-agent-skills": WellKnown("github:anthropics/skills", "Anthropic's skills"),
    "openai-curated": WellKnown("github:openai/plugins", "OpenAI's list for Codex"),
    "cursor-plugins": WellKnown("github:cursor/plugins", "Cursor's list"),
    "awesome-copilot": WellKnown(
        "github:github/awesome-copilot@marketplace", "GitHub's list for Copilot"
    ),
}
"""The catalogs that dsh suggests, by the names that they give themselves."""


class Entry(NamedTuple):
    name: str
    kind: str
    """`plugin`, `skills` or `python`."""
    description: str
    keywords: str
    location: str
    """A directory, a URL, an `npm:` spec or, for `python`, a requirement."""
    listed: dict[str, Any]
    """The fields of a manifest that the entry gives."""
    agent: str = ""
    """The format to prefer, if the plugin has manifests for several agents."""


class Preview(NamedTuple):
    """What reading an entry's plugin shows."""

    left_out: Sequence[Sequence[str]] = ()
    """Each part that dsh would leave out, and why."""
    description: str = ""


class Catalog(NamedTuple):
    name: str
    source: str
    commit: str
    time: int
    entries: list[Entry]
    renames: Mapping[str, str | None] = {}
    """The later name of each former entry, in lower case. None if it was withdrawn."""
    directory: str = ""
    """The top of a catalog that lies on this machine."""


def names(home: Path) -> list[str]:
    stems = (file.stem for file in home.glob("catalogs/*.json"))
    return sorted(stem for stem in stems if re.fullmatch(NAME, stem))


def cache_of(home: Path, name: str) -> Path:
    """Holds a catalog's commit, under its id, and the previews of its entries."""
    return home / "cache" / ".catalogs" / name  # no profile's name starts with a dot


def suggestion(added: Collection[str]) -> str:
    """Say how to add a catalog, naming a well-known one that is not among the `added`."""
    source = next((x.source for name, x in WELL_KNOWN.items() if name not in added), "SOURCE")
    return f"add a catalog: dsh catalog add {source}"


def file_of(home: Path, name: str) -> Path:
    """Return a catalog's file. Raises if no catalog has that name."""
    if name not in (known := names(home)):
        source = WELL_KNOWN[name].source if name in WELL_KNOWN else "SOURCE"
        raise DshError(
            f"there is no catalog {name!r}{did_you_mean(name, known)}",
            f"add it with `dsh catalog add {source}`, or see `dsh catalog list`",
        )
    return home / "catalogs" / f"{name}.json"


def read(home: Path, name: str) -> Catalog:
    file = file_of(home, name)
    document = read_document(file, VERSION)
    try:
        entries = [Entry(**each) for each in document["entries"]]
        about = {key: document[key] for key in Catalog._fields if key in document}
        about.update(name=name, entries=entries)
        return Catalog(**about)
    except (KeyError, TypeError) as error:
        hint = f"run `dsh catalog remove {name}`, and add it again"
        raise DshError(f"{file} is damaged: {error!r}", hint) from error


def read_all(home: Path) -> tuple[list[Catalog], list[DshError]]:
    """Return the readable catalogs, and an error for each of the others."""
    catalogs, errors = [], []
    for name in names(home):
        try:
            catalogs.append(read(home, name))
        except DshError as error:
            errors.append(error)
    return catalogs, errors


def write(home: Path, catalog: Catalog) -> None:
    document = {"version": VERSION, **catalog._asdict()}
    document["entries"] = [each._asdict() for each in catalog.entries]
    del document["name"]
    (home / "catalogs").mkdir(exist_ok=True)
    write_atomic(home / "catalogs" / f"{catalog.name}.json", json.dumps(document))


def look_up(catalog: Catalog, name: str) -> Entry:
    """Return the entry of this name, or the one that it has been renamed to."""
    entries, renames = {each.name.lower(): each for each in catalog.entries}, {**catalog.renames}
    current: str | None = name.lower()
    while current not in entries and current in renames:
        current = renames.pop(current)  # so that a cycle ends
    if current is None:
        hint = "look for another with `dsh plugin search WORD`"
        raise DshError(f"the catalog {catalog.name!r} has withdrawn {name!r}", hint)
    if current not in entries:
        raise DshError(
            f"the catalog {catalog.name!r} has no plugin {name!r}{did_you_mean(name, entries)}",
            "look with `dsh plugin search WORD`; if it is new, run "
            f"`dsh catalog update {catalog.name}`",
        )
    return entries[current]
