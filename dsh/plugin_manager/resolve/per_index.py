"""Resolve the packages of one index: state the problem for uv, and turn its answer into pins."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from dsh.core.errors import DshError
from dsh.plugin_manager.request import Release, Wanted
from dsh.plugin_manager.resolve.builds import first_party_wheel
from dsh.plugin_manager.resolve.conflicts import (
    UNRELATED,
    past_cutoff,
    reserved,
    unrelated,
    yanked_in,
)
from dsh.plugin_manager.resolve.indexes import (
    Origin,
    Provenance,
    including,
    owners_of,
    recorded_origins,
    source_of,
)
from dsh.plugin_manager.resolve.solver import Problem, solve, storable, trace
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    bare,
    fingerprints,
    is_from_index,
    is_same_pin,
    kept_file,
    pin_wheel,
    stub,
)
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.manifest import Indexes
from dsh.profiles.packages import is_converted


class Job(NamedTuple):
    """The inputs that stay the same while one environment is resolved."""

    base: Snapshot
    wanted: Wanted
    uv: Uv
    provenance: Provenance
    lacking: set[str]
    """The packages that a repair is to fetch."""

    def origin(self, name: str) -> Origin | None:
        """Return the index that a package must stay with. None if it is new, moved or rebuilt."""
        is_replaced = name in self.wanted.moved or name in self.wanted.built
        return None if is_replaced else self.provenance.origin(name)

    def indexes(self, name: str) -> Indexes:
        """Return the index options to resolve a package with."""
        if name in self.wanted.moved:
            return self.wanted.moved[name]
        owners = owners_of(name, self.provenance.graph.above([name]), self.wanted.requirements)
        return source_of(self.origin(name), owners)


class Step(NamedTuple):
    """The question that uv was asked for one index, and the answer."""

    uv: Uv
    problem: Problem
    pins: Pins
    """The environment's pins, except the pins that later steps choose."""
    chosen: Pins
    """The pins that this step took from an index."""
    warnings: list[DshError]


def resolve_for_index(
    job: Job, indexes: Indexes, free: set[str], later: set[str], settled: Pins
) -> Step:
    """Choose versions for the `free` packages, and for any new dependency, from `indexes`.

    Earlier steps chose the `settled` pins, and later steps will choose the packages in `later`.
    Every other package is held at its pin.
    """
    installed = job.base.inventory.pins
    held = {name: installed[name] for name in installed.keys() - free - later - settled.keys()}
    origins = [origin for name in sorted(free) if (origin := job.origin(name))]
    uv = job.uv._replace(indexes=including(indexes, origins))
    problem = _problem(job, uv, free, held, later, settled)

    # A remembered cutoff only keeps new releases out. So if it would refuse or downgrade an
    # installed release, try again with that release held.
    is_remembered = uv.indexes.exclude_newer and not uv.given.exclude_newer
    keepable = (free & installed.keys()) - job.wanted.moved.keys() if is_remembered else set()
    try:
        solution = solve(uv, problem)
    except UvError as error:
        if too_new := keepable & past_cutoff(error):
            with suppress(UvError):
                return resolve_for_index(job, indexes, free - too_new, later, settled)
        raise
    found, came_from = trace(uv, problem, solution)
    if too_new := {n for n in keepable & found.keys() if _is_older(found[n], installed[n])}:
        with suppress(UvError):
            return resolve_for_index(job, indexes, free - too_new, later, settled)

    host, decided = job.base.host, settled | held | job.wanted.built
    pins: Pins = {}
    chosen: Pins = {}
    for name, entry in found.items():
        if name in UNRELATED and name not in {*job.wanted.built, *held}:
            raise unrelated(name, " or ".join(job.wanted.subjects) or "a dependency")
        if name in host.packages or name in later:
            continue
        if is_converted(name) and name not in job.wanted.requirements:
            raise reserved(name)
        if name in decided:
            pins[name] = decided[name]
        elif name in host.first_party:
            pins[name] = pin_wheel(job.base.profile, problem.files[name])
        else:
            pin = _pin(job, entry, came_from.get(name), uv)
            pins[name] = held_to(pin, job.wanted.locked.get(name))
            if is_from_index(entry):
                chosen[name] = pins[name]
    return Step(uv, problem, pins, chosen, list(_warnings(solution.messages, chosen, uv)))


def _problem(
    job: Job, uv: Uv, free: set[str], held: Pins, later: set[str], settled: Pins
) -> Problem:
    wanted, installed = job.wanted, job.base.inventory.pins
    # A change is refused only for the faults that it brings, so uv is not shown the present ones.
    unmet = [edge for edge in job.provenance.graph.unmet() if edge.name not in job.lacking]
    overlooked = {(edge.parent, edge.line) for edge in unmet}
    lines = {
        name: name if (None, added.line) in overlooked and name not in wanted.named else added.line
        for name, added in wanted.requirements.items()
        if name not in later
    }
    # An earlier step's pins are not installed yet, so uv must read their metadata at their origins.
    fixed = recorded_origins(settled)
    known = {n: installed[n] for n in free & installed.keys()} | {n: settled[n] for n in fixed}
    upgrade = free & {*wanted.upgrade}
    locked = {n: {"name": n, "version": x.version} for n, x in wanted.locked.items() if x.version}
    return Problem(
        lines=lines,
        files=local_wheels(job, uv, held, overlooked),
        waived={name: stub(uv.directory, bare(name, "0")) for name in later},
        preferred={name: pin for name, pin in known.items() if name not in upgrade} | locked,
        origins={name: origin for name in free if (origin := job.origin(name))} | fixed,
        constraints=[*wanted.excluded, *(f"{n}=={settled[n]['version']}" for n in fixed)],
        flags=uv.refresh_flags(upgrade | ({*wanted.named} - {*held, *later, *settled})),
        without_wheels={name for name, pin in known.items() if "wheels" not in pin},
    )


def local_wheels(
    job: Job, uv: Uv, held: Pins, overlooked: set[tuple[str | None, str]]
) -> dict[str, Path]:
    """Return a wheel or a stub for each package that no index is asked about."""
    profile, host, built = job.base.profile, job.base.host, job.wanted.built
    files = {name: stub(uv.directory, bare(name, "0")) for name in UNRELATED}
    files |= {name: first_party_wheel(name, profile.home, host, uv) for name in host.first_party}
    local = {*held, *built}
    for name, pin in held.items():
        package = job.base.inventory.packages.get(name) or bare(name, pin.get("version", "0"))
        unmet = [line for parent, line in overlooked if parent == name]
        files[name] = stub(uv.directory, package, unmet, local)
    files |= {name: kept_file(profile, pin["wheels"][0]) for name, pin in built.items()}
    for name, package in host.packages.items():  # only its extras can still need anything
        always = [line for line in package.requires if "extra" not in line.partition(";")[2]]
        files[name] = stub(uv.directory, package, always)
    return files


def _is_older(pin: LockEntry, other: LockEntry) -> bool:
    return Version(pin.get("version", "0")) < Version(other.get("version", "0"))


def _pin(job: Job, entry: LockEntry, origin: Origin | None, uv: Uv) -> LockEntry:
    """Return the pin to store for uv's entry: the installed pin, if the entry has nothing new."""
    name = entry["name"]
    old = {} if name in job.wanted.moved else job.base.inventory.pins.get(name, {})
    is_same_version = is_from_index(entry) and old.get("version") == entry.get("version")
    if is_same_version and name not in job.wanted.upgrade:
        return old
    new = storable(entry, origin, job.base.profile, uv)
    # A pin from a vendored export differs from the index's entry in having copies of the files.
    is_vendored = any("path" in table for table in artifacts(old))
    if is_vendored and set() < fingerprints(new) <= fingerprints(old):
        return old
    return old if is_same_pin(old, new) else new


def held_to(pin: LockEntry, release: Release | None) -> LockEntry:
    """Give a pin the commit, or only the files, that a project's lock has for its version."""
    if release and release.commit and "vcs" in pin:
        return pin | {"version": release.version, "vcs": pin["vcs"] | {"commit-id": release.commit}}
    if release is None or release.version != pin.get("version", ""):
        return pin

    def is_locked(table: LockEntry) -> bool:
        return table.get("hashes", {}).get("sha256") in release.sha256

    files: LockEntry = {x: pin[x] for x in ("sdist", "archive") if x in pin and is_locked(pin[x])}
    if wheels := [*filter(is_locked, pin.get("wheels", []))]:
        files["wheels"] = wheels
    if not files:
        message = f"{release.name} {release.version} does not match its hashes in dsh.lock"
        update = f"dsh plugin update --project {release.name}"
        raise DshError(message, f"find out why; to take the files that are there now: {update}")
    return {k: x for k, x in pin.items() if k not in ("wheels", "sdist", "archive")} | files


def _warnings(messages: str, chosen: Pins, uv: Uv) -> Iterator[DshError]:
    for name, why in yanked_in(messages).items():
        if name in chosen:
            reason = f' (reason: "{why}")' if why else ""
            yield DshError(
                f"`{name}=={chosen[name]['version']}` is yanked{reason}",
                "its author has withdrawn this version; choose another",
            )
    # uv lets a link with no date pass a cutoff, which the user would not expect.
    undated = [name for name, origin in recorded_origins(chosen).items() if origin.flat]
    if undated and uv.given.exclude_newer and uv.cutoff:
        yield DshError(
            f"--exclude-newer does not cover what comes from --find-links: {', '.join(undated)}",
            "only an index tells when a file was uploaded",
        )
