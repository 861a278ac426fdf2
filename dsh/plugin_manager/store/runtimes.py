"""Lock and install the runtimes of a generation's converted plugins.

A runtime may have tens of thousands of files. So it is installed once, under the digest of its
lock, and never changed. Each generation that has it links to it: see launchers.py.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from dsh.core.errors import DshError, indent
from dsh.core.grants import allows
from dsh.core.storage import fsync_path, write_atomic
from dsh.core.terminal import counted, progress, warn
from dsh.plugin_manager.request import Goal
from dsh.plugin_manager.resolve.conflicts import NeedsBuild
from dsh.plugin_manager.resolve.indexes import including, locations, overridden, recorded_origins
from dsh.plugin_manager.resolve.npm import install_npm, lock_npm, with_tarballs
from dsh.plugin_manager.resolve.runtimes import (
    NPM,
    Lock,
    Locks,
    Need,
    each_lock,
    needs_of,
    read_locks,
    write_locks,
)
from dsh.plugin_manager.resolve.universal import for_this_python, is_for_here, lock_python
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import fingerprints, sha256
from dsh.plugin_manager.store import venv
from dsh.plugin_manager.store.environments import install_from_anywhere
from dsh.plugin_manager.store.launchers import check_program, directory_of, write_launchers
from dsh.plugin_manager.trees import delete, sync_tree
from dsh.profiles.generation import RUNTIMES_FILE, Environment, Generation, Snapshot
from dsh.profiles.manifest import Manifest
from dsh.profiles.packages import short_name

_SEAL = "dsh-digest"


def stage_runtimes(
    staged: Snapshot, live: Snapshot, goal: Goal, uv: Uv, updated: Collection[str], before: Locks
) -> None:
    """Give the staged generation its runtimes. Only those of the change's own plugins can move.

    `before` are the locks to start from, which the `updated` plugins give up.
    """
    locks = Locks()
    fetched = {each.added.name for each in goal.fetched}
    plugins = [*staged.manifest.requirements.items()]
    for name, added in counted(plugins, lambda each: f"Checking {short_name(each[0])}"):
        old, locks[name] = live.manifest.added.get(name), before.get(name, {})
        gains_build = old and allows(added.grants, "build") and not allows(old.grants, "build")
        if added.format and (name in fetched or gains_build):
            earlier = locks[name] if old or locks[name] else None
            locks[name] = dict(_pin_plugin(staged, name, earlier, uv, name in updated))
    write_locks(staged.generation.runtimes_file, locks)
    write_launchers(staged, locks)


def _pin_plugin(
    staged: Snapshot, name: str, earlier: dict[str, Lock] | None, uv: Uv, update: bool
) -> Iterator[tuple[str, Lock]]:
    """Lock and install each of a plugin's runtimes. A new plugin has no `earlier` locks.

    A server that cannot be installed is left out, unless the plugin or the user relies on it.
    """
    needs, uv = needs_of(staged, name), for_plugin(staged, name, uv)
    may_build = allows(staged.manifest.added[name].grants, "build") and not uv.no_build
    for label, need in needs.runtimes.items():
        old = (earlier or {}).get(label)
        try:
            if old and old.need == need.digest and not (update or old.problem):
                lock = old
            else:
                progress(f"Resolving {label}")
                lock = lock_of(need, staged, uv, old)
                lock = _held_to_hash(lock, need.sha256, staged, uv) if need.sha256 else lock
            if lock.with_scripts() and may_build:
                lock = lock._replace(scripts=True)
            if not uv.only_looks:
                _install(staged, name, label, lock, uv)
                for launch in (each for each in needs.launches if each.need == label):
                    check_program(launch, lock, staged.profile)
        except DshError as error:
            if uv.only_looks and isinstance(error, NeedsBuild):
                warn(f"the pins of {label} are not compared, since that takes a build")
                yield from [(label, old)] if old else []
                continue
            if label in needs.essential or _may_have_worked(label, earlier):
                refusal = _failure(staged, name, label, error)
                raise DshError(staged.profile.refused(refusal.message), refusal.hint) from error
            problem = " ".join(error.message.split())[:400]
            lock = Lock(need.ecosystem, need.digest, problem=problem)
            lock = lock._replace(needs_build=isinstance(error, NeedsBuild))
        yield label, lock


def _may_have_worked(label: str, earlier: dict[str, Lock] | None) -> bool:
    """A label changes with its version, and a server that dsh 0.2.0 installed has no lock."""
    if not earlier:
        return earlier is not None
    candidates = [earlier[label]] if label in earlier else earlier.values()
    return any(not each.problem for each in candidates)


def for_plugin(snapshot: Snapshot, name: str, uv: Uv) -> Uv:
    """Return a uv with a plugin's indexes, which builds only if the plugin's grants allow it."""
    added = snapshot.manifest.requirements[name]
    return uv._replace(indexes=overridden(added.indexes, uv.given)).granting(added)


def lock_of(need: Need, snapshot: Snapshot, uv: Uv, earlier: Lock | None) -> Lock:
    """Resolve a need. Unless the command names others, the `earlier` sources still come first."""
    if need.ecosystem == NPM:
        return lock_npm(need, uv, earlier)
    if earlier and not locations(uv.given):
        uv = uv._replace(indexes=including(uv.indexes, recorded_origins(earlier.packages).values()))
    return lock_python(need, snapshot, uv)


def _held_to_hash(lock: Lock, digest: str, snapshot: Snapshot, uv: Uv) -> Lock:
    """Refuse a lock unless a named package has a file with this SHA-256, and prefer that wheel."""
    packages = lock.packages
    keys = [f"node_modules/{x}" if lock.ecosystem == NPM else x for x in lock.direct]
    if lock.ecosystem == NPM:  # its lock has only SHA-512
        packages = with_tarballs(lock, keys, snapshot.profile, uv)
    for key in keys:
        if digest in fingerprints(packages[key]):
            wheels = packages[key].get("wheels", [])
            if named := [
                x for x in wheels if x["hashes"].get("sha256") == digest and is_for_here(x)
            ]:
                return lock._replace(packages={**packages, key: packages[key] | {"wheels": named}})
            return lock
    hint = "its index has another file than its author published; do not trust it"
    raise DshError("it does not match the `fileSha256` in its server.json", hint)


def import_runtimes(staged: Snapshot, locks: Locks, uv: Uv) -> None:
    """Install an export's runtimes, all or none."""
    for name, label in unlocked(staged, locks):
        message = f"the export has no pins of {label}, for {short_name(name)}"
        hint = f"is its {RUNTIMES_FILE} ignored by git? If not, update the plugin and export again"
        raise DshError(staged.profile.refused(message), hint)
    write_locks(staged.generation.runtimes_file, locks)
    for failure in _install_all(staged, locks, uv, anew=False):
        hint = "import where its index can be reached, or export with --vendor"
        raise DshError(staged.profile.refused(failure.message), f"{failure.hint}; or {hint}")
    write_launchers(staged, locks)


def restore_runtimes(snapshot: Snapshot, uv: Uv, anew: bool) -> None:
    """Install what a stored generation lacks on this host. What fails is tried at the next start.

    With `anew`, no installed file is trusted.
    """
    locks = read_locks(snapshot.generation.runtimes_file)
    for failure in _install_all(snapshot, locks, uv, anew):
        if anew:
            raise DshError(
                f"cannot rebuild: {failure.message}", f"the old one was kept; {failure.hint}"
            )
        warn(failure.message, failure.hint)
    write_launchers(snapshot, locks)


def unlocked(snapshot: Snapshot, locks: Locks) -> Iterator[tuple[str, str]]:
    """Yield the plugin and the label of each need that has no lock."""
    for name in snapshot.manifest.requirements:
        lacking = needs_of(snapshot, name).runtimes.keys() - locks.get(name, {}).keys()
        yield from ((name, label) for label in sorted(lacking))


def is_intact(directory: Path) -> bool:
    """Whether a runtime's packages are as they were installed."""
    seal = directory / _SEAL
    return seal.is_file() and seal.read_text("utf-8") == _digest_of_files(directory)


def as_only_plugin(snapshot: Snapshot, name: str) -> Snapshot:
    """Return a snapshot in which every pin is taken for one of this plugin's dependencies."""
    return snapshot._replace(manifest=Manifest({name: snapshot.manifest.requirements[name]}))


def _install_all(snapshot: Snapshot, locks: Locks, uv: Uv, anew: bool) -> Iterator[DshError]:
    for name, label, lock in counted([*each_lock(locks)], lambda each: f"Checking {each[1]}"):
        try:
            if not lock.problem:
                _install(snapshot, name, label, lock, for_plugin(snapshot, name, uv), anew)
        except DshError as error:
            yield _failure(snapshot, name, label, error)


def _install(
    snapshot: Snapshot, name: str, label: str, lock: Lock, uv: Uv, anew: bool = False
) -> None:
    """Install beside the other runtimes, and rename into place. gc deletes what a kill leaves."""
    profile, final = snapshot.profile, directory_of(snapshot.profile, lock)
    if final.is_dir() and not anew:
        if lock.ecosystem != NPM and not Environment(final).python.exists():
            venv.create_bare(Environment(final))  # its Python has moved
        return
    progress(f"Installing {label}")
    draft = as_only_plugin(snapshot, name)._replace(generation=Generation(final.with_name("draft")))
    root = draft.environment.root
    delete(draft.generation.directory)
    if lock.ecosystem == NPM:
        install_npm(lock, root, profile, uv)
    else:
        venv.create_bare(draft.environment)
        for cause in install_from_anywhere(draft, for_this_python(lock.packages), uv).values():
            if uv.no_scripts and ("--no-build" in cause or "from source" in cause):
                raise NeedsBuild(cause)
            raise DshError(cause, "check the index, and its password")
        _describe_project(draft.environment, needs_of(snapshot, name).runtimes.get(label))
        venv.compiling(draft.environment, is_large=True).wait()  # it is read-only where it runs
    write_atomic(root / _SEAL, _digest_of_files(root))
    sync_tree(root)
    if final.exists():
        final.rename(draft.generation.directory / "replaced")
    root.rename(final)
    fsync_path(final.parent)
    delete(draft.generation.directory)


def _describe_project(environment: Environment, need: Need | None) -> None:
    """A plugin's project runs from its files, but may still ask for its installed version."""
    if need and need.project:
        name, version = need.project
        info = environment.site_packages / f"{name.replace('-', '_')}.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n", "utf-8")


def _digest_of_files(root: Path) -> str:
    digest = hashlib.sha256()
    for directory, directories, files in (
        x for top in ("lib", "node_modules") for x in os.walk(root / top)
    ):
        directories[:] = sorted({*directories} - {"__pycache__"})
        for file in (Path(directory, each) for each in sorted(files)):
            content = os.readlink(file) if file.is_symlink() else sha256(file)
            digest.update(os.fsencode(f"{file.relative_to(root)} {content}\n"))
    return digest.hexdigest()


def _failure(snapshot: Snapshot, name: str, label: str, error: DshError) -> DshError:
    cause = error.message if "\n" not in error.message else f"\n{indent(error.message)}"
    message = f"cannot install {label} for {short_name(name)}: {cause}".replace(" \n", "\n")
    if isinstance(error, NeedsBuild):
        return DshError(message, "a build runs with all your rights; add it with --allow build")
    return DshError(message, error.hint)
