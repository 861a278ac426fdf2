"""What confines a row: its isolated plugin's settings, or its converted plugin's grants."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dsh.core.grants import Grantee, common
from dsh.isolated.setting import Isolation
from dsh.profiles.generation import Generation, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import SOURCE, fallback_directory
from dsh.profiles.manifest import AddedPackage, read_manifest
from dsh.profiles.packages import short_name
from dsh.profiles.patches.layers import linked_paths
from dsh.profiles.pointer import read_pointer


def isolation_of(snapshot: Snapshot, name: str) -> Isolation:
    part, profile, host = snapshot.part(name), snapshot.profile, snapshot.host
    added, environment = snapshot.manifest.isolated[name], part.environment
    libraries = {Path(link).parent for entry, link in host.links.items() if entry != "dsh"}
    project = [Path(added.location)] if added.kind == "editable" else []
    is_new = name in (*snapshot.newly_isolated, *snapshot.temporary)
    return Isolation(
        name,
        environment.python,
        added.grants,
        code=[
            *(environment.root, environment.python, fallback_directory(profile.home, host)),
            *(SOURCE, *sorted(libraries), *project),
        ],
        edited=[Path(each) for each in linked_paths(part, name)] or project,
        hide=[profile.home, profile.home / "profiles", profile.directory],
        records=environment.root / "records",
        build=repr([host.key, part.inventory.pins]),
        allow="" if is_new else profile.command(f"plugin allow {name}"),
        verbose="--verbose" in sys.argv,
        live_grants=None if is_new else partial(_isolated_grants, profile, name),
    )


def grantee_of(snapshot: Snapshot, name: str) -> Grantee:
    added, profile = snapshot.manifest.added.get(name), snapshot.profile
    shown, at_boot = short_name(name, snapshot.manifest.added), added.in_force if added else ()
    code, path = _runtimes(snapshot.environment.launchers / name)
    if added is None or name in snapshot.temporary:
        return Grantee(shown, partial(tuple, at_boot), code=code, path=path, at_boot=at_boot)
    grants, allow = partial(_converted_grants, snapshot, added), f"plugin allow {shown}"
    return Grantee(shown, grants, profile.command(allow), not added.confined, code, path, at_boot)


def _runtimes(launchers: Path) -> tuple[list[Path], list[Path]]:
    """Return what a plugin's programs must read of its runtimes, and the start of their PATH."""
    if not launchers.is_dir():
        return [], []
    found = [each.resolve() for each in sorted(launchers.iterdir()) if each.is_dir()]
    return [launchers.resolve(), *found], [launchers.resolve()]


def _isolated_grants(profile: Profile, name: str) -> Sequence[str]:
    live = _live(profile)
    added = live and read_manifest(live.manifest_file).added.get(name)
    return added.in_force if added else ()


def _converted_grants(booted: Snapshot, at_boot: AddedPackage) -> Sequence[str]:
    """After an update, a new grant waits for the next boot: it is meant for the new code."""
    if (live := _live(booted.profile)) == booted.generation:
        return at_boot.in_force
    if not (live and (added := read_manifest(live.manifest_file).added.get(at_boot.name))):
        return ()
    now = live.environment(booted.host).read()
    is_same_code = now and now.pins.get(added.name) == booted.inventory.pins.get(added.name)
    return added.in_force if is_same_code else common(at_boot.in_force, added.in_force)


def _live(profile: Profile) -> Generation | None:
    """Return the generation that is live now, which may not be the one that booted."""
    return Generation.of(profile, read_pointer(profile).live) if profile.exists() else None
