"""A cache of the installed plugins' tools, so that a boot need not import the plugins."""

import hashlib
import json
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

from dsh import secret_variables

VERSION = 1


class ToolInfo(NamedTuple):
    """One tool, as it is described to a model."""

    plugin: str
    package: str
    name: str
    description: str
    schema: dict[str, Any]


class Record(NamedTuple):
    offers: list[ToolInfo]
    unsure: list[str]
    """The plugins to import at each boot: they are being edited, have a toolbox that the row
    names, or failed."""
    has_tool_hooks: bool


class Stamp(NamedTuple):
    """Digests of all that a record depends on."""

    packages: str
    keys: str
    """A plugin may offer a tool only where it finds a key."""


def stamp_now(disabled: Collection[str], toolboxes: Collection[str]) -> Stamp:
    # An installer writes RECORD anew, even for another build of the same version.
    places = filter(os.path.isdir, sys.path)
    infos = ((place, x) for place in places for x in os.listdir(place) if x.endswith(".dist-info"))
    packages = sorted((name, _state(f"{place}/{name}/RECORD")) for place, name in infos)
    keys = list(secret_variables()), _state(str(llm_directory() / "keys.json"))
    return Stamp(_digest([VERSION, packages, sorted(disabled), sorted(toolboxes)]), _digest(keys))


def llm_directory() -> Path:
    """Return llm's settings directory. llm's own function would import llm and create it."""
    return Path(os.environ.get("LLM_USER_PATH") or click.get_app_dir("io.datasette.llm"))


def read_record(path: Path, now: Stamp) -> Record | None:
    """Return the cached record, or None if it is missing, stale or damaged."""
    try:
        saved = json.loads(path.read_bytes())
        then, offers = Stamp(*saved["stamp"]), [ToolInfo(*each) for each in saved["offers"]]
        record = Record(offers, list(saved["unsure"]), saved["has_tool_hooks"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    holds = then == now if record.has_tool_hooks else then.packages == now.packages
    return record if holds else None


def write_record(path: Path, record: Record, stamp: Stamp) -> None:
    sure = [each for each in record.offers if each.plugin not in record.unsure]
    draft = path.with_suffix(f".{os.getpid()}")
    with suppress(OSError):  # the next boot is only slower
        draft.write_text(json.dumps({**record._asdict(), "offers": sure, "stamp": stamp}))
        draft.replace(path)


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _state(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns
