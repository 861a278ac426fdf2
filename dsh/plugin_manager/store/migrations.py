"""Record the origins that the locks and exports of dsh 0.1.0 lack. No other module infers one.

A wrong origin would let a stranger's namesake replace the package. So a pin gets an origin only if
its files point to exactly one index. Any other pin has no source, and stays as it is.

Origins are added to inventories. An old lock is never rewritten: the next change writes a new one.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from dsh.core.storage import local_path
from dsh.plugin_manager.resolve.indexes import (
    DEFAULT,
    PUBLIC_FILE_HOST,
    Origin,
    Provenance,
    address,
    file_host,
    first_url,
    locations,
    search_order,
    with_origin,
)
from dsh.plugin_manager.resolve.solver import look_up, look_up_pins
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    file_name,
    fingerprints,
    is_same_pin,
    sha256,
)
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.manifest import AddedPackage, Indexes


def with_origins(snapshot: Snapshot, uv: Uv) -> Snapshot:
    """Add the origins that can be found to every environment. Indexes may be asked."""
    inventories = {}
    for name, inventory in snapshot.inventories.items():
        pins = migrated(snapshot.part(name), inventory.pins, inventory.pins, uv)
        inventories[name] = inventory._replace(pins=pins)
    return snapshot._replace(inventories=inventories)


def migrated(part: Snapshot, pins: Pins, may_ask: Collection[str], uv: Uv) -> Pins:
    """Return `pins` with the origins that can be found. Indexes are asked only about `may_ask`.

    `part` tells which added package brought a dependency, as far as its packages are installed.
    """
    provenance = Provenance(part.with_inventory(part.inventory._replace(pins=pins)))
    origins: dict[str, Origin] = {}
    unclear: dict[tuple[Indexes, ...], Pins] = defaultdict(dict)
    for name in provenance.without_origin():
        pin, known_owners = pins[name], provenance.owners(name)
        owners = known_owners or list(part.manifest.requirements.values())
        if file_host(pin):
            found = _indexes_on_its_server(pin, owners)
        else:
            found = _directories_with_its_files(pin, owners)
            found = found or _directories_with_its_name(name, known_owners)
        if Origin(address(user_settings().indexes.default)) in found:
            found.discard(DEFAULT)  # the same index, which an owner remembers by its URL
        if len(found) == 1:
            origins[name] = found.pop()
        elif file_host(pin) and name in may_ask:
            unclear[tuple(dict.fromkeys(each.indexes for each in owners))][name] = pin
    for sources, group in unclear.items():
        origins |= _ask_indexes(group, sources, uv)
    return pins | {name: with_origin(pins[name], origin) for name, origin in origins.items()}


def with_known_origins(exported: Pins, installed: Pins) -> Pins:
    """Give an export's pins the origins that an earlier import of the same pins has found."""
    return exported | {
        name: installed[name]
        for name, pin in exported.items()
        if "tool" not in pin and is_same_pin(pin, installed.get(name, {}))
    }


def _location(origin: Origin) -> str:
    return origin.url or address(user_settings().indexes.default) or f"//{PUBLIC_FILE_HOST}"


def _indexes_on_its_server(pin: LockEntry, owners: Sequence[AddedPackage]) -> set[Origin]:
    """Return, for each owner, the index on the files' server whose path is nearest to theirs."""
    file, found = urlsplit(first_url(pin)), set[Origin]()
    for owner in owners:
        candidates = search_order(owner.indexes)
        if user_settings().indexes.default:  # in 0.1.0 it overruled a remembered variable
            candidates.append(DEFAULT)
        shared = {
            origin: len(posixpath.commonpath([file.path or "/", url.path or "/"]))
            for origin in candidates
            if (url := urlsplit(_location(origin))).netloc == file.netloc
        }
        found |= {origin for origin in shared if shared[origin] == max(shared.values())}
    return found


def _directories(owners: Sequence[AddedPackage]) -> dict[Origin, Path]:
    origins = (origin for each in owners for origin in search_order(each.indexes))
    return {origin: path for origin in origins if (path := local_path(_location(origin)))}


def _directories_with_its_files(pin: LockEntry, owners: Sequence[AddedPackage]) -> set[Origin]:
    return {
        origin
        for origin, directory in _directories(owners).items()
        for name in map(file_name, artifacts(pin))
        for file in (directory / name, directory / pin["name"] / name)
        if file.is_file() and sha256(file) in fingerprints(pin)
    }


def _directories_with_its_name(name: str, owners: Sequence[AddedPackage]) -> set[Origin]:
    """Return the remembered directories that have another release or, if none has, that are gone.

    A directory in uv's settings does not count. An export drops local origins and remembers no
    directory, so a wheel that came in an export is never tied to a namesake on this machine.
    """
    remembered = {address(url) for each in owners for url in locations(each.indexes)}
    paths = {x: path for x, path in _directories(owners).items() if address(x.url) in remembered}
    stem = name.replace("-", "_")
    holding = {
        origin
        for origin, directory in paths.items()
        for entry in directory.glob("*")
        if entry.name.lower() == name or entry.name.lower().startswith((f"{stem}-", f"{name}-"))
    }
    return holding or {origin for origin, directory in paths.items() if not directory.exists()}


def _ask_indexes(pins: Pins, sources: Sequence[Indexes], uv: Uv) -> dict[str, Origin]:
    """Find the index that lists a pin's hashes or, failing that, its name with the same server."""
    by_hash: dict[str, Origin] = {}
    by_server: dict[str, Origin] = {}
    have_all_answered = True
    for source in sources:
        there = uv._replace(indexes=source).without_cutoff()
        for origin in reversed(search_order(source)):  # the default index has most packages
            rest = {name: pin for name, pin in pins.items() if name not in by_hash}
            try:
                same = look_up_pins(rest, origin, there)
                newest = look_up({name: name for name in same.missing}, origin, there)
            except UvError:
                have_all_answered = False
                continue
            if any("could not be queried" in error.output for error in newest.missing.values()):
                have_all_answered = False  # for want of a password
            for name, entry in (same.pins | newest.pins).items():
                if fingerprints(entry) & fingerprints(pins[name]):
                    by_hash[name] = origin
                elif file_host(entry) == file_host(pins[name]):
                    by_server[name] = origin
    # An index that did not answer may be the one that has the hashes.
    return by_server | by_hash if have_all_answered else by_hash
