"""Lock a Python runtime for every platform, and choose the lock's packages for this one."""

import tomllib
from functools import cache
from typing import Any

from packaging.markers import Marker
from packaging.tags import Tag, sys_tags
from packaging.utils import parse_wheel_filename

from dsh.core.errors import DshError
from dsh.plugin_manager.resolve.conflicts import NeedsBuild, explain, is_unreachable
from dsh.plugin_manager.resolve.runtimes import PYTHON, Lock, Need, check_entry, check_requirement
from dsh.plugin_manager.resolve.solver import Problem, Solution, compiled, storable, trace
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.wheels import artifacts, file_name
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.metadata import parse
from dsh.profiles.packages import normalized

_FILES = {"wheels", "sdist", "archive", "vcs"}

_OLDEST_PYTHON = "3.11"  # that dsh runs on


def lock_python(need: Need, live: Snapshot, uv: Uv) -> Lock:
    """Resolve for every platform and Python or, if that does not suit this one, for it alone."""
    for line in (*need.requires, *need.constraints):
        check_requirement(PYTHON, line)
        url = found.url if (found := parse(line)) else line
        if url and uv.no_scripts and not url.partition("#")[0].endswith(".whl"):
            raise NeedsBuild(f"{line} must be built from source")
    # Keyed by the line, since a URL may come with no name, and a name with several markers.
    problem = Problem({line: line for line in need.requires}, constraints=need.constraints)
    try:
        try:
            pins = solve_for_all(problem, uv, _OLDEST_PYTHON)
            fits = all(_has_file(pin, uv) for pin in for_this_python(pins).values())
        except UvError as error:
            if "Failed to fetch" in error.output:
                raise
            fits = False
        pins = pins if fits else _solve(problem, uv)
        here = for_this_python(pins)
        direct = [key for key in here if any(_names(line, here[key]) for line in need.requires)]
        origins = trace(uv, problem, Solution(here, "", ()))[1]
    except UvError as error:
        raise _explained(error, live, uv) from error
    packages = {}
    for key, pin in pins.items():
        marker = {"marker": pin["marker"]} if "marker" in pin else {}
        packages[key] = storable(pin, origins.get(pin["name"]), live.profile, uv) | marker
        check_entry(PYTHON, key, packages[key])
    return Lock(PYTHON, need.digest, packages, direct)


def for_this_python(packages: Pins) -> Pins:
    """Return the packages whose markers hold here, by name, with only the wheels that suit."""
    chosen = (x for x in packages.values() if "marker" not in x or Marker(x["marker"]).evaluate())
    here = {x["name"]: {key: each for key, each in x.items() if key != "marker"} for x in chosen}
    for pin in (each for each in here.values() if "wheels" in each):
        if wheels := [each for each in pin.pop("wheels") if is_for_here(each)]:
            pin["wheels"] = wheels
    return here


def is_for_here(wheel: dict[str, Any]) -> bool:
    return not _tags().isdisjoint(parse_wheel_filename(file_name(wheel))[3])


@cache
def _tags() -> frozenset[Tag]:
    return frozenset(sys_tags())


def solve_for_all(problem: Problem, uv: Uv, oldest_python: str) -> Pins:
    return _solve(problem, uv, "--universal", f"--python-version={oldest_python}")


def _solve(problem: Problem, uv: Uv, *flags: str) -> Pins:
    refresh = [] if uv.is_offline else ["--refresh"]
    with compiled(uv, problem, {}, "pylock.toml", [*flags, *refresh]) as (file, _):
        entries = tomllib.loads(file.read_text("utf-8")).get("packages", [])
    pins: Pins = {}
    for entry in entries:
        for table in (each for each in artifacts(entry) if "path" in each):
            table["path"] = str((file.parent / table["path"]).resolve())
        # Markers may choose between several versions of one package.
        pins[f"{entry['name']} {len(pins)}" if entry["name"] in pins else entry["name"]] = entry
    return pins


def _has_file(pin: LockEntry, uv: Uv) -> bool:
    return any(key != "sdist" or uv.may_build for key in pin.keys() & _FILES)


def _names(line: str, pin: LockEntry) -> bool:
    if found := parse(line):
        return bool(normalized(found.name) == pin["name"])
    urls = (table.get("url", "") for table in artifacts(pin))
    return any(url and url.removesuffix(".git") in line for url in urls)


def _explained(error: UvError, live: Snapshot, uv: Uv) -> DshError:
    found = explain(error, live.host.lending(()))
    if "building from source is disabled" in error.output and uv.no_scripts and not uv.no_build:
        return NeedsBuild(found.message)
    is_conflict = "No solution" in error.output and not is_unreachable(error)
    hint = "its requirements must fit each other, and the Python that dsh runs on"
    return DshError(found.message, hint if is_conflict else found.hint)
