"""A change to a profile, stage by stage: request, fetch, resolve, stage, trial, consent, commit."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dsh.core.terminal import progress
from dsh.plugin_manager.consent import (
    require_consent,
    review,
    review_pins,
    typed_consent,
    with_needs,
)
from dsh.plugin_manager.fetch.packages import fetch
from dsh.plugin_manager.fetch.placement import offering_isolation
from dsh.plugin_manager.request import Goal, Request, goal_of
from dsh.plugin_manager.resolve.conflicts import needs_older_python
from dsh.plugin_manager.resolve.resolver import Resolved, resolve
from dsh.plugin_manager.resolve.runtimes import read_locks
from dsh.plugin_manager.resolve.uv import with_options
from dsh.plugin_manager.set_values import configure
from dsh.plugin_manager.store.environments import stage
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.store.problems import capped_releases, problems_of, refuse
from dsh.plugin_manager.store.runtimes import stage_runtimes
from dsh.plugin_manager.store.transaction import Transaction, transaction
from dsh.plugin_manager.summary import NOTHING, Outcome, outcome_of
from dsh.plugin_manager.trial.process import first_process
from dsh.plugin_manager.trial.verdict import Record, verify, write_record
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import Profile, implied_profile
from dsh.profiles.host import open_host
from dsh.profiles.manifest import Setting
from dsh.profiles.packages import Package

_MOST_CAPPED_RELEASES = 30


def apply(store: Transaction, request: Request) -> Outcome:
    """Carry out a request. Each stage raises if it refuses, and the profile is then unchanged."""
    goal, staged, resolved = prepare(store, request)
    typed: Sequence[Setting] = ()
    if request.edits or staged.manifest.config:
        staged, typed = configure(store.live, staged, request.edits)
    if staged.is_same_as(store.live):
        if not request.dry_run:
            store.publish()
        return NOTHING._replace(warnings=resolved.warnings)
    outcome = try_and_commit(store, staged, request, typed_consent(request, goal), typed)
    return outcome.with_more(lines=resolved.lines, warnings=resolved.warnings)


def prepare(store: Transaction, request: Request) -> tuple[Goal, Snapshot, Resolved]:
    """Fetch, resolve and stage a generation beside the live one, and check its metadata."""
    if request.specs and not request.updates:  # an update has looked for them already
        store.find_origins()
    live, uv = store.live, store.uv
    goal = goal_of(live.manifest, request, fetch(live, request, uv))
    with offering_isolation(live, goal, uv):
        staged, resolved = build(store, goal)
        refuse(staged, problems_of(staged, live, goal.fetched))
    if live.manifest.has_converted or staged.manifest.has_converted:
        updated = staged.manifest.added if request.updates else ()
        stage_runtimes(staged, live, goal, uv, updated, read_locks(live.generation.runtimes_file))
    return goal, staged, resolved


def build(store: Transaction, goal: Goal) -> tuple[Snapshot, Resolved]:
    """Resolve and stage. If a release turns out to need an older Python, go on without it."""
    live, uv, capped = store.live, store.uv, list[Package]()
    while len(capped) < _MOST_CAPPED_RELEASES:
        resolved = resolve(live, goal, uv, capped)
        staged = stage(store.blank(goal.manifest), live, resolved.pins, uv)
        if not (more := capped_releases(staged, live)):
            return with_needs(staged, goal), resolved
        capped += more
    raise needs_older_python(capped)


def try_and_commit(
    store: Transaction,
    staged: Snapshot,
    request: Request,
    consented: Collection[str],
    typed: Sequence[Setting] = (),
    declared: Sequence[Setting] = (),
    shown_rows: Collection[str] = (),
) -> Outcome:
    """Boot the staged generation as a trial, ask for consent, and switch to it.

    A project's `declared` values are checked as `typed` ones are, but are not the user's own word.
    The user has already seen the config of the `shown_rows`, and said yes.
    """
    progress("Trying a boot")
    with store.in_place(staged) as placed:
        verdict = verify(store.live, placed, [*dict.fromkeys([*typed, *declared])])
        loosenings, rows = review(verdict, typed, shown_rows)
        loosenings += review_pins(store.live, placed)
        loosenings = [x for x in loosenings if x not in consented]
        if request.dry_run:
            return outcome_of(verdict, loosenings, None)
    require_consent(store.profile, loosenings, request.yes)
    write_record(staged.generation, Record(verdict.claims, rows))
    if overlay := verdict.after.overlay:
        overlay.record_consent(staged.generation)
    generation = store.commit(verdict.after.snapshot, verdict.remembered)
    return outcome_of(verdict, loosenings, generation)


@contextmanager
def begin(
    profile: Profile, *, create: bool = False, beside: str | None = None, **uv_options: Any
) -> Iterator[Transaction]:
    """Lock the profile for a change. Meanwhile the trial's process imports dsh's own plugins.

    A project is tried together with the user's profile, which `beside` may name.
    """
    host = open_host(profile)
    with first_process().prepare(host), transaction(profile, host, create=create) as store:
        if profile.is_project:
            store.beside = open_profile(Profile(profile.home, beside or implied_profile()))
        store.uv = with_options(store.uv, **uv_options)
        yield store
