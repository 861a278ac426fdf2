"""A cache of what each row registers, so that a boot need not start the row's process.

A record is one file. Its name is a digest of the row's code, config, grants and granted keys.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.storage import write_atomic
from dsh.isolated.setting import Isolation

VERSION = 2
MAX_SOURCE_FILES = 5000
_NOT_SOURCE = ("__pycache__", "node_modules")


class Record(NamedTuple):
    registrations: list[Any] | None
    """None if the row must start with every boot."""
    backend: str
    """The sandbox that the row started in."""

    def to_text(self) -> str:
        """Return the file's content: a checksum, then JSON."""
        text = json.dumps(self)
        return f"{_digest(text)}\n{text}"


def record_path(isolation: Isolation, *inputs: object) -> Path | None:
    """Return the file for this code, these grants and `inputs`, or None if nothing is cached."""
    if isolation.records is None or (sources := _source_stamps(isolation.edited)) is None:
        return None
    key = [VERSION, isolation.build, sources, sorted(isolation.grants), *inputs]
    return isolation.records / _digest(key)


def read_record(path: Path) -> Record | None:
    """Return the record, or None if it is missing or damaged."""
    try:
        checksum, text = path.read_text("utf-8").split("\n", 1)
    except (OSError, ValueError):
        return None
    return Record(*json.loads(text)) if checksum == _digest(text) else None


def write_records(texts: Mapping[str, str]) -> None:
    """Write each text to its path. Errors are ignored: without a record, a boot is only slower."""
    for path, text in texts.items():
        with suppress(OSError):
            Path(path).parent.mkdir(exist_ok=True)
            write_atomic(Path(path), text)


def _source_stamps(directories: Iterable[Path]) -> list[object] | None:
    """Return each file's name, size and times, or None if there are too many for every boot."""
    pending, stamps = list(map(str, directories)), list[object]()
    for directory in pending:
        with suppress(OSError), os.scandir(directory) as listing:
            for entry in sorted(listing, key=lambda entry: entry.name):
                if len(stamps) + len(pending) > MAX_SOURCE_FILES:
                    return None
                # A link may be broken, as an editor's lock file is.
                follows = entry.is_symlink() and os.path.exists(entry.path)
                if not entry.is_dir(follow_symlinks=follows):
                    status = entry.stat(follow_symlinks=follows)
                    stamps.append(
                        [entry.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
                    )
                elif _holds_source(entry):
                    pending.append(entry.path)
    return stamps


def _holds_source(directory: os.DirEntry[str]) -> bool:
    is_skipped = directory.name.startswith(".") or directory.name in _NOT_SOURCE
    return not (is_skipped or os.path.exists(f"{directory.path}/pyvenv.cfg"))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:32]
