"""The user's files in a profile: patch.yml, and the plugin files beside it.

A file that came with an import is updated by later imports and rollbacks, unless the user has
edited it. To tell, each import's files are kept in a numbered record, which the manifest's
`imported` names.

The files cannot change in the rename that switches generations, so a `.pending` note is written
first. After a kill, the next dsh to open the profile finishes the update, or drops the note if the
switch did not happen.
"""

from __future__ import annotations

import glob
import io
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import check_version, fsync_path, read_document, write_atomic, write_document
from dsh.profiles.generation import Generation
from dsh.profiles.home import Profile
from dsh.profiles.manifest import read_manifest
from dsh.profiles.pointer import read_pointer

PATCH = "patch.yml"

PATCH_TEMPLATE = """\
# This profile's own layer: dsh never rewrites it. `dsh --dump-config` shows the result.
# Write rows below, each starting at the left margin. For example:
#
# - id: agent-default-model
#   config: {provider: deepseek-official, model: deepseek-v4-pro}
"""

VERSION = 1

Files = Mapping[str, bytes]
"""By path from the profile's directory."""


def own_content(profile: Profile, name: str) -> bytes | None:
    """Read one of the user's files. None if it is missing, or is an empty or template patch."""
    path = profile.directory / name
    if not path.is_file():
        return None
    data = path.read_bytes()
    is_blank = name == PATCH and data.strip() in (b"", PATCH_TEMPLATE.strip().encode())
    return None if is_blank else data


def copy_own_files(profile: Profile, target: Path) -> None:
    for entry in profile.directory.iterdir():
        if entry not in profile.managed:
            _copy(entry, target / entry.name)


def _copy(source: Path, target: Path) -> None:
    """Copy a tree. A link to a file is followed, so that editing the copy spares the original."""
    if source.is_file():
        shutil.copy2(source, target)
    elif source.is_symlink():
        target.symlink_to(os.path.realpath(source))
    elif source.is_dir() and source.name != "__pycache__":
        target.mkdir(mode=source.stat().st_mode | 0o700)
        for entry in source.iterdir():
            _copy(entry, target / entry.name)


class FileUpdate(NamedTuple):
    changes: dict[str, bytes | None]
    """The new content of each file to write. None deletes the file."""
    edited: list[str]
    """The files that only the user changed. They stay as they are."""
    conflicts: list[str]
    """The files that both the user and the import changed."""

    def lines(self) -> list[str]:
        return [f"{'-' if x is None else '~'} file {name}" for name, x in self.changes.items()]


def plan_file_update(profile: Profile, base: Files, theirs: Files) -> FileUpdate:
    """Compare three versions of each file: as last imported (`base`), on disk, and incoming."""
    result = FileUpdate({}, [], [])
    for name in sorted({*base, *theirs}):
        ours = own_content(profile, name)
        if ours == theirs.get(name):
            continue
        if ours in (None, base.get(name)) and _is_plain_file(profile, name):
            result.changes[name] = theirs.get(name)
        else:
            (result.edited if base.get(name) == theirs.get(name) else result.conflicts).append(name)
    return result


def read_record(profile: Profile, number: int) -> Files | None:
    """Return an import's files, or None if the record is lost. Number 0 means no import yet."""
    path = profile.imported / f"{number}.zip"
    try:
        with zipfile.ZipFile(path) as archive:
            check_version(json.loads(archive.comment), VERSION, path)
            return {name: archive.read(name) for name in archive.namelist()}
    except (FileNotFoundError, zipfile.BadZipFile, ValueError):
        return None if number else {}


def write_record(profile: Profile, number: int, files: Files) -> None:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.comment = json.dumps({"version": VERSION}).encode()
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    _write(profile, profile.imported / f"{number}.zip", data.getvalue())


@contextmanager
def pending_file_update(
    profile: Profile, source: int, target: int, update: FileUpdate
) -> Iterator[Path | None]:
    """Wrap a trial and a switch from the record `source` to the record `target`.

    Yields the patch to try, or None if no file changes. On exit the files are updated, provided
    that the switch happened.
    """
    if source == target:
        yield None
        return
    profile.imported.mkdir(exist_ok=True)
    fsync_path(profile.directory)
    note = {"source": source, "files": list(update.changes)}
    write_document(profile.pending_import(target), VERSION, note)
    try:
        with _trial_copy(profile, update) as patch:
            yield patch
    finally:
        finish_file_update(profile)


def finish_file_update(profile: Profile) -> None:
    """Apply or drop each pending update. Safe to repeat. The caller holds the profile's lock."""
    for path in profile.imported.glob("*.pending"):
        if (target := live_record(profile)) is not None and path == profile.pending_import(target):
            note = read_document(path, VERSION)
            _update_files(profile, note["source"], target, note["files"])
        path.unlink()
        fsync_path(profile.imported)


def live_record(profile: Profile) -> int | None:
    """Return the live generation's record number, or None if its manifest cannot be read."""
    try:
        live = Generation.of(profile, read_pointer(profile).live)
        return read_manifest(live.manifest_file).imported
    except (DshError, FileNotFoundError):
        return None


def sweep_records(profile: Profile) -> None:
    """Delete the records that no generation uses."""
    with suppress(DshError):  # a manifest that cannot be read may name any record
        used = {read_manifest(x).imported for x in profile.generations.glob("*/manifest.json")}
        for path in profile.imported.iterdir():
            if path.suffix != ".pending" and path.name not in {f"{each}.zip" for each in used}:
                path.unlink()
    if not any(profile.imported.iterdir()):
        profile.imported.rmdir()


def _update_files(profile: Profile, source: int, target: int, names: list[str]) -> None:
    base, theirs = read_record(profile, source) or {}, read_record(profile, target)
    if theirs is None:
        return
    # Plan again, since the user may have edited a file after the note was written.
    for name, content in plan_file_update(profile, base, theirs).changes.items():
        if name not in names:
            continue
        path = profile.directory / name
        if content is not None:
            _write(profile, path, content)
        elif name == PATCH:
            _write(profile, path, PATCH_TEMPLATE.encode())
        else:
            path.unlink()
            fsync_path(path.parent)
    # A file that needed no update had the new content already, and a rollback must keep that.
    was = {name: (base if name in names else theirs).get(name) for name in {*base, *theirs}}
    if (kept := {name: each for name, each in was.items() if each is not None}) != base:
        write_record(profile, source, kept)


@contextmanager
def _trial_copy(profile: Profile, update: FileUpdate) -> Iterator[Path | None]:
    """Copy the user's files, apply the update to the copy, and yield the copy's patch."""
    if not update.changes:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="dsh-trial-") as directory:
        copy_own_files(profile, Path(directory))
        for name, content in update.changes.items():
            path = Path(directory, name)
            path.unlink(missing_ok=True)
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        try:
            yield Path(directory, PATCH)
        except DshError as error:
            error.message = error.message.replace(f"{directory}/", "the incoming ")
            raise


def _is_plain_file(profile: Profile, name: str) -> bool:
    """Whether no link leads to the file. Another profile may share a link's target."""
    path = profile.directory.resolve() / name
    return os.path.realpath(path) == str(path) and not path.is_dir()


def _write(profile: Profile, path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):  # from a killed write
        leftover.unlink()
    write_atomic(path, content)
    for directory in path.relative_to(profile.directory).parents[1:]:
        fsync_path(profile.directory / directory)
