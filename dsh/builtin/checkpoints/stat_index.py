"""Have git say which files were touched, three times as fast as Python can.

The stat index is a git index in a git directory of dsh's own. The user's index and settings play no
part, so this works outside a repository too. Without git, Python checks every file.
"""

import hashlib
import os
import shutil
import stat
import struct
from collections.abc import Mapping
from pathlib import Path

from dsh.builtin.checkpoints.entries import Entry, digest
from dsh.builtin.checkpoints.store import Store
from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.paths import find_program

_EMPTY_BLOB = bytes.fromhex(digest(b""))
# No filter or other program of the user's settings may run.
_NO_SETTINGS = {
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
}


def works(workspace: Path) -> bool:
    return find_program("git", workspace) is not None


def current(store: Store) -> Path | None:
    name = store.fact("watch")
    return store.place / "watch" / name if name else None


def touched_directories(index: Path, workspace: Path, store: Store) -> set[str] | None:
    """Return the directories in which a listed file has changed, or None if git cannot tell."""
    if not index.exists():
        return None
    files = touched(index, workspace, workspace, store)
    return None if files is None else set(map(os.path.dirname, files))


def touched(index: Path, tree: Path, workspace: Path, store: Store) -> list[str] | None:
    """Return the files whose size, mode or times differ from those in an index."""
    git = store.place / "git"
    if not (git / "HEAD").exists():
        for name in ("objects", "refs"):
            (git / name).mkdir(parents=True, exist_ok=True)
        (git / "HEAD").write_text("ref: refs/heads/none\n")
    variables = {**_NO_SETTINGS, "GIT_INDEX_FILE": str(index)}
    files = ask_git(tree, git, workspace, "diff-files", "--name-only", **variables)
    return None if files is None else files.split("\0")[:-1]


def write(store: Store, files: Mapping[str, Entry]) -> None:
    """Write the index under a new name, so that it counts only if the store's transaction commits.

    `git update-index` would read every file, which takes six times as long. It would also record
    each file's times as of now, and so miss a change since the scan.
    """
    shutil.rmtree(store.place / "watch", ignore_errors=True)
    (store.place / "watch").mkdir()
    name = os.urandom(4).hex()
    rows = sorted((os.fsencode(path), entry) for path, entry in files.items())
    # Version 2 of the format in git's gitformat-index(5).
    index = struct.pack(">4sII", b"DIRC", 2, len(rows)) + b"".join(_row(*each) for each in rows)
    checksum = hashlib.sha1(index, usedforsecurity=False).digest()
    (store.place / "watch" / name).write_bytes(index + checksum)
    store.set_fact("watch", name)


def _row(path: bytes, entry: Entry) -> bytes:
    plain = 0o100755 if entry.mode & stat.S_IXUSR else 0o100644
    mode = stat.S_IFLNK if stat.S_ISLNK(entry.mode) else plain
    times = (*divmod(entry.ctime, 10**9), *divmod(entry.mtime, 10**9))
    info = (*times, 0, entry.inode, mode, entry.uid, entry.gid, entry.size)
    head = struct.pack(">10I20sH", *(x % 2**32 for x in info), _EMPTY_BLOB, min(len(path), 0xFFF))
    return head + path + bytes(8 - (len(head) + len(path)) % 8)
