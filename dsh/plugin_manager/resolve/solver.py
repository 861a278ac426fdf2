"""Put one question to uv's resolver, holding each known package to its origin."""

from __future__ import annotations

import copy
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import tomli_w

from dsh.core.secrets import without_passwords
from dsh.plugin_manager.resolve.builds import download
from dsh.plugin_manager.resolve.indexes import (
    Origin,
    address,
    local_path,
    places,
    public,
    recorded_origin,
    with_origin,
)
from dsh.plugin_manager.resolve.requirements import reach
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    file_name,
    fingerprints,
    is_from_index,
    keep,
    lock_text,
    read_lock,
)
from dsh.profiles.generation import LockEntry, Pins
from dsh.profiles.home import Profile
from dsh.profiles.manifest import Indexes

PROJECT = "dsh-profile"  # what uv is told that it resolves for, where it needs a project

_ANNOTATED = r"(?m)^([a-z0-9-]+)(?:==| @ )\S+ *(?:# via (.*))?\n(?: +# from (\S+))?"


_built_in: list[str] = []


class Problem(NamedTuple):
    lines: Mapping[str, str]
    """What is required, by name."""
    files: Mapping[str, Path] = {}
    """Wheels that answer for their names."""
    waived: Mapping[str, Path] = {}
    """Wheels that answer for their names, whatever version is asked of them."""
    preferred: Pins = {}
    """Versions that stay where they can."""
    origins: Mapping[str, Origin] = {}
    """The only place that each of these may come from. Other names are searched for."""
    constraints: Sequence[str] = ()
    flags: Sequence[str] = ()
    without_wheels: Collection[str] = ()
    """Those among `origins` that can only be had by building."""


class Solution(NamedTuple):
    pins: Pins
    """As uv wrote them, so not yet fit to store."""
    messages: str
    routed: Collection[str]
    """The packages that uv was told where to get, which made it take them, needed or not."""


def solve(uv: Uv, problem: Problem) -> Solution:
    """uv ties only what is directly required to an index, so find out first what is needed.

    Meanwhile a namesake in another index may be looked at, but is not built.
    """
    searched = places(uv.indexes)
    origins = problem.origins
    if user_settings().is_on("no-index") or {*searched, *origins.values()} == {searched[-1]}:
        origins = {}
    routes = {
        name: origin
        for name, origin in origins.items()
        if name in problem.lines or origin not in searched or name in problem.without_wheels
    }
    while True:
        unrouted = origins.keys() - routes.keys()
        try:
            solution = _lock(uv, problem, routes, [f"--only-binary={name}" for name in unrouted])
        except UvError:
            if not unrouted:
                raise
            routes = dict(origins)
            continue
        # uv may have gone back to a release that does without a package, for want of its real one.
        more = unrouted & solution.pins.keys() or _shadowed(uv, {n: origins[n] for n in unrouted})
        if not more:
            return solution
        routes |= {name: origins[name] for name in more}


def _shadowed(uv: Uv, origins: Mapping[str, Origin]) -> set[str]:
    """Those that a search would find in another place than their origin."""
    flags = ["--no-deps", *(f"--only-binary={name}" for name in origins)]
    try:
        listed = _listing(uv, Problem({n: n for n in origins}, flags=flags), {}) if origins else {}
    except UvError:
        return set()
    return {name for name, (_, origin) in listed.items() if origin != origins[name]}


def trace(uv: Uv, problem: Problem, solution: Solution) -> tuple[Pins, dict[str, Origin]]:
    """The pins that are needed, and the origin of each that is from an index.

    uv's lock has neither, so where they are in doubt it is asked for its annotated listing.
    """
    pins, searched = solution.pins, places(uv.indexes)
    routes = {name: problem.origins[name] for name in solution.routed}
    from_index = [name for name, pin in pins.items() if is_from_index(pin)]
    is_plain = len(searched) == 1 or routes.keys() >= set(from_index)
    if is_plain and routes.keys() <= problem.lines.keys():
        return pins, {name: routes.get(name, searched[-1]) for name in from_index}

    same = problem._replace(
        constraints=[f"{n}=={pins[n]['version']}" for n in from_index], flags=()
    )
    listed = _listing(uv, same, routes)
    links = ((parent, name) for name, (parents, _) in listed.items() for parent in parents)
    needed = reach(problem.lines, links)
    origins = {name: origin for name, (_, origin) in listed.items() if origin}
    return {name: pin for name, pin in pins.items() if name in needed}, origins | routes


def _listing(
    uv: Uv, problem: Problem, routes: Mapping[str, Origin]
) -> dict[str, tuple[list[str], Origin | None]]:
    """For each package of the solution, what requires it and where it was found."""
    words = ["--annotation-style=line", "--emit-index-annotation"]
    with _compiled(uv, problem, routes, "listing.txt", words) as (listing, _):
        rows = re.findall(_ANNOTATED, listing.read_text("utf-8"))
    known = {address(each.url or _default_index(uv)): each for each in reversed(places(uv.indexes))}
    return {
        name: (via.split(", "), known.get(address(url), Origin(address(url))) if url else None)
        for name, via, url in rows
    }


def _lock(uv: Uv, problem: Problem, routes: Mapping[str, Origin], flags: list[str]) -> Solution:
    with _compiled(uv, problem, routes, "pylock.toml", flags) as (lock, messages):
        pins = read_lock(lock)
    for pin in pins.values():
        for table in artifacts(pin):
            if "path" in table:
                table["path"] = os.path.abspath(lock.parent / table["path"])
    return Solution(pins, messages, routes.keys())


@contextmanager
def _compiled(
    uv: Uv, problem: Problem, routes: Mapping[str, Origin], output: str, flags: Sequence[str]
) -> Iterator[tuple[Path, str]]:
    """uv's output and its messages. The files may hold passwords and signed links, and so go."""
    tables = {origin: _index_table(uv, origin, n) for n, origin in enumerate({*routes.values()})}
    answers = {n: path for n, path in problem.files.items() if n not in problem.waived}
    lines = problem.lines.values()
    with uv.scratch() as scratch:

        def write(name: str, *text: str) -> str:
            (scratch / name).write_text("".join(f"{line}\n" for line in text), "utf-8")
            return f"{scratch.name}/{name}"  # uv would split a whole path at its spaces

        if routes:
            project = {"name": PROJECT, "version": "0", "dependencies": [*lines, *routes]}
            sources = {name: {"index": tables[origin]["name"]} for name, origin in routes.items()}
            settings = {"sources": sources, "index": list(tables.values())}
            document = tomli_w.dumps({"project": project, "tool": {"uv": settings}})
            words = [write("pyproject.toml", document)]
        else:
            words = [write("requirements.in", *lines), "--no-sources"]
        constraints = [write("constraints.in", *_as_urls(answers), *problem.constraints)]
        constraints += user_settings().variables.get("UV_CONSTRAINT", "").split()
        words += [f"--constraints={each}" for each in constraints]
        if problem.waived:
            words.append(f"--overrides={write('overrides.in', *_as_urls(problem.waived))}")
        if output == "pylock.toml":  # uv prefers what it finds there, from the same index
            where = {name: {"index": tables[origin]["url"]} for name, origin in routes.items()}
            write(
                output, lock_text({n: p | where.get(n, {}) for n, p in problem.preferred.items()})
            )
        messages = uv.run(
            "cannot resolve the requirements",
            *("pip", "compile", *words, f"--output-file={scratch.name}/{output}"),
            *("--python", sys.executable, *problem.flags, *flags),
        )
        yield scratch / output, messages


def _as_urls(files: Mapping[str, Path]) -> list[str]:
    return [f"{name} @ {path.as_uri()}" for name, path in files.items()]


def _index_table(uv: Uv, origin: Origin, number: int) -> dict[str, Any]:
    """An index that serves only the packages tied to it, with the user's settings for it."""
    url = re.sub(r"^[\w-]+=", "", uv.with_login(origin.url or _default_index(uv)))
    theirs = (x for x in user_settings().index_tables if address(x.get("url", "")) == address(url))
    ours = {"name": f"dsh-{number}", "url": url, "explicit": True, "default": False}
    return {**next(theirs, {}), **ours, **({"format": "flat"} if origin.flat else {})}


def _default_index(uv: Uv) -> str:
    """The one in the user's settings, or else uv's own."""
    if configured := user_settings().indexes.default:
        return configured
    if not _built_in:
        plain = uv._replace(indexes=Indexes())
        with _compiled(plain, Problem({}), {}, "listing.txt", ["--emit-index-url"]) as (listing, _):
            _built_in.extend(re.findall(r"(?m)^--index-url (\S+)", listing.read_text("utf-8")))
    return _built_in[0] if _built_in else ""


def storable(entry: LockEntry, origin: Origin | None, profile: Profile, uv: Uv) -> LockEntry:
    """uv's entry with its origin, no credentials, and local files copied into the profile."""
    entry.pop("index", None)
    entry.pop("marker", None)
    if _is_signed(archive := entry.get("archive", {})):  # no index could give this link again
        fragment = archive.get("hashes", {}) | {"subdirectory": archive.get("subdirectory")}
        url = f"{archive['url']}#{urlencode({k: v for k, v in fragment.items() if v}, safe='/')}"
        with uv.scratch() as scratch:
            wheel, _ = download(url, scratch, uv)
            return {**entry, "archive": keep(profile, wheel)}
    signed = any(map(_is_signed, artifacts(entry)))
    for table in artifacts(entry):
        table.pop("upload-time", None)
        path = Path(table["path"]) if "path" in table else local_path(table["url"])
        if path and path.is_file():
            table.pop("url", None)
            table.update(keep(profile, path))
        elif "url" in table:
            table["url"] = public(table["url"])
    return with_origin(entry, origin, signed=signed) if origin else entry


def found_again(pins: Pins, origins: dict[str, Origin], uv: Uv) -> Pins:
    """What their origins have now for the same versions, as uv wrote it."""
    lines = {name: f"{name}=={pin['version']}" for name, pin in pins.items()}
    refresh = [] if uv.is_offline else [f"--refresh-package={name}" for name in pins]
    return solve(uv, Problem(lines, origins=origins, flags=["--no-deps", *refresh])).pins


def served_by(place: Origin, pins: Pins, uv: Uv) -> set[str]:
    """The pins whose very files that place has."""
    uv = uv.without_cutoff()
    try:
        found = found_again(pins, dict.fromkeys(pins, place), uv) if pins else {}
    except UvError as error:
        if len(pins) == 1 or "No solution" not in error.output:
            return set()
        return {name for name, pin in pins.items() if served_by(place, {name: pin}, uv)}
    return {
        name
        for name in found.keys() & pins.keys()
        if fingerprints(found[name]) & fingerprints(pins[name])
    }


def is_nothing_new(old: LockEntry, new: LockEntry) -> bool:
    """A pin that came with a vendored export differs from its index's only in having the files."""
    has_files = any("path" in table for table in artifacts(old))
    if has_files and set() < fingerprints(new) <= fingerprints(old):
        return True
    return {**old, "tool": None} == {**new, "tool": None}


def signed_again(pins: Pins, uv: Uv) -> Pins:
    """The pins with links that work now. The hashes stay the lock's, so age is no matter."""
    origins = {name: origin for name, pin in pins.items() if (origin := recorded_origin(pin))}
    signed: Pins = {}
    for name, entry in found_again(pins, origins, uv.without_cutoff()).items():
        links = {file_name(table): table["url"] for table in artifacts(entry)}
        signed[name] = pin = copy.deepcopy(pins[name])
        for table in artifacts(pin):
            table["url"] = links.get(file_name(table), table["url"])
    return signed


def _is_signed(table: dict[str, str]) -> bool:
    url = table.get("url", "")
    return public(url) != without_passwords(url)
