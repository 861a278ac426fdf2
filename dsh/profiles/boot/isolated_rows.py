"""Which rows are an isolated plugin's, and what their process is given."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dsh.isolated.setting import Isolation
from dsh.profiles.generation.fallback import fallback_directory
from dsh.profiles.generation.manifest import read_manifest
from dsh.profiles.generation.paths import Generation
from dsh.profiles.generation.pointer import read_pointer
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host.host import SOURCE
from dsh.profiles.patches.compose import Row
from dsh.profiles.patches.isolated_layers import own_target
from dsh.profiles.patches.layers import linked_paths


def isolated_target(snapshot: Snapshot, row: Row, is_taken: bool) -> tuple[str, str] | None:
    """The package and what to import. `is_taken` says that the name is of another plugin too.

    A name in an isolated plugin's patch is always its own, and one in any other patch only if
    nothing else has it.
    """
    author = row.setter("name").layer.package
    names = [author] if author in snapshot.isolated else [] if is_taken else snapshot.isolated
    for name in filter(None, names):
        package = snapshot.isolated[name].packages.get(name)
        if package and (target := own_target(package, row.name)):
            return name, target
    return None


def isolation_of(snapshot: Snapshot, name: str) -> Isolation:
    part, profile, host = snapshot.part(name), snapshot.profile, snapshot.host
    added, environment = snapshot.manifest.isolated[name], part.environment
    libraries = {Path(link).parent for entry, link in host.links.items() if entry != "dsh"}
    project = [Path(added.location)] if added.kind == "editable" else []
    is_new = name in (*snapshot.arriving, *snapshot.tried)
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
        live_grants=None if is_new else partial(_live_grants, profile, name),
    )


def _live_grants(profile: Profile, name: str) -> Sequence[str]:
    if not profile.exists():
        return ()
    live = Generation.of(profile, read_pointer(profile).live)
    added = read_manifest(live.manifest_file).added.get(name)
    if added is None:
        return ()
    return added.grants if added.isolated else ("all",)
