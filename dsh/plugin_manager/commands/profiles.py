"""`dsh profile`: list, create, delete, history, rollback and gc."""

from typing import Any

from dsh.core.errors import DshError
from dsh.core.storage import locked
from dsh.core.terminal import local_time, warn
from dsh.plugin_manager.consent import require_consent, review
from dsh.plugin_manager.store.gc import collect_hosts, remembered, sweep
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.store.transaction import Transaction, transaction
from dsh.plugin_manager.store.user_files import (
    FileUpdate,
    live_record,
    pending_file_update,
    plan_file_update,
    read_record,
)
from dsh.plugin_manager.summary import NOTHING, Outcome, outcome_of
from dsh.plugin_manager.trees import delete
from dsh.plugin_manager.trial.verdict import verify
from dsh.profiles.generation import Generation, Snapshot
from dsh.profiles.home import Profile, profile_names
from dsh.profiles.host import open_host
from dsh.profiles.manifest import read_manifest
from dsh.profiles.packages import short_name
from dsh.profiles.pointer import generation_numbers, in_use, read_pointer


def profile_summaries(current: Profile) -> list[dict[str, Any]]:
    records = []
    for name in profile_names(current.home):
        profile = current._replace(name=name)
        try:
            live = read_pointer(profile).live
            plugins = len(read_manifest(Generation.of(profile, live).manifest_file).added)
            state: dict[str, Any] = {"generation": live, "plugins": plugins}
        except (DshError, OSError):  # one damaged profile must not hide the others
            state = {"generation": None, "plugins": None}
        records.append({"name": name, "current": profile == current, **state})
    return records


def history_of(profile: Profile) -> list[dict[str, Any]]:
    if not profile.exists():
        open_profile(profile)
    pointer, records = read_pointer(profile), []
    for number in generation_numbers(profile, pointer):
        try:
            manifest = read_manifest(Generation.of(profile, number).manifest_file)
            made = local_time(manifest.time)
            words = (short_name(word, manifest.added) for word in manifest.change.split())
            about: dict[str, Any] = {"time": made, "change": " ".join(words)}
        except (DshError, OSError):
            about = {"time": None, "change": "(unreadable)"}
        records.append({"generation": number, "live": number == pointer.live, **about})
    return records


def create_profile(profile: Profile) -> None:
    with transaction(profile, open_host(profile), create=True) as store:
        if profile.exists():
            raise DshError(f"{profile.title} exists already", "choose another name")
        store.publish()


def delete_profile(profile: Profile) -> None:
    """Rename it away first, so that a kill leaves the whole profile or none of it."""
    with locked(
        profile.lock_file, f"dsh: waiting for another dsh that is changing {profile.name!r}"
    ):
        if any(map(in_use, profile.generations.glob("*/"))):
            message = f"{profile.title} is in use by a running dsh"
            raise DshError(message, "wait for it to end, then try again")
        trash = profile.directory.with_name(f".deleted-{profile.name}")
        delete(trash)
        profile.directory.rename(trash)
        delete(trash)
        delete(profile.cache)


def collect(profile: Profile, keep: int) -> list[int]:
    host = open_host(profile)
    with transaction(profile, host) as store:
        store.open(store.pointer.live)
        store.publish()
        pruned = sweep(profile, keep)
        delete(profile.trash)
        delete(profile.cache)
        living, kept = collect_hosts(profile.home), remembered(store.pointer)
        for directory in profile.generations.glob("*/"):
            # This host's environment is cloned from an old host's, so keep those until then.
            generation = Generation(directory)
            is_current = generation.environment(host).root.exists()
            if is_current and directory.name not in kept and not in_use(directory):
                for environment in generation.every_environment():
                    if environment.root.name not in living:
                        delete(environment.root)
    return pruned


def rollback_target(transaction: Transaction, to: int | None) -> int:
    """Check the generation `to`; by default, return the one that the live one was made from."""
    profile, pointer = transaction.profile, transaction.pointer
    numbers = generation_numbers(profile, pointer)
    if to is None:
        newest = live.manifest.parent if (live := _live(transaction)) else pointer.live - 1
        to = max((number for number in numbers if number <= newest), default=None)
    if to is None or to not in numbers:
        which = "earlier generation" if to is None else f"generation {to}"
        hint = f"see those that it has: {profile.command('profile history')}"
        raise DshError(f"{profile.title} has no {which}", hint)
    return to


def _live(transaction: Transaction) -> Snapshot | None:
    try:
        return transaction.live
    except (DshError, FileNotFoundError):
        return None  # the live generation may be damaged, and a rollback must still work


def roll_back(transaction: Transaction, to: int | None, yes: bool) -> Outcome:
    profile, pointer = transaction.profile, transaction.pointer
    live, to = _live(transaction), rollback_target(transaction, to)
    if to == pointer.live:
        return NOTHING
    earlier, source = transaction.open(to), live_record(profile) or 0
    target = earlier.manifest.imported
    merged = _merged(profile, source, target)
    if merged is None:
        message = f"{profile.patch_file} and its plugin files stay as they are"
        warn(f"{message}, since they are not as the import left them", "go over its rows yourself")
        merged, target = FileUpdate({}, [], []), source
    with pending_file_update(profile, source, target, merged) as patch:
        verdict = verify(live, earlier._replace(patch=patch), is_staged=False)
        loosenings = review(verdict).loosenings
        require_consent(profile, loosenings, yes)
        departed, remembered = verdict.after.snapshot.row_suppliers, verdict.remembered
        transaction.switch(pointer._replace(live=to, departed=departed, remembered=remembered))
    return outcome_of(verdict, loosenings, to)._replace(surprises=()).with_more(merged.lines())


def _merged(profile: Profile, source: int, target: int) -> FileUpdate | None:
    """Plan the rollback of imported files: all of them or, if one cannot go back, None."""
    if source == target:
        return FileUpdate({}, [], [])
    if (theirs := read_record(profile, target)) is None:
        return None
    merged = plan_file_update(profile, read_record(profile, source) or {}, theirs)
    return None if merged.conflicts else merged
