"""Index URLs and options, and each installed package's origin.

A package's origin is the one index that served it, and the only index that may serve another
version. Its source is the set of index options that it is resolved with.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from dsh.core.errors import DshError
from dsh.core.secrets import public
from dsh.core.storage import local_path
from dsh.plugin_manager.resolve.requirements import Graph, graph_of
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import artifacts, is_from_index
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.manifest import AddedPackage, Indexes
from dsh.profiles.packages import short_name

NO_CUTOFF = "false"  # uv's word for no --exclude-newer

PUBLIC_FILE_HOST = "files.pythonhosted.org"  # where uv's own default index keeps its files


def address(location: str) -> str:
    """Normalize an index's URL for comparison. uv also takes the form NAME=URL."""
    return re.sub(r"^[\w-]+=", "", public(location)).rstrip("/")


def locations(indexes: Indexes) -> list[str]:
    default = indexes.default or indexes.ambient
    return [*indexes.extra, *indexes.find_links, *filter(None, [default])]


def is_gone(location: str) -> bool:
    path = local_path(address(location))
    return path is not None and not path.exists()


def of_environment() -> Indexes:
    """Return the indexes in uv's variables. A new package remembers them for later shells."""
    settings = user_settings()
    extra = settings.variables.get("UV_INDEX", "").split()
    return Indexes(tuple(map(public, extra)), ambient=public(settings.ambient))


def overridden(old: Indexes, given: Indexes) -> Indexes:
    """Replace each remembered option with the given one, if there is one."""
    default = public(given.default) or old.default
    cutoff = given.exclude_newer or old.exclude_newer
    return Indexes(
        tuple(dict.fromkeys(map(public, given.extra or old.extra))),
        default,
        tuple(map(public, given.find_links or old.find_links)),
        given.prerelease or old.prerelease,
        "" if default else old.ambient,
        # A remembered "false" would turn off the user's own setting for good, and a teammate's too.
        "" if cutoff == NO_CUTOFF else cutoff,
    )


def without_reminders(given: Indexes, remembered: Iterable[Indexes]) -> Indexes:
    """Drop the options that only repeat a remembered URL, as users do to give its password."""
    known = {address(url) for each in remembered for url in locations(each)}

    def is_news(*urls: str) -> bool:
        return not known.issuperset(map(address, urls))

    return Indexes(
        given.extra if is_news(*given.extra) else (),
        given.default if is_news(given.default) else "",
        given.find_links if is_news(*given.find_links) else (),
        given.prerelease,
        exclude_newer=given.exclude_newer,
    )


class Origin(NamedTuple):
    url: str = ""
    """Empty for uv's default index, whichever mirror stands for it at the time."""
    flat: bool = False
    """It was named with --find-links."""

    def __str__(self) -> str:
        return self.url or "the default index"


DEFAULT = Origin()


def search_order(indexes: Indexes) -> list[Origin]:
    """Return where uv looks, given `indexes` and the user's settings. The default is last."""
    both = (indexes, user_settings().indexes)
    extra = [Origin(address(url)) for each in both for url in each.extra]
    links = [Origin(public(url), flat=True) for each in both for url in each.find_links]
    default = Origin(address(indexes.default or indexes.ambient))
    return [*(each for each in dict.fromkeys([*extra, *links]) if each != default), default]


def including(indexes: Indexes, origins: Collection[Origin]) -> Indexes:
    """Append to `indexes` each of `origins` that uv would not search otherwise."""
    more = [
        each for each in dict.fromkeys(origins) if each not in (DEFAULT, *search_order(indexes))
    ]
    return indexes._replace(
        extra=(*indexes.extra, *(each.url for each in more if not each.flat)),
        find_links=(*indexes.find_links, *(each.url for each in more if each.flat)),
    )


def with_origin(pin: LockEntry, origin: Origin, *, signed: bool = False) -> LockEntry:
    """Record a pin's origin. `signed` says that its links had a query, which is not stored."""
    record = {"find-links" if origin.flat else "index": origin.url or "default"}
    return {**pin, "tool": {"dsh": record | ({"signed": True} if signed else {})}}


def is_signed(pin: LockEntry) -> bool:
    return bool(pin.get("tool", {}).get("dsh", {}).get("signed"))


def recorded_origin(pin: LockEntry) -> Origin | None:
    record = pin.get("tool", {}).get("dsh", {})
    if "find-links" in record:
        return Origin(record["find-links"], flat=True)
    if "index" in record:
        return DEFAULT if record["index"] == "default" else Origin(record["index"])
    return None


def recorded_origins(pins: Pins) -> dict[str, Origin]:
    return {name: origin for name, pin in pins.items() if (origin := recorded_origin(pin))}


def source_of(origin: Origin | None, owners: Collection[AddedPackage]) -> Indexes:
    """Return the options to resolve a package with: its owner's, or the narrowest of several."""
    sources = [each.indexes for each in owners] or [Indexes()]
    if origin is None:
        return sources[0]

    def breadth(source: Indexes) -> tuple[bool, int, bool]:
        searched = search_order(source)
        return origin not in searched, len(searched), bool(source.prerelease)

    best = min(sources, key=breadth)
    # A shared dependency runs inside each of its owners, so any owner's cutoff applies.
    cutoffs = (each.exclude_newer for each in (best, *sources))
    return best._replace(exclude_newer=next(filter(None, cutoffs), ""))


def owners_of(
    name: str, above: Collection[str], requirements: Mapping[str, AddedPackage]
) -> list[AddedPackage]:
    """Return the added package of that name or, for a dependency, the added ones `above` it."""
    if name in requirements:
        return [requirements[name]]
    return [each for each in requirements.values() if each.name in above]


def file_host(pin: LockEntry) -> str:
    return urlsplit(first_url(pin)).netloc


def first_url(pin: LockEntry) -> str:
    """Return the URL of a pin's first remote file. A wheel that an export built has no URL."""
    return next((str(table["url"]) for table in artifacts(pin) if "url" in table), "")


class Provenance:
    """Where each package of one environment came from, and which added packages brought it."""

    def __init__(self, live: Snapshot) -> None:
        self._live = live
        self._pins, self._requirements = live.inventory.pins, live.manifest.requirements

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self._requirements.values(), self._live.host, self._live.inventory.packages)

    def owners(self, name: str) -> list[AddedPackage]:
        """Return the added packages that a package is installed for."""
        return owners_of(name, self.graph.above([name]), self._requirements)

    def origin(self, name: str) -> Origin | None:
        return recorded_origin(self._pins[name]) if self.is_from_index(name) else None

    def without_origin(self) -> list[str]:
        """Return the packages that came from an index, but whose pins do not say from which."""
        return [name for name in self._pins if self.is_from_index(name) and not self.origin(name)]

    def source(self, name: str) -> Indexes:
        """Return the options that a package was found with or, if it is new, the environment's."""
        if name in self._requirements:
            return self._requirements[name].indexes
        origin = self.origin(name)
        return source_of(origin, self.owners(name)) if origin else of_environment()

    def has_no_source(self, name: str) -> bool:
        """Tell whether a package came from an unknown index, or a directory that is gone."""
        origin = self.origin(name)
        return is_gone(origin.url) if origin else self.is_from_index(name)

    def moved_by(self, given: Indexes, names: Collection[str]) -> dict[str, Indexes]:
        """Return the new source of each package that the `given` options take from its origin.

        The packages in `names` are searched for afresh. A dependency moves only if its origin is
        replaced, and no other package that needs the dependency still has that index.
        """
        if not locations(given):
            return {}
        moved = {}
        for name in filter(self.is_from_index, self.graph.below(names)):
            origin, owners = self.origin(name), self.owners(name)
            before = self.source(name) if origin else source_of(None, owners)
            after = overridden(before, given)
            if name in names:
                is_moved = search_order(after) != search_order(
                    before
                ) or origin not in search_order(after)
            else:
                sources = [
                    overridden(x.indexes, given) if x.name in names else x.indexes for x in owners
                ]
                kept = {place for each in sources for place in search_order(each)}
                dropped = {place for each in owners for place in search_order(each.indexes)} - kept
                is_moved = name not in self._requirements and origin in dropped
            if is_moved:
                moved[name] = after
        return moved

    def for_all(self, given: Indexes) -> Indexes:
        """Return the options that apply when a command names no package.

        A URL that some package already has only gives a password. A new URL is refused if it
        would replace several different sources.
        """
        if not locations(given):
            return given
        origins = [origin for name in self._pins if (origin := self.origin(name))]
        known = [*(x.indexes for x in self._requirements.values()), including(Indexes(), origins)]
        given = without_reminders(given, known)
        sources = [
            each.indexes
            for name, each in self._requirements.items()
            if any(map(self.is_from_index, self.graph.below([name])))
        ]
        for option, is_given, values in (
            ("--index", given.extra, {x.extra for x in sources}),
            ("--default-index", given.default, {x.default or x.ambient for x in sources}),
            ("--find-links", given.find_links, {x.find_links for x in sources}),
        ):
            if is_given and len(values) > 1:
                command = self._live.profile.command(f"plugin update NAME... {option} URL")
                raise DshError(
                    f"the packages have different sources, and {option} would replace them all",
                    f"name those that it is for: {command}",
                )
        return given

    def lost_source(self, name: str) -> DshError | None:
        """Return the error for a package that has no source to update from, or else None."""
        each, fix = self._requirements.get(name), f"plugin update {name} --index URL"
        is_local = each and each.kind in ("path", "editable") and not each.catalog
        if each and is_local and not os.path.exists(each.location):
            why, fix = f"{each.location} is gone", "plugin add SPEC"
        elif not self.has_no_source(name):
            return None
        elif origin := self.origin(name):
            why = f"{origin} is gone"
        elif host := file_host(self._pins[name]):
            why = f"its lock names no index, and none in use was found to have its files on {host}"
        else:
            why = "it came as a wheel, with no index"
        hint = f"to give it one: {self._live.profile.command(fix)}"
        shown = short_name(name, self._requirements)
        return DshError(f"{shown} has no source to update from: {why}", hint)

    def is_from_index(self, name: str) -> bool:
        if each := self._requirements.get(name):
            return each.kind == "index" and name in self._pins
        return name not in self._live.host.first_party and is_from_index(self._pins.get(name, {}))


def without_host(part: Snapshot) -> Snapshot:
    """Reduce the host of an isolated plugin's environment to the packages that it borrows."""
    if not part.generation.isolated:
        return part
    reached = {edge.name for edge in Provenance(part).graph.edges}
    return part._replace(host=part.host.lending(reached))
