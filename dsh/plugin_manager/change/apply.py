"""A change from its lock to its switch. The steps are numbered as in docs/architecture.md.

Step 2, building what the specs name, is `want`, in the commands that take specs.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.plugin_manager.change.choosing import resolve_and_build
from dsh.plugin_manager.change.configuring import configure
from dsh.plugin_manager.change.edits import Edit
from dsh.plugin_manager.change.opening import open_host
from dsh.plugin_manager.change.staging import stage
from dsh.plugin_manager.change.summary import NOTHING, Outcome, outcome_of
from dsh.plugin_manager.change.transaction import Transaction, transaction
from dsh.plugin_manager.change.typed_values import check_typed
from dsh.plugin_manager.consent.ask import require_consent
from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.install.uv import Uv, progress, with_options
from dsh.plugin_manager.resolve.origins import recorded_origin
from dsh.plugin_manager.resolve.provenance import Provenance
from dsh.plugin_manager.resolve.wanted import Wanted
from dsh.plugin_manager.trial.claims import write_claims
from dsh.plugin_manager.trial.declarations import write_marks
from dsh.plugin_manager.trial.process import TrialProcess, first_process
from dsh.plugin_manager.trial.verdict import Verdict, verify
from dsh.profiles.generation.manifest import Manifest, Setting
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.home import Profile


class Change(NamedTuple):
    """What a change has to work with."""

    transaction: Transaction
    live: Snapshot
    process: TrialProcess | None = None
    dry_run: bool = False
    yes: bool = False
    edits: Sequence[Edit] = ()
    """The values that the command sets and unsets."""
    consented: Collection[str] = ()
    """The loosenings that the command itself spells out."""
    inspect: Callable[[Snapshot, list[DshError]], None] = lambda staged, problems: None
    """Sees what was staged, and its problems, before any of its code runs. May raise."""

    @property
    def uv(self) -> Uv:
        return self.transaction.uv


@contextmanager
def begin(
    profile: Profile, *, create: bool = False, **options: Any
) -> Iterator[tuple[Transaction, TrialProcess]]:
    """1. Lock the profile. `options` are uv's. The trial's process loads the runtime meanwhile."""
    host = open_host(profile)
    process = first_process().prepare(host)
    with process, transaction(profile, host, create=create) as opened:
        opened.uv = with_options(opened.uv, **options)
        yield opened, process


@contextmanager
def changing(
    profile: Profile,
    *,
    dry_run: bool = False,
    yes: bool = False,
    edits: Sequence[Edit] = (),
    **options: Any,
) -> Iterator[Change]:
    with begin(profile, **options) as (opened, process):
        yield Change(opened, opened.live(), process, dry_run, yes, edits)


def resolve_and_apply(
    change: Change, wanted: Wanted, label: str, asked: Collection[str] = ()
) -> Outcome:
    """3. Resolve. If step 4 finds a release that does not run on this Python, resolve again."""
    live, manifest = change.live, change.live.manifest.with_packages(wanted.added, label)
    is_untouched = manifest.requirements == live.manifest.requirements
    if is_untouched and not (wanted.named or wanted.built or wanted.upgrade):
        return apply(change, manifest, live.inventory.pins)  # it is about isolated plugins alone
    progress("Resolving")
    outcome, chosen, warnings = resolve_and_build(
        change.live, wanted, change.uv, lambda pins: apply(change, manifest, pins), asked
    )
    before = Provenance(change.live)
    moves = [
        f"~ {name} now comes from {origin}"
        for name in sorted(chosen.keys() & wanted.moved.keys())
        if (origin := recorded_origin(chosen[name])) != before.origin(name)
    ]
    return outcome._replace(lines=[*outcome.lines, *moves], warnings=[*warnings, *outcome.warnings])


def apply(change: Change, manifest: Manifest, pins: Pins) -> Outcome:
    """4. Clone the live environment and install the difference, if there is one."""
    live = change.live
    rebuilt = change.transaction.isolated
    is_same = (manifest.added, pins) == (live.manifest.added, live.inventory.pins) and not rebuilt
    if is_same and configure(live, live, change.edits).snapshot.manifest.config == manifest.config:
        if not change.dry_run:
            change.transaction.publish()
        return NOTHING
    staged, problems = stage(change.transaction, live, manifest, pins)
    change.inspect(staged, problems)
    staged, typed = configure(live, staged, change.edits)
    fresh = [*live.differences(pins), *rebuilt]
    return outcome_of(*try_and_commit(change, staged, problems, fresh, typed))


def try_and_commit(
    change: Change,
    staged: Snapshot,
    problems: Collection[DshError],
    fresh: Collection[str],
    typed: Sequence[Setting] = (),
) -> tuple[Verdict, int | None]:
    """5 to 8. Compose, try, ask, switch. The new generation's number is None in a dry run."""
    progress("Trying a boot")
    with change.transaction.in_place(staged) as placed:
        verdict = verify(
            change.live, placed, change.process, found=problems, fresh=fresh, typed=typed
        )
    verdict = verdict._replace(
        warnings=[*verdict.warnings, *check_typed(verdict, typed)],
        loosenings=[each for each in verdict.loosenings if each not in change.consented],
    )
    if change.dry_run:
        hint = "the command will ask first; --yes answers for you"
        asks = [DshError(f"this needs your consent: it {x}", hint) for x in verdict.loosenings]
        return verdict._replace(warnings=[*verdict.warnings, *asks]), None
    require_consent(staged.profile, verdict.loosenings, change.yes)
    write_claims(staged.generation, verdict.claims)
    write_marks(staged.generation, verdict.rows)
    return verdict, change.transaction.commit(verdict.after.snapshot, verdict.remembered)
