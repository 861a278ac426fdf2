"""Whole profiles: list, create, delete, read the history of, and collect."""

from typing import Any

from dsh.core.errors import DshError
from dsh.core.storage import locked
from dsh.core.terminal import local_time
from dsh.plugin_manager.change.dead_hosts import collect_hosts
from dsh.plugin_manager.change.gc import remembered, sweep
from dsh.plugin_manager.change.opening import open_host, open_profile
from dsh.plugin_manager.change.transaction import transaction
from dsh.plugin_manager.install.trees import delete
from dsh.profiles.generation.leases import in_use
from dsh.profiles.generation.manifest import read_manifest
from dsh.profiles.generation.paths import Generation
from dsh.profiles.generation.pointer import (
    generation_numbers,
    read_pointer,
)
from dsh.profiles.home import Profile, profile_names
from dsh.profiles.metadata.converted import short_name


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
    with transaction(profile, open_host(profile), create=True) as change:
        if profile.exists():
            raise DshError(f"the profile {profile.name!r} exists already", "choose another name")
        change.publish()


def delete_profile(profile: Profile) -> None:
    """Renamed away first, so that a kill leaves the whole profile or none of it."""
    with locked(
        profile.lock_file, f"dsh: waiting for another dsh that is changing {profile.name!r}"
    ):
        if any(map(in_use, profile.generations.glob("*/"))):
            message = f"the profile {profile.name!r} is in use by a running dsh"
            raise DshError(message, "wait for it to end, then try again")
        trash = profile.directory.with_name(f".deleted-{profile.name}")
        delete(trash)
        profile.directory.rename(trash)
        delete(trash)
        delete(profile.cache)


def collect(profile: Profile, keep: int) -> list[int]:
    host = open_host(profile)
    with transaction(profile, host) as change:
        change.live()
        change.publish()
        pruned = sweep(profile, keep)
        delete(profile.trash)
        delete(profile.cache)
        living, kept = collect_hosts(profile.home), remembered(change.pointer)
        for directory in profile.generations.glob("*/"):
            # Until a generation has this host's environment, an old one is what it is made from.
            generation = Generation(directory)
            is_current = generation.environment(host).root.exists()
            if is_current and directory.name not in kept and not in_use(directory):
                for environment in generation.every_environment():
                    if environment.root.name not in living:
                        delete(environment.root)
    return pruned
