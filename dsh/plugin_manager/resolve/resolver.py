"""Resolve a profile's requirements against the host, one source at a time, keeping its pins.

uv searches all of its indexes for any name. So each run is given the indexes of one source, and may
move only the packages that belong to that source.
"""

from __future__ import annotations

import platform
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from importlib_metadata import PathDistribution
from packaging.specifiers import SpecifierSet

from dsh.core.errors import DshError
from dsh.plugin_manager.request import Goal, Wanted
from dsh.plugin_manager.resolve.conflicts import (
    NeedsBuild,
    explain,
    is_unreachable,
    needs_older_python,
    not_found,
)
from dsh.plugin_manager.resolve.held_back import held_back
from dsh.plugin_manager.resolve.indexes import Provenance, recorded_origin
from dsh.plugin_manager.resolve.per_index import Resolution, Sourcing, Turns
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.uv import Uv, UvError, progress
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import is_installable, kept_file
from dsh.profiles.generation import Pins, Snapshot
from dsh.profiles.manifest import SHARED, Indexes
from dsh.profiles.metadata import declared, parse, walk
from dsh.profiles.packages import Package


class Resolved(NamedTuple):
    pins: dict[str, Pins]
    """By environment."""
    warnings: list[DshError]
    lines: list[str]
    """For the summary: each package that has another source now."""


def resolve(live: Snapshot, goal: Goal, uv: Uv, capped: Sequence[Package] = ()) -> Resolved:
    """The resolve stage: pins for every environment. `capped` releases are ruled out."""
    resolved = Resolved({}, [], [])
    excluded = [f"{each.name}!={each.version}" for each in capped]
    for name, wanted in goal.wanted.items():
        before = live.part(name)
        if not (wanted.subjects or wanted.upgrade):
            resolved.pins[name] = _still_needed(before, wanted)
            continue
        progress("Resolving")
        wanted, own_uv = (
            wanted._replace(excluded=excluded),
            uv.granting(goal.manifest.isolated.get(name)),
        )
        try:
            if name == SHARED:
                resolution, base = resolve_environment(live, wanted, own_uv), live
            else:
                resolution, base = resolve_isolated(live, name, wanted, own_uv)
        except DshError as error:
            raise (needs_older_python(capped) if capped else error) from error.__cause__
        resolved.pins[name] = resolution.pins
        for step in resolution.steps:
            resolved.warnings.extend(step.warnings)
            resolved.warnings.extend(held_back(step, base, wanted, {*wanted.named, *wanted.asked}))
            resolved.lines.extend(_moves(before, step.chosen, wanted))
    if capped:
        cause = needs_older_python(capped).message
        resolved.warnings.insert(0, DshError(f"an older release was taken: {cause}"))
    return resolved


def _still_needed(base: Snapshot, wanted: Wanted) -> Pins:
    """The pins as they are, less those that only removed packages needed."""
    if wanted.requirements.keys() == base.manifest.requirements.keys():
        return base.inventory.pins
    graph = graph_of(wanted.requirements.values(), base.host, base.inventory.packages)
    needed = {edge.name for edge in graph.edges}
    return {name: pin for name, pin in base.inventory.pins.items() if name in needed}


def _moves(before: Snapshot, chosen: Pins, wanted: Wanted) -> Iterator[str]:
    for name in sorted(chosen.keys() & wanted.moved.keys()):
        if (origin := recorded_origin(chosen[name])) != Provenance(before).origin(name):
            yield f"~ {name} now comes from {origin}"


def resolve_isolated(
    live: Snapshot, name: str, wanted: Wanted, uv: Uv
) -> tuple[Resolution, Snapshot]:
    """Resolve with none of the host's pins, and borrow from the host only what no index has.

    Also returns the environment, with as much of the host as it was resolved against.
    """
    host, lent, errors = live.host, set[str](), list[DshError]()
    while True:
        base = live.part(name)._replace(host=host.lending(lent))
        try:
            return resolve_environment(base, wanted, uv), base
        except DshError as error:
            if not isinstance(cause := error.__cause__, UvError):
                raise
            if "building from source is disabled" in cause.output and not uv.no_build:
                raise NeedsBuild(error.message) from cause
            errors.append(error)
            lacking = not_found(cause) & host.packages.keys()
            more = {edge.name for edge in walk(lacking, host.lending(host.packages).packages.get)}
            if more <= lent:
                # If borrowing led to a conflict, report what made the borrowing necessary.
                first = error if is_unreachable(cause) else errors[0]
                raise DshError(first.message, first.hint) from cause
            lent |= more


def resolve_environment(base: Snapshot, wanted: Wanted, uv: Uv) -> Resolution:
    """First with everything else held still, which asks no index about it; then more freely."""
    if (pins := pins_at_hand(base, wanted)) is not None:
        return Resolution(pins, [])
    resolver = _Resolver(base, wanted, uv)
    indirect = base.inventory.pins.keys() - wanted.requirements.keys()
    below = resolver.graph.below(wanted.upgrade) & indirect
    free = resolver.movable({*wanted.upgrade, *wanted.moved, *below, *resolver.lacking})
    try:
        return resolver.attempt(free)
    except UvError as error:
        failure = error
    everything = resolver.movable({*free, *wanted.named, *indirect} & base.inventory.pins.keys())
    if not everything <= free and resolver.subjects:
        try:
            return resolver.attempt(everything)
        except UvError as error:  # a clash is told best where the fewest pins were held
            failure = failure if is_unreachable(error) and not free else error
    raise explain(failure, base.host) from failure


class _Resolver:
    def __init__(self, base: Snapshot, wanted: Wanted, uv: Uv) -> None:
        self.wanted, self.pins, self.subjects = wanted, base.inventory.pins, wanted.subjects
        self.sourcing = sourcing = Sourcing(base, wanted, uv)
        self.provenance, self.graph = sourcing.provenance, sourcing.graph
        self.lacking = self.graph.lacking(self.pins) if wanted.repair else set()
        self._take = Turns(base, wanted, uv, sourcing, self.lacking).take

    def movable(self, names: set[str]) -> set[str]:
        names = names - {*self.wanted.frozen}
        return {n for n in names if n in self.wanted.moved or not self.provenance.is_stranded(n)}

    def attempt(self, free: set[str]) -> Resolution:
        """Each source chooses as if the later ones could follow. Failing that, it fits them."""
        turns = self._turns(free)
        try:
            return self._take_turns(turns, free, hopeful=True)
        except UvError as error:
            if len(turns) == 1 or is_unreachable(error):
                raise
        return self._take_turns(turns, free, hopeful=False)

    def _turns(self, free: set[str]) -> list[tuple[Indexes, set[str]]]:
        """The subjects of each source with their own dependencies; then what sources share."""
        first: dict[Indexes, set[str]] = defaultdict(set)
        last: dict[Indexes, set[str]] = defaultdict(set)
        for name in self.subjects:
            first[self.sourcing.source(name)].add(name)
        for name in sorted(free - {*self.subjects}):
            source = self.sourcing.source(name)
            users = {
                self.sourcing.source(each) for each in self.graph.above([name]) & {*self.subjects}
            }
            (first if source in first and users <= {source} else last)[source].add(name)
        return [*first.items(), *last.items()] or [(Indexes(), set())]

    def _take_turns(
        self, turns: list[tuple[Indexes, set[str]]], free: set[str], *, hopeful: bool
    ) -> Resolution:
        settled: Pins = {}
        steps = []
        for number, (source, names) in enumerate(turns, 1):
            later = {name for _, each in turns[number:] for name in each}
            if not hopeful:
                later -= (free & self.pins.keys()) - self.wanted.built.keys()
            # Where a source's packages will do as they are, its index is not contacted.
            may_rest = names.isdisjoint([*self.subjects, *self.wanted.upgrade, *self.lacking])
            try:
                pins, step = self._take(source, set() if may_rest else names & free, later, settled)
            except UvError:
                if not (may_rest and names):
                    raise
                pins, step = self._take(source, names, later, settled)
            settled |= {name: pin for name, pin in pins.items() if pin != self.pins.get(name)}
            steps.append(step)
        return Resolution(pins, steps)


def pins_at_hand(base: Snapshot, wanted: Wanted) -> Pins | None:
    """None if anything is to be chosen, or may be wrong: uv then decides, or says what it is."""
    settings = user_settings()
    if wanted.named or wanted.upgrade or wanted.excluded or wanted.repair:
        return None
    if settings.listed("constraint") or settings.listed("constraint-dependencies"):
        return None
    packages = dict(base.inventory.packages)
    for name, pin in wanted.built.items():
        package = _declared_in(kept_file(base.profile, pin["wheels"][0]))
        if package is None or (package.name, package.version) != (name, pin["version"]):
            return None
        if not is_installable(pin):
            return None
        packages[name] = package
    graph = graph_of(wanted.requirements.values(), base.host, packages)
    if graph.unmet() or any(edge.requirement.url for edge in graph.edges):
        return None
    needed = {edge.name for edge in graph.edges} - base.host.packages.keys()
    # The graph passes over a requirement that it cannot read.
    if not all(parse(line) for name in needed for line in packages[name].requires):
        return None
    return {
        name: pin for name, pin in (base.inventory.pins | wanted.built).items() if name in needed
    }


def _declared_in(wheel: Path) -> Package | None:
    """None unless it is sound, and for this Python."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            [info] = (x for x in zipfile.Path(archive).iterdir() if x.suffix == ".dist-info")
            package = declared(PathDistribution(cast(Path, info)))
        pythons = SpecifierSet(package.requires_python)
    except Exception:  # a wheel can be damaged in more ways than can be listed
        return None
    return package if pythons.contains(platform.python_version(), prereleases=True) else None
