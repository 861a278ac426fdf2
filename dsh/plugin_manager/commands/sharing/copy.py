"""`profile copy`: make a new profile from another's live generation."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path, locked
from dsh.plugin_manager.store.gc import sweep
from dsh.plugin_manager.store.transaction import transaction
from dsh.plugin_manager.store.user_files import copy_own_files, read_record, write_record
from dsh.plugin_manager.trees import clone, delete, sync_tree
from dsh.profiles.generation import FALLBACK_PTH, Generation, Snapshot, link_to
from dsh.profiles.home import Profile
from dsh.profiles.host import open_host
from dsh.profiles.manifest import write_manifest
from dsh.profiles.pointer import Pointer, in_use, write_pointer


def copy_profile(source: Profile, target: Profile, *, with_data: bool) -> list[DshError]:
    """Copy a profile, and return warnings. One last rename makes the copy appear, whole."""
    if source == target:
        raise DshError("a profile cannot be copied to itself", "choose another name")
    _check_free(target)
    draft = target._replace(name=f".copying-{target.name}")
    waiting = f"dsh: waiting for another dsh that is changing {target.name!r}"
    with transaction(source, open_host(source)) as change, locked(target.lock_file, waiting):
        _check_free(target)
        live = change.live
        change.publish()
        delete(draft.directory)
        try:
            _fill(draft, live)
            if with_data:
                _copy_data(source, draft)
            sync_tree(draft.directory)
            draft.directory.rename(target.directory)
            fsync_path(target.directory.parent)
        finally:
            delete(draft.directory)
        return list(_warnings(live, target, with_data))


def _check_free(target: Profile) -> None:
    if target.exists():
        raise DshError(f"the profile {target.name!r} exists already", "choose another name")
    place = target.directory
    if place.is_symlink() or (place.exists() and any(place.iterdir())):
        raise DshError(f"{place} is in the way", "move it away, or choose another name")


def _fill(draft: Profile, live: Snapshot) -> None:
    source, first = live.profile, Generation.of(draft, 1)
    draft.generations.mkdir(parents=True)
    copy_own_files(source, draft.directory)
    if source.wheels.exists():
        clone(source.wheels, draft.wheels)
    if source.runtimes.exists():
        clone(source.runtimes, draft.runtimes)
    clone(live.generation.directory, first.directory)
    for environment in first.every_environment():
        if environment.root.name != live.host.key:  # another host rebuilds its environment
            delete(environment.root)
            continue
        # Only this file depends on the environment's location. Break its hard link, and rewrite it.
        (environment.site_packages / FALLBACK_PTH).unlink()
        link_to(environment, draft.home, live.host)
    if files := read_record(source, live.manifest.imported):
        write_record(draft, 1, files)
    manifest = live.manifest._replace(
        change=f"copy {source.name}", parent=0, time=int(time.time()), imported=1 if files else 0
    )
    write_manifest(first.manifest_file, manifest)
    write_pointer(draft, Pointer(1, 1, live.row_suppliers))
    sweep(draft)


def _copy_data(source: Profile, draft: Profile) -> None:
    if any(map(in_use, source.generations.glob("*/"))):
        raise DshError(
            f"the profile {source.name!r} is in use, so its plugins' data may be half written",
            "wait for that dsh to end, or leave out --with-data",
        )

    def sockets_and_pipes(directory: str, names: list[str]) -> list[str]:
        paths = (Path(directory, name) for name in names)
        return [each.name for each in paths if each.is_socket() or each.is_fifo()]

    if source.data.is_dir():
        shutil.copytree(source.data, draft.data, symlinks=True, ignore=sockets_and_pipes)


def _warnings(live: Snapshot, target: Profile, with_data: bool) -> Iterator[DshError]:
    """Warn about everything that the two profiles still share, and about data left behind."""
    source = live.profile
    for each in live.manifest.added.values():
        if each.kind == "editable":
            message = (
                f"{each.name} is linked to {each.location}, so edits there reach both profiles"
            )
            yield DshError(message, f"to part them: {target.command('plugin add PATH')}")
    texts = [os.fsencode(each.value) for each in live.manifest.config]
    texts += [target.patch_file.read_bytes()] if target.patch_file.is_file() else []
    if any(os.fsencode(f"/profiles/{source.name}/") in text for text in texts):
        message = f"the copy's config still names paths in {source.directory}"
        yield DshError(message, f"see them: {target.command('--dump-config')}")
    if not with_data and source.data.is_dir() and any(source.data.glob("*/*")):
        message = f"what plugins have stored in {source.data} was not copied"
        yield DshError(message, "--with-data copies that too")
