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

from dsh.core.secrets import public, without_passwords
from dsh.core.storage import local_path
from dsh.plugin_manager.resolve.builds import download
from dsh.plugin_manager.resolve.indexes import (
    Origin,
    address,
    recorded_origins,
    search_order,
    with_origin,
)
from dsh.plugin_manager.resolve.requirements import reach
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import (
    artifacts,
    file_name,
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


_built_in: list[str] = []  # the URL of uv's own default index, once uv has been asked for it


class Problem(NamedTuple):
    lines: Mapping[str, str]
    """The requirements, by package name."""
    files: Mapping[str, Path] = {}
    """Local wheels and stubs. No index is asked about these packages."""
    waived: Mapping[str, Path] = {}
    """Stubs that meet every requirement on their package, whatever its version."""
    preferred: Pins = {}
    """Pins to keep if they fit."""
    origins: Mapping[str, Origin] = {}
    """The only index that each of these packages may come from. uv searches for the others."""
    constraints: Sequence[str] = ()
    flags: Sequence[str] = ()
    without_wheels: Collection[str] = ()
    """The packages in `origins` that have only an sdist."""


class Solution(NamedTuple):
    pins: Pins
    """As uv wrote them, with any credentials: see `storable`."""
    messages: str
    routed: Collection[str]
    """The packages that were tied to an index. uv includes them even if nothing needs them."""


class Listing(NamedTuple):
    """An index's answer to `look_up`."""

    pins: Pins
    messages: str
    missing: dict[str, UvError]
    """The packages of which the index has no fitting release."""


def solve(uv: Uv, problem: Problem) -> Solution:
    """Solve a problem so that each package in its `origins` comes from there.

    uv can tie only a direct requirement to an index. So solve to learn which dependencies are
    needed, make those direct, and solve again. Until a dependency is tied, uv may read a namesake's
    metadata on another index, but builds nothing of it.
    """
    searched = search_order(uv.indexes)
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
        # If uv saw only a namesake, it may have chosen an old release that needs no such package.
        more = unrouted & solution.pins.keys() or _shadowed(uv, {n: origins[n] for n in unrouted})
        if not more:
            return solution
        routes |= {name: origins[name] for name in more}


def _shadowed(uv: Uv, origins: Mapping[str, Origin]) -> set[str]:
    """Return the packages that a search would find on another index than their origin."""
    flags = ["--no-deps", *(f"--only-binary={name}" for name in origins)]
    try:
        listed = (
            _annotations(uv, Problem({n: n for n in origins}, flags=flags), {}) if origins else {}
        )
    except UvError:
        return set()
    return {name for name, (_, origin) in listed.items() if origin != origins[name]}


def trace(uv: Uv, problem: Problem, solution: Solution) -> tuple[Pins, dict[str, Origin]]:
    """Return the pins that are really needed, and the origin of each pin from an index.

    uv's lock tells neither. Where they are in doubt, uv is asked for its annotated output.
    """
    pins, searched = solution.pins, search_order(uv.indexes)
    routes = {name: problem.origins[name] for name in solution.routed}
    from_index = [name for name, pin in pins.items() if is_from_index(pin)]
    is_plain = len(searched) == 1 or routes.keys() >= set(from_index)
    if is_plain and routes.keys() <= problem.lines.keys():
        return pins, {name: routes.get(name, searched[-1]) for name in from_index}

    same = problem._replace(
        constraints=[f"{n}=={pins[n]['version']}" for n in from_index], flags=()
    )
    listed = _annotations(uv, same, routes)
    links = ((parent, name) for name, (parents, _) in listed.items() for parent in parents)
    needed = reach(problem.lines, links)
    origins = {name: origin for name, (_, origin) in listed.items() if origin}
    return {name: pin for name, pin in pins.items() if name in needed}, origins | routes


def _annotations(
    uv: Uv, problem: Problem, routes: Mapping[str, Origin]
) -> dict[str, tuple[list[str], Origin | None]]:
    """Return each package of the solution, with the packages that require it and its origin."""
    words = ["--annotation-style=line", "--emit-index-annotation"]
    with compiled(uv, problem, routes, "listing.txt", words) as (listing, _):
        rows = re.findall(_ANNOTATED, listing.read_text("utf-8"))
    known = {
        address(each.url or _default_index(uv)): each for each in reversed(search_order(uv.indexes))
    }
    return {
        name: (via.split(", "), known.get(address(url), Origin(address(url))) if url else None)
        for name, via, url in rows
    }


def _lock(uv: Uv, problem: Problem, routes: Mapping[str, Origin], flags: list[str]) -> Solution:
    with compiled(uv, problem, routes, "pylock.toml", flags) as (lock, messages):
        pins = read_lock(lock)
    for pin in pins.values():
        for table in artifacts(pin):
            if "path" in table:
                table["path"] = os.path.abspath(lock.parent / table["path"])
    return Solution(pins, messages, routes.keys())


@contextmanager
def compiled(
    uv: Uv, problem: Problem, routes: Mapping[str, Origin], output: str, flags: Sequence[str]
) -> Iterator[tuple[Path, str]]:
    """Run uv, and yield its output file and messages. Its files may hold secrets, so none stays."""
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
        if (
            output == "pylock.toml"
        ):  # uv prefers the pins in its output file, if the index is the same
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
    """Describe an index that serves only the packages tied to it, with the user's settings."""
    url = re.sub(r"^[\w-]+=", "", uv.with_login(origin.url or _default_index(uv)))
    theirs = (x for x in user_settings().index_tables if address(x.get("url", "")) == address(url))
    ours = {"name": f"dsh-{number}", "url": url, "explicit": True, "default": False}
    return {**next(theirs, {}), **ours, **({"format": "flat"} if origin.flat else {})}


def _default_index(uv: Uv) -> str:
    """Return the URL of the default index in the user's settings, or else of uv's own."""
    if configured := user_settings().indexes.default:
        return configured
    if not _built_in:
        plain = uv._replace(indexes=Indexes())
        with compiled(plain, Problem({}), {}, "listing.txt", ["--emit-index-url"]) as (listing, _):
            _built_in.extend(re.findall(r"(?m)^--index-url (\S+)", listing.read_text("utf-8")))
    return _built_in[0] if _built_in else ""


def storable(entry: LockEntry, origin: Origin | None, profile: Profile, uv: Uv) -> LockEntry:
    """Turn uv's entry into a pin: add its origin, drop credentials, and keep its local files."""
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


def look_up(lines: Mapping[str, str], origin: Origin, uv: Uv, flags: Sequence[str] = ()) -> Listing:
    """Ask one index for its newest release that fits each line. Only listings are read.

    Raises if the index cannot be asked.
    """
    if not lines:
        return Listing({}, "", {})
    problem = Problem(lines, origins=dict.fromkeys(lines, origin), flags=["--no-deps", *flags])
    try:
        solution = solve(uv, problem)
    except UvError as error:
        if "No solution" not in error.output:
            raise
        if len(lines) == 1:
            return Listing({}, "", dict.fromkeys(lines, error))
    else:
        return Listing(solution.pins, solution.messages, {})
    # One missing package fails the whole question, and uv names only the first.
    items = list(lines.items())
    a, b = (look_up(dict(half), origin, uv, flags) for half in (items[::2], items[1::2]))
    return Listing(a.pins | b.pins, a.messages + b.messages, a.missing | b.missing)


def look_up_pins(pins: Pins, origin: Origin, uv: Uv) -> Listing:
    """Ask an index, which need not be their origin, for the files of these pinned versions."""
    # If a pin has wheels, uv is kept from an sdist, whose code could run before a hash is checked.
    flags = [f"--only-binary={n}" for n, x in pins.items() if "wheels" in x or "sdist" not in x]
    return look_up(exact_lines(pins), origin, uv, [*flags, *uv.refresh_flags(pins)])


def found_again(pins: Pins, origins: Mapping[str, Origin], uv: Uv) -> Pins:
    """Return uv's current entries for these pinned versions. Raises if any is missing."""
    flags = ["--no-deps", *uv.refresh_flags(pins)]
    return solve(uv, Problem(exact_lines(pins), origins=origins, flags=flags)).pins


def exact_lines(pins: Pins) -> dict[str, str]:
    return {name: f"{name}=={pin['version']}" for name, pin in pins.items() if "version" in pin}


def signed_again(pins: Pins, uv: Uv) -> Pins:
    """Return the pins with newly signed links. The lock's hashes stay, so no cutoff applies."""
    signed: Pins = {}
    for name, entry in found_again(pins, recorded_origins(pins), uv.without_cutoff()).items():
        links = {file_name(table): table["url"] for table in artifacts(entry)}
        signed[name] = pin = copy.deepcopy(pins[name])
        for table in artifacts(pin):
            table["url"] = links.get(file_name(table), table["url"])
    return signed


def _is_signed(table: dict[str, str]) -> bool:
    url = table.get("url", "")
    return public(url) != without_passwords(url)
