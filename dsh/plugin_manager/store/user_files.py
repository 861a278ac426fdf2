"""The user's files in a profile: the patch and what lies beside it.

Files that an import brought follow later imports and rollbacks, unless the user has edited them.
Each import's files are recorded, and a manifest's `imported` names its record. The files cannot
change in the one rename that switches generations, so a note is left before it. After a kill, the
next dsh to open the profile finishes the work, or drops the note if there was no switch.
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
    """None if the file is missing, or is a patch in which nobody has written."""
    path = profile.directory / name
    if not path.is_file():
        return None
    data = path.read_bytes()
    return (
        None if name == PATCH and data.strip() in (b"", PATCH_TEMPLATE.strip().encode()) else data
    )


def copy_own_files(profile: Profile, target: Path) -> None:
    for entry in profile.directory.iterdir():
        if entry not in profile.managed:
            _copy(entry, target / entry.name)


def _copy(source: Path, target: Path) -> None:
    """A linked file becomes a file, so that an edit of the copy does not reach the original."""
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
    """None deletes the file."""
    edited: list[str]
    """Changed by the user alone. These stay."""
    conflicts: list[str]
    """Changed by both."""

    def lines(self) -> list[str]:
        return [f"{'-' if x is None else '~'} file {name}" for name, x in self.changes.items()]


def plan_file_update(profile: Profile, base: Files, theirs: Files) -> FileUpdate:
    """How the profile's files, which were `base` before any edits, can become `theirs`."""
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
    """None if the record is lost. Before any import, there is none to lose."""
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
    profile: Profile, source: int, target: int, merged: FileUpdate
) -> Iterator[Path | None]:
    """Around a trial and a switch from one record to another. Yields the patch to try."""
    if source == target:
        yield None
        return
    profile.imported.mkdir(exist_ok=True)
    fsync_path(profile.directory)
    note = {"source": source, "files": list(merged.changes)}
    write_document(profile.pending_import(target), VERSION, note)
    try:
        with _stand_in(profile, merged) as patch:
            yield patch
    finally:
        finish_file_update(profile)


def finish_file_update(profile: Profile) -> None:
    """The caller holds the profile's lock. Safe to repeat, however far it came."""
    for path in profile.imported.glob("*.pending"):
        if (target := live_record(profile)) is not None and path == profile.pending_import(target):
            note = read_document(path, VERSION)
            _follow(profile, note["source"], target, note["files"])
        path.unlink()
        fsync_path(profile.imported)


def live_record(profile: Profile) -> int | None:
    """None if the profile, or its live manifest, is not there to say."""
    try:
        return read_manifest(
            Generation.of(profile, read_pointer(profile).live).manifest_file
        ).imported
    except (DshError, FileNotFoundError):
        return None


def sweep_records(profile: Profile) -> None:
    with suppress(DshError):  # a manifest that cannot be read may name any record
        used = {read_manifest(x).imported for x in profile.generations.glob("*/manifest.json")}
        for path in profile.imported.iterdir():
            if path.suffix != ".pending" and path.name not in {f"{each}.zip" for each in used}:
                path.unlink()
    if not any(profile.imported.iterdir()):
        profile.imported.rmdir()


def _follow(profile: Profile, source: int, target: int, names: list[str]) -> None:
    base, theirs = read_record(profile, source) or {}, read_record(profile, target)
    if theirs is None:
        return
    for name, content in plan_file_update(
        profile, base, theirs
    ).changes.items():  # one may be edited by now
        if name in names:
            _put(profile, profile.directory / name, _on_disk(name, content))
    # A file that the user had already made the same is what a rollback must give back.
    was = {name: (base if name in names else theirs).get(name) for name in {*base, *theirs}}
    if (kept := {name: each for name, each in was.items() if each is not None}) != base:
        write_record(profile, source, kept)


@contextmanager
def _stand_in(profile: Profile, merged: FileUpdate) -> Iterator[Path | None]:
    """The patch among the user's other files, all as they will be."""
    if not merged.changes:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="dsh-trial-") as directory:
        copy_own_files(profile, Path(directory))
        for name, content in merged.changes.items():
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
    """What a link leads to may be another profile's too, so it is never written."""
    path = profile.directory.resolve() / name
    return os.path.realpath(path) == str(path) and not path.is_dir()


def _on_disk(name: str, content: bytes | None) -> bytes | None:
    return PATCH_TEMPLATE.encode() if content is None and name == PATCH else content


def _put(profile: Profile, path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink()
        fsync_path(path.parent)
    else:
        _write(profile, path, content)


def _write(profile: Profile, path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    for debris in path.parent.glob(
        f".{glob.escape(path.name)}.*.tmp"
    ):  # of a write that was killed
        debris.unlink()
    write_atomic(path, content)
    for directory in path.relative_to(profile.directory).parents[1:]:
        fsync_path(profile.directory / directory)
