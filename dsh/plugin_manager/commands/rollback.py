"""Go back to a generation that is still there."""

from dsh.core.errors import DshError
from dsh.plugin_manager.change.summary import NOTHING, Outcome, outcome_of
from dsh.plugin_manager.change.transaction import Transaction
from dsh.plugin_manager.consent.ask import require_consent
from dsh.plugin_manager.trial.process import TrialProcess
from dsh.plugin_manager.trial.verdict import verify
from dsh.profiles.generation.pointer import (
    generation_numbers,
)
from dsh.profiles.generation.snapshot import Snapshot


def roll_back(
    transaction: Transaction, to: int | None, process: TrialProcess, yes: bool
) -> Outcome:
    """By default, to the generation that the live one was made from."""
    profile, pointer = transaction.profile, transaction.pointer
    numbers = generation_numbers(profile, pointer)
    live: Snapshot | None
    try:
        live = transaction.live()
    except (DshError, FileNotFoundError):
        live = None  # a damaged generation is the best of reasons to leave it
    if to is None:
        newest = live.manifest.parent if live else pointer.live - 1
        to = max((number for number in numbers if number <= newest), default=None)
    if to is None or to not in numbers:
        which = "earlier generation" if to is None else f"generation {to}"
        hint = f"see those that it has: {profile.command('profile history')}"
        raise DshError(f"the profile {profile.name!r} has no {which}", hint)
    if to == pointer.live:
        return NOTHING
    verdict = verify(live, transaction.open(to), process, is_staged=False)
    require_consent(profile, verdict.loosenings, yes)
    departed = verdict.after.snapshot.departed
    transaction.switch(pointer._replace(live=to, departed=departed, remembered=verdict.remembered))
    outcome = outcome_of(verdict, to)
    return outcome._replace(warnings=verdict.warnings)
