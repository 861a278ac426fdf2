"""What every change does once its pins are known: stage a generation, try it, switch to it."""

from __future__ import annotations

from typing import NamedTuple

from dsh.plugin_manager.lockfile import Pins
from dsh.plugin_manager.outcome import NOTHING, Outcome, outcome_of
from dsh.plugin_manager.staging import stage
from dsh.plugin_manager.transaction import Transaction
from dsh.plugin_manager.trial_process import TrialProcess
from dsh.plugin_manager.uv import Uv, progress
from dsh.profiles.manifest import Manifest
from dsh.profiles.snapshot import Snapshot


class Change(NamedTuple):
    """What a change has to work with."""

    transaction: Transaction
    live: Snapshot
    process: TrialProcess | None = None
    dry_run: bool = False

    @property
    def uv(self) -> Uv:
        return self.transaction.uv


def switch_to(change: Change, manifest: Manifest, pins: Pins) -> Outcome:
    live = change.live
    if (manifest.requirements, pins) == (live.manifest.requirements, live.inventory.pins):
        if not change.dry_run:
            change.transaction.publish()
        return NOTHING
    staged, problems = stage(change.transaction, live, manifest, pins)
    from dsh.plugin_manager.verify import verify

    progress("Trying a boot")
    verdict = verify(live, staged, change.process, found=problems, untried=live.differences(pins))
    generation = None if change.dry_run else change.transaction.commit(verdict.after.snapshot)
    return outcome_of(verdict, generation)
