"""OSV's records: group them by vulnerability, and find the release that fixes each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel

from dsh.profiles.packages import normalized

ECOSYSTEM = "PyPI"

_EARLIEST = Version("0.dev0")


class Range(BaseModel):
    type: str = ""
    events: list[dict[str, str]] | None = None


class Affected(BaseModel):
    package: dict[str, Any] | None = None
    ranges: list[Range] | None = None
    versions: list[str] | None = None


class Advisory(BaseModel):
    id: str
    aliases: list[str] | None = None
    withdrawn: str | None = None
    summary: str | None = None
    details: str | None = None
    affected: list[Affected] | None = None
    database_specific: dict[str, Any] | None = None

    @property
    def names(self) -> set[str]:
        return {self.id, *(self.aliases or ())}


def flaws(advisories: Iterable[Advisory]) -> list[list[Advisory]]:
    """Group the records that are aliases of each other, and drop withdrawn records."""
    groups: list[tuple[set[str], list[Advisory]]] = []
    for advisory in advisories:
        if advisory.withdrawn:
            continue
        names = advisory.names
        same = [group for group in groups if not group[0].isdisjoint(names)]
        groups = [group for group in groups if group[0].isdisjoint(names)]
        records = [*(each for _, records in same for each in records), advisory]
        groups.append((names.union(*(known for known, _ in same)), records))
    # A group is shown by its first record, so a record with a summary goes first.
    return [sorted(records, key=lambda x: (not x.summary, x.id)) for _, records in groups]


def first_fix(advisories: Sequence[Advisory], name: str, installed: str) -> str | None:
    """Return the first later release that some advisory names as a fix, and none as affected."""
    entries = [
        each
        for advisory in advisories
        for each in advisory.affected or ()
        if each.package
        and each.package.get("ecosystem") == ECOSYSTEM
        and normalized(str(each.package.get("name"))) == name
    ]
    ranges = [_events(each) for entry in entries for each in entry.ranges or ()]
    listed = {version for entry in entries for version in _versions(entry.versions or ())}
    fixes = {version for events in ranges for version, kind in events if kind == "fixed"}
    for fix in sorted(fix for fix in fixes if fix > Version(installed)):
        if fix not in listed and not any(_is_within(fix, events) for events in ranges):
            return str(fix)
    return None


def _events(span: Range) -> list[tuple[Version, str]]:
    """Return a range's events in order of version. A range of commits has none."""
    if span.type not in ("ECOSYSTEM", "SEMVER"):
        return []
    events = [
        (_EARLIEST if text == "0" else version, kind)
        for event in span.events or ()
        for kind, text in event.items()
        for version in _versions([text])
    ]
    return sorted(events)  # at one version: fixed, then introduced, then last_affected


def _is_within(version: Version, events: Sequence[tuple[Version, str]]) -> bool:
    limits = [at for at, kind in events if kind == "limit"]
    if limits and version >= max(limits):
        return False
    is_affected = False
    for at, kind in events:
        if kind != "limit" and (version > at if kind == "last_affected" else version >= at):
            is_affected = kind == "introduced"
    return is_affected


def _versions(texts: Iterable[str]) -> Iterator[Version]:
    for text in texts:
        try:
            yield Version(text)
        except InvalidVersion:
            continue  # from before the standard; no installer takes it now
