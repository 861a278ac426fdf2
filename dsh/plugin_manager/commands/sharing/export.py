"""`profile export`: a directory that a team can commit, with no absolute path and no secret."""

from __future__ import annotations

import copy
import filecmp
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.plugin_manager.commands.sharing.directory import (
    MANIFEST,
    check_replaceable,
    patch_files,
    replace_export,
)
from dsh.plugin_manager.commands.sharing.leaks import (
    check_archives,
    check_patch,
    check_set_values,
)
from dsh.plugin_manager.commands.sharing.vendor import vendored, vendored_runtime
from dsh.plugin_manager.fetch.conversion import convert
from dsh.plugin_manager.fetch.packages import python_wheel
from dsh.plugin_manager.request import Spec
from dsh.plugin_manager.resolve.indexes import recorded_origin
from dsh.plugin_manager.resolve.runtimes import each_lock, read_locks, write_locks
from dsh.plugin_manager.resolve.uv import Uv, with_options
from dsh.plugin_manager.resolve.wheels import artifacts, is_kept, kept_file, lock_text
from dsh.plugin_manager.store.transaction import transaction
from dsh.profiles.generation import RUNTIMES_FILE, LockEntry, Pins, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import open_host
from dsh.profiles.manifest import AddedPackage, Manifest, write_manifest


def export_profile(
    profile: Profile, directory: Path, *, vendor: bool = False, **options: Any
) -> list[DshError]:
    """Write the export, and return warnings. `options` are uv's."""
    check_replaceable(directory)
    with transaction(profile, open_host(profile)) as change, tempfile.TemporaryDirectory() as place:
        live, draft, uv = change.live, Path(place), with_options(change.uv, **options)
        change.publish()
        files = patch_files(profile.patch_file)
        warnings = check_patch(profile, files)
        check_set_values(profile, live.manifest.config)
        for file in files:
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(profile.directory / file, draft / file)
        added: dict[str, AddedPackage] = {}
        for part in live.parts():
            part_uv = uv.granting(live.manifest.isolated.get(part.generation.isolated))
            requirements, pins = _portable_part(part, part_uv)
            own = [
                name
                for name, each in part.manifest.requirements.items()
                if each.kind == "path" or _is_local(each.location)
            ]
            warnings += check_archives(profile, pins, own)
            if vendor:
                pins, more = vendored(part, pins, directory / "wheels", part_uv)
                warnings += more
            lock = draft / part.generation.lock_file.name
            lock.write_text(lock_text(_copy_wheels(profile, pins, draft)), "utf-8")
            added |= requirements
        warnings += _export_runtimes(live, draft, directory / "wheels" if vendor else None, uv)
        manifest = Manifest({}, config=live.manifest.config).with_packages(added)
        write_manifest(draft / MANIFEST, manifest, departed=live.row_suppliers)
        replace_export(directory, draft)
    return warnings


def _export_runtimes(live: Snapshot, draft: Path, earlier: Path | None, uv: Uv) -> list[DshError]:
    """Write the pins of hooks and servers. To vendor them, give the `earlier` export's wheels."""
    locks, warnings = read_locks(live.generation.runtimes_file), list[DshError]()
    for name, label, lock in list(each_lock(locks)):
        packages = _without_local_sources(copy.deepcopy(lock.packages))
        if earlier:
            packages, more = vendored_runtime(live, name, lock, packages, earlier, uv)
            warnings += more
        locks[name][label] = lock._replace(
            packages=_copy_wheels(live.profile, packages, draft),
            # The cause may name this machine's paths.
            problem=lock.problem and "it could not be installed where the profile was exported",
        )
    write_locks(draft / RUNTIMES_FILE, locks)
    return warnings


def _portable_part(live: Snapshot, uv: Uv) -> tuple[dict[str, AddedPackage], Pins]:
    """Return an environment's requirements and pins, with no reference to this machine."""
    pins, requirements = copy.deepcopy(live.inventory.pins), live.manifest.requirements
    for name, each in requirements.items():
        if each.kind == "editable":  # its wheel only points to this machine's source
            spec = Spec("path", name, location=each.location, format=each.format or "python")
            if converted := convert(spec, live.profile, uv):
                pins[name] = converted.pin
            else:
                pins[name], _ = python_wheel(spec, live.profile, live.host, uv)
    pins = _without_local_sources(pins)
    return {name: portable(each, pins.get(name, {})) for name, each in requirements.items()}, pins


def _without_local_sources(pins: Pins) -> Pins:
    for pin in pins.values():
        if "integrity" in pin:  # npm's, whose tarball came with a vendored export
            pin.pop("archive", None)
        if not _has_remote_source(pin):
            pin.pop("tool", None)  # its origin is a directory of this machine
        for table in artifacts(pin):
            if "url" in table:
                table.pop("path", None)  # it came with a vendored export
    return pins


def _copy_wheels(profile: Profile, pins: Pins, out: Path) -> Pins:
    """Copy the pins' kept files into the export. Returns the pins, with the new paths."""
    pins = copy.deepcopy(pins)
    for name, pin in pins.items():
        if _is_local(place := pin.get("resolved", "")):  # npm's, from a repository of this machine
            raise _out_of_reach(profile, pin["name"], place)
        for table in artifacts(pin):
            place = table.get("path") or table["url"]
            if is_kept(table):
                wheel = kept_file(profile, table)
                (out / "wheels").mkdir(exist_ok=True)
                table["path"] = f"wheels/{wheel.name}"
                target = out / table["path"]
                if target.exists() and not filecmp.cmp(wheel, target, shallow=False):
                    message = f"two environments have different files called {wheel.name}"
                    raise DshError(
                        message, f"give them the same: {profile.command('plugin update')}"
                    )
                shutil.copyfile(wheel, target)
            elif "path" in table or _is_local(place):
                raise _out_of_reach(profile, name, place)
    return pins


def _out_of_reach(profile: Profile, name: str, place: str) -> DshError:
    message = f"a plugin requires {name} from {place}, which others cannot reach"
    return DshError(message, f"add it yourself: {profile.command('plugin add PATH')}")


def _has_remote_source(pin: LockEntry) -> bool:
    """Whether others can reach a pin's source, even if the profile keeps a copy of its files."""
    origin = recorded_origin(pin)
    if origin and origin.url:
        return not _is_local(origin.url)
    tables = list(artifacts(pin))
    return not tables or any("url" in table for table in tables)


def portable(requirement: AddedPackage, pin: LockEntry) -> AddedPackage:
    """Drop a requirement's local paths. A local package becomes a wheel in the export."""
    indexes = requirement.indexes
    remote = indexes._replace(
        extra=tuple(url for url in indexes.extra if not _is_local(url)),
        default="" if _is_local(indexes.default) else indexes.default,
        find_links=tuple(url for url in indexes.find_links if not _is_local(url)),
        ambient="" if _is_local(indexes.ambient) else indexes.ambient,
    )
    # Without its local index, the name could resolve to a stranger's package on a public index.
    is_copied = requirement.kind == "index" and not _has_remote_source(pin)
    from_here = is_copied or _is_local(requirement.location)
    if is_copied:
        requirement = requirement._replace(catalog="")  # the catalog entry has only that name
    if requirement.kind != "host" and from_here:
        return requirement._replace(kind="path", location="", commit="", indexes=remote)
    return requirement._replace(indexes=remote)


def _is_local(location: str) -> bool:
    return location.startswith("/") or "file://" in location
