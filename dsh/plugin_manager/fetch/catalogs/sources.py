"""`catalog add`, `update` and `remove`, and the fetching of a catalog from its source."""

from __future__ import annotations

import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.secrets import public, shown_location
from dsh.core.storage import local_path, locked
from dsh.core.terminal import progress
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.catalogs.marketplace import (
    Base,
    from_gallery,
    read_entries,
    read_renames,
)
from dsh.plugin_manager.fetch.catalogs.stored import FILES, NAME, Catalog, Entry
from dsh.plugin_manager.fetch.checkout import Checkout
from dsh.plugin_manager.fetch.formats.description import Omission, as_name
from dsh.plugin_manager.fetch.formats.files import is_inside, parse_object, read_object
from dsh.plugin_manager.fetch.git import (
    Commit,
    Repositories,
    git_location,
    is_page,
    keep_commit,
    page_location,
    parse_address,
)
from dsh.plugin_manager.trees import delete

MAX_BYTES = 32 * 1024**2


# With no list, a repository's catalog is its folders that hold one of these, as Kiro's are.
_MANIFESTS = ("POWER.md", "gemini-extension.json", "plugin.json", ".*-plugin/plugin.json")
_FOLDERS = [f"{parent}*/{name}" for parent in ("", "plugins/") for name in _MANIFESTS]

_FORMS = "give github:OWNER/REPO, git+URL, a directory, or the path or URL of a marketplace.json"


class Fetched(NamedTuple):
    catalog: Catalog
    left_out: list[Omission]
    commit: Commit | None
    """Of a repository. It lasts as long as the directory of the `Repositories` that fetched it."""
    before: Catalog | None = None


class _Listing(NamedTuple):
    """One of the files that a catalog is made of."""

    document: dict[str, Any]
    agent: str = ""


def named(source: str, name: str | None, repositories: Repositories) -> Fetched:
    """Fetch a new catalog, by default under the name that it gives itself."""
    fetched = fetch(source, name, repositories)
    name = fetched.catalog.name
    if not re.fullmatch(NAME, name):
        hint = "give it one of letters, digits, '.', '_' and '-': --name NAME"
        raise DshError(f"{name!r} cannot be a catalog's name", hint)
    return fetched


def add(home: Path, text: str, name: str | None = None) -> Fetched:
    with tempfile.TemporaryDirectory() as scratch:
        fetched = named(location_of(text.strip()), name, Repositories(Path(scratch)))
        name = fetched.catalog.name
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(_lock_file(home)):
            before = stored.read(home, name) if name in stored.names(home) else None
            # Another source under the same name would decide what `plugin update` installs.
            if before and before.source != fetched.catalog.source:
                remove = f"dsh catalog remove {name}"
                raise DshError(
                    f"there is a catalog {name!r} already, from {before.source}",
                    f"give this one another name with --name, or run `{remove}` first",
                )
            _store(home, fetched)
    return fetched._replace(before=before)


def update(home: Path, name: str) -> Fetched:
    stored.file_of(home, name)  # refuse an unknown name before a lock file is made
    with locked(_lock_file(home)), tempfile.TemporaryDirectory() as scratch:
        before = stored.read(home, name)
        _store(home, fetched := fetch(before.source, name, Repositories(Path(scratch))))
    return fetched._replace(before=before)


def remove(home: Path, name: str) -> None:
    file = stored.file_of(home, name)
    with locked(_lock_file(home)):
        file.unlink(missing_ok=True)
        delete(stored.cache_of(home, name))


def _store(home: Path, fetched: Fetched) -> None:
    """Store a catalog, and keep its commit for `plugin add` and `plugin search`."""
    delete(cache := stored.cache_of(home, fetched.catalog.name))
    if fetched.commit:
        keep_commit(fetched.commit, cache)
    stored.write(home, fetched.catalog)


def _lock_file(home: Path) -> Path:
    return home / "locks" / ".catalogs.lock"  # no profile's name starts with a dot


def location_of(text: str) -> str:
    if is_page(text):
        if re.search(r"(?<!/marketplace)\.json([?#]|$)", text):
            raise DshError(f"{public(text)} is a page that shows a file", "give the file's raw URL")
        return page_location(text)
    if (location := git_location(text)) or text.startswith(("http://", "https://")):
        return location or text
    path = os.path.abspath(local_path(text) or os.path.expanduser(text))
    if not os.path.exists(path):
        raise DshError(f"there is no file or directory {public(text)}", _FORMS)
    return path


def fetch(source: str, name: str | None, repositories: Repositories) -> Fetched:
    shown, commit, left_out = shown_location(source), None, list[Omission]()
    base: Base = None
    progress(f"Fetching the catalog {name or shown}")
    try:
        if source.startswith("git+"):
            address = parse_address(source)
            commit = repositories.commit(address)
            files = Path(tempfile.mkdtemp(dir=commit.store.parent), "files")
            checkout = Checkout(commit, files, offline=True)
            base = parse_address(shown)._replace(ref=commit.id)
            root = _write_lists(checkout, address.subdirectory)
            listings = [*_in_directory(root, address.names[-1], left_out)]
        elif "://" in source:
            from dsh.plugin_manager.fetch.web import download  # httpx is slow to import

            listings = [_parse(download(source, MAX_BYTES), "it")]
        elif os.path.isdir(source):
            base = Path(source)
            listings = [*_in_directory(base, base.name, left_out)]
        else:
            base, listings = _in_file(Path(source))
        entries = _merged(listings, base, left_out)
    except DshError as error:
        message = f"cannot read the catalog {shown}: {error.message}"
        raise DshError(message, error.hint or _FORMS) from error
    catalog = Catalog(
        name or str(listings[0].document.get("name") or ""),
        shown,
        commit.id if commit else "",
        int(time.time()),
        entries,
        {old: new for x in listings[::-1] for old, new in read_renames(x.document).items()},
        str(base) if isinstance(base, Path) else "",
    )
    return Fetched(catalog, left_out, commit)


def _merged(listings: list[_Listing], base: Base, left_out: list[Omission]) -> list[Entry]:
    """Join a repository's lists for several agents. Of entries with one name, the first counts."""
    entries: dict[str, Entry] = {}
    for document, agent in listings:
        known = set(entries)
        found, faulty = read_entries(document, base, agent)
        entries |= {x.name.lower(): x for x in found if x.name.lower() not in known}
        left_out += [each for each in faulty if each.what.lower() not in known]
    return list(entries.values())


def _write_lists(checkout: Checkout, directory: str) -> Path:
    """Write out the catalog's files or, if it has none, its plugins' manifests."""
    root = checkout.find(directory)
    if root is None:
        raise DshError(f"it has no directory {directory}", "correct the subdirectory")
    if not [place for place in FILES if checkout.find(f"{directory}/{place}")]:
        for file in checkout.commit.files(directory) or []:
            if any(Path("/", file.path).match(f"/{pattern}") for pattern in _FOLDERS):
                checkout.find(f"{directory}/{file.path}")
    return root


def _in_directory(root: Path, name: str, left_out: list[Omission]) -> Iterator[_Listing]:
    places = [place for place in FILES if os.path.lexists(root / place)]
    for place in places:
        try:
            document = read_object(root, place, MAX_BYTES)
            if place != places[0] and not isinstance(document.get("plugins"), list):
                raise DshError("it has no list of `plugins`")
            yield _Listing(document, FILES[place])
        except DshError as error:
            if place == places[0]:
                raise
            left_out.append(Omission(place, error.message))
    if not places:
        yield _of_folders(root, name)


def _of_folders(root: Path, name: str) -> _Listing:
    files = (file.relative_to(root) for pattern in _FOLDERS for file in root.glob(pattern))
    folders = {x.parents[x.parent.name.startswith(".")] for x in files if is_inside(root, str(x))}
    plugins = [{"name": x.name, "source": f"./{x}"} for x in sorted(folders) if x.name]
    if not plugins:
        message = "it has no marketplace.json in any agent's place, and no folders of plugins"
        raise DshError(message, "if it is one plugin, use `dsh plugin add`")
    return _Listing({"name": as_name(name), "plugins": plugins})


def _in_file(path: Path) -> tuple[Path, list[_Listing]]:
    """Read one file. Its paths start above the folders that its agent keeps such a file in."""
    if not path.is_file():
        raise DshError("it is not a file", _FORMS)
    with open(path, "rb") as file:
        listing = _parse(file.read(MAX_BYTES + 1), path.name)
    for place, agent in FILES.items():
        if (folder := Path(place).parent).name and path.parent.match(str(folder)):
            return path.parents[len(folder.parts)], [listing._replace(agent=agent)]
    return path.parent, [listing]


def _parse(data: bytes, name: str) -> _Listing:
    if data.lstrip().startswith(b"["):
        with suppress(ValueError, RecursionError):
            return _Listing(from_gallery(json.loads(data)), "gemini")
    return _Listing(parse_object(data, name, MAX_BYTES))
