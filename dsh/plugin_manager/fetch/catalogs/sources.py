"""`catalog add`, `update` and `remove`. No other command contacts a catalog's source."""

from __future__ import annotations

import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import locked
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.catalogs.marketplace import Base, read_entries
from dsh.plugin_manager.fetch.catalogs.stored import NAME, Catalog
from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.fetch.formats.detect import MARKETPLACE
from dsh.plugin_manager.fetch.formats.files import parse_object, read_object
from dsh.plugin_manager.fetch.git import fetch_commit, git_location, parse_address
from dsh.plugin_manager.resolve.indexes import local_path, public, shown_location

MAX_BYTES = 32 * 1024**2

_PLACES = (MARKETPLACE, "marketplace.json")

_FORMS = "give github:OWNER/REPO, git+URL, a directory, or the path or URL of a marketplace.json"


class Fetched(NamedTuple):
    catalog: Catalog
    left_out: list[Omission]
    before: Catalog | None = None


def add(home: Path, text: str, name: str | None = None) -> Fetched:
    fetched = _fetch(_source(text.strip()), name)
    name = fetched.catalog.name
    if not re.fullmatch(NAME, name):
        hint = "give it one of letters, digits, '.', '_' and '-': --name NAME"
        raise DshError(f"{name!r} cannot be a catalog's name", hint)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(_lock_file(home)):
        before = stored.read(home, name) if name in stored.names(home) else None
        # Another source under the same name would decide what `plugin update` installs.
        if before and before.source != fetched.catalog.source:
            raise DshError(
                f"there is a catalog {name!r} already, from {before.source}",
                f"give this one another name with --name, or run `dsh catalog remove {name}` first",
            )
        stored.write(home, fetched.catalog)
    return fetched._replace(before=before)


def update(home: Path, name: str) -> Fetched:
    stored.file_of(home, name)  # refuse an unknown name before a lock file is made
    with locked(_lock_file(home)):
        before = stored.read(home, name)
        fetched = _fetch(before.source, name)
        stored.write(home, fetched.catalog)
    return fetched._replace(before=before)


def remove(home: Path, name: str) -> None:
    file = stored.file_of(home, name)
    with locked(_lock_file(home)):
        file.unlink(missing_ok=True)


def _lock_file(home: Path) -> Path:
    return home / "locks" / ".catalogs.lock"  # no profile's name starts with a dot


def _source(text: str) -> str:
    if (location := git_location(text)) or text.startswith(("http://", "https://")):
        return location or text
    path = os.path.abspath(local_path(text) or os.path.expanduser(text))
    if not os.path.exists(path):
        raise DshError(f"there is no file or directory {public(text)}", _FORMS)
    return path


def _fetch(source: str, name: str | None) -> Fetched:
    shown, commit = shown_location(source), ""
    base: Base = None
    try:
        if source.startswith("git+"):
            document, commit = _from_repository(source)
            base = parse_address(shown)._replace(ref=commit)
        elif "://" in source:
            document = parse_object(_download(source), "it", MAX_BYTES)
        else:
            document, base = _from_disk(Path(source))
        entries, left_out = read_entries(document, base)
    except DshError as error:
        raise DshError(f"cannot read the catalog {shown}: {error.message}", error.hint) from error
    name = name or str(document.get("name") or "")
    return Fetched(Catalog(name, shown, commit, int(time.time()), entries), left_out)


def _from_disk(path: Path) -> tuple[dict[str, Any], Path]:
    """Return the catalog's document, and the base of its relative sources."""
    if not path.is_dir():
        base = path.parents[1] if path.parent.name == ".claude-plugin" else path.parent
        return read_object(path.resolve().parent, path.resolve().name, MAX_BYTES), base
    for place in _PLACES:
        if os.path.lexists(path / place):
            return read_object(path, place, MAX_BYTES), path
    raise DshError(f"it has no {MARKETPLACE}", "if it is one plugin, use `dsh plugin add`")


def _from_repository(location: str) -> tuple[dict[str, Any], str]:
    address = parse_address(location)
    with tempfile.TemporaryDirectory() as scratch:
        commit = fetch_commit(address, Path(scratch, "git"))
        files = commit.files(address.subdirectory, _PLACES) or []
        commit.unpack(files, Path(scratch, "files"))
        return _from_disk(Path(scratch, "files"))[0], commit.id


def _download(url: str) -> bytes:
    import httpx  # slow to import, and few catalogs need it

    from dsh.plugin_manager.fetch.web import web_client

    data = bytearray()
    try:
        with (
            web_client(follow_redirects=True, timeout=30) as web,
            web.stream("GET", url) as response,
        ):
            if response.is_error:
                raise DshError(f"the server said {response.status_code}", _FORMS)
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DshError(str(error) or type(error).__name__, "check the URL") from error
    return bytes(data)
