"""Decide which package names may be sent to an advisory service.

A private name would leak, and a public namesake's advisories would not be about it. So a name is
sent only on evidence that it is public, or on the user's word.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from dsh.core.storage import local_path
from dsh.plugin_manager.resolve.indexes import (
    DEFAULT,
    PUBLIC_FILE_HOST,
    Origin,
    Provenance,
    address,
    file_host,
    recorded_origin,
    search_order,
)
from dsh.plugin_manager.resolve.npm import registry_of
from dsh.plugin_manager.resolve.runtimes import NPM, Lock, repository_of
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import is_from_index
from dsh.profiles.generation import LockEntry, Snapshot
from dsh.profiles.host import Host
from dsh.profiles.manifest import Indexes
from dsh.profiles.metadata import walk
from dsh.profiles.packages import HOST_NAME, normalized


class Claims(NamedTuple):
    """`--public` and `--private`. Each is an index's URL, or a name that may have a `*`."""

    public: Sequence[str] = ()
    private: Sequence[str] = ()


class Withheld(NamedTuple):
    reason: str
    is_in_doubt: bool = False
    """The package may be public, so the audit is incomplete without it."""


def withheld(live: Snapshot, provenance: Provenance, claims: Claims) -> dict[str, Withheld]:
    """Return the profile's and the host's packages whose names must not be sent, with reasons."""
    found = {}
    of_host = dict(_of_host(live.host))
    for name in (*live.inventory.pins, *live.host.packages):
        is_hosts = name in live.host.packages
        is_indexed = not is_hosts and provenance.is_from_index(name)
        place = _place(provenance.origin(name)) if is_indexed else ""
        if name == HOST_NAME or name in live.host.first_party:
            found[name] = Withheld("part of dsh")
        elif _covers(claims.private, name, place):
            found[name] = Withheld("named with --private")
        elif name in map(normalized, claims.public):
            continue
        elif is_indexed:
            sources = [each.indexes for each in provenance.owners(name)]
            why = _of_index(live.inventory.pins[name], provenance.origin(name), sources)
            if why and not _covers(claims.public, name, place):
                found[name] = why
        elif why := of_host.get(name) if is_hosts else _of_location(name, live):
            found[name] = why
    return found


def withheld_from_runtime(
    lock: Lock, entry: LockEntry, indexes: Indexes, claims: Claims
) -> Withheld | None:
    """The same for one package that is pinned for a hook or a server."""
    name, is_npm, origin = normalized(entry["name"]), lock.ecosystem == NPM, recorded_origin(entry)
    place = registry_of(lock, entry["name"]) if is_npm else _place(origin)
    if _covers(claims.private, name, place):
        return Withheld("named with --private")
    if repository_of(entry) or not entry.get("version"):
        return Withheld("from a git repository")
    if "resolved" in entry or not (is_npm or is_from_index(entry)):
        return Withheld("from a URL")
    if _covers(claims.public, name, place):
        return None
    if not is_npm:
        return _of_index(entry, origin, [indexes])
    if place and f"{entry['name'].partition('/')[0]}:registry" in lock.registries:
        return Withheld(f"from the private registry {place}")
    return Withheld(f"from {place}, which may or may not be a mirror", True) if place else None


def _covers(words: Sequence[str], name: str, place: str) -> bool:
    return any(
        address(word) == place if "://" in word else fnmatchcase(name, normalized(word))
        for word in words
    )


def _place(origin: Origin | None) -> str:
    return address(origin.url or user_settings().indexes.default) if origin else ""


def _of_index(pin: LockEntry, origin: Origin | None, sources: Sequence[Indexes]) -> Withheld | None:
    """Withhold an index's package unless its files are on the public index's own server."""
    if file_host(pin) == PUBLIC_FILE_HOST:
        return None
    place = _place(origin)
    if origin is None or not place:
        return Withheld("from an index that is not recorded", is_in_doubt=True)
    if origin.flat or local_path(place):
        return Withheld(f"from {place}")
    # An index that stands in for the public one may mirror it, hold private packages, or both.
    if origin in (DEFAULT, *(search_order(each)[-1] for each in sources)):
        return Withheld(f"from {place}, which may or may not be a mirror", is_in_doubt=True)
    return Withheld(f"from the private index {place}")


def _of_location(name: str, live: Snapshot) -> Withheld | None:
    pin, added = live.inventory.pins[name], live.manifest.requirements.get(name)
    if (added and added.kind == "git") or "vcs" in pin:
        return Withheld("from a git repository")
    host = urlsplit(added.location).netloc if added and added.kind == "url" else file_host(pin)
    if host == PUBLIC_FILE_HOST:
        return None
    return Withheld("from a URL" if host else "from a local directory or file")


def _of_host(host: Host) -> Iterator[tuple[str, Withheld]]:
    """Yield the host's packages that came from a path or a URL, and those that only they need.

    The host records no index, but its other packages are dsh's dependencies, which are no secret.
    """
    own = set()
    for entry, path in host.links.items():
        record = Path(path, "direct_url.json")
        if entry.endswith(".dist-info") and record.is_file():
            url = json.loads(record.read_bytes()).get("url", "")
            if urlsplit(url).netloc != PUBLIC_FILE_HOST:
                own.add(normalized(entry.removesuffix(".dist-info").rpartition("-")[0]))
    own.discard(HOST_NAME)
    public = {name: package for name, package in host.packages.items() if name not in own}
    required = {edge.name for edge in walk([HOST_NAME], public.get)}
    for name in host.packages:
        if name in own:
            yield name, Withheld("installed in the host from a path or a URL")
        elif name not in required:
            yield name, Withheld("needed only by a host's package from a path or a URL", True)
