"""Wheels that dsh writes or keeps, and `pylock.toml`, the standard lock file that names them."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import shutil
import stat
import tomllib
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from dsh.core.errors import DshError
from dsh.core.storage import fsync_path
from dsh.profiles.generation import LockEntry, Pins
from dsh.profiles.home import Profile
from dsh.profiles.metadata import parse
from dsh.profiles.packages import Package, normalized

# What an installer adds to a wheel's metadata directory, or writes anew.
INSTALLER_FILES = (
    *("RECORD", "INSTALLER", "REQUESTED"),
    *("direct_url.json", "uv_cache.json", "uv_build.json"),
)

_KEPT = "../../wheels/"  # the profile's wheels, as a generation's lock names them


def write_wheel(path: Path, dist_info: str, files: Mapping[str, bytes | Path]) -> None:
    """Zip `files` and a RECORD. The same files always give the same bytes."""
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            if isinstance(content, Path) and content.stat().st_mode & stat.S_IXUSR:
                member.external_attr = (stat.S_IFREG | 0o755) << 16
            data = content.read_bytes() if isinstance(content, Path) else content
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={digest}", len(data)])
        rows.writerow([f"{dist_info}/RECORD", "", ""])
        archive.writestr(zipfile.ZipInfo(f"{dist_info}/RECORD"), record.getvalue())


def wheel_name(dist_info: Path) -> str:
    """Return the file name of the wheel that this metadata came in."""
    about = (dist_info / "WHEEL").read_text("utf-8").splitlines()
    tags = [line[4:].strip().split("-") for line in about if line.startswith("Tag:")]
    parts = (".".join(dict.fromkeys(part)) for part in zip(*tags, strict=True))
    return f"{dist_info.stem}-{'-'.join(parts)}.whl"


def bare(name: str, version: str) -> Package:
    """Return a package that has only a name and a version."""
    return Package(name, version, [], "", [], {}, {}, [], [])


def stub(
    cache: Path, package: Package, leave_out: Collection[str] = (), local: Collection[str] = ()
) -> Path:
    """Write a metadata-only wheel, which uv resolves against with no index, and never installs.

    The requirements in `leave_out` are dropped. A requirement on one of the `local` packages loses
    its URL: that package has a wheel or stub of its own, and uv allows a name only one URL.
    """

    def without_url(line: str) -> str:
        found = parse(line) if "@" in line else None
        if not (found and found.url and normalized(found.name) in local):
            return line
        return line.partition("@")[0] + (f"; {found.marker}" if found.marker else "")

    requires = [without_url(line) for line in package.requires if line not in leave_out]
    lines = [f"Name: {package.name}", f"Version: {package.version}"]
    lines += [f"Provides-Extra: {extra}" for extra in package.extras]
    lines += [f"Requires-Dist: {line}" for line in requires]
    metadata = "\n".join(["Metadata-Version: 2.1", *lines, ""]).encode()
    stem = f"{package.name.replace('-', '_')}-{package.version.replace('-', '_')}"
    directory = cache / "stubs"
    # The digest is the wheel's build tag, so that other metadata gets another file.
    path = directory / f"{stem}-0{hashlib.sha256(metadata).hexdigest()[:12]}-py3-none-any.whl"
    if not (path.exists() and path.stat().st_size):
        directory.mkdir(parents=True, exist_ok=True)
        info = f"{stem}.dist-info"
        about = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        write_wheel(
            directory / "draft", info, {f"{info}/METADATA": metadata, f"{info}/WHEEL": about}
        )
        os.replace(directory / "draft", path)
    return path


def sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def keep(profile: Profile, archive: Path) -> dict[str, object]:
    """Copy a wheel or sdist into the profile. Returns its table for a generation's lock."""
    digest = sha256(archive)
    kept = profile.wheels / digest[:16] / archive.name
    if not kept.exists() or sha256(kept) != digest:
        kept.parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copyfile(archive, kept.with_name("draft")), kept)
        for path in (kept, kept.parent, profile.wheels):
            fsync_path(path)
    return {"path": f"{_KEPT}{digest[:16]}/{archive.name}", "hashes": {"sha256": digest}}


def is_kept(table: Mapping[str, str]) -> bool:
    return table.get("path", "").startswith(_KEPT)


def kept_file(profile: Profile, table: Mapping[str, str]) -> Path:
    return profile.wheels / table["path"].removeprefix(_KEPT)


def kept_files(profile: Profile, pin: LockEntry) -> dict[str, bytes]:
    """Read all of a kept wheel. Empty if the pin has none, or it is damaged (see `doctor`)."""
    try:
        with zipfile.ZipFile(kept_file(profile, pin["wheels"][0])) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (OSError, KeyError, IndexError, zipfile.BadZipFile):
        return {}


def is_installable(pin: LockEntry) -> bool:
    """Tell whether a pin suits this Python. A lock lists only the wheels that suited its own."""
    tags = {
        tag for each in pin.get("wheels", []) for tag in parse_wheel_filename(file_name(each))[3]
    }
    pure = any(str(tag) == "py3-none-any" for tag in tags)
    return not tags or pure or not tags.isdisjoint(sys_tags())


def pin_wheel(profile: Profile, wheel: Path) -> LockEntry:
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename as error:
        hint = "a wheel must keep the name it was built with, such as name-1.0-py3-none-any.whl"
        raise DshError(f"{wheel} is not named like a wheel", hint) from error
    return {"name": str(name), "version": str(version), "wheels": [keep(profile, wheel)]}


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
    """Yield the tables of an entry that name a file or a repository."""
    yield from entry.get("wheels", [])
    yield from (entry[key] for key in ("sdist", "archive", "vcs", "directory") if key in entry)


def fingerprints(entry: LockEntry) -> set[str]:
    """Return the hashes and commits of an entry's files, and of the files they were built from."""
    tables = list(artifacts(entry))
    hashes = {digest for table in tables for digest in table.get("hashes", {}).values()}
    commits = {table["commit-id"] for table in tables if "commit-id" in table}
    return hashes | commits | {*entry.get("tool", {}).get("dsh", {}).get("made-from", ())}


def is_same_pin(one: LockEntry, other: LockEntry) -> bool:
    """Compare two pins, apart from dsh's own notes on them, such as the origin."""
    return one | {"tool": None} == other | {"tool": None}


def is_from_index(entry: LockEntry) -> bool:
    """Tell an index's entry from a URL or a directory that some package's requirement names."""
    return "wheels" in entry or "sdist" in entry


def file_name(table: Mapping[str, Any]) -> str:
    in_url = unquote(urlsplit(table.get("url", "")).path)
    return str(table.get("name") or in_url or table["path"]).split("/")[-1]
