"""An export's directory: read and verify it, or replace it so that a kill leaves a whole export.

The directory may hold the user's own files, so it cannot be swapped with one rename. A new export
is first written to a numbered journal inside it. A journal is complete while it has its manifest,
and an import reads the newest complete journal rather than the files around it.
"""

from __future__ import annotations

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path, lock, read_document, write_atomic
from dsh.core.terminal import warn
from dsh.plugin_manager.resolve.runtimes import Locks, each_lock, read_locks
from dsh.plugin_manager.resolve.wheels import artifacts, read_lock, sha256
from dsh.plugin_manager.store.user_files import PATCH, Files
from dsh.plugin_manager.trees import delete, sync_tree
from dsh.profiles.generation import RUNTIMES_FILE, LockEntry, Pins, lock_name
from dsh.profiles.home import EXPORT_MANIFEST, Profile
from dsh.profiles.manifest import SHARED, VERSION, Manifest, read_manifest
from dsh.profiles.patches.parse import is_file_name, read_patch
from dsh.profiles.patches.set_values import value_of

_AGAIN = "get the export again from where it was made"

MANIFEST = EXPORT_MANIFEST

_JOURNAL = ".dsh-export-"


class Export(NamedTuple):
    directory: Path
    manifest: Manifest
    pins: dict[str, Pins]
    """By environment."""
    files: Files
    """The patch and its plugin files; none if the patch has no rows."""
    departed: dict[str, str]
    runtimes: Locks


def read_export(given: Path) -> Export:
    if (directory := _whole_export(given)) != given:
        message = f"an export to {given} was cut short, so its whole copy {directory.name} is read"
        warn(message, "export again, to finish it")
    if not (directory / MANIFEST).is_file():
        message = f"{directory} is not an export: it has no {MANIFEST}"
        raise DshError(message, "name a directory that `dsh profile export` wrote")
    manifest = _checked_manifest(directory / MANIFEST)
    pins = {name: _checked_pins(directory / lock_name(name)) for name in manifest.environments}
    patch = directory / PATCH
    names = patch_files(patch) if patch.exists() and read_patch(patch) else []
    files = {name: (directory / name).read_bytes() for name in names}
    departed = read_document(directory / MANIFEST, VERSION).get("departed", {})
    runtimes = read_locks(directory / RUNTIMES_FILE)
    for name, _, each in each_lock(runtimes):
        if name not in manifest.requirements:
            raise DshError(f"{RUNTIMES_FILE} has {name}, which {MANIFEST} lacks", _AGAIN)
        _check_files(directory / RUNTIMES_FILE, each.packages)
    return Export(directory, manifest, pins, files, departed, runtimes)


def _checked_manifest(path: Path) -> Manifest:
    manifest = read_manifest(path)
    for each in manifest.added.values():
        try:
            is_valid = Requirement(each.line).url is None and each.kind != "editable"
            is_valid = is_valid and isinstance(each.name, str) and isinstance(each.location, str)
        except (InvalidRequirement, TypeError):
            is_valid = False
        if not is_valid or (each.kind == "path" and each.location):
            raise DshError(f"{path}: {each.line!r} is not a requirement of an export", _AGAIN)
    for setting in manifest.config:
        value_of(setting)  # raises if the value is not valid YAML
    return manifest._replace(change="import")


def _checked_pins(lock_file: Path) -> Pins:
    if not lock_file.is_file():
        raise DshError(f"the export has no {lock_file}", _AGAIN)
    _check_files(lock_file, pins := read_lock(lock_file))
    return pins


def _check_files(lock_file: Path, pins: Pins) -> None:
    """Every pin must have a hash or a commit, and every included file must match."""
    for name, pin in pins.items():
        for table in artifacts(pin):
            if "path" in table:
                file = exported_file(lock_file.parent, table)
                if not file.is_file():
                    raise DshError(f"the export has no {file}", "is wheels/ ignored by git?")
                if sha256(file) != table.get("hashes", {}).get("sha256"):
                    raise DshError(f"{file} does not match its hash in {lock_file.name}", _AGAIN)
            elif not table.get("hashes") and "commit-id" not in table:
                message = f"{lock_file.name} has no hash for {name}"
                raise DshError(message, "export from an index with hashes")


def exported_file(directory: Path, table: dict[str, Any]) -> Path:
    return directory / "wheels" / Path(table["path"]).name


def patch_files(patch: Path, missing_ok: bool = False) -> list[str]:
    """List the patch and the plugin files that it names, relative to the patch's directory."""
    if not patch.exists():
        return []
    files = [patch.name]
    for operation in read_patch(patch):
        name = operation.fields.get("name", "")
        if not is_file_name(name):
            continue
        path = Path(os.path.normpath(patch.parent / name))
        if (
            name.startswith(("/", "~"))
            or not path.is_relative_to(patch.parent)
            or not (missing_ok or path.is_file())
        ):
            raise DshError(
                f"{operation.where}: the plugin file {name} is not in {patch.parent}",
                "move it there and name it as ./FILE.py, or make it a package",
            )
        is_package = path.name == "__init__.py" and path.parent != patch.parent
        found = path.parent.rglob("*.py") if is_package else [path]
        files += [each.relative_to(patch.parent).as_posix() for each in found]
    managed = {each.name for each in Profile(Path(), "").managed}
    if taken := {file.partition("/")[0] for file in files} & managed:
        raise DshError(f"{patch} names a file in {min(taken)}/, which is dsh's", "move the file")
    return list(dict.fromkeys(files))


def _whole_export(directory: Path) -> Path:
    """Return the directory itself or, if a replacement was cut short, the newest whole journal."""
    finished = (each for each in reversed(_journals(directory)) if (each / MANIFEST).is_file())
    return next(finished, directory)


def check_replaceable(directory: Path) -> None:
    is_empty = not directory.exists() or {*directory.iterdir()} <= {*_journals(directory)}
    if not (is_empty or (_whole_export(directory) / MANIFEST).exists()):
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
    """Copy the draft. The manifest comes last, since it marks the journal as complete."""
    try:
        shutil.copytree(draft, journal, ignore=lambda at, _: [MANIFEST] if at == str(draft) else [])
        sync_tree(journal)
        fsync_path(journal.parent)
    except BaseException:
        shutil.rmtree(journal, ignore_errors=True)
        raise
    write_atomic(journal / MANIFEST, (draft / MANIFEST).read_bytes())


def _put(file: Path, target: Path, scratch: Path) -> None:
    if not (target.is_file() and filecmp.cmp(file, target, shallow=False)):
        target.parent.mkdir(parents=True, exist_ok=True)
        fsync_path(shutil.copyfile(file, scratch))
        os.replace(scratch, target)


def _journals(directory: Path) -> list[Path]:
    """List the journals, the oldest first."""
    found = (x for x in directory.glob(f"{_JOURNAL}*") if x.is_dir() and not x.is_symlink())
    return sorted((x for x in found if re.fullmatch(rf"{_JOURNAL}\d+", x.name)), key=_number)


def _number(journal: Path) -> int:
    return int(journal.name.removeprefix(_JOURNAL))


def _entries(lock_file: Path) -> list[LockEntry]:
    if lock_file.name != RUNTIMES_FILE:
        return list(read_lock(lock_file).values())
    return [x for _, _, each in each_lock(read_locks(lock_file)) for x in each.packages.values()]


def _exported_files(directory: Path) -> Iterator[str]:
    """Yield an export's wheels, locks and patch files. Any other file is the user's.

    A file comes before the file that names it, so a deletion that is killed can be repeated.
    """
    isolated = []
    with suppress(DshError, OSError):
        isolated = list(read_manifest(directory / MANIFEST).isolated)
    locks = (*map(lock_name, (SHARED, *isolated)), RUNTIMES_FILE)
    for name in (each for each in locks if (directory / each).exists()):
        with suppress(DshError):  # a damaged lock is replaced like any other
            tables = [x for pin in _entries(directory / name) for x in artifacts(pin)]
            yield from (f"wheels/{Path(x['path']).name}" for x in tables if "path" in x)
        yield name
    try:
        yield from reversed(patch_files(directory / PATCH, missing_ok=True))
    except DshError:  # the patch is broken, so its plugin files are unknown
        yield PATCH
