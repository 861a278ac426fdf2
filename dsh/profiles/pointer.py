"""`profile.json`, which names the live generation, and the leases that guard one from gc."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import check_version, holds_null, lock, write_document
from dsh.profiles.home import Profile

VERSION = 1


class Pointer(NamedTuple):
    live: int
    last: int
    """The highest number ever switched to. A higher one was left by a killed change."""
    departed: dict[str, str]
    """`Snapshot.row_suppliers`, under the name that the file has for it."""
    remembered: dict[str, list[int]] = {}
    """For each plugin that saved a path into a generation, the generations that gc must keep."""


def read_pointer(profile: Profile) -> Pointer:
    """Read profile.json. If it is lost, use its spare copy, or else the newest generation."""
    if pointer := stored_pointer(profile.pointer_file):
        return pointer
    if not profile.exists():
        raise profile.missing()
    if not (finished := profile.finished_generations()):
        raise DshError(
            f"{profile.pointer_file} is damaged, and the profile has no generation",
            "restore it from a copy, or delete that file to start with no plugins",
        )
    # With no spare, keep every generation until the next trial shows which ones plugins point to.
    spare = stored_pointer(profile.spare_pointer_file) or Pointer(0, 0, {}, {"": finished})
    live = spare.live if spare.live in finished else finished[-1]
    return spare._replace(live=live, last=max(spare.last, finished[-1]))


def stored_pointer(file: Path) -> Pointer | None:
    """Read one pointer file. Return None if it is missing or damaged; raise if it is too new."""
    try:
        document = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(document, dict) or type(document.get("version")) is not int:
        return None
    check_version(document, VERSION, file)
    fields: list[Any] = [({"remembered": {}} | document).get(name) for name in Pointer._fields]
    is_sound = list(map(type, fields)) == [int, int, dict, dict] and not holds_null(document)
    return Pointer(*fields) if is_sound else None


def write_pointer(profile: Profile, pointer: Pointer) -> None:
    """Switch the profile, in one atomic rename."""
    write_document(profile.pointer_file, VERSION, pointer._asdict())
    with suppress(OSError):  # the change has happened, and must not be reported as failed
        profile.creating_file.unlink(missing_ok=True)
        write_document(profile.spare_pointer_file, VERSION, pointer._asdict())


def generation_numbers(profile: Profile, pointer: Pointer) -> list[int]:
    found = (int(name) for name in os.listdir(profile.generations) if name.isdecimal())
    return sorted(number for number in found if number <= pointer.last)


def lease(directory: Path) -> bool:
    """Keep a generation from gc until this process ends. Return False if it is already gone."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except FileNotFoundError:
        return False
    lock(descriptor, shared=True, wait=True)
    return directory.exists()


def lease_live(profile: Profile) -> Pointer:
    """Lease the live generation, and return the pointer that names it."""
    pointer = read_pointer(profile)
    while not lease(profile.generations / str(pointer.live)):
        pointer, before = read_pointer(profile), pointer  # a change and a gc came in between
        if pointer == before:
            raise DshError(
                f"generation {pointer.live} of {profile.title} is missing",
                f"go back to an earlier one: {profile.command('profile rollback')}",
            )
    return pointer


def retire(directory: Path, trash: Path) -> bool:
    """Move a generation to `trash`. Return False, and leave it, if a running dsh has a lease."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if not lock(descriptor):
            return False
        directory.rename(trash)
        return True
    finally:
        os.close(descriptor)


def in_use(directory: Path) -> bool:
    """Whether a running dsh has a lease on the generation."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        return not lock(descriptor)
    finally:
        os.close(descriptor)
