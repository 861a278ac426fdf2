"""Durable files, locks and format versions: what everything that dsh stores relies on."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from dsh.core.errors import DshError


def fsync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def local_path(url: str) -> Path | None:
    """Return the path of a `file:` URL, or None for any other text."""
    parts = urlsplit(url)
    return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


def write_atomic(path: Path, data: str | bytes, mode: int = 0o666) -> None:
    """Replace `path` so that a crash at any moment leaves the old content or the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    fsync_path(path.parent)


def lock(descriptor: int, *, shared: bool = False, wait: bool = False) -> bool:
    """Lock an open file until it is closed or its process dies. Returns False if it is taken."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[int]:
    """Hold the lock file `path`, and yield its descriptor. Prints `waiting` if it must wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        if not lock(file.fileno()):
            if waiting:
                from dsh.core.terminal import show

                show(waiting)
            lock(file.fileno(), wait=True)
        yield file.fileno()


def check_version(document: object, supported: int, path: Path) -> None:
    """Refuse a stored document that is not ours, or that a newer dsh wrote."""
    version = document.get("version") if isinstance(document, Mapping) else None
    if type(version) is not int:
        raise DshError(f"{path} has no format version", "restore it from a copy, or move it away")
    if version > supported:
        raise DshError(
            f"{path} has format version {version}, and this dsh reads up to {supported}",
            "upgrade dsh; the file was left as it is",
        )


def read_document(path: Path, supported: int) -> dict[str, Any]:
    """Read a versioned JSON document."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise DshError(
            f"{path} is not valid JSON: {error}", "restore it from a copy, or move it away"
        ) from error
    check_version(document, supported, path)
    return document


def write_document(path: Path, version: int, body: Mapping[str, Any], mode: int = 0o666) -> None:
    write_atomic(path, json.dumps({"version": version, **body}, indent=2) + "\n", mode)


def read_derived(path: Path, **fields: type) -> dict[str, Any] | None:
    """The record, or None unless it has these fields with these types, and no null anywhere."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict) or holds_null(record):
        return None
    return record if all(type(record.get(name)) is kind for name, kind in fields.items()) else None


def holds_null(record: dict[str, Any]) -> bool:
    values: list[Any] = [record]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return None in values
