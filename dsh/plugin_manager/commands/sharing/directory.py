"""Put an export in the place of an earlier one, so that a kill leaves one of the two whole.

The directory may hold the user's own files, so it cannot be swapped with one rename. The new
export is first written whole to a numbered journal inside it. A journal counts while it has its
manifest, and an import reads the newest such journal rather than the files around it.
"""

from __future__ import annotations

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path, lock, write_atomic
from dsh.plugin_manager.commands.sharing.patch_files import patch_files
from dsh.plugin_manager.resolve.wheels import artifacts, read_lock
from dsh.plugin_manager.store.trees import delete, sync_tree
from dsh.plugin_manager.store.user_files import PATCH
from dsh.profiles.generation import lock_name
from dsh.profiles.manifest import read_manifest

MANIFEST = "dsh-profile.json"

_JOURNAL = ".dsh-export-"


def whole_export(directory: Path) -> Path:
    """Where to read the export: the directory itself, unless its replacement was cut short."""
    finished = (each for each in reversed(_journals(directory)) if (each / MANIFEST).is_file())
    return next(finished, directory)


def check_replaceable(directory: Path) -> None:
    is_empty = not directory.exists() or {*directory.iterdir()} <= {*_journals(directory)}
    if not (is_empty or (whole_export(directory) / MANIFEST).exists()):
        message = f"{directory} is not empty, and is not an earlier export"
        raise DshError(message, "name a new or empty directory")


def replace_export(directory: Path, draft: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        lock(descriptor, wait=True)  # another profile may be exported here too
        earlier = _journals(directory)
        names = [file.relative_to(draft) for file in draft.rglob("*") if file.is_file()]
        journal = directory / f"{_JOURNAL}{_number(earlier[-1]) + 1 if earlier else 1}"
        _write_journal(journal, draft)
        for place in (directory, *earlier):
            for stale in [x for x in _exported_files(place) if not (draft / x).exists()]:
                delete(directory / stale)
        for name in names:
            _put(draft / name, directory / name, journal / ".next")
        for parent in {directory / each for name in names for each in name.parents}:
            fsync_path(parent)
        for each in (*earlier, journal):
            (each / MANIFEST).unlink(missing_ok=True)
            fsync_path(each)
            delete(each)
    finally:
        os.close(descriptor)


def _write_journal(journal: Path, draft: Path) -> None:
    manifest = draft / MANIFEST
    try:
        shutil.copytree(draft, journal, ignore=lambda at, _: [MANIFEST] * (at == str(draft)))
        sync_tree(journal)
        fsync_path(journal.parent)
    except BaseException:
        shutil.rmtree(journal, ignore_errors=True)
        raise
    write_atomic(journal / MANIFEST, manifest.read_bytes())


def _put(file: Path, target: Path, scratch: Path) -> None:
    if not (target.is_file() and filecmp.cmp(file, target, shallow=False)):
        target.parent.mkdir(parents=True, exist_ok=True)
        fsync_path(shutil.copyfile(file, scratch))
        os.replace(scratch, target)


def _journals(directory: Path) -> list[Path]:
    """The oldest first."""
    found = (x for x in directory.glob(f"{_JOURNAL}*") if x.is_dir() and not x.is_symlink())
    return sorted((x for x in found if re.fullmatch(rf"{_JOURNAL}\d+", x.name)), key=_number)


def _number(journal: Path) -> int:
    return int(journal.name.removeprefix(_JOURNAL))


def _exported_files(directory: Path) -> Iterator[str]:
    """The wheels, locks and patch files of an export: anything else is the user's.

    Each comes before the file that names it, so that what a kill leaves can still be found.
    """
    isolated = []
    with suppress(DshError, OSError):
        isolated = list(read_manifest(directory / MANIFEST).isolated)
    for name in (x for x in map(lock_name, ("", *isolated)) if (directory / x).exists()):
        with suppress(DshError):  # a damaged lock is replaced like any other
            tables = [x for pin in read_lock(directory / name).values() for x in artifacts(pin)]
            yield from (f"wheels/{Path(x['path']).name}" for x in tables if "path" in x)
        yield name
    try:
        yield from reversed(patch_files(directory / PATCH, missing_ok=True))
    except DshError:  # it was edited, and no longer says which files were its own
        yield PATCH
