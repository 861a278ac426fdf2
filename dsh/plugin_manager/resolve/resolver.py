"""The resolve stage: choose each environment's pins, and keep the old pins where they still fit.

uv searches all of its indexes for every name, so one vendor's index could supply another vendor's
package. Packages are therefore grouped by their index options, and each group is resolved in a run
of its own: see per_index.py.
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
from dsh.core.terminal import progress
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
from dsh.plugin_manager.resolve.per_index import Job, Step, resolve_for_index
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import is_installable, kept_file
from dsh.profiles.generation import Pins, Snapshot
from dsh.profiles.manifest import SHARED, Indexes
from dsh.profiles.metadata import declared, parse, walk
from dsh.profiles.packages import Package

_Groups = list[tuple[Indexes, set[str]]]
"""Index options, each with the names of the packages that are resolved with them."""


class Resolved(NamedTuple):
    """The result of the whole stage."""

    pins: dict[str, Pins]
    """By environment."""
    warnings: list[DshError]
    lines: list[str]
    """For the summary: a line for each package that has another source now."""


class Resolution(NamedTuple):
    """The result for one environment."""

    pins: Pins
    steps: list[Step]


def resolve(live: Snapshot, goal: Goal, uv: Uv, capped: Sequence[Package] = ()) -> Resolved:
    """Choose pins for every environment. The `capped` releases need an older Python."""
    resolved = Resolved({}, [], [])
    excluded = [f"{each.name}!={each.version}" for each in capped]
    for name, wanted in goal.wanted.items():
        before = live.part(name)
        if not (wanted.subjects or wanted.upgrade):
            resolved.pins[name] = _still_needed(before, wanted)
            continue
        progress("Resolving")
        wanted = wanted._replace(excluded=[*wanted.excluded, *excluded])
        own_uv = uv.granting(goal.manifest.isolated.get(name))
        try:
            if name == SHARED:
                resolution, base = resolve_environment(live, wanted, own_uv), live
            else:
                resolution, base = resolve_isolated(live, name, wanted, own_uv)
        except DshError as error:
            if uv.only_looks and _lacks_a_build(error):
                raise NeedsBuild(error.message) from error.__cause__
            raise (needs_older_python(capped) if capped else error) from error.__cause__
        resolved.pins[name] = resolution.pins
        for step in resolution.steps:
            unlocked = {name: pin for name, pin in step.chosen.items() if name not in wanted.locked}
            advice = held_back(step._replace(chosen=unlocked), base, wanted)
            resolved.warnings.extend([*step.warnings, *advice])
            resolved.lines.extend(_new_sources(before, step.chosen, wanted))
    if capped:
        cause = needs_older_python(capped).message
        resolved.warnings.insert(0, DshError(f"an older release was taken: {cause}"))
    return resolved


def _lacks_a_build(error: DshError) -> bool:
    cause = error.__cause__
    return isinstance(cause, UvError) and "building from source is disabled" in cause.output


def _still_needed(base: Snapshot, wanted: Wanted) -> Pins:
    """Return the installed pins, less the pins that only removed packages needed."""
    if wanted.requirements.keys() == base.manifest.requirements.keys():
        return base.inventory.pins
    graph = graph_of(wanted.requirements.values(), base.host, base.inventory.packages)
    needed = {edge.name for edge in graph.edges}
    return {name: pin for name, pin in base.inventory.pins.items() if name in needed}


def _new_sources(before: Snapshot, chosen: Pins, wanted: Wanted) -> Iterator[str]:
    for name in sorted(chosen.keys() & wanted.moved.keys()):
        if (origin := recorded_origin(chosen[name])) != Provenance(before).origin(name):
            yield f"~ {name} now comes from {origin}"


def resolve_isolated(
    live: Snapshot, name: str, wanted: Wanted, uv: Uv
) -> tuple[Resolution, Snapshot]:
    """Resolve without the host's pins, and borrow a host's package only if no index has it.

    Also returns the environment's snapshot, whose host has just the borrowed packages.
    """
    host, lent, errors = live.host, set[str](), list[DshError]()
    while True:
        base = live.part(name)._replace(host=host.lending(lent))
        try:
            return resolve_environment(base, wanted, uv), base
        except DshError as error:
            if not isinstance(cause := error.__cause__, UvError):
                raise
            if _lacks_a_build(error) and not uv.no_build:
                raise NeedsBuild(error.message) from cause
            errors.append(error)
            lacking = not_found(cause) & host.packages.keys()
            more = {edge.name for edge in walk(lacking, host.lending(host.packages).packages.get)}
            if more <= lent:
                # If borrowing led to a conflict, report the error that made borrowing necessary.
                first = error if is_unreachable(cause) else errors[0]
                raise DshError(first.message, first.hint) from cause
            lent |= more


def resolve_environment(base: Snapshot, wanted: Wanted, uv: Uv) -> Resolution:
    if (pins := pins_at_hand(base, wanted)) is not None:
        return Resolution(pins, [])
    return resolve_with_uv(base, wanted, uv)


def resolve_with_uv(base: Snapshot, wanted: Wanted, uv: Uv) -> Resolution:
    """Resolve with unrelated pins held. On a conflict, retry with every dependency free to move.

    No index is asked about a held pin, so the first try is quick and needs no other passwords.
    """
    provenance, pins = Provenance(base), base.inventory.pins
    lacking = provenance.graph.lacking(pins) if wanted.repair else set()
    job = Job(base, wanted, uv, provenance, lacking)
    indirect = pins.keys() - wanted.requirements.keys()
    below = provenance.graph.below(wanted.upgrade) & indirect
    free = _movable(job, {*wanted.upgrade, *wanted.moved, *below, *lacking})
    try:
        return _resolve_by_index(job, free)
    except UvError as error:
        failure = error
    everything = _movable(job, {*free, *wanted.named, *indirect} & pins.keys())
    if wanted.subjects and not everything <= free:
        try:
            return _resolve_by_index(job, everything)
        except UvError as error:  # uv explains a conflict best when the fewest pins are held
            failure = failure if is_unreachable(error) and not free else error
    raise explain(failure, base.host) from failure


def _movable(job: Job, names: set[str]) -> set[str]:
    """Leave out frozen packages, and packages with no source, whose namesakes are strangers'."""
    return {
        name
        for name in names.difference(job.wanted.frozen)
        if name in job.wanted.moved or not job.provenance.has_no_source(name)
    }


def _resolve_by_index(job: Job, free: set[str]) -> Resolution:
    """Resolve each index alone. On a conflict, retry with the later indexes' pins fixed."""
    groups = _group_by_index(job, free)
    try:
        return _resolve_in_order(job, groups, free, fixed=set())
    except UvError as error:
        if len(groups) == 1 or is_unreachable(error):
            raise
    installed = (free & job.base.inventory.pins.keys()) - job.wanted.built.keys()
    return _resolve_in_order(job, groups, free, fixed=installed)


def _group_by_index(job: Job, free: set[str]) -> _Groups:
    """Group each subject with the dependencies that only its index needs. Shared ones come last."""
    subjects = job.wanted.subjects
    first: dict[Indexes, set[str]] = defaultdict(set)
    last: dict[Indexes, set[str]] = defaultdict(set)
    for name in subjects:
        first[job.indexes(name)].add(name)
    for name in sorted(free.difference(subjects)):
        indexes, users = job.indexes(name), job.provenance.graph.above([name]) & {*subjects}
        is_own = indexes in first and all(job.indexes(user) == indexes for user in users)
        (first if is_own else last)[indexes].add(name)
    return [*first.items(), *last.items()] or [(Indexes(), set())]


def _resolve_in_order(job: Job, groups: _Groups, free: set[str], fixed: set[str]) -> Resolution:
    """Resolve group after group. A package in `fixed` keeps its pin until its group is reached."""
    must_ask = {*job.wanted.subjects, *job.wanted.upgrade, *job.lacking}
    settled: Pins = {}
    steps = []
    for number, (indexes, names) in enumerate(groups, 1):
        later = {name for _, group in groups[number:] for name in group} - fixed
        # If a group's pins still fit, its index is not contacted.
        may_stay = bool(names) and names.isdisjoint(must_ask)
        moving = set() if may_stay else names & free
        try:
            step = resolve_for_index(job, indexes, moving, later, settled)
        except UvError:
            if not may_stay:
                raise
            step = resolve_for_index(job, indexes, names, later, settled)
        settled |= {name: step.pins[name] for name in job.base.differences(step.pins)}
        steps.append(step)
    return Resolution(steps[-1].pins, steps)


def pins_at_hand(base: Snapshot, wanted: Wanted) -> Pins | None:
    """Return the pins without running uv, if installed packages meet all that new wheels require.

    None leaves it to uv to choose a version or explain a fault. The shortcut saves a tenth of a
    local add, and a property test holds it to uv's answer.
    """
    settings = user_settings()
    if wanted.named or wanted.upgrade or wanted.excluded or wanted.repair:
        return None
    if settings.listed("constraint") or settings.listed("constraint-dependencies"):
        return None
    packages = dict(base.inventory.packages)
    for name, pin in wanted.built.items():
        package = _read_metadata(kept_file(base.profile, pin["wheels"][0]))
        if package is None or (package.name, package.version) != (name, pin["version"]):
            return None
        if not is_installable(pin):
            return None
        packages[name] = package
    graph = graph_of(wanted.requirements.values(), base.host, packages)
    if graph.unmet() or any(edge.requirement.url for edge in graph.edges):
        return None
    needed = {edge.name for edge in graph.edges} - base.host.packages.keys()
    # The graph skips a requirement that it cannot parse.
    if not all(parse(line) for name in needed for line in packages[name].requires):
        return None
    pins = base.inventory.pins | wanted.built
    return {name: pin for name, pin in pins.items() if name in needed}


def _read_metadata(wheel: Path) -> Package | None:
    """Read a wheel's metadata. None if the wheel is damaged, or requires another Python."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            [info] = (x for x in zipfile.Path(archive).iterdir() if x.suffix == ".dist-info")
            package = declared(PathDistribution(cast(Path, info)))
        pythons = SpecifierSet(package.requires_python)
    except Exception:  # a wheel can be damaged in more ways than can be listed
        return None
    return package if pythons.contains(platform.python_version(), prereleases=True) else None
