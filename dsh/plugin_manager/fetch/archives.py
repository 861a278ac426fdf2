"""Fetch and unpack a catalog's `archive` and `npm` sources. Nothing in them is run."""

import hashlib
import io
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote, unquote

from dsh.core.errors import DshError
from dsh.core.secrets import public, without_passwords
from dsh.plugin_manager.fetch.formats.files import MAX_BYTES, check_size
from dsh.plugin_manager.fetch.formats.servers import LOOPBACK
from dsh.plugin_manager.resolve.npm import tarball_of
from dsh.plugin_manager.resolve.runtimes import NPM_NAME, NPM_RANGE

_ENCRYPTED_OR_LOCAL = rf"https://.+|{LOOPBACK}(:\d+)?(/.*)?"

# The folders that a plugin has at its own top, which are no wrapping around it.
_PARTS = r"\..*|skills|commands|agents|hooks|rules"


class _Member(NamedTuple):
    name: str
    mode: int
    size: int
    content: IO[bytes]
    """For a link, its target."""


def npm_location(package: str, version: str, registry: str) -> str:
    version = version.strip() or "latest"
    if not (re.fullmatch(NPM_NAME, package) and re.fullmatch(NPM_RANGE, version)):
        raise DshError("its `package` and `version` must name a package of a registry")
    if registry and not re.fullmatch(_ENCRYPTED_OR_LOCAL, registry := public(registry)):
        raise DshError("its `registry` must be an https:// URL")
    return f"npm:{package}@{version}" + (f"#registry={quote(registry, ':/')}" if registry else "")


def archive_location(url: str, sha256: str) -> str:
    url = without_passwords(url).partition("#")[0]
    if not re.fullmatch(r"([0-9a-fA-F]{64})?", sha256):
        raise DshError("its `sha256` must be 64 hexadecimal digits")
    if not (
        url.isprintable() and re.fullmatch("https?://.+" if sha256 else _ENCRYPTED_OR_LOCAL, url)
    ):
        raise DshError("its `url` must start with https://, or with http:// if it has a `sha256`")
    return url + (f"#sha256={sha256.lower()}" if sha256 else "")


def fetch_archive(location: str, target: Path) -> Path:
    """Unpack what one of those locations names into a new directory. Returns the plugin's root."""
    from dsh.plugin_manager.fetch.web import download  # httpx is slow to import

    source, _, fragment = location.partition("#")
    key, _, value = fragment.partition("=")
    if source.startswith("npm:"):
        target.mkdir(parents=True)
        data = tarball_of(source.removeprefix("npm:"), unquote(value))
    else:
        data = download(source, MAX_BYTES)
    if key == "sha256" and hashlib.sha256(data).hexdigest() != value:
        hint = "if a catalog gave that, run `dsh catalog update`; else do not trust the archive"
        raise DshError("it does not match the `sha256` that was given for it", hint)
    return unpacked(data, target)


def unpacked(data: bytes, target: Path) -> Path:
    """Unpack an archive, and return the plugin's root: `target`, or a folder that wraps it all."""
    check_size(0, len(data))
    target.mkdir(parents=True, exist_ok=True)
    unpack(data, target)
    tops = [each for each in target.iterdir() if each.name != "__MACOSX"]
    is_wrapped = len(tops) == 1 and tops[0].is_dir() and not tops[0].is_symlink()
    return tops[0] if is_wrapped and not re.fullmatch(_PARTS, tops[0].name) else target


def unpack(data: bytes, target: Path) -> None:
    """Unpack a zip or tar file. The libraries' own ways have no size limit, and zip's no modes."""
    links, size = {}, 0
    try:
        for count, member in enumerate(_members(data), 1):
            check_size(count, size := size + member.size)
            if member.name.startswith("/") or ".." in member.name.split("/"):
                message = f"the path {member.name!r} leads out of its archive"
                raise DshError(message, "no ordinary tool writes such a path; do not trust it")
            path = target / member.name
            (path if stat.S_ISDIR(member.mode) else path.parent).mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(member.mode):
                links[path] = os.fsdecode(member.content.read(member.size))
            elif not stat.S_ISDIR(member.mode):
                path.write_bytes(member.content.read(member.size))
                path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
        for path, destination in links.items():  # last, so that nothing is written through one
            path.symlink_to(destination)
    except (
        *(zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError),
        *(ValueError, KeyError, FileExistsError, NotADirectoryError, IsADirectoryError),
    ) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise DshError(f"it is no sound zip or tar file: {cause}", "check its URL") from error


def _members(data: bytes) -> Iterator[_Member]:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            for each in zipped.infolist():
                mode = stat.S_IFDIR if each.filename.endswith("/") else each.external_attr >> 16
                yield _Member(each.filename, mode, each.file_size, zipped.open(each))
        return
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        for entry in tar:
            if entry.issym():
                link = os.fsencode(entry.linkname)
                yield _Member(entry.name, stat.S_IFLNK, len(link), io.BytesIO(link))
            elif entry.isdir():
                yield _Member(entry.name, stat.S_IFDIR, 0, io.BytesIO())
            elif content := tar.extractfile(entry):  # for a hard link, its target's content
                size = entry.size or content.seek(0, os.SEEK_END)
                content.seek(0)
                yield _Member(entry.name, stat.S_IMODE(entry.mode), size, content)
