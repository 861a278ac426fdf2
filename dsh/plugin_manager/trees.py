"""Clone, sync and delete directory trees."""

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dsh.core.storage import fsync_path

_PATHS_PER_THREAD = 16

# Cloning keeps a core busy in the kernel, whereas syncing mostly waits for the disk.
_CLONING_THREADS, _SYNCING_THREADS = min(4, os.cpu_count() or 1), 16


def clone(source: str | Path, target: str | Path) -> None:
    """Hard-link a tree, bytecode included. Files that `target` has already are kept."""
    try:
        os.mkdir(target)
        present = set()
    except FileExistsError:
        present = set(os.listdir(target))
    directories = []
    with os.scandir(source) as entries:
        for entry in entries:
            to = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.name)
            elif entry.name in present or _is_uv_lock(entry):
                continue
            elif entry.is_symlink():
                os.symlink(os.readlink(entry), to)
            else:
                try:
                    os.link(entry, to)
                except FileNotFoundError:
                    continue  # a running dsh's half-written bytecode
                except OSError:  # a file system with no hard links
                    shutil.copy2(entry, to)
    _for_each(lambda x: clone(f"{source}/{x}", f"{target}/{x}"), directories, _CLONING_THREADS)


def sync_tree(root: Path, synced_until: int = 0) -> None:
    """Sync a tree to disk, skipping hard links last changed before the time `synced_until`."""
    directories, files = [str(root)], []
    for directory in directories:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    if status.st_nlink == 1 or status.st_mtime_ns > synced_until:
                        files.append(entry.path)
    _for_each(fsync_path, [*files, *directories], _SYNCING_THREADS)


def delete(path: str | Path) -> None:
    """Delete a tree, or a link to one, and never what a link points to."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _for_each(work: Callable[[str], None], paths: Sequence[str], max_threads: int) -> None:
    """Even after Ctrl-C it waits for its threads, since the caller may delete what they write."""
    if len(paths) < _PATHS_PER_THREAD:
        for path in paths:
            work(path)
        return
    with ThreadPoolExecutor(min(max_threads, len(paths) // _PATHS_PER_THREAD + 1)) as threads:
        list(threads.map(work, paths))


def _is_uv_lock(entry: os.DirEntry[str]) -> bool:
    """uv's lock file guards one environment, so a clone must not share it."""
    return entry.name == ".lock" and Path(entry.path).with_name("pyvenv.cfg").exists()
