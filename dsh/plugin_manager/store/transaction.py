"""A locked profile: open a generation, build one beside it, and switch with one rename."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path, locked, write_atomic
from dsh.core.terminal import progress_line, warn
from dsh.plugin_manager.resolve.indexes import Provenance
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import lock_text
from dsh.plugin_manager.store.environments import derive, rebuilt
from dsh.plugin_manager.store.gc import emptying_trash, sweep
from dsh.plugin_manager.store.migrations import with_origins
from dsh.plugin_manager.store.runtimes import restore_runtimes
from dsh.plugin_manager.store.user_files import PATCH_TEMPLATE, finish_file_update
from dsh.plugin_manager.trees import delete, sync_tree
from dsh.profiles.generation import (
    EMPTY,
    Generation,
    Snapshot,
    load_snapshot,
    sound_inventory,
)
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.manifest import SHARED, AddedPackage, Manifest, read_manifest, write_manifest
from dsh.profiles.patches.layers import offered_rows
from dsh.profiles.pointer import (
    Pointer,
    generation_numbers,
    read_pointer,
    stored_pointer,
    write_pointer,
)

STARTER = "dsh-llm-deepseek"


@contextmanager
def transaction(profile: Profile, host: Host, *, create: bool = False) -> Iterator[Transaction]:
    """Lock the profile. However the block ends, the profile is unchanged unless `switch` ran."""
    if not (create or profile.made_on_demand or profile.exists()):
        raise profile.missing()
    waiting = f"dsh: waiting for another dsh that is changing {profile.title}"
    with locked(profile.lock_file, waiting) as lock, progress_line():
        store = Transaction(profile, host, lock)
        try:
            store.begin(create or profile.made_on_demand)
            yield store
        finally:
            with suppress(OSError, DshError):  # tidying can wait for the next change
                store.tidy()


class Transaction:
    def __init__(self, profile: Profile, host: Host, lock: int) -> None:
        self.profile, self.host, self.uv = profile, host, Uv(profile.cache, lock=lock)
        self._lock = lock
        self.staging = Generation.of(profile, "staging")
        self.pointer = Pointer(0, 0, {})
        self.beside: Snapshot | None = None
        """For a project, the user's profile, with which each of its generations is tried."""
        self._is_new = self._has_switched = False
        self._cached = set(profile.cache.rglob("*"))

    def begin(self, create: bool) -> None:
        """Finish what a killed dsh left half done, or make a new profile's first generation."""
        profile = self.profile
        if profile.exists() or not create:
            if not stored_pointer(profile.pointer_file):
                restore_pointer(profile, self.host)
            self.pointer = read_pointer(profile)
            if profile.imported.exists():
                finish_file_update(profile)
            return
        self._is_new = True
        profile.directory.mkdir(parents=True, exist_ok=True)
        profile.creating_file.touch()
        delete(profile.generations)
        delete(profile.imported)
        # A project runs beside the user's profile, which has the model.
        starter = {} if profile.is_project else {STARTER: AddedPackage(STARTER, "host")}
        first = derive(self.blank(Manifest(starter, "create")), {SHARED: {}}, None, self.uv)
        if first.inventory.unfit:
            raise DshError(
                f"cannot make the profile: {first.inventory.unfit[STARTER]}", "try again"
            )
        self.pointer = Pointer(1, 1, {})
        self._seal(first, Generation.of(profile, 1), parent=0, synced_until=0)

    @cached_property
    def live(self) -> Snapshot:
        return self.open(self.pointer.live)

    def find_origins(self) -> None:
        """Look for the origins that `live` lacks, as it may if dsh 0.1.0 wrote its pins."""
        if any(Provenance(part).without_origin() for part in self.live.parts()):
            self.live = with_origins(self.live, self.uv)

    def open(self, number: int, *, rebuild: bool = False) -> Snapshot:
        """Load a generation, first building any environment that it lacks for this host."""
        generation = Generation.of(self.profile, number)
        found = load_snapshot(self.profile, self.host, generation, self.pointer.departed)
        if found and not rebuild:
            return found._replace(beside=self.beside)
        manifest, inventories = read_manifest(generation.manifest_file), {}
        # After a failed download, only the incomplete environments are built again.
        is_retry = found is not None and found.is_incomplete
        for name in manifest.environments:
            inventory = sound_inventory(self.profile, self.host, generation.part(name))
            if inventory is None or (rebuild and (inventory.incomplete or not is_retry)):
                inventory = rebuilt(generation.part(name), inventory, self.blank(manifest), self.uv)
            inventories[name] = inventory
        departed = self.pointer.departed
        opened = Snapshot(self.profile, self.host, generation, manifest, inventories, departed)
        if generation.runtimes_file.exists():
            restore_runtimes(opened, self.uv, anew=rebuild and not is_retry)
        return opened._replace(beside=self.beside)

    @contextmanager
    def in_place(self, staged: Snapshot) -> Iterator[Snapshot]:
        """Move the staged generation to its final path for a trial, as plugins may save paths."""
        final = Generation.of(self.profile, self.pointer.last + 1)
        delete(final.directory)  # a change that was killed just before its switch
        self.staging.move_to(final)
        try:
            with emptying_trash(self.profile, self._lock):
                yield staged._replace(generation=final)
        finally:
            final.move_to(self.staging)

    def commit(self, staged: Snapshot, remembered: Mapping[str, list[int]] = {}) -> int:
        """Sync the staged generation to disk, and make it the live one. Returns its number."""
        number = self.pointer.last + 1
        # The live inventory was the last file to be written before its generation was synced.
        synced_until = self.live.environment.inventory_file.stat().st_mtime_ns
        self._seal(staged, Generation.of(self.profile, number), self.pointer.live, synced_until)
        self.switch(Pointer(number, number, staged.row_suppliers, dict(remembered)))
        return number

    def switch(self, pointer: Pointer) -> None:
        if self._is_new:
            if not (self.profile.patch_file.exists() or self.profile.is_project):
                write_atomic(self.profile.patch_file, PATCH_TEMPLATE)
            fsync_path(self.profile.directory.parent)
        write_pointer(self.profile, pointer)
        self.pointer, self._has_switched = pointer, True

    def publish(self) -> None:
        """Keep a profile that this transaction created, even though nothing in it was changed."""
        if not self.profile.exists():
            self.switch(self.pointer)

    def tidy(self) -> None:
        """Delete what was built and not committed, and generations that are too old."""
        if not self._has_switched:  # a dry run or a refusal leaves nothing behind
            for path in set(self.profile.cache.rglob("*")) - self._cached:
                delete(path)
        if self.profile.exists():
            sweep(self.profile)
        elif self._is_new:
            delete(self.profile.generations)
            delete(self.profile.wheels)
            delete(self.profile.imported)
            delete(self.profile.creating_file)
            if not self.profile.is_project:  # its directory also ties it to its checkout
                self.profile.directory.rmdir()

    def blank(self, manifest: Manifest) -> Snapshot:
        """An empty generation to build in. It is deleted at the end, unless it is committed."""
        delete(self.staging.directory)
        for name in manifest.environments:
            self.staging.part(name).environments_directory.mkdir(parents=True)
        empty, departed = dict.fromkeys(manifest.environments, EMPTY), self.pointer.departed
        blank = Snapshot(self.profile, self.host, self.staging, manifest, empty, departed)
        return blank._replace(beside=self.beside)

    def _seal(self, staged: Snapshot, final: Generation, parent: int, synced_until: int) -> None:
        """Write the staged generation's records, sync it to disk, and give it its number."""
        staged = staged._replace(generation=self.staging)
        manifest = staged.manifest._replace(parent=parent, time=int(time.time()))
        write_manifest(self.staging.manifest_file, manifest)
        for part in staged.parts():
            part.generation.lock_file.write_text(lock_text(part.inventory.pins), "utf-8")
            part.environment.write(part.inventory)
        sync_tree(self.staging.directory, synced_until)
        delete(final.directory)  # a change that was killed just before its switch
        self.staging.move_to(final)
        fsync_path(self.profile.generations)


def restore_pointer(profile: Profile, host: Host) -> None:
    """Write profile.json again. The caller holds the profile's lock."""
    pointer = read_pointer(profile)
    departed: dict[str, str] = {}
    for number in generation_numbers(profile, pointer):
        try:
            snapshot = load_snapshot(profile, host, Generation.of(profile, number), {})
        except (DshError, OSError):
            continue
        departed |= offered_rows(snapshot) if snapshot else {}
    write_pointer(profile, pointer._replace(departed=departed | pointer.departed))
    warn(
        f"{profile.pointer_file} was missing or damaged, and now names generation {pointer.live}",
        f"to choose another, see {profile.command('profile history')}",
    )
