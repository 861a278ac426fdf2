"""A change to a profile: lock, build beside the live generation, verify, switch."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path, locked, write_atomic
from dsh.plugin_manager.change.gc import emptying_trash, sweep
from dsh.plugin_manager.change.imported_files import finish_following
from dsh.plugin_manager.change.own_files import PATCH_TEMPLATE
from dsh.plugin_manager.change.rebuilding import rebuilt
from dsh.plugin_manager.change.recovery import restore_pointer
from dsh.plugin_manager.change.sync import apply_pins, derive
from dsh.plugin_manager.install.lockfile import Pins, lock_text
from dsh.plugin_manager.install.trees import clone, delete, sync_tree
from dsh.plugin_manager.install.uv import Uv
from dsh.profiles.generation.environment import Environment, Inventory
from dsh.profiles.generation.manifest import AddedPackage, Manifest, read_manifest, write_manifest
from dsh.profiles.generation.paths import Generation
from dsh.profiles.generation.pointer import (
    Pointer,
    read_pointer,
    stored_pointer,
    write_pointer,
)
from dsh.profiles.generation.snapshot import Snapshot, load_snapshot, sound_inventory
from dsh.profiles.home import Profile
from dsh.profiles.host.host import ABI, Host

STARTER = "dsh-llm-deepseek"


@contextmanager
def transaction(profile: Profile, host: Host, *, create: bool = False) -> Iterator[Transaction]:
    """However the block ends, nothing of it shows unless it reached `switch`."""
    if not (create or profile.made_on_demand or profile.exists()):
        raise profile.missing()
    waiting = f"dsh: waiting for another dsh that is changing the profile {profile.name!r}"
    with locked(profile.lock_file, waiting) as lock:
        change = Transaction(profile, host, lock)
        try:
            change.begin(create or profile.made_on_demand)
            yield change
        finally:
            with suppress(OSError, DshError):  # tidying can wait for the next change
                change.tidy()


class Transaction:
    def __init__(self, profile: Profile, host: Host, lock: int) -> None:
        self.profile, self.host, self.uv = profile, host, Uv(profile.cache, lock=lock)
        self._lock = lock
        self.staging = Generation.of(profile, "staging")
        self.pointer = Pointer(0, 0, {})
        self._is_new = self._has_switched = False
        self._cached = set(profile.cache.rglob("*"))
        self._synced_until = 0
        self.isolated: dict[str, Snapshot] = {}
        """The isolated plugins' environments that it has built, for what it stages."""

    def begin(self, create: bool) -> None:
        profile = self.profile
        if profile.exists() or not create:
            if not stored_pointer(profile.pointer_file):
                restore_pointer(profile, self.host)
            self.pointer = read_pointer(profile)
            finish_following(profile)
            return
        self._is_new = True
        profile.directory.mkdir(parents=True, exist_ok=True)
        profile.creating_file.touch()
        delete(profile.generations)
        delete(profile.imported)
        starter = {STARTER: AddedPackage(STARTER, "host")}
        first = self.derive(Manifest(starter, "create"), {})
        if first.inventory.unfit:
            raise DshError(
                f"cannot make the profile: {first.inventory.unfit[STARTER]}", "try again"
            )
        self.pointer = Pointer(1, 1, {})
        self._seal(first, Generation.of(profile, 1))

    def live(self) -> Snapshot:
        return self.open(self.pointer.live)

    def open(self, number: int, *, rebuild: bool = False) -> Snapshot:
        """A generation, with its environments for this host. One that is not there is built."""
        generation = Generation.of(self.profile, number)
        found = load_snapshot(self.profile, self.host, generation, self.pointer.departed)
        if found and not rebuild:
            return found
        manifest, inventories = read_manifest(generation.manifest_file), {}
        for name in ("", *manifest.isolated):
            inventory = sound_inventory(self.profile, self.host, generation.part(name))
            # If something could not be fetched before, this is only another try at that.
            is_retry = found is not None and found.is_incomplete
            if inventory is None or (rebuild and (inventory.incomplete or not is_retry)):
                blank = self.blank(manifest.part(name), self.staging.part(name))
                inventory = rebuilt(generation.part(name), inventory, blank, self.uv)
            inventories[name] = inventory
        own, departed = inventories.pop(""), self.pointer.departed
        return Snapshot(
            self.profile, self.host, generation, manifest, own, departed, isolated=inventories
        )

    def derive(
        self, manifest: Manifest, pins: Pins, donors: list[Environment] | None = None
    ) -> Snapshot:
        """Stage a generation from nothing but its manifest and pins."""
        staged = derive(self.blank(manifest, self.staging), pins, donors or [], self.uv)
        return _with_isolated(staged, self.isolated)

    def stage(self, base: Snapshot, manifest: Manifest, pins: Pins, uv: Uv) -> Snapshot:
        """Stage a generation as a clone of `base`, with the difference installed."""
        staged = self.blank(manifest, self.staging)._replace(inventory=base.inventory)
        clone(base.environment.root, staged.environment.root)
        # Its inventory was the last thing written before it was synced.
        self._synced_until = base.environment.inventory_file.stat().st_mtime_ns
        kept = {name: base.part(name) for name in base.isolated}
        staged = _with_isolated(apply_pins(staged, pins, uv), kept | self.isolated)
        return staged._replace(arriving=manifest.added.keys() - base.manifest.isolated.keys())

    @contextmanager
    def in_place(self, staged: Snapshot) -> Iterator[Snapshot]:
        """The staged generation at the path that it will have, since a plugin may save that."""
        final = Generation.of(self.profile, self.pointer.last + 1)
        delete(final.directory)  # a change that was killed just before its switch
        self.staging.move_to(final)
        try:
            with emptying_trash(self.profile, self._lock):  # while a trial is waited for
                yield staged._replace(generation=final)
        finally:
            final.move_to(self.staging)

    def commit(self, staged: Snapshot, remembered: Mapping[str, list[int]] = {}) -> int:
        number = self.pointer.last + 1
        self._seal(staged._replace(generation=self.staging), Generation.of(self.profile, number))
        self.switch(Pointer(number, number, staged.departed, dict(remembered)))
        return number

    def switch(self, pointer: Pointer) -> None:
        if self._is_new:
            if not self.profile.patch_file.exists():
                write_atomic(self.profile.patch_file, PATCH_TEMPLATE)
            fsync_path(self.profile.directory.parent)
        write_pointer(self.profile, pointer)
        self.pointer, self._has_switched = pointer, True

    def publish(self) -> None:
        """Let a new profile exist, even though nothing in it was changed."""
        if not self.profile.exists():
            self.switch(self.pointer)

    def tidy(self) -> None:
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
            self.profile.directory.rmdir()

    def blank(self, manifest: Manifest, place: Generation) -> Snapshot:
        """Clear a place to build in. Whatever is left there goes when the transaction ends."""
        self._synced_until = 0
        delete(place.directory)
        place.environments_directory.mkdir(parents=True)
        nothing = Inventory(ABI, {}, {}, {})
        return Snapshot(self.profile, self.host, place, manifest, nothing, self.pointer.departed)

    def _seal(self, staged: Snapshot, final: Generation) -> None:
        parent = 0 if final.name == "1" else self.pointer.live
        manifest = staged.manifest._replace(parent=parent, time=int(time.time()))
        write_manifest(self.staging.manifest_file, manifest)
        for part in staged.parts():
            part.generation.lock_file.write_text(lock_text(part.inventory.pins), "utf-8")
            part.environment.write(part.inventory)
        sync_tree(self.staging.directory, self._synced_until)
        delete(final.directory)  # a change that was killed just before its switch
        self.staging.move_to(final)
        fsync_path(self.profile.generations)


def _with_isolated(staged: Snapshot, sources: Mapping[str, Snapshot]) -> Snapshot:
    inventories = {name: sources[name].inventory for name in staged.manifest.isolated}
    staged = staged._replace(isolated=inventories)
    for name in inventories:
        staged.generation.part(name).environments_directory.mkdir(parents=True)
        clone(sources[name].environment.root, staged.part(name).environment.root)
    return staged
