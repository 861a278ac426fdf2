"""Where a trial runs: among stand-ins for the home and the environment, which are thrown away.

Overlays cost the same whatever they cover, and keep every path as it is. Where the system has none
to give, copies take their place.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsh.plugin_manager.store.trees import delete
from dsh.profiles.generation import Environment, Snapshot
from dsh.profiles.host import SOURCE

# dsh's own stores, which may be huge, and which no plugin needs in order to mount.
_NOT_COPIED = {"sessions", "checkpoints", "cache", "locks", "hosts", "profiles", "tmp"}

_STALE_SECONDS = 3600

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000

_BIND, _ALL_PRIVATE = 0x1000, 0x4000 | 0x40000

_CAPABILITIES_VERSION = 0x20080522


class TrialFilesystem(NamedTuple):
    scratch: Path
    home: Path
    environment: Environment
    covers: list[Path]
    """What the trial's process is to put under overlays, the outermost first."""
    interpreters: dict[str, Path] = {}
    """Those of isolated plugins that run on a copy of their environment."""


def upper(scratch: Path, index: int) -> Path:
    """Where the writes to the `index`th of a scene's covers land."""
    return scratch / f"upper-{index}"


@contextmanager
def covered(snapshot: Snapshot, is_staged: bool) -> Iterator[TrialFilesystem]:
    profile, environment = snapshot.profile, snapshot.environment
    # The host's files are hard links into uv's cache, if uv installed it.
    libraries = (Path(link).parent for name, link in snapshot.host.links.items() if name != "dsh")
    host = {each.resolve() for each in (SOURCE, *libraries)}
    entries = (*profile.home.iterdir(), profile.directory)
    elsewhere = [each for each in entries if each.is_symlink() or each.is_mount()]
    paths = (profile.home, *elsewhere, environment.root, *host, _uv_cache())
    covers = sorted({each.resolve() for each in paths if each.is_dir() or each.is_file()})
    with _scratch() as scratch:
        yield TrialFilesystem(scratch, profile.home, environment, covers)
        for index, path in enumerate(covers):
            if path in host or (is_staged and path == environment.root.resolve()):
                _keep_bytecode(upper(scratch, index), path)


@contextmanager
def copied(snapshot: Snapshot, is_staged: bool) -> Iterator[TrialFilesystem]:
    profile, root = snapshot.profile, snapshot.environment.root
    with _scratch() as scratch:
        home = scratch / "home"
        _copy_entries(profile.home, home, _NOT_COPIED, scratch)
        own = home / profile.directory.relative_to(profile.home)
        _copy_entries(profile.directory, own, {"generations", "wheels"}, scratch)
        _copy(snapshot.host.directory(profile.home), snapshot.host.directory(home), scratch)
        interpreters = {}
        for name, added in snapshot.manifest.isolated.items():
            if "all" in added.grants:  # any other cannot write there
                real = snapshot.part(name).environment
                twin = Environment(home / real.root.relative_to(profile.home))
                _copy(real.root, twin.root, scratch)
                interpreters[name] = twin.python
        if not is_staged:
            copy = home / root.relative_to(profile.home)
            _copy(root, copy, scratch)
            yield TrialFilesystem(scratch, home, Environment(copy), [], interpreters)
            return
        # Nothing else uses it yet, so the copy can have its path, which a plugin may save.
        original = root.rename(root.with_name("original"))
        try:
            _copy(original, root, scratch)
            yield TrialFilesystem(scratch, home, snapshot.environment, [], interpreters)
        finally:
            delete(root)
            original.rename(root)


@contextmanager
def _scratch() -> Iterator[Path]:
    # A dsh that was killed may have left one, with a copy of the stored keys in it.
    for left in Path(tempfile.gettempdir()).glob("dsh-trial-*"):
        with suppress(OSError):
            status = left.lstat()
            if status.st_uid == os.geteuid() and status.st_mtime < time.time() - _STALE_SECONDS:
                shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="dsh-trial-", ignore_cleanup_errors=True) as directory:
        yield Path(directory).resolve()


def _uv_cache() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("UV_CACHE_DIR") or f"{caches}/uv")


def _keep_bytecode(written: Path, directory: Path) -> None:
    """Or the first boot, and every trial until then, would compile the same sources again."""
    for compiled in written.rglob("__pycache__/*.pyc"):
        source = compiled.parent.with_name(f"{compiled.name.partition('.')[0]}.py")
        original = directory / source.relative_to(written)
        if original.is_file() and not os.path.lexists(source):
            kept = directory / compiled.relative_to(written)
            with suppress(OSError):  # a host may be read-only
                kept.parent.mkdir(exist_ok=True)
                shutil.copy(compiled, f"{kept}.{os.getpid()}")
                os.replace(f"{kept}.{os.getpid()}", kept)


def _copy_entries(source: Path, target: Path, left_out: set[str], scratch: Path) -> None:
    """Links here are followed: they are how a user keeps a part of the home somewhere else."""
    target.mkdir(mode=0o700, parents=True)
    for entry in source.iterdir():
        if entry.name in left_out:
            continue
        if entry.is_dir():
            _copy(entry, target / entry.name, scratch)
        elif entry.is_file():
            _copy_file(entry, target / entry.name)


def _copy(source: Path, target: Path, scratch: Path) -> None:
    def own_scratch(directory: str, names: list[str]) -> list[str]:
        return [name for name in names if name == scratch.name]

    shutil.copytree(source, target, symlinks=True, ignore=own_scratch, copy_function=_copy_file)


def _copy_file(source: str | Path, target: str | Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # a plugin could not read it either
        if os.path.isfile(source):  # not a socket or a pipe
            shutil.copy2(source, target)


def cover(paths: Sequence[Path], scratch: Path) -> None:
    """Needs Linux 5.11, and a process with one thread. After an OSError the process is unfit."""
    if sys.platform != "linux":
        raise OSError("overlays are Linux's")
    borrowed_rights = _enter_namespace()
    _call("mount", None, b"/", None, _ALL_PRIVATE, None)  # or other processes would see these
    workspace = os.getcwd()
    # Opened before any is covered, and named by descriptor, since a path may hold a comma.
    lowers = [os.open(path, os.O_PATH) for path in paths]
    os.chdir(scratch)
    for index, (path, lower) in enumerate(zip(paths, lowers, strict=True)):
        source, writes = f"/proc/self/fd/{lower}", upper(Path(), index)
        if os.path.isdir(source):
            writes.mkdir()
            shutil.copymode(source, writes)
            os.mkdir(work := f"work-{index}")
            # Unless it is volatile, an overlay syncs the whole disk when it goes.
            options = f"lowerdir={source},upperdir={writes},workdir={work},userxattr,volatile"
            _call("mount", b"overlay", bytes(path), b"overlay", 0, options.encode())
        else:
            shutil.copy2(source, writes)
            _call("mount", bytes(writes), bytes(path), None, _BIND, None)
        os.close(lower)
    os.chdir(workspace)
    if borrowed_rights:  # a plugin must fail here where it would fail in a real boot
        _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION), (ctypes.c_uint32 * 6)())


def _enter_namespace() -> bool:
    """Get mounts of our own. Returns whether that took a user namespace, and its capabilities."""
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        _call("unshare", _NEW_USERS | _NEW_MOUNTS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        return True
    return False


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
