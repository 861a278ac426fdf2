"""Carry the pins of dependencies between dsh.lock and a generation.

The lock is for every platform and Python, and names no file's address. A sync resolves as any
change does, held to the lock's versions and hashes, so each machine may use its own mirror.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from dsh.core.errors import DshError
from dsh.core.storage import local_path
from dsh.core.terminal import progress, warn
from dsh.plugin_manager.project.lock import Entry, Runtime
from dsh.plugin_manager.request import Release, Wanted
from dsh.plugin_manager.resolve.indexes import Provenance, search_order, without_host
from dsh.plugin_manager.resolve.per_index import Job, held_to, local_wheels
from dsh.plugin_manager.resolve.runtimes import NPM, Lock, Need, digest_of, needs_of, repository_of
from dsh.plugin_manager.resolve.solver import Problem
from dsh.plugin_manager.resolve.universal import for_this_python, lock_python, solve_for_all
from dsh.plugin_manager.resolve.uv import Uv, UvError
from dsh.plugin_manager.resolve.wheels import artifacts, sha256
from dsh.plugin_manager.store.runtimes import for_plugin
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.metadata import parse
from dsh.profiles.packages import normalized

_OLDEST_MINOR = 11  # of the Pythons that dsh runs on


def for_here(releases: Iterable[Release]) -> dict[str, Release]:
    return {x.name: x for x in releases if not x.marker or Marker(x.marker).evaluate()}


def release_of(pin: LockEntry) -> Release:
    hashes = set[str]()
    for table in artifacts(pin):
        file = table.get("path") or local_path(table.get("url", ""))
        hashes.add(table.get("hashes", {}).get("sha256") or (sha256(Path(file)) if file else ""))
    commit = repository[1] if (repository := repository_of(pin)) else ""
    digests = tuple(sorted(filter(None, hashes)))
    return Release(pin["name"], pin.get("version", ""), pin.get("marker", ""), commit, digests)


def covers(release: Release | None, pin: LockEntry | None) -> bool:
    """Whether the lock allows exactly this pin: its version, and each of its files."""
    if release is None or pin is None:
        return False
    own = release_of(pin)
    is_same = (own.version, own.commit) == (release.version, release.commit)
    return is_same and {*own.sha256} <= {*release.sha256}


def constraints_of(releases: Iterable[Release]) -> list[str]:
    chosen = (each for each in releases if each.version and not each.commit)
    return [f"{x.name}=={x.version}" + (f" ; {x.marker}" if x.marker else "") for x in chosen]


def packages_of(
    staged: Snapshot, name: str, kept: Entry | None, preferred: Mapping[str, Release], uv: Uv
) -> Sequence[Release]:
    """Return the packages of a Python plugin: those of `kept` if they still serve, or new ones."""
    part = without_host(staged.holder(name))
    provenance, added = Provenance(part), part.manifest.requirements
    pins = part.inventory.pins
    own = {x: pins[x] for x in pins if x in part.host.first_party or _is_built(part, x)}
    needed = provenance.graph.below([name]) & pins.keys() - own.keys()
    if kept and all(covers(for_here(kept.packages).get(x), pins[x]) for x in needed):
        return kept.packages
    if not (needed or _may_need_more(part, name)):
        return ()
    progress(f"Locking {name} for every platform")
    uv = uv._replace(indexes=added[name].indexes).granting(added[name])
    # A package of another plugin's index is not looked for in this one's.
    foreign = {x: pins[x] for x in needed if provenance.origin(x) not in search_order(uv.indexes)}
    job = Job(part, Wanted(built=own), uv, provenance, set())
    problem = Problem(
        {name: added[name].line},
        files=local_wheels(job, uv, foreign, set()),
        preferred={x.name: {"name": x.name, "version": x.version} for x in preferred.values()},
    )
    here = [release_of(pins[x]) for x in sorted(needed - foreign.keys())]
    found = _solve(problem, here, _oldest_python(part, name), uv)
    releases = [release_of(x) for x in found.values() if x["name"] not in problem.files]
    for lacking in [x for x in needed if not covers(for_here(releases).get(x), pins[x])]:
        releases = [*(x for x in releases if x.name != lacking), release_of(pins[lacking])]
    for release in (each for each in releases if not (each.sha256 or each.commit)):
        raise DshError(f"{release.name} has no hash to lock", "use an index that gives hashes")
    return tuple(sorted(releases))


def _is_built(part: Snapshot, name: str) -> bool:
    added = part.manifest.requirements.get(name)
    return added is not None and added.kind != "index"


def _may_need_more(part: Snapshot, name: str) -> bool:
    """Whether another platform, or an extra of the host's, could need what is not installed."""
    lines = (line for line in part.inventory.packages[name].requires if "extra ==" not in line)
    found = (each for each in map(parse, lines) if each)
    has_extras = bool(part.manifest.requirements[name].extras)
    return has_extras or any(
        x.extras or normalized(x.name) not in part.host.packages for x in found
    )


def _oldest_python(part: Snapshot, name: str) -> str:
    allowed = SpecifierSet(part.inventory.packages[name].requires_python)
    minor = sys.version_info.minor
    return f"3.{next((x for x in range(_OLDEST_MINOR, minor) if f'3.{x}' in allowed), minor)}"


def _solve(problem: Problem, here: Sequence[Release], oldest: str, uv: Uv) -> Pins:
    """Use this machine's versions everywhere or, failing that, for this Python and platform."""
    this_one = f"python_version == '3.{sys.version_info[1]}'"
    for marker in ("", this_one, f"{this_one} and sys_platform == '{sys.platform}'"):
        constraints = constraints_of(each._replace(marker=marker) for each in here)
        try:
            return solve_for_all(problem._replace(constraints=constraints), uv, oldest)
        except UvError as error:
            if "Failed to fetch" in error.output:
                raise
            why = error.one_line
    warn(f"{', '.join(problem.lines)} is locked only for this Python and platform: {why}")
    return {}


def runtimes_of(
    staged: Snapshot, name: str, locks: Mapping[str, Lock], kept: Mapping[str, Runtime]
) -> dict[str, Runtime]:
    """Return a converted plugin's runtimes as the lock has them. Each of `kept` stays if it can."""
    runtimes = {}
    for label, need in needs_of(staged, name).runtimes.items():
        lock, digest = locks.get(label), _digest(need)
        if lock is None or lock.problem:
            continue
        if lock.ecosystem == NPM:  # without the registries, which are each user's own setting
            runtimes[label] = Runtime(digest, (), tuple(lock.direct), lock.manifest, lock.packages)
        elif (old := kept.get(label)) and old.need == digest and _allows(old, lock):
            runtimes[label] = old
        else:
            releases = sorted(map(release_of, lock.packages.values()))
            runtimes[label] = Runtime(digest, tuple(releases))
    return runtimes


def locks_of(
    staged: Snapshot, name: str, entry: Entry, installed: Mapping[str, Lock], uv: Uv
) -> dict[str, Lock]:
    """Reverse `runtimes_of`. A runtime that the lock lacks stays as it is `installed`."""
    locks = dict(installed)
    for label, need in needs_of(staged, name).runtimes.items():
        runtime, old = entry.runtimes.get(label), installed.get(label)
        if runtime is None or runtime.need != _digest(need):
            continue
        if need.ecosystem == NPM:
            locks[label] = Lock(NPM, need.digest, runtime.npm, [*runtime.direct], runtime.manifest)
        elif not (old and old.need == need.digest and not old.problem and _allows(runtime, old)):
            locks[label] = _found_again(runtime, need, staged, for_plugin(staged, name, uv))
    return locks


def _found_again(runtime: Runtime, need: Need, staged: Snapshot, uv: Uv) -> Lock:
    constraints = [*need.constraints, *constraints_of(runtime.packages)]
    lock = lock_python(need._replace(constraints=constraints), staged, uv)
    releases = {(each.name, each.version): each for each in runtime.packages}
    packages = {
        key: held_to(pin, releases.get((pin["name"], pin.get("version", ""))))
        for key, pin in lock.packages.items()
    }
    return lock._replace(need=need.digest, packages=packages)


def _allows(runtime: Runtime, lock: Lock) -> bool:
    releases = for_here(runtime.packages)
    return all(covers(releases.get(x), pin) for x, pin in for_this_python(lock.packages).items())


def _digest(need: Need) -> str:
    """Unlike `Need.digest`, this stays the same when a later dsh gives a need another field."""
    return digest_of([need.requires, need.constraints, need.manifest, need.locked, need.sha256])


def listed(entry: Entry | None) -> Collection[str]:
    """Name each package that an entry would install here, and any address that it gives."""
    if entry is None:
        return ()
    runtimes = entry.runtimes.values()
    groups = (entry.packages, *(each.packages for each in runtimes))
    names = [
        f"{x.name} {x.commit[:12] or x.version}" for each in groups for x in for_here(each).values()
    ]
    for package in (x for each in runtimes for x in each.npm.values()):
        place = f" from {package['resolved']}" if "resolved" in package else ""
        names.append(f"{package['name']}@{package.get('version', '?')}{place}")
    return dict.fromkeys(names)
