"""What every change does once its pins are known: stage a generation, try it, ask, switch."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.consent import require_consent
from dsh.plugin_manager.lockfile import Pins
from dsh.plugin_manager.outcome import NOTHING, Outcome, outcome_of
from dsh.plugin_manager.staging import stage
from dsh.plugin_manager.transaction import Transaction
from dsh.plugin_manager.trial_process import TrialProcess
from dsh.plugin_manager.uv import Uv, progress
from dsh.profiles.manifest import Manifest
from dsh.profiles.snapshot import Snapshot

if TYPE_CHECKING:
    from dsh.plugin_manager.verify import Verdict


class Change(NamedTuple):
    """What a change has to work with."""

    transaction: Transaction
    live: Snapshot
    process: TrialProcess | None = None
    dry_run: bool = False
    yes: bool = False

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
    verdict, generation = try_and_commit(change, staged, problems, live.differences(pins))
    return outcome_of(verdict, generation)


def try_and_commit(
    change: Change, staged: Snapshot, problems: Collection[DshError], fresh: Collection[str]
) -> tuple[Verdict, int | None]:
    """The verdict, and the new generation's number unless this is a dry run."""
    from dsh.plugin_manager.claims import write_claims
    from dsh.plugin_manager.verify import verify

    progress("Trying a boot")
    transaction = change.transaction
    with transaction.in_place(staged) as placed:
        verdict = verify(change.live, placed, change.process, found=problems, fresh=fresh)
    if change.dry_run:
        hint = "the command will ask first; --yes answers for you"
        asks = [DshError(f"this needs your consent: it {x}", hint) for x in verdict.loosenings]
        return verdict._replace(warnings=[*verdict.warnings, *asks]), None
    require_consent(transaction.profile, verdict.loosenings, change.yes)
    write_claims(staged.directory, verdict.claims)
    return verdict, transaction.commit(verdict.after.snapshot, verdict.remembered)
