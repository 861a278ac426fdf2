"""An export as it is read, checked against itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from dsh.core.errors import DshError
from dsh.core.storage import read_document
from dsh.core.terminal import warn
from dsh.plugin_manager.commands.sharing.directory import MANIFEST, whole_export
from dsh.plugin_manager.commands.sharing.patch_files import patch_files
from dsh.plugin_manager.resolve.wheels import artifacts, read_lock, sha256
from dsh.plugin_manager.store.user_files import PATCH, Files
from dsh.profiles.generation import Pins, lock_name
from dsh.profiles.manifest import VERSION, Manifest, read_manifest
from dsh.profiles.patches.parse import read_patch
from dsh.profiles.patches.set_values import value_of

_AGAIN = "get the export again from where it was made"


class Export(NamedTuple):
    directory: Path
    manifest: Manifest
    pins: dict[str, Pins]
    """Those of the profile's environment, under "", and of each isolated plugin's."""
    files: Files
    """The patch and its plugin files; none if the patch has no rows."""
    departed: dict[str, str]


def read_export(given: Path) -> Export:
    if (directory := whole_export(given)) != given:
        message = f"an export to {given} was cut short, so its whole copy {directory.name} is read"
        warn(message, "export again, to finish it")
    if not (directory / MANIFEST).is_file():
        message = f"{directory} is not an export: it has no {MANIFEST}"
        raise DshError(message, "name a directory that `dsh profile export` wrote")
    manifest = checked_manifest(directory / MANIFEST)
    locks = {name: directory / lock_name(name) for name in manifest.environments}
    for lock in (each for each in locks.values() if not each.is_file()):
        raise DshError(f"the export has no {lock}", _AGAIN)
    pins = {name: checked_pins(lock, directory) for name, lock in locks.items()}
    patch = directory / PATCH
    names = patch_files(patch) if patch.exists() and read_patch(patch) else []
    files = {name: (directory / name).read_bytes() for name in names}
    departed = read_document(directory / MANIFEST, VERSION).get("departed", {})
    return Export(directory, manifest, pins, files, departed)


def checked_manifest(path: Path) -> Manifest:
    manifest = read_manifest(path)
    for each in manifest.added.values():
        try:
            plain = Requirement(each.line).url is None and each.kind != "editable"
            plain = plain and isinstance(each.name, str) and isinstance(each.location, str)
        except (InvalidRequirement, TypeError):
            plain = False
        if not plain or (each.kind == "path" and each.location):
            raise DshError(f"{path}: {each.line!r} is not a requirement of an export", _AGAIN)
    for setting in manifest.config:
        value_of(setting)
    return manifest._replace(change="import")


def checked_pins(lock: Path, directory: Path) -> Pins:
    pins = read_lock(lock)
    for name, pin in pins.items():
        for table in artifacts(pin):
            if "path" in table:
                file = exported_file(directory, table)
                if not file.is_file():
                    raise DshError(f"the export has no {file}", "is wheels/ ignored by git?")
                if sha256(file) != table.get("hashes", {}).get("sha256"):
                    raise DshError(f"{file} does not match its hash in {lock.name}", _AGAIN)
            elif not table.get("hashes") and "commit-id" not in table:
                message = f"{lock.name} has no hash for {name}"
                raise DshError(message, "export from an index with hashes")
    return pins


def exported_file(directory: Path, table: dict[str, Any]) -> Path:
    return directory / "wheels" / Path(table["path"]).name
