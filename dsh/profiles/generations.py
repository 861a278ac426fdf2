"""Numbered generations: which one is live, which are in use, and the switch between them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import lock, read_document, write_document
from dsh.profiles.home import Profile

VERSION = 1


class Pointer(NamedTuple):
    live: int
    last: int
    """The highest number ever switched to. A directory above it is a killed change's debris."""
    departed: dict[str, str]
    """Row ids that left with a bundle, and that bundle: a patch that names one only warns."""


def read_pointer(profile: Profile) -> Pointer:
    try:
        document = read_document(profile.pointer_file, VERSION)
        return Pointer(document["live"], document["last"], document["departed"])
    except FileNotFoundError:
        raise profile.missing() from None
    except KeyError as error:
        message = f"{profile.pointer_file} is damaged: it has no {error}"
        raise DshError(message, "restore it from a copy") from error


def switch(profile: Profile, pointer: Pointer) -> None:
    """The one rename that makes a change happen."""
    write_document(profile.pointer_file, VERSION, pointer._asdict())


def numbers(profile: Profile, pointer: Pointer) -> list[int]:
    found = (int(name) for name in os.listdir(profile.generations) if name.isdecimal())
    return sorted(number for number in found if number <= pointer.last)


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
