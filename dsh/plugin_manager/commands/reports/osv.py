"""OSV's advisories: their records, the release that fixes each, and a client for OSV's API."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import httpx
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ValidationError

from dsh import __version__
from dsh.core.errors import DshError
from dsh.core.secrets import public, without_secrets
from dsh.plugin_manager.fetch.web import web_client
from dsh.profiles.packages import normalized

ECOSYSTEM = "PyPI"

_EARLIEST = Version("0.dev0")

SERVICE_URL = "https://api.osv.dev"

BATCH = 1000  # the most queries that OSV takes at once

_PAGES = 100  # a page holds about a thousand advisories, so only a faulty service has more

_ATTEMPTS = 3

_HINT = "nothing was checked; try again, or name another service with --service-url URL"

M = TypeVar("M", bound=BaseModel)


class Range(BaseModel):
    type: str = ""
    events: list[dict[str, str]] | None = None


class Affected(BaseModel):
    package: dict[str, Any] | None = None
    ranges: list[Range] | None = None
    versions: list[str] | None = None


class Advisory(BaseModel):
    id: str
    aliases: list[str] | None = None
    withdrawn: str | None = None
    summary: str | None = None
    details: str | None = None
    affected: list[Affected] | None = None
    database_specific: dict[str, Any] | None = None

    @property
    def names(self) -> set[str]:
        return {self.id, *(self.aliases or ())}


def flaws(advisories: Iterable[Advisory]) -> list[list[Advisory]]:
    """Group the records that are aliases of each other, and drop withdrawn records."""
    groups: list[tuple[set[str], list[Advisory]]] = []
    for advisory in advisories:
        if advisory.withdrawn:
            continue
        names = advisory.names
        same = [group for group in groups if not group[0].isdisjoint(names)]
        groups = [group for group in groups if group[0].isdisjoint(names)]
        records = [*(each for _, records in same for each in records), advisory]
        groups.append((names.union(*(known for known, _ in same)), records))
    # A group is shown by its first record, so a record with a summary goes first.
    return [sorted(records, key=lambda x: (not x.summary, x.id)) for _, records in groups]


def first_fix(
    advisories: Sequence[Advisory], name: str, installed: str, ecosystem: str = ECOSYSTEM
) -> str | None:
    """Return the first later release that some advisory names as a fix, and none as affected."""
    entries = [
        each
        for advisory in advisories
        for each in advisory.affected or ()
        if each.package
        and each.package.get("ecosystem") == ecosystem
        and normalized(str(each.package.get("name"))) == normalized(name)
    ]
    ranges = [_events(each) for entry in entries for each in entry.ranges or ()]
    listed = {version for entry in entries for version in _versions(entry.versions or ())}
    fixes = {version for events in ranges for version, kind in events if kind == "fixed"}
    # npm's pre-releases need not be valid in Python. One comes just before its release.
    [current, *_] = *_versions([installed, f"{installed.partition('-')[0]}.dev0"]), _EARLIEST
    for fix in sorted(fix for fix in fixes if fix > current):
        if fix not in listed and not any(_is_within(fix, events) for events in ranges):
            return str(fix)
    return None


def _events(span: Range) -> list[tuple[Version, str]]:
    """Return a range's events in order of version. A range of commits has none."""
    if span.type not in ("ECOSYSTEM", "SEMVER"):
        return []
    events = [
        (_EARLIEST if text == "0" else version, kind)
        for event in span.events or ()
        for kind, text in event.items()
        for version in _versions([text])
    ]
    return sorted(events)  # at one version: fixed, then introduced, then last_affected


def _is_within(version: Version, events: Sequence[tuple[Version, str]]) -> bool:
    limits = [at for at, kind in events if kind == "limit"]
    if limits and version >= max(limits):
        return False
    is_affected = False
    for at, kind in events:
        if kind != "limit" and (version > at if kind == "last_affected" else version >= at):
            is_affected = kind == "introduced"
    return is_affected


def _versions(texts: Iterable[str]) -> Iterator[Version]:
    for text in texts:
        try:
            yield Version(text)
        except InvalidVersion:
            continue  # from before the standard; no installer takes it now


class Release(NamedTuple):
    name: str
    version: str
    ecosystem: str = ECOSYSTEM


class _Match(BaseModel):
    id: str


class _Result(BaseModel):
    vulns: list[_Match] = []
    next_page_token: str = ""
    error: None = None
    """Not in OSV's API. A result with an error must fail validation, not pass as "no findings"."""


class _Batch(BaseModel):
    results: list[_Result]


def advisories_of(releases: Collection[Release], url: str) -> dict[Release, list[Advisory]]:
    """Return each release's advisories. Raises unless the service answers in full."""
    headers = {"User-Agent": f"dsh/{__version__}"}
    try:
        base = httpx.URL(url)
        if base.scheme not in ("http", "https") or not base.host or base.query:
            raise httpx.InvalidURL("it must be http(s)://HOST/PATH")
    except httpx.InvalidURL as error:
        message = f"--service-url cannot be {public(url)!r}: {without_secrets(str(error))}"
        raise DshError(message, f"give the part before /v1, as in {SERVICE_URL}") from None
    # OSV may work on a batch for half a minute before it answers.
    timeout = httpx.Timeout(60, connect=10)
    with web_client(base_url=base, headers=headers, timeout=timeout) as client:
        matches = _matches(client, releases)
        ids = sorted({each for found in matches.values() for each in found})

        def fetch(name: str) -> Advisory:
            return _ask(client, Advisory, f"v1/vulns/{quote(name, safe='')}")

        with ThreadPoolExecutor(8) as pool:
            advisories = dict(zip(ids, pool.map(fetch, ids), strict=True))
    return {release: [advisories[x] for x in sorted(found)] for release, found in matches.items()}


def _matches(client: httpx.Client, releases: Collection[Release]) -> dict[Release, set[str]]:
    """Return each release's advisory ids. Each query has its own pages, and some may be empty."""
    found: dict[Release, set[str]] = {release: set() for release in releases}
    pending = [(release, "") for release in found]
    for _ in range(_PAGES):
        unfinished = []
        for start in range(0, len(pending), BATCH):
            batch = pending[start : start + BATCH]
            body = {"queries": [_query(release, token) for release, token in batch]}
            results = _ask(client, _Batch, "v1/querybatch", body).results
            if len(results) != len(batch):
                raise _failure(client, f"gave {len(results)} results for {len(batch)} queries")
            for (release, _), result in zip(batch, results, strict=True):
                found[release] |= {each.id for each in result.vulns}
                if result.next_page_token:
                    unfinished.append((release, result.next_page_token))
        if not (pending := unfinished):
            return found
    raise _failure(client, f"had not finished after {_PAGES} pages")


def _query(release: Release, token: str) -> dict[str, object]:
    package = {"name": release.name, "ecosystem": release.ecosystem}
    query: dict[str, object] = {"package": package, "version": release.version}
    return query | {"page_token": token} if token else query


def _ask(client: httpx.Client, shape: type[M], path: str, body: object = None) -> M:
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            response = client.request("GET" if body is None else "POST", path, json=body)
        except httpx.HTTPError as error:
            cause = without_secrets(str(error)) or type(error).__name__
            raise _failure(client, f"cannot be reached: {cause}") from error
        if response.status_code not in (429, 500, 502, 503, 504):
            break
    if response.status_code != 200:
        raise _failure(client, f"answered /{path} with status {response.status_code}")
    try:
        return shape.model_validate_json(response.content)
    except ValidationError as error:
        raise _failure(client, f"answered /{path} with something other than OSV's JSON") from error


def _failure(client: httpx.Client, what: str) -> DshError:
    address = public(str(client.base_url)).rstrip("/")
    return DshError(f"cannot audit: the advisory service at {address} {what}", _HINT)
