"""A project's two files beside its live generation, and the writing of them after a switch.

The files cannot change in the rename that switches generations. So a note with their old and new
text is written first, and whichever dsh finds it finishes the job, or drops it if no switch came.
The files for other agents follow under the same note.
"""

from __future__ import annotations

import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.keys import KeyStore
from dsh.core.redaction import REDACTOR
from dsh.core.storage import fsync_path, read_document, write_atomic, write_document
from dsh.core.terminal import show, warn
from dsh.plugin_manager.deploy.apply import apply
from dsh.plugin_manager.deploy.plan import Plan, plan
from dsh.plugin_manager.project import lock as locks
from dsh.plugin_manager.project.edits import rewritten
from dsh.plugin_manager.project.lock import Lock
from dsh.plugin_manager.project.manifest import Declared, parse
from dsh.profiles.generation import Generation, Snapshot, load_snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import open_host
from dsh.profiles.pointer import read_pointer
from dsh.profiles.project import LOCK, MANIFEST, VERSION, Files, Project, Synced


class State(NamedTuple):
    project: Project
    files: Files
    declared: Declared
    lock: Lock
    synced: Synced
    installed: Declared
    """With `installed_lock`, the files that the live generation was made from: the user has
    consented to these."""
    installed_lock: Lock

    @classmethod
    def read(cls, project: Project, home: Path) -> State:
        files, synced = project.files(), project.synced(home) or Synced()
        installed = declared_by(synced.files)
        REDACTOR.learn(KeyStore(home).secrets())  # to refuse a stored key in dsh.toml
        declared = parse(files.manifest)
        lock, installed_lock = (locks.read(x.lock, declared) for x in (files, synced.files))
        return cls(project, files, declared, lock, synced, installed, installed_lock)

    def edited(self) -> list[str]:
        """List the paths of plugins in the repository that have changed since their install."""
        return self.project.edited(self.synced)


def declared_by(files: Files) -> Declared:
    """Read the manifest of a generation. One that this dsh would refuse counts as empty."""
    with suppress(DshError):
        return parse(files.manifest)
    return Declared()


@contextmanager
def pending_files(
    project: Project, profile: Profile, generation: int, old: Files, new: Files, planned: Plan
) -> Iterator[list[str]]:
    """Wrap a switch to `generation`. On exit the files follow, provided that it happened, and the
    list gets the lines about those for other agents."""
    note = {"generation": generation, "old": old, "new": new}
    write_document(profile.pending_sync, VERSION, note)
    lines: list[str] = []
    try:
        yield lines
    finally:
        lines += _finish(project, profile, planned)


def finish_files(project: Project, profile: Profile) -> None:
    """Apply or drop a pending note. Safe to repeat. The caller holds the profile's lock."""
    if profile.pending_sync.exists():
        try:
            for line in _finish(project, profile):
                show(f"dsh: {line}")
        except DshError as error:  # that is no fault of the command that found the note
            warn(error.message, error.hint)


def _finish(project: Project, profile: Profile, planned: Plan | None = None) -> list[str]:
    note = read_document(profile.pending_sync, VERSION)
    old, new = Files(*note["old"]), Files(*note["new"])
    has_switched = profile.exists() and read_pointer(profile).live == note["generation"]
    if has_switched and old != new:
        _follow(project, old, new)
    refusal, lines = None, []
    try:
        lines = _deploy(project, profile, note["generation"], planned) if has_switched else []
    except DshError as error:  # only the user can mend it, and the next sync says so again
        refusal = error
    profile.pending_sync.unlink()
    fsync_path(profile.directory)
    if refusal:
        raise refusal
    return lines


def deployment(project: Project, snapshot: Snapshot) -> Plan:
    """Plan the files for other agents, as a generation that was synced has them."""
    agents = declared_by(Synced.read(snapshot.generation.directory).files).agents
    return plan(snapshot, project, agents)


def _deploy(project: Project, profile: Profile, number: int, planned: Plan | None) -> list[str]:
    generation = Generation.of(profile, number)
    # The user may have edited a file while a question waited.
    if not planned or planned.seen != planned.statuses():
        if not (snapshot := load_snapshot(profile, open_host(profile), generation, {})):
            return []  # dsh was upgraded after a kill, and the next sync builds and deploys
        planned = deployment(project, snapshot)
    synced = Synced.read(generation.directory)
    if synced.files.lock != project.files().lock:  # settings are committed with the lock
        for settings in planned.settings.values():
            settings.discard_changes()
    # The files go into a plugin whose source is the project's root, and are no edit of it.
    is_root_current = "." in synced.sources and synced.sources["."] == project.digest(".")
    lines = apply(planned, profile, str(number))
    if is_root_current:
        sources = synced.sources | {".": project.digest(".")}
        synced._replace(sources=sources).write(generation.directory)
    return lines


def _follow(project: Project, old: Files, new: Files) -> None:
    found = project.files()
    if found.lock not in (old.lock, new.lock):  # as after a pull, or on another branch
        message = f"{LOCK} has changed since the last sync, so it and {MANIFEST} stay as they are"
        warn(message, "to install what they say: dsh sync")
        return
    manifest = new.manifest
    if found.manifest not in (old.manifest, new.manifest):  # somebody has edited it meanwhile
        manifest = rewritten(found.manifest, declared_by(old), declared_by(new))
    for name, was, text in zip((MANIFEST, LOCK), found, (manifest, new.lock), strict=True):
        for leftover in project.root.glob(f".{name}.*.tmp"):  # from a killed write
            leftover.unlink()
        if text != was:
            file = project.root / name
            write_atomic(file, text, stat.S_IMODE(file.stat().st_mode) if was else 0o666)
