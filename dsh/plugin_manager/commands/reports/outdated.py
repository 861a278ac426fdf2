"""`plugin outdated`: compare each package of an environment with what its source has now."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from dsh.core.errors import DshError
from dsh.plugin_manager.commands.reports.git_refs import (
    GitSource,
    MovedRef,
    git_source,
    moved,
    newer_commit,
    other_build,
)
from dsh.plugin_manager.commands.reports.releases import (
    NEEDS_A_BUILD,
    Obstacle,
    Offer,
    obstacles,
    offers,
    one_line,
)
from dsh.plugin_manager.fetch.formats.wheel import version_of
from dsh.plugin_manager.fetch.mcp_sources import Listing, release_of
from dsh.plugin_manager.fetch.specs import spec_of
from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.indexes import Provenance, file_host, without_host
from dsh.plugin_manager.resolve.resolver import Resolution, resolve_environment
from dsh.plugin_manager.resolve.uv import Uv, with_options
from dsh.plugin_manager.store.migrations import with_origins
from dsh.profiles.generation import Snapshot


class Status(NamedTuple):
    name: str
    installed: str
    needed_by: Sequence[str]
    """Empty for a package that was added."""
    fits: str | None = None
    """The version that `plugin update` would take."""
    latest: str | None = None
    held_by: Sequence[Obstacle] = ()
    yanked: str | None = None
    git: MovedRef | None = None
    error: str | None = None
    """Why the package could not be checked."""

    @property
    def is_news(self) -> bool:
        is_behind = self.latest not in (None, self.installed)
        return bool(is_behind or self.yanked is not None or self.git or self.error)


def outdated(live: Snapshot, logins: Sequence[str] = ()) -> list[Status]:
    """Check each package that has an index or a repository. `logins` are URLs with passwords."""
    with tempfile.TemporaryDirectory(prefix="dsh-outdated-") as scratch:
        uv = with_options(Uv(Path(scratch).resolve()), index=logins)
        live = with_origins(without_host(_with_listed_ranges(live)), uv)
        provenance = Provenance(live)
        found = [*_check_indexes(live, provenance, uv), *_check_repositories(live, provenance, uv)]
        found += [*_check_registries(live, provenance, uv), *_check_archives(live, provenance, uv)]
    return sorted(found, key=lambda each: (bool(each.needed_by), each.name))


def _with_listed_ranges(live: Snapshot) -> Snapshot:
    """Give each Python package from a catalog the version range that the catalog now lists."""
    requirements = dict(live.manifest.requirements)
    for name, each in requirements.items():
        if each.catalog and each.kind == "index":
            with suppress(DshError):
                specifier = spec_of(each, live.profile.catalog_home, live.host).specifier
                requirements[name] = each._replace(specifier=specifier)
    return live._replace(manifest=live.manifest._replace(requirements=requirements))


def _installed(name: str, live: Snapshot, provenance: Provenance) -> Status:
    owners = [each.name for each in provenance.owners(name) if each.name != name]
    return Status(name, live.inventory.pins[name].get("version", ""), owners)


def _check_indexes(live: Snapshot, provenance: Provenance, uv: Uv) -> Iterator[Status]:
    pins = live.inventory.pins
    for name in provenance.without_origin():
        if file_host(pins[name]):  # otherwise it is a kept wheel, and never had an index here
            error = "its source is not recorded, and no index in use has its files"
            yield _installed(name, live, provenance)._replace(error=error)
    names = [n for n in pins if provenance.is_from_index(n) and not provenance.has_no_source(n)]
    offered = offers({name: pins[name] for name in names}, provenance, uv)
    # A report must not run the build scripts of a release that nobody has chosen.
    free = {name for name in names if offered[name].latest and "wheels" in pins[name]}
    updates = _updates(live, provenance, free, uv._replace(no_build=True))
    moving = {
        name
        for name, update in updates.items()
        if isinstance(update, Resolution)
        and update.pins.get(name, {}).get("version") != pins[name]["version"]
    }
    for name in names:
        status = _installed(name, live, provenance)
        yield _with_offer(status, offered[name], updates.get(name), live, provenance, moving)


def _updates(
    live: Snapshot, provenance: Provenance, free: set[str], uv: Uv
) -> Mapping[str, Resolution | DshError]:
    """Resolve an update of every package or, if that fails, of each plugin alone."""
    # Resolving copies local wheels into the profile, which is not locked, so use a scratch home.
    base = live._replace(profile=live.profile._replace(home=uv.directory / "home"))
    requirements = live.manifest.requirements

    def update(names: set[str]) -> dict[str, Resolution | DshError]:
        named = [name for name in requirements if name in names]
        frozen = live.inventory.pins.keys() - names
        wanted = Wanted(requirements, named=named, upgrade=names, frozen=frozen)
        try:
            return dict.fromkeys(names, resolve_environment(base, wanted, uv)) if names else {}
        except DshError as error:
            return dict.fromkeys(names, error)

    found = update(free)
    if any(isinstance(each, DshError) for each in found.values()):
        for name in requirements:
            found |= update(provenance.graph.below([name]) & free)
    return found


def _with_offer(
    status: Status,
    offer: Offer,
    update: Resolution | DshError | None,
    live: Snapshot,
    provenance: Provenance,
    moving: Collection[str],
) -> Status:
    name, installed = status.name, status.installed
    if not offer.latest:
        return status._replace(error=offer.error or None, yanked=offer.yanked)
    pin = update.pins.get(name) if isinstance(update, Resolution) else None
    fits = pin["version"] if pin else None
    # An installed pre-release may be later than the offer. A yanked release is never the latest.
    known = [installed if offer.yanked is None else None, fits, offer.latest]
    latest = max(filter(None, known), key=Version)
    status = status._replace(fits=fits, latest=latest, yanked=offer.yanked)
    if latest == installed:
        return status._replace(fits=installed)
    if isinstance(update, DshError):
        return status._replace(error=one_line(update.message))
    if fits == latest or (update and not pin):  # or the updated plugins no longer need it
        return status
    step = next((x for x in update.steps if name in x.chosen), None) if update else None
    held_by = obstacles(name, offer, live, provenance.graph, moving, step)
    if not held_by:
        unnamed = Obstacle("package", "the newest releases of other packages rule it out")
        held_by = [unnamed if update else NEEDS_A_BUILD]
    return status._replace(held_by=held_by)


def _check_registries(live: Snapshot, provenance: Provenance, uv: Uv) -> Iterator[Status]:
    """Check the servers that were added as `mcp:NAME`."""
    for name, added in live.manifest.requirements.items():
        if not added.location.startswith("mcp:"):
            continue
        status = _installed(name, live, provenance)
        try:
            listing = Listing.parse(added.location)
            own = newest = release_of(listing, uv.is_offline)
            if listing.version != "latest":
                newest = release_of(listing._replace(version="latest"), uv.is_offline)
        except DshError as error:
            yield status._replace(error=one_line(error.message))
            continue
        fits, latest = (version_of(str(x.document.get("version", ""))) for x in (own, newest))
        held_by = [Obstacle("range", f"it was added as @{listing.version}")] * (fits != latest)
        yanked = None if own.status == "active" else f"{own.status} in its registry"
        yield status._replace(fits=fits, latest=latest, held_by=held_by, yanked=yanked)


def _check_archives(live: Snapshot, provenance: Provenance, uv: Uv) -> Iterator[Status]:
    """Check the plugins that a catalog lists as an archive or an npm package."""
    for name, added in live.manifest.requirements.items():
        if not (added.catalog and added.format and added.kind == "url"):
            continue
        status = _installed(name, live, provenance)
        try:
            pin = other_build(added, live, uv)
        except DshError as error:
            yield status._replace(error=one_line(error.message))
            continue
        latest = pin["version"] if pin else status.installed
        latest += " (new build)" if pin and latest == status.installed else ""
        yield status._replace(fits=latest, latest=latest)


def _check_repositories(live: Snapshot, provenance: Provenance, uv: Uv) -> Iterator[Status]:
    for name, source in _repositories(live).items():
        status, added = _installed(name, live, provenance), live.manifest.requirements.get(name)
        try:
            if added and added.format:
                yield status._replace(git=newer_commit(added, live, uv))
            else:
                yield status._replace(git=moved(source, offline=uv.is_offline))
        except DshError as error:
            yield status._replace(error=one_line(error.message))


def _repositories(live: Snapshot) -> dict[str, GitSource]:
    """Return the repositories that were added, or that a package's requirement names."""
    found = {
        name: GitSource(vcs["url"], vcs.get("requested-revision", ""), vcs["commit-id"])
        for name, pin in live.inventory.pins.items()
        if (vcs := pin.get("vcs"))
    }
    added = (each for each in live.manifest.requirements.values() if each.kind == "git")
    return found | {each.name: git_source(each.location, each.commit) for each in added}
