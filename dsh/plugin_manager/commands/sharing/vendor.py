"""`profile export --vendor`: get a wheel of every pin, so that an import needs no index."""

from __future__ import annotations

import copy
import hashlib
import netrc
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from packaging.utils import parse_wheel_filename

from dsh.core.errors import DshError
from dsh.core.secrets import public
from dsh.core.terminal import progress
from dsh.plugin_manager.fetch.packages import python_wheel
from dsh.plugin_manager.request import Spec
from dsh.plugin_manager.resolve.builds import download, wrong_hash
from dsh.plugin_manager.resolve.indexes import is_signed, locations
from dsh.plugin_manager.resolve.npm import with_tarballs
from dsh.plugin_manager.resolve.runtimes import NPM, Lock, repository_of
from dsh.plugin_manager.resolve.solver import signed_again
from dsh.plugin_manager.resolve.universal import for_this_python, is_for_here
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    file_name,
    fingerprints,
    is_kept,
    keep,
    kept_file,
)
from dsh.plugin_manager.store.environments import install_source
from dsh.plugin_manager.store.launchers import directory_of
from dsh.plugin_manager.store.runtimes import as_only_plugin
from dsh.profiles.generation import LockEntry, Pins, Snapshot

Table = dict[str, Any]


def vendored(live: Snapshot, pins: Pins, earlier: Path, uv: Uv) -> tuple[Pins, list[DshError]]:
    """Keep every pin's wheels in the profile. Returns the pins, with URLs intact, and warnings.

    `earlier` is the last export's directory of wheels, which may save downloads.
    """
    pins, warnings = copy.deepcopy(pins), list[DshError]()
    for name, pin in pins.items():
        pin_uv = uv._replace(indexes=install_source(live, pin, uv))
        published = fingerprints(pin)
        if "wheels" in pin:
            warnings += _get_wheels(live, pin, earlier, pin_uv)
        elif not (is_kept(pin.get("archive", {})) and pin["archive"]["path"].endswith(".whl")):
            pins[name] = _build_wheel(live, pin, pin_uv)
        if replaced := sorted(published - fingerprints(pins[name])):
            pins[name].setdefault("tool", {}).setdefault("dsh", {})["made-from"] = replaced
    if specific := [name for name, pin in pins.items() if not _runs_anywhere(pin)]:
        message = f"the wheels of {', '.join(specific)} suit only some Pythons and platforms"
        warnings.append(DshError(message, "on another, the import gets those from their index"))
    return pins, warnings


def vendored_runtime(
    live: Snapshot, plugin: str, lock: Lock, packages: Pins, earlier: Path, uv: Uv
) -> tuple[Pins, list[DshError]]:
    """The same for a hook's or a server's `packages`, as far as this platform uses them."""
    if lock.ecosystem == NPM:
        return _with_tarballs(live, lock, uv)
    part, uv = as_only_plugin(live, plugin), uv.granting(live.manifest.requirements[plugin])
    here, warnings = vendored(part, for_this_python(packages), earlier, uv)
    for key, entry in packages.items():
        if for_this_python({key: entry}):
            pin = here[entry["name"]] | {k: x for k, x in entry.items() if k == "marker"}
            others = [each for each in entry.get("wheels", []) if not is_for_here(each)]
            packages[key] = pin | ({"wheels": [*pin["wheels"], *others]} if others else {})
    return packages, warnings


def _with_tarballs(live: Snapshot, lock: Lock, uv: Uv) -> tuple[Pins, list[DshError]]:
    installed = directory_of(live.profile, lock)
    used = {
        k: x for k, x in lock.packages.items() if not x.get("optional") or (installed / k).exists()
    }
    warnings = []
    if specific := sorted(
        {each["name"] for each in used.values() if "os" in each or "cpu" in each}
    ):
        message = f"the npm packages {', '.join(specific)} suit only some platforms"
        warnings.append(DshError(message, "on another, the import gets those from their registry"))
    if from_git := sorted({each["name"] for each in used.values() if repository_of(each)}):
        warnings.append(DshError(f"an import still fetches {', '.join(from_git)} from git"))
    return with_tarballs(lock, used, live.profile, uv), warnings


def _get_wheels(live: Snapshot, pin: LockEntry, earlier: Path, uv: Uv) -> Iterator[DshError]:
    for table in pin["wheels"]:
        if is_kept(table):
            continue
        file = earlier / file_name(table)
        with uv.scratch() as scratch:
            if not (file.is_file() and table.get("hashes") and _matches(file, table)):
                progress(f"Fetching {file.name}")
                link, file = _url(pin, table, uv), scratch / file.name
                if not _fetch_as_published(link, file, uv):
                    # uv has more ways to log in, and a cache, but gives a wheel only unpacked.
                    file, _ = download(_with_hashes(link, table), scratch, uv)
                    for stale in ("url", "size"):
                        table.pop(stale, None)
                    message = f"{file.name} was packed anew, so its hash is not the index's"
                    yield DshError(message, "its files are the same, and uv has checked them")
                elif not _matches(file, table):
                    raise wrong_hash(link)
            table.update(keep(live.profile, file))


def _build_wheel(live: Snapshot, pin: LockEntry, uv: Uv) -> LockEntry:
    """Build a pin's sdist or repository now, since a build at import would need the network."""
    [table] = artifacts(pin)
    if is_kept(table):
        spec = Spec("path", pin["name"], location=str(kept_file(live.profile, table)))
    elif "commit-id" in table:
        inside = f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
        spec = Spec("git", pin["name"], location=f"git+{table['url']}@{table['commit-id']}{inside}")
    elif "url" in table:
        spec = Spec("url", pin["name"], location=_with_hashes(_url(pin, table, uv), table))
    else:
        return pin  # a directory of this machine, which the export refuses
    built, _ = python_wheel(spec, live.profile, live.host, uv)
    if "sdist" in pin:
        return pin | {"wheels": built["wheels"]}
    return {"name": pin["name"], "version": built["version"], "archive": built["wheels"][0]}


def _url(pin: LockEntry, table: Table, uv: Uv) -> str:
    """Return a file's URL. Locks hold no signatures, so a signed URL is asked for again."""
    if is_signed(pin):
        remote = pin | {"wheels": [each for each in pin.get("wheels", []) if "url" in each]}
        tables = artifacts(signed_again({pin["name"]: remote}, uv)[pin["name"]])
        table = next(each for each in tables if file_name(each) == file_name(table))
    return str(table["url"])


def _with_hashes(link: str, table: Table) -> str:
    fragment = table.get("hashes", {}) | {"subdirectory": table.get("subdirectory")}
    return f"{link}#{urlencode({key: each for key, each in fragment.items() if each}, safe='/')}"


def _matches(file: Path, table: Table) -> bool:
    def digest(kind: str) -> str:
        with open(file, "rb") as data:
            return hashlib.file_digest(data, kind).hexdigest()

    hashes = table.get("hashes", {})
    return all(
        digest(kind) == hashes[kind] for kind in hashes.keys() & hashlib.algorithms_guaranteed
    )


def _fetch_as_published(link: str, file: Path, uv: Uv) -> bool:
    """Download a wheel unchanged, so that its hash is the index's. Returns False on failure."""
    import httpx

    from dsh.plugin_manager.fetch.web import web_client

    if uv.is_offline:
        return False
    try:
        web = web_client(auth=_login(link, uv), follow_redirects=True, timeout=30)
        with web, web.stream("GET", link) as response, open(file, "wb") as out:
            out.writelines(response.raise_for_status().iter_bytes())
    except httpx.HTTPError:
        return False
    return True


def _login(link: str, uv: Uv) -> tuple[str, str] | None:
    """Find a login as uv does: in an index URL on the same server, or else in ~/.netrc."""
    server = urlsplit(link)
    for location in (*locations(uv.given), *locations(user_settings().indexes)):
        place = urlsplit(re.sub(r"^[\w-]+=", "", location))
        if place.username and urlsplit(public(place.geturl()))[:2] == server[:2]:
            return unquote(place.username), unquote(place.password or "")
    with suppress(OSError, netrc.NetrcParseError):
        logins = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc")
        if entry := logins.authenticators(server.hostname or ""):
            return entry[0], entry[2]
    return None


def _runs_anywhere(pin: LockEntry) -> bool:
    names = [file_name(x) for x in artifacts(pin) if "path" in x and x["path"].endswith(".whl")]
    tags = (tag for name in names for tag in parse_wheel_filename(name)[3])
    return not names or any(str(tag) == "py3-none-any" for tag in tags)
