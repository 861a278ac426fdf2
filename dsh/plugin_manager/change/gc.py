"""Delete what a profile no longer needs. The caller holds the profile's lock."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dsh.core.errors import DshError
from dsh.plugin_manager.change.imported_files import sweep_records
from dsh.plugin_manager.install.trees import delete
from dsh.profiles.generation.leases import retire
from dsh.profiles.generation.manifest import read_manifest
from dsh.profiles.generation.paths import Generation
from dsh.profiles.generation.pointer import (
    Pointer,
    generation_numbers,
    read_pointer,
)
from dsh.profiles.home import Profile

KEEP = 10


def remembered(pointer: Pointer) -> set[str]:
    """The generations that a plugin has saved a path into."""
    return {str(number) for numbers in pointer.remembered.values() for number in numbers}


@contextmanager
def emptying_trash(profile: Profile, lock: int) -> Iterator[None]:
    """On another core, since deleting a generation takes longer than cloning one.

    `rm` shares the profile's lock, lest it outlive a killed dsh. What it leaves, `sweep` deletes.
    """
    if not (rm := profile.trash.exists() and shutil.which("rm", path=os.defpath)):
        yield
        return
    command, nowhere = [rm, "-rf", str(profile.trash)], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, pass_fds=[lock]):
        yield


def sweep(profile: Profile, keep: int = KEEP) -> list[int]:
    """Clear debris, all but the newest `keep` generations, and wheels that none refers to.

    The generations only move to the trash, which the next change empties during its trial.
    """
    pointer = read_pointer(profile)
    numbers = generation_numbers(profile, pointer)
    wanted = {str(number) for number in (*numbers[-keep:], pointer.live)}
    if keep > 1:  # so that the last change can be undone, however old its starting point
        with suppress(DshError, OSError):
            manifest = read_manifest(Generation.of(profile, pointer.live).manifest_file)
            wanted.add(str(manifest.parent))
    wanted |= remembered(pointer)
    pruned = []
    delete(profile.trash)
    for name in set(os.listdir(profile.generations)) - wanted:
        if not (profile.generations / name).is_dir():
            continue  # a file browser's, not ours
        profile.trash.mkdir(exist_ok=True)
        if not retire(profile.generations / name, profile.trash / name):
            continue
        if name.isdecimal() and int(name) in numbers:
            pruned.append(int(name))
        else:
            delete(profile.trash / name)
    with suppress(OSError):
        profile.trash.rmdir()
    for pattern in ("build-*", "*.in", "pylock*.toml"):  # what uv was given, and gave back
        for debris in profile.cache.glob(pattern):
            delete(debris)
    for debris in profile.directory.glob(".profile.json.*.tmp"):
        delete(debris)
    delete(profile.creating_file)
    sweep_records(profile)
    records = [*profile.generations.glob("*/pylock*.toml")]
    records += profile.generations.glob(f"{pointer.live}/envs/*/inventory.json")
    records += profile.generations.glob(f"{pointer.live}/isolated/*/*/inventory.json")
    used = {x for each in records for x in re.findall(rb"wheels/(\w+)/", each.read_bytes())}
    for directory in profile.wheels.glob("*"):
        if os.fsencode(directory.name) not in used:
            delete(directory)
    return sorted(pruned)
