"""Resolve a profile's requirements against the host, one source at a time, keeping its pins.

uv searches all of its indexes for any name. So each run is given the indexes of one source, and may
move only the packages that belong to that source.
"""

from __future__ import annotations

from collections import defaultdict

from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.install.uv import Uv, UvError
from dsh.plugin_manager.resolve.at_hand import pins_at_hand
from dsh.plugin_manager.resolve.conflicts import explain, is_unreachable
from dsh.plugin_manager.resolve.sourcing import Sourcing
from dsh.plugin_manager.resolve.turns import Turns
from dsh.plugin_manager.resolve.wanted import Resolution, Wanted
from dsh.profiles.generation.manifest import Indexes
from dsh.profiles.generation.snapshot import Snapshot


def resolve(base: Snapshot, wanted: Wanted, uv: Uv) -> Resolution:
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
        names = names - {*self.wanted.still}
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
