"""Delete what a profile no longer needs. The caller holds the profile's lock."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh.core.errors import DshError
from dsh.plugin_manager.store.user_files import sweep_records
from dsh.plugin_manager.trees import delete
from dsh.profiles.generation import Generation
from dsh.profiles.home import Profile
from dsh.profiles.host import read_record
from dsh.profiles.manifest import read_manifest
from dsh.profiles.pointer import Pointer, generation_numbers, in_use, read_pointer, retire

KEEP = 10


def remembered(pointer: Pointer) -> set[str]:
    """The generations that a plugin has saved a path into."""
    return {str(number) for numbers in pointer.remembered.values() for number in numbers}


@contextmanager
def emptying_trash(profile: Profile, lock: int) -> Iterator[None]:
    """Delete pruned generations in the background, since that takes longer than cloning one.

    `rm` inherits the profile's lock, so that after a kill the next change waits for it.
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
    wanted |= {*remembered(pointer), profile.runtimes.name}
    pruned = []
    delete(profile.trash)
    for name in set(os.listdir(profile.generations)) - wanted:
        if not (profile.generations / name).is_dir():
            continue  # such as .DS_Store
        profile.trash.mkdir(exist_ok=True)
        if not retire(profile.generations / name, profile.trash / name):
            continue
        if name.isdecimal() and int(name) in numbers:
            pruned.append(int(name))
        else:
            delete(profile.trash / name)
    with suppress(OSError):
        profile.trash.rmdir()
    for pattern in ("build-*", "*.in", "pylock*.toml"):  # uv's inputs and outputs
        for debris in profile.cache.glob(pattern):
            delete(debris)
    for debris in profile.directory.glob(".profile.json.*.tmp"):
        delete(debris)
    delete(profile.creating_file)
    if profile.imported.exists():
        sweep_records(profile)
    _sweep_runtimes(profile)
    records = [*profile.generations.glob("*/pylock*.toml")]
    records += profile.generations.glob("*/runtimes.json")
    records += profile.generations.glob(f"{pointer.live}/envs/*/inventory.json")
    records += profile.generations.glob(f"{pointer.live}/isolated/*/*/inventory.json")
    used = {x for each in records for x in re.findall(rb"wheels/(\w+)/", each.read_bytes())}
    for directory in profile.wheels.glob("*"):
        if os.fsencode(directory.name) not in used:
            delete(directory)
    return sorted(pruned)


def _sweep_runtimes(profile: Profile) -> None:
    """Delete the runtimes that no generation links to. Each is renamed, so none is left in part."""
    used = {link.name for link in profile.generations.glob("*/envs/*/launchers/*/*")}
    draft = profile.runtimes / "draft"
    delete(draft)
    for directory in [each for each in profile.runtimes.glob("*") if each.name not in used]:
        delete(directory.rename(draft))


def collect_hosts(home: Path) -> set[str]:
    """Delete the records and links of uninstalled hosts. Returns the keys of the other hosts."""
    # Listed first: a host that starts meanwhile writes its record before it makes its directory.
    directories = list(home.glob("hosts/*/"))
    living = set()
    for file in home.glob("hosts/*.json"):
        record = read_record(file)
        if record and all(map(os.path.exists, record.host.links.values())):
            living.add(record.host.key)
        else:
            delete(file)
    # A dsh that was upgraded while it ran still imports through its old links.
    held = filter(in_use, home.glob("profiles/*/generations/*/"))
    running = {each.root.name for path in held for each in Generation(path).environments()}
    for directory in directories:
        if directory.name not in living | running:
            delete(directory)
    return living
