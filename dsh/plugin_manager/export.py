"""`profile export`: a directory that a team can commit, with no absolute path and no secret."""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.secrets import looks_secret
from dsh.core.storage import write_atomic
from dsh.plugin_manager.lockfile import artifacts, lock_text, read_lock
from dsh.plugin_manager.opening import open_host
from dsh.plugin_manager.sources import fetch
from dsh.plugin_manager.specs import Spec
from dsh.plugin_manager.transaction import transaction
from dsh.plugin_manager.trees import delete
from dsh.plugin_manager.uv import Uv
from dsh.plugin_manager.wheels import kept_file
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Indexes, Manifest, Requirement, write_manifest
from dsh.profiles.patch import is_file_name, read_patch
from dsh.profiles.snapshot import Snapshot
from dsh.profiles.yaml_reader import Env

MANIFEST = "dsh-profile.json"


def export_profile(profile: Profile, directory: Path) -> None:
    if directory.exists() and any(directory.iterdir()) and not (directory / MANIFEST).exists():
        message = f"{directory} is not empty, and is not an earlier export"
        raise DshError(message, "name a new or empty directory")
    with transaction(profile, open_host(profile)) as change, tempfile.TemporaryDirectory() as draft:
        live = change.live()
        change.publish()
        _write(live, Path(draft), change.uv)
        if (directory / "pylock.toml").exists():
            _drop_old_wheels(directory)
        for file in filter(Path.is_file, Path(draft).rglob("*")):
            target = directory / file.relative_to(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(target, file.read_bytes())


def patch_files(patch: Path) -> list[str]:
    """The patch and the plugin files that it names, relative to its directory."""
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
            or not path.is_file()
        ):
            raise DshError(
                f"{operation.where}: the plugin file {name} is not in {patch.parent}",
                "move it there and name it as ./FILE.py, or make it a package",
            )
        is_package = path.name == "__init__.py" and path.parent != patch.parent
        found = path.parent.rglob("*.py") if is_package else [path]
        files += [each.relative_to(patch.parent).as_posix() for each in found]
    if taken := {file.partition("/")[0] for file in files} & {"generations", "wheels"}:
        raise DshError(f"{patch} names a file in {min(taken)}/, which is dsh's", "move the file")
    return list(dict.fromkeys(files))


def _write(live: Snapshot, out: Path, uv: Uv) -> None:
    profile = live.profile
    files = patch_files(profile.patch_file)
    for operation in read_patch(profile.patch_file) if files else ():
        for key, problem in _unshareable(operation.fields.get("config", {}), ""):
            raise DshError(
                f"{operation.where}: `{key}` of the row {operation.id!r} {problem}",
                "an export holds no such thing: write `!env NAME` there, and set that variable",
            )
    for file in files:
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(profile.directory / file, out / file)

    pins, requirements = copy.deepcopy(live.inventory.pins), live.manifest.requirements
    for name, each in requirements.items():
        if each.kind == "editable":  # its wheel only points to this machine's source
            pins[name], _ = fetch(
                Spec("path", name, location=each.location), profile, live.host, uv
            )
    for name, pin in pins.items():
        for table in artifacts(pin):
            place = table.get("path") or table["url"]
            if place.startswith("../../wheels/"):
                wheel = kept_file(profile, table)
                (out / "wheels").mkdir(exist_ok=True)
                shutil.copyfile(wheel, out / "wheels" / wheel.name)
                table["path"] = f"wheels/{wheel.name}"
            elif "path" in table or _is_local(place):
                message = f"a plugin requires {name} from {place}, which others cannot reach"
                raise DshError(message, f"add it yourself: {profile.command('plugin add PATH')}")
    (out / "pylock.toml").write_text(lock_text(pins), "utf-8")
    portable = {name: _portable(each) for name, each in requirements.items()}
    write_manifest(out / MANIFEST, Manifest(portable), departed=live.departed)


def _portable(requirement: Requirement) -> Requirement:
    extra, default, links, prerelease, _ = requirement.indexes
    remote = Indexes(
        tuple(url for url in extra if not _is_local(url)),
        "" if _is_local(default) else default,
        tuple(url for url in links if not _is_local(url)),
        prerelease,
    )
    # With its local index gone, the name could be taken from a stranger on a public one.
    from_here = any(map(_is_local, [requirement.location, default, *extra, *links]))
    if requirement.kind != "host" and from_here:
        return requirement._replace(kind="path", location="", commit="", indexes=remote)
    return requirement._replace(indexes=remote)


def _is_local(location: str) -> bool:
    return location.startswith("/") or "file://" in location


def _unshareable(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _unshareable(each, name)
    elif isinstance(value, list | Env):
        flag = ""
        for each in value.default if isinstance(value, Env) else value:
            yield from _unshareable(each, flag or key)
            flag = each if isinstance(each, str) and each.startswith("--") else ""  # --token VALUE
    elif isinstance(value, str) and value:
        names_a_variable = key.lower().endswith("env") and value.isidentifier()
        option, equals, _ = value.partition("=")
        if (looks_secret(key, value) and not names_a_variable) or (
            equals and " " not in option and looks_secret(option.rpartition("?")[2])
        ):
            yield key, "looks like a secret"
        elif value.startswith("/") and os.path.exists(os.path.dirname(value).rstrip("/")):
            yield key, "is an absolute path"


def _drop_old_wheels(directory: Path) -> None:
    """Only those that the earlier export wrote: anything else there is the user's."""
    for pin in read_lock(directory / "pylock.toml").values():
        for table in artifacts(pin):
            if "path" in table:
                delete(directory / "wheels" / Path(table["path"]).name)
