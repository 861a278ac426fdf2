"""Index URLs, and the one index that each installed package came from and may move within."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from dsh.core.errors import DshError
from dsh.core.secrets import without_passwords
from dsh.plugin_manager.resolve.requirements import Graph, graph_of
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import artifacts, is_from_index
from dsh.profiles.generation import LockEntry, Snapshot
from dsh.profiles.manifest import AddedPackage, Indexes
from dsh.profiles.packages import short_name

NO_CUTOFF = "false"  # uv's word for no --exclude-newer


def public(url: str) -> str:
    """A URL fit to store: no user information, and no query, which may be a signature."""
    start, mark, fragment = without_passwords(url).partition("#")
    return start.partition("?")[0] + mark + fragment


def without_secrets(text: str) -> str:
    """`text` with every URL in it made public."""
    return re.sub(r"(://[^\s?#`]*)\?[^\s#`)]*", r"\1", without_passwords(text))


def address(location: str) -> str:
    """The one spelling by which indexes are compared. uv also takes NAME=URL."""
    return re.sub(r"^[\w-]+=", "", public(location)).rstrip("/")


def locations(indexes: Indexes) -> list[str]:
    default = indexes.default or indexes.ambient
    return [*indexes.extra, *indexes.find_links, *filter(None, [default])]


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


def is_gone(location: str) -> bool:
    path = local_path(address(location))
    return path is not None and not path.exists()


def of_environment() -> Indexes:
    """What a new package remembers of the variables, so that a later shell need not have them."""
    settings = user_settings()
    extra = settings.variables.get("UV_INDEX", "").split()
    return Indexes(tuple(map(public, extra)), ambient=public(settings.ambient))


def overridden(old: Indexes, given: Indexes) -> Indexes:
    """Each option that was given takes the place of what was remembered for it."""
    default = public(given.default) or old.default
    cutoff = given.exclude_newer or old.exclude_newer
    return Indexes(
        tuple(dict.fromkeys(map(public, given.extra or old.extra))),
        default,
        tuple(map(public, given.find_links or old.find_links)),
        given.prerelease or old.prerelease,
        "" if default else old.ambient,
        # Remembered, it would turn off the user's own setting for good, and a teammate's too.
        "" if cutoff == NO_CUTOFF else cutoff,
    )


def without_reminders(given: Indexes, remembered: Iterable[Indexes]) -> Indexes:
    """An option that repeats one package's URL, to give its password, is not for the others."""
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


def places(indexes: Indexes) -> list[Origin]:
    """Where uv looks, given `indexes` and the user's settings. The default index is last."""
    both = (indexes, user_settings().indexes)
    extra = [Origin(address(url)) for each in both for url in each.extra]
    links = [Origin(public(url), flat=True) for each in both for url in each.find_links]
    default = Origin(address(indexes.default or indexes.ambient))
    return [*(each for each in dict.fromkeys([*extra, *links]) if each != default), default]


def including(indexes: Indexes, origins: Collection[Origin]) -> Indexes:
    """`indexes` and, after them, those of `origins` that they lack."""
    more = [each for each in dict.fromkeys(origins) if each not in (DEFAULT, *places(indexes))]
    return indexes._replace(
        extra=(*indexes.extra, *(each.url for each in more if not each.flat)),
        find_links=(*indexes.find_links, *(each.url for each in more if each.flat)),
    )


def with_origin(pin: LockEntry, origin: Origin, *, signed: bool = False) -> LockEntry:
    """`signed` says that the index's file links had a query, which is not stored."""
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


def origin_of(pin: LockEntry, owners: Collection[AddedPackage]) -> Origin | None:
    """None if it came from no index, or cannot be told. `owners` may have brought it."""
    if (recorded := recorded_origin(pin)) or not is_from_index(pin):
        return recorded
    # Not every lock has the record. Then the place that its files lie nearest to is taken.
    candidates = {place for each in owners for place in places(each.indexes)}
    nearness = {each: _nearness(pin, each.url) for each in candidates if each != DEFAULT}
    default = address(user_settings().indexes.default)
    if Origin(default) not in nearness:
        nearness[DEFAULT] = _nearness(pin, default)
    best = [each for each, near in nearness.items() if near and near == max(nearness.values())]
    return best[0] if len(best) == 1 else None


def source_of(origin: Origin | None, owners: Collection[AddedPackage]) -> Indexes:
    """The options to move a package with: its owner's, and of several owners the narrowest."""
    sources = [each.indexes for each in owners] or [Indexes()]
    if origin is None:
        return sources[0]
    best = min(sources, key=lambda x: (origin not in places(x), len(places(x)), bool(x.prerelease)))
    # A shared dependency runs inside each of its owners, so one's cutoff is enough.
    cutoffs = (each.exclude_newer for each in (best, *sources))
    return best._replace(exclude_newer=next(filter(None, cutoffs), ""))


def owners_of(
    name: str, above: Collection[str], requirements: Mapping[str, AddedPackage]
) -> list[AddedPackage]:
    """The requirement of that name, or else those among the packages `above` it."""
    if name in requirements:
        return [requirements[name]]
    return [each for each in requirements.values() if each.name in above]


def is_stranded(pin: LockEntry, origin: Origin | None) -> bool:
    """Its origin is gone or was on another machine, so a namesake would be a stranger's."""
    return is_gone(origin.url) if origin else is_from_index(pin) and not file_host(pin)


def file_host(pin: LockEntry) -> str:
    return urlsplit(_first_url(pin)).netloc


def _first_url(pin: LockEntry) -> str:
    """A wheel that an export built has none, and its sdist has."""
    return next((str(table["url"]) for table in artifacts(pin) if "url" in table), "")


def _nearness(pin: LockEntry, location: str) -> int:
    """0 if the pin's files cannot be from there; otherwise, the more the likelier."""
    if directory := local_path(location):
        if file_host(pin):
            return 0
        name = pin["name"].replace("-", "_")
        held = (each.name.lower().replace("-", "_") for each in directory.glob("*"))
        found = any(each == name or each.startswith(f"{name}_") for each in held)
        return 2 if found else int(not directory.exists())
    file, place = urlsplit(_first_url(pin)), urlsplit(location)
    if not place.netloc or file.netloc != place.netloc:
        return 0
    return 1 + len(posixpath.commonpath([file.path or "/", place.path or "/"]))


class Provenance:
    def __init__(self, live: Snapshot) -> None:
        self._live = live
        self._pins, self._requirements = live.inventory.pins, live.manifest.requirements

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self._requirements.values(), self._live.host, self._live.inventory.packages)

    def owners(self, name: str) -> list[AddedPackage]:
        """The requirements that a package is there for."""
        return owners_of(name, self.graph.above([name]), self._requirements)

    def origin(self, name: str) -> Origin | None:
        return origin_of(self._pins[name], self.owners(name)) if self.is_from_index(name) else None

    def source(self, name: str) -> Indexes:
        """The options that a package was found with. A new one takes the environment's."""
        if name in self._requirements:
            return self._requirements[name].indexes
        origin = self.origin(name)
        return source_of(origin, self.owners(name)) if origin else of_environment()

    def is_stranded(self, name: str) -> bool:
        return self.is_from_index(name) and is_stranded(self._pins[name], self.origin(name))

    def moved_by(self, given: Indexes, names: Collection[str]) -> dict[str, Indexes]:
        """The packages that a command's options part from their origin, with their new source.

        Those that the user `names` are looked for afresh. What came with them stays with its
        origin, as long as some requirement that needs it still has that place.
        """
        if not locations(given):
            return {}
        moved = {}
        for name in filter(self.is_from_index, self.graph.below(names)):
            origin, owners = self.origin(name), self.owners(name)
            before = self.source(name) if origin else source_of(None, owners)
            after = overridden(before, given)
            if name in names:
                is_moved = places(after) != places(before) or origin not in places(after)
            else:
                sources = [
                    overridden(x.indexes, given) if x.name in names else x.indexes for x in owners
                ]
                kept = {place for each in sources for place in places(each)}
                dropped = {place for each in owners for place in places(each.indexes)} - kept
                is_moved = name not in self._requirements and (
                    origin in dropped if origin else all(x.name in names for x in owners)
                )
            if is_moved:
                moved[name] = after
        return moved

    def for_all(self, given: Indexes) -> Indexes:
        """What a command that names no package means by its options.

        A URL that some package has only gives a password. A new one must not take the place of
        several sources.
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
        """Why a package cannot be updated, if it cannot."""
        each = self._requirements.get(name)
        is_local = each and each.kind in ("path", "editable") and not each.catalog
        if each and is_local and not os.path.exists(each.location):
            place, fix = each.location, "plugin add SPEC"
        elif self.is_stranded(name):
            place, fix = str(self.origin(name) or ""), f"plugin update {name} --index URL"
        else:
            return None
        why = f"{place} is gone" if place else "it came as a wheel, with no index"
        hint = f"to give it one: {self._live.profile.command(fix)}"
        shown = short_name(name, self._requirements)
        return DshError(f"{shown} has no source to update from: {why}", hint)

    def is_from_index(self, name: str) -> bool:
        if each := self._requirements.get(name):
            return each.kind == "index" and name in self._pins
        return name not in self._live.host.first_party and is_from_index(self._pins.get(name, {}))


def without_host(part: Snapshot) -> Snapshot:
    """An isolated plugin's environment, with no more of the host than it has borrowed."""
    if not part.generation.isolated:
        return part
    reached = {edge.name for edge in Provenance(part).graph.edges}
    return part._replace(host=part.host.lending(reached))
