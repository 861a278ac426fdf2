"""The file system of a trial, in which writes to the home and the environment are thrown away.

Overlays cost the same whatever they cover, and keep every path as it is. Where the system has no
overlays, the trial runs on copies.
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

from dsh.plugin_manager.trees import delete
from dsh.profiles.generation import Environment, Snapshot
from dsh.profiles.host import SOURCE, fallback_directory, heal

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
    overlays: list[Path]
    """The paths that the trial's process must put under overlays, the outermost first."""
    interpreters: dict[str, Path] = {}
    """The Python of each isolated plugin that runs on a copy of its environment."""
    beside: Environment | None = None
    """In a project, the environment of the user's profile."""


def _upper(scratch: Path, index: int) -> Path:
    """Return the directory that receives the writes to the overlay of this index."""
    return scratch / f"_upper-{index}"


@contextmanager
def with_overlays(snapshot: Snapshot, is_staged: bool) -> Iterator[TrialFilesystem]:
    profile, environment = snapshot.profile, snapshot.environment
    # The host's files are hard links into uv's cache, if uv installed it.
    libraries = (Path(link).parent for name, link in snapshot.host.links.items() if name != "dsh")
    host = {each.resolve() for each in (SOURCE, *libraries)}
    entries = (*profile.home.iterdir(), *(each.profile.directory for each in snapshot.sides))
    elsewhere = [each for each in entries if each.is_symlink() or each.is_mount()]
    paths = (profile.home, *elsewhere, environment.root, *host, _uv_cache())
    overlays = sorted({each.resolve() for each in paths if each.is_dir() or each.is_file()})
    with _scratch() as scratch:
        beside = snapshot.beside and snapshot.beside.environment
        yield TrialFilesystem(scratch, profile.home, environment, overlays, beside=beside)
        # Keep the bytecode, or the next trial and the first boot would compile it all again.
        _keep_bytecode(fallback_directory(profile.home, snapshot.host), overlays, scratch)
        if is_staged:
            _keep_bytecode(environment.root, overlays, scratch)


@contextmanager
def with_copies(snapshot: Snapshot, is_staged: bool) -> Iterator[TrialFilesystem]:
    profile, root = snapshot.profile, snapshot.environment.root
    with _scratch() as scratch:
        home = scratch / "home"
        _copy_entries(profile.home, home, _NOT_COPIED, scratch)

        def copy_of(real: Environment) -> Environment:
            copy = Environment(home / real.root.relative_to(profile.home))
            _copy(real.root, copy.root, scratch)
            return copy

        heal(home, snapshot.host)
        interpreters = {}
        for side in reversed(snapshot.sides):
            own = home / side.profile.directory.relative_to(profile.home)
            _copy_entries(side.profile.directory, own, {"generations", "wheels"}, scratch)
            for name, added in side.manifest.isolated.items():
                if "all" in added.grants:  # without this grant it cannot write there
                    interpreters[name] = copy_of(side.part(name).environment).python
        beside = snapshot.beside and copy_of(snapshot.beside.environment)
        if not is_staged:
            yield TrialFilesystem(
                scratch, home, copy_of(snapshot.environment), [], interpreters, beside
            )
            return
        # No other process uses the environment yet, so the copy takes its path: a plugin may save
        # that path.
        original = root.rename(root.with_name("original"))
        try:
            _copy(original, root, scratch)
            yield TrialFilesystem(scratch, home, snapshot.environment, [], interpreters, beside)
        finally:
            delete(root)
            original.rename(root)


@contextmanager
def _scratch() -> Iterator[Path]:
    # A killed dsh may have left a scratch directory that holds a copy of the stored keys.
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


def _keep_bytecode(directory: Path, overlays: list[Path], scratch: Path) -> None:
    """Copy the bytecode that the trial wrote under `directory` out of its overlay."""
    directory = directory.resolve()
    if not (innermost := max(filter(directory.is_relative_to, overlays), default=None)):
        return
    written = _upper(scratch, overlays.index(innermost)) / directory.relative_to(innermost)
    for compiled in written.rglob("__pycache__/*.pyc"):
        source = compiled.parent.with_name(f"{compiled.name.partition('.')[0]}.py")
        kept = directory / compiled.relative_to(written)
        # Skip it if the trial made or changed its source.
        if compiled.is_file() and not os.path.lexists(source):
            with suppress(OSError):
                kept.parent.mkdir(exist_ok=True)
                shutil.copy(compiled, f"{kept}.{os.getpid()}")
                os.replace(f"{kept}.{os.getpid()}", kept)


def _copy_entries(source: Path, target: Path, left_out: set[str], scratch: Path) -> None:
    """Copy a directory, following its top-level links: users link parts of the home elsewhere."""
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


def mount_overlays(paths: Sequence[Path], scratch: Path) -> None:
    """Put each path under an overlay, for this process only.

    This needs Linux 5.11, and a process with one thread. After an OSError the process must exit.
    """
    if sys.platform != "linux":
        raise OSError("overlays need Linux")
    gained_capabilities = _enter_namespace()
    _call("mount", None, b"/", None, _ALL_PRIVATE, None)  # hide the mounts from others
    workspace = os.getcwd()
    # Open all paths before any is mounted over. Options name descriptors: a path may hold a comma.
    lowers = [os.open(path, os.O_PATH) for path in paths]
    os.chdir(scratch)
    for index, (path, lower) in enumerate(zip(paths, lowers, strict=True)):
        source, writes = f"/proc/self/fd/{lower}", _upper(Path(), index)
        if os.path.isdir(source):
            writes.mkdir()
            shutil.copymode(source, writes)
            os.mkdir(work := f"work-{index}")
            # Without `volatile`, unmounting an overlay syncs the whole disk.
            options = f"lowerdir={source},upperdir={writes},workdir={work},userxattr,volatile"
            _call("mount", b"overlay", bytes(path), b"overlay", 0, options.encode())
        else:
            shutil.copy2(source, writes)
            _call("mount", bytes(writes), bytes(path), None, _BIND, None)
        os.close(lower)
    os.chdir(workspace)
    if gained_capabilities:  # a plugin must fail here where it would fail in a real boot
        _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION), (ctypes.c_uint32 * 6)())


def _enter_namespace() -> bool:
    """Enter a mount namespace. Returns True if that needed a user namespace too."""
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
