"""Carry out a plan. After a kill at any moment, planning and applying again finishes the work."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.storage import write_atomic, write_document
from dsh.core.terminal import warn
from dsh.plugin_manager.deploy.checkout import Checkout, Excludes, File
from dsh.plugin_manager.deploy.plan import OWN_IGNORE, RECORD, Plan, Record
from dsh.plugin_manager.deploy.texts import IGNORE_ALL
from dsh.profiles.deployed import DIRECTORY, VERSION, Stamp
from dsh.profiles.home import Profile
from dsh.profiles.project import LOCK, MANIFEST


def apply(plan: Plan, profile: Profile, generation: str) -> list[str]:
    """The caller holds the profile's lock. Returns the lines to show."""
    root, earlier = plan.checkout.root, Stamp.read(profile)
    try:
        _write(plan)
    except OSError as error:
        message = f"cannot deploy to {error.filename2 or error.filename or root}: {error.strerror}"
        raise DshError(message, "the plugins are installed; mend that, and run dsh sync") from error
    empty = sorted(name for each in plan.settings.values() for name in each.empty)
    Stamp(generation, plan.statuses(), not plan.warnings, plan.notes, empty).write(profile)
    for warning in plan.warnings:
        warn(warning)
    notes = [f"  {note}" for note in plan.notes if note not in earlier.told]
    summary = [*_summary(plan)] or (["For other agents:"] if notes else [])
    return summary + notes


def _write(plan: Plan) -> None:
    if plan.deletions or plan.record or plan.settings:
        _exclude(plan)
    _apply_files(plan)
    for path, settings in plan.settings.items():
        if settings.after == settings.before:
            continue
        if settings.after is None:
            plan.checkout.delete(path)
        else:
            _replace(plan.checkout.root / path, settings.after)


def _exclude(plan: Plan) -> None:
    """Keep a teammate's `git status` clean.

    A new settings file is left for git to see only while dsh.toml or dsh.lock is uncommitted too,
    so that it can go into the same commit. Otherwise the team has chosen not to commit it.
    """
    root, paths = plan.checkout.root, set(plan.singles)
    excludes = Excludes(root)
    ours = {path: x for path, x in plan.settings.items() if x.after and x.is_only_ours}
    paths |= set(filter(excludes.has, ours))
    if new := {path for path, each in ours.items() if each.before is None}:
        paths |= set() if plan.checkout.has_uncommitted(MANIFEST, LOCK) else new
    excludes.set(paths)


def _apply_files(plan: Plan) -> None:
    """The record is written before the files too, so that it always covers what is on disk."""
    checkout, old, new = plan.checkout, plan.recorded, plan.record
    if plan.writes:
        (checkout.root / DIRECTORY).mkdir(parents=True, exist_ok=True)
        if OWN_IGNORE in plan.writes:
            checkout.write(OWN_IGNORE, File(IGNORE_ALL))
        both = {x: sorted({*old.get(x, ()), *new.get(x, ())}) for x in old | new}
        if both != old:
            _write_record(checkout, old := both)
    # A folder's .gitignore comes first and goes last: it hides the folder, and marks it as dsh's.
    for path in sorted(plan.deletions, key=_is_ignore_file):
        if path != OWN_IGNORE:
            checkout.delete(path)
    for path in sorted(plan.writes, key=_is_ignore_file, reverse=True):
        checkout.write(path, plan.writes[path])
    if new and new != old:
        _write_record(checkout, new)
    elif old and not new:
        checkout.delete(RECORD)
        # Anything else there is a plugin's data or an edited file, and stays hidden.
        if OWN_IGNORE in plan.deletions and len(os.listdir(checkout.root / DIRECTORY)) == 1:
            checkout.delete(OWN_IGNORE)


def _is_ignore_file(path: str) -> bool:
    return path.endswith("/.gitignore")


def _write_record(checkout: Checkout, files: Record) -> None:
    write_document(checkout.root / RECORD, VERSION, {"files": dict(sorted(files.items()))})


def _replace(file: Path, text: str) -> None:
    mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o666
    file.parent.mkdir(parents=True, exist_ok=True)
    for leftover in file.parent.glob(f".{file.name}.????????.tmp"):  # from a killed write
        leftover.unlink()
    write_atomic(file, text, mode)


def _summary(plan: Plan) -> Iterator[str]:
    """Name the settings files, since they may be committed, and count the rest."""
    names = plan.changed_settings
    if count := len(plan.writes) + len(plan.deletions):
        names.append(f"{count} file{'s' * (count > 1)} that git ignores")
    if names:
        yield f"Updated for other agents: {', '.join(names)}"
    if tracked := plan.checkout.tracked(plan.changed_settings):
        yield f"  commit {', '.join(tracked)} with {LOCK}"
