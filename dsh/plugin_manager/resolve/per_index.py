"""Resolve the packages of one index: the problem that uv is given, and the resulting pins."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from dsh.core.errors import DshError
from dsh.plugin_manager.request import Wanted
from dsh.plugin_manager.resolve.builds import first_party_wheel
from dsh.plugin_manager.resolve.conflicts import (
    UNRELATED,
    filtered,
    reserved,
    undated,
    unrelated,
    yanked_in,
)
from dsh.plugin_manager.resolve.indexes import (
    Origin,
    Provenance,
    file_host,
    including,
    owners_of,
    places,
    recorded_origin,
    source_of,
)
from dsh.plugin_manager.resolve.solver import (
    Problem,
    is_nothing_new,
    served_by,
    solve,
    storable,
    trace,
)
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.wheels import bare, is_from_index, kept_file, pin_wheel, stub
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.manifest import AddedPackage, Indexes
from dsh.profiles.packages import is_converted


class Round(NamedTuple):
    """What uv was asked for one source, and what it chose from indexes."""

    uv: Uv
    problem: Problem
    chosen: Pins
    warnings: list[DshError]


class Resolution(NamedTuple):
    pins: Pins
    steps: list[Round]


class Sourcing:
    def __init__(self, base: Snapshot, wanted: Wanted, uv: Uv) -> None:
        self.base, self.wanted, self.uv, self.pins = base, wanted, uv, base.inventory.pins
        self.provenance = Provenance(base)
        self.graph = self.provenance.graph
        self.identified: dict[str, Origin | None] = {}

    def origin(self, name: str) -> Origin | None:
        is_anew = name in self.wanted.moved or name in self.wanted.built
        return None if is_anew else self.identified.get(name) or self.provenance.origin(name)

    def identify(self, names: set[str]) -> None:
        """Where a pin does not tell its origin, ask each place whether it has those very files."""
        unknown = {
            name: self.pins[name]
            for name in names - self.identified.keys() - self.wanted.moved.keys()
            if self.provenance.is_from_index(name) and not self.origin(name)
        }
        self.identified |= dict.fromkeys(unknown)
        sources = (each.indexes for name in unknown for each in self.provenance.owners(name))
        for source in dict.fromkeys(sources):
            for place in reversed(places(source)):  # the default index has most of them
                for name in served_by(place, unknown, self.uv._replace(indexes=source)):
                    self.identified[name] = place
                    del unknown[name]

    def source(self, name: str) -> Indexes:
        if name in self.wanted.moved:
            return self.wanted.moved[name]
        owners = owners_of(name, self.graph.above([name]), self.wanted.requirements)
        return source_of(self.origin(name), owners)

    def has_strayed(self, name: str, entry: LockEntry) -> bool:
        """Where the origin is not known, the server of the files is all that there is to go by."""
        old = self.pins.get(name, {})
        if name in self.wanted.moved or not (is_from_index(old) and is_from_index(entry)):
            return False
        return self.origin(name) is None and file_host(entry) != file_host(old)

    def stray(self, name: str) -> DshError:
        command = self.base.profile.command(f"plugin update {name} --default-index URL")
        return DshError(
            f"{name} was left as it is: its files came from {file_host(self.pins[name])}, and "
            "would now come from somewhere else",
            f"name its source: {command}",
        )


class Turns:
    def __init__(
        self, base: Snapshot, wanted: Wanted, uv: Uv, sourcing: Sourcing, lacking: set[str]
    ) -> None:
        """`lacking` are the packages that a repair is to fetch."""
        self.base, self.wanted, self.uv, self.pins = base, wanted, uv, base.inventory.pins
        self.sourcing = sourcing
        # A change is refused only for the faults that it brings, so uv is not shown present ones.
        self.overlooked: dict[str | None, set[str]] = defaultdict(set)
        for edge in sourcing.graph.unmet():
            if edge.name not in lacking:
                self.overlooked[edge.parent].add(edge.line)

    def take(
        self, source: Indexes, free: set[str], later: set[str], settled: Pins
    ) -> tuple[Pins, Round]:
        """Only `free` may move. `later` are left to other turns; `settled` had theirs."""
        wanted, host = self.wanted, self.base.host
        held = {name: self.pins[name] for name in self.pins.keys() - free - later - settled.keys()}
        self.sourcing.identify(free)
        origins = {name: origin for name in free if (origin := self.sourcing.origin(name))}
        uv = self.uv._replace(indexes=including(source, origins.values()))
        # What an earlier turn chose is not installed yet, so uv must read its metadata again.
        fixed = {name: origin for name, pin in settled.items() if (origin := recorded_origin(pin))}
        known = {n: self.pins[n] for n in free & self.pins.keys()} | {n: settled[n] for n in fixed}
        upgrade = free & {*wanted.upgrade}
        asked = upgrade | ({*wanted.named} - held.keys() - later - settled.keys())
        problem = Problem(
            lines={n: self._line(x) for n, x in wanted.requirements.items() if n not in later},
            files=self._files(held, uv),
            waived={name: stub(self._stubs, bare(name, "0")) for name in later},
            preferred={name: pin for name, pin in known.items() if name not in upgrade},
            origins=origins | fixed,
            constraints=[*wanted.excluded, *(f"{n}=={settled[n]['version']}" for n in fixed)],
            flags=[] if uv.is_offline else [f"--refresh-package={name}" for name in asked],
            without_wheels={name for name, pin in known.items() if "wheels" not in pin},
        )
        # A remembered cutoff keeps new releases out. Only one given now takes installed ones back.
        is_remembered = uv.indexes.exclude_newer and not uv.given.exclude_newer
        keepable = (free & self.pins.keys()) - wanted.moved.keys() if is_remembered else set()
        try:
            solution = solve(uv, problem)
        except UvError as error:
            if too_new := keepable & filtered(error):
                with suppress(UvError):
                    return self.take(source, free - too_new, later, settled)
            raise
        found, came_from = trace(uv, problem, solution)
        if too_new := {n for n in keepable & found.keys() if _is_older(found[n], self.pins[n])}:
            with suppress(UvError):
                return self.take(source, free - too_new, later, settled)
        if strays := {n for n in free & found.keys() if self.sourcing.has_strayed(n, found[n])}:
            rest, step = self.take(source, free - strays, later, settled)
            return rest, step._replace(
                warnings=[*map(self.sourcing.stray, sorted(strays)), *step.warnings]
            )

        pins: Pins = {}
        chosen: Pins = {}
        for name, entry in found.items():
            if name in UNRELATED and name not in {*wanted.built, *held}:
                raise unrelated(name, " or ".join(wanted.subjects) or "a dependency")
            if name in host.packages or name in later:
                continue
            if is_converted(name) and name not in wanted.requirements:
                raise reserved(name)
            if decided := wanted.built.get(name) or held.get(name) or settled.get(name):
                pins[name] = decided
            elif name in host.first_party:
                pins[name] = pin_wheel(self.base.profile, problem.files[name])
            else:
                pins[name] = self._pin(entry, came_from.get(name), uv)
                chosen |= {name: pins[name]} if is_from_index(entry) else {}
        return pins, Round(
            uv, problem, chosen, [*_yanked(solution.messages, chosen), *undated(chosen, uv)]
        )

    def _line(self, each: AddedPackage) -> str:
        is_overlooked = each.line in self.overlooked[None] and each.name not in self.wanted.named
        return each.name if is_overlooked else each.line

    def _files(self, held: Pins, uv: Uv) -> dict[str, Path]:
        """The wheel, or the stand-in, of each package that no index is asked about."""
        profile, host, built = self.base.profile, self.base.host, self.wanted.built
        files = {name: stub(self._stubs, bare(name, "0")) for name in UNRELATED}
        files |= {n: first_party_wheel(n, profile.home, host, uv) for n in host.first_party}
        answered = {*held, *built}
        for name, pin in held.items():
            package = self.base.inventory.packages.get(name) or bare(name, pin.get("version", "0"))
            files[name] = stub(self._stubs, package, self.overlooked[name], answered)
        files |= {name: kept_file(profile, pin["wheels"][0]) for name, pin in built.items()}
        for name, package in host.packages.items():  # only its extras can still need anything
            always = [line for line in package.requires if "extra" not in line.partition(";")[2]]
            files[name] = stub(self._stubs, package, always)
        return files

    def _pin(self, entry: LockEntry, origin: Origin | None, uv: Uv) -> LockEntry:
        """The pin that the profile has, if nothing about it is new."""
        name = entry["name"]
        old = {} if name in self.wanted.moved else self.pins.get(name, {})
        is_same_version = is_from_index(entry) and old.get("version") == entry.get("version")
        if is_same_version and name not in self.wanted.upgrade:
            return old
        new = storable(entry, origin, self.base.profile, uv)
        return old if is_nothing_new(old, new) else new

    @property
    def _stubs(self) -> Path:
        return self.uv.directory / "stubs"


def _is_older(pin: LockEntry, other: LockEntry) -> bool:
    return Version(pin.get("version", "0")) < Version(other.get("version", "0"))


def _yanked(messages: str, chosen: Pins) -> list[DshError]:
    hint = "its author has withdrawn this version; choose another"
    return [
        DshError(
            f"`{name}=={chosen[name]['version']}` is yanked" + f' (reason: "{why}")' * bool(why),
            hint,
        )
        for name, why in yanked_in(messages).items()
        if name in chosen
    ]
