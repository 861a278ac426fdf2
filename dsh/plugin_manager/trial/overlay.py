"""Cover directories, for this process and its children, so that writes land somewhere else."""

import ctypes
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from dsh.plugin_manager.trial.scene import upper

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _ALL_PRIVATE = 0x1000, 0x4000 | 0x40000
_CAPABILITIES_VERSION = 0x20080522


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
