"""`pylock.toml`, the standard lock file."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w

from dsh.core.errors import DshError
from dsh.profiles.generation.environment import LockEntry

Pins = dict[str, LockEntry]


def lock_text(pins: Mapping[str, LockEntry]) -> str:
    packages = [pins[name] for name in sorted(pins)]
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "dsh", "packages": packages})


def read_lock(path: Path) -> Pins:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        if str(document["lock-version"]).partition(".")[0] != "1":
            message = f"{path} has lock version {document['lock-version']}, and this dsh reads 1"
            raise DshError(message, "upgrade dsh; the file was left as it is")
        pins = {entry["name"]: entry for entry in document.get("packages", [])}
        for name, entry in pins.items():
            if not re.fullmatch(r"[a-z0-9-]+ [\w.!+-]*", f"{name} {entry.get('version', '')}"):
                raise ValueError(f"{name!r} has a malformed name or version")
    except FileNotFoundError:
        raise DshError(
            f"the lock {path} is missing, so dsh cannot tell which packages to install",
            "restore it from a copy; or use `profile rollback`, and make the last change again",
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise DshError(f"{path} is not a valid lock: {error}", "restore it from a copy") from error
    return pins


def artifacts(entry: LockEntry) -> Iterator[dict[str, Any]]:
    """The tables of an entry that name a file or a repository."""
    yield from entry.get("wheels", [])
    yield from (entry[key] for key in ("sdist", "archive", "vcs", "directory") if key in entry)


def fingerprints(entry: LockEntry) -> set[str]:
    """What identifies its files: their hashes or commit, and those of what they were made from."""
    tables = list(artifacts(entry))
    hashes = {digest for table in tables for digest in table.get("hashes", {}).values()}
    commits = {table["commit-id"] for table in tables if "commit-id" in table}
    return hashes | commits | {*entry.get("tool", {}).get("dsh", {}).get("made-from", ())}


def is_from_index(entry: LockEntry) -> bool:
    """As opposed to a URL or a directory that another package's requirement names."""
    return "wheels" in entry or "sdist" in entry


def file_name(table: Mapping[str, Any]) -> str:
    in_url = unquote(urlsplit(table.get("url", "")).path)
    return str(table.get("name") or in_url or table["path"]).split("/")[-1]
