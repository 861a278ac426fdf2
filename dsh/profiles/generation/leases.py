"""A running dsh holds a shared lock on its generation, which keeps that from being collected."""

import os
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.storage import lock
from dsh.profiles.generation.pointer import Pointer, read_pointer
from dsh.profiles.home import Profile


def lease(directory: Path) -> bool:
    """Keep a generation from gc until this process ends. False if it is already gone."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except FileNotFoundError:
        return False
    lock(descriptor, shared=True, wait=True)
    return directory.exists()


def lease_live(profile: Profile) -> Pointer:
    pointer = read_pointer(profile)
    while not lease(profile.generations / str(pointer.live)):
        pointer, before = read_pointer(profile), pointer  # a change and a gc came in between
        if pointer == before:
            raise DshError(
                f"generation {pointer.live} of the profile {profile.name!r} is missing",
                f"go back to an earlier one: {profile.command('profile rollback')}",
            )
    return pointer


def retire(directory: Path, trash: Path) -> bool:
    """Move a generation to `trash`, unless a running dsh holds it."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if not lock(descriptor):
            return False
        directory.rename(trash)
        return True
    finally:
        os.close(descriptor)


def in_use(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        return not lock(descriptor)
    finally:
        os.close(descriptor)
