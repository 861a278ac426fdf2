"""Clone, sync and delete directory trees."""

import os
import shutil
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from dsh.core.storage import fsync_path

_PATHS_PER_THREAD = 16

# Cloning keeps a core busy in the kernel, whereas syncing mostly waits for the disk.
_CLONING_THREADS, _SYNCING_THREADS = min(4, os.cpu_count() or 1), 16


def clone(source: str | Path, target: str | Path) -> None:
    """Hard-link a tree, bytecode and all, around whatever `target` has already."""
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
    """Make a tree durable. `synced_until` is when the tree that it was cloned from last was."""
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
    count = min(max_threads, len(paths) // _PATHS_PER_THREAD + 1)
    errors: list[OSError] = []

    def share(first: int) -> None:
        try:
            for path in paths[first::count]:
                work(path)
        except OSError as error:
            errors.append(error)

    threads = [threading.Thread(target=share, args=(first,)) for first in range(1, count)]
    for thread in threads:
        thread.start()
    try:
        share(0)
    finally:  # even after Ctrl-C, since the caller may go on to delete what they are writing
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def _is_uv_lock(entry: os.DirEntry[str]) -> bool:
    """It guards one environment, so no clone may share it. A package's own `.lock` is a file."""
    return entry.name == ".lock" and Path(entry.path).with_name("pyvenv.cfg").exists()
