"""Put the project of the current directory over the user's profile, and say what is not in use."""

import os
import shlex
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from dsh.plugin_manager.store.live import open_profile
from dsh.profiles.generation import Snapshot
from dsh.profiles.home import EXPORT_MANIFEST
from dsh.profiles.packages import short_name
from dsh.profiles.project import LOCK, MANIFEST, find_project

_MOST_ENTRIES = 50


def in_project(user: Snapshot) -> Snapshot:
    """Return what boots here: the project as last synced, beside `user`, or else `user` alone."""
    project = find_project(Path.cwd())
    profile = project and project.profile(user.profile.home)
    if project and profile and profile.pending_sync.exists():
        from dsh.plugin_manager.commands.projects import finish

        finish(project, profile)
    return open_profile(profile)._replace(beside=user) if profile else user


def project_notice(home: Path) -> str | None:
    """Say what this repository offers that dsh does not use. dsh.toml is not parsed."""
    if not (project := find_project(Path.cwd())):
        return _export_notice(home)
    if project.is_synced(home):
        return None
    if project.profile(home):
        return f"{MANIFEST} or {LOCK} has changed, and nothing new applies until you run `dsh sync`"
    return f"this project's {MANIFEST} does not apply until you run `dsh sync`"


def beside_the_list(user: Snapshot) -> Iterator[str]:
    """Say what else applies here, for the list of the user's own plugins."""
    if (project := in_project(user)) is not user:
        from dsh.profiles.boot.plan import make_plan

        added = project.manifest.added
        if names := [short_name(name, added) for name, each in added.items() if each.enabled]:
            yield f"This project adds {', '.join(names)}: see `dsh plugin list --project`"
        yield from (f"dsh: {line}" for line in make_plan(project).notices())
    if notice := project_notice(user.profile.home):
        yield f"dsh: {notice}"


def _export_notice(home: Path) -> str | None:
    """Point out, once, an export at the top of a repository or one directory down."""
    if not os.path.lexists(".git"):
        return None
    with suppress(OSError), os.scandir() as entries:
        for name in (".", *(each.name for each in islice(entries, _MOST_ENTRIES) if each.is_dir())):
            if name.isprintable() and os.path.isfile(f"{name}/{EXPORT_MANIFEST}"):
                told = home / "notices" / f"{zlib.crc32(bytes(Path(name).resolve())):08x}"
                told.parent.mkdir(parents=True, exist_ok=True)
                told.touch(exist_ok=False)
                command = f"dsh --profile NAME profile import {shlex.quote(f'./{name}')}"
                return f"this repository holds an exported profile; to use it: {command}"
    return None
