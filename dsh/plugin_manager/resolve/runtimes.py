"""Runtimes: the Python or npm packages that a converted plugin's hooks and servers run on.

The plugin's wheel says what is needed, and which commands need it. The generation's
`runtimes.json` says what that resolved to. Both are plain data, and name nothing of this machine.
"""

from __future__ import annotations

import hashlib
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import check_version, read_document, write_document
from dsh.plugin_manager.resolve.wheels import artifacts, kept_file
from dsh.profiles.generation import LockEntry, Pins, Snapshot
from dsh.profiles.metadata import parse
from dsh.profiles.packages import is_converted

VERSION = 1

NEEDS_FILE = "needs.json"

PYTHON, NPM = "python", "npm"

NPM_NAME = r"(?:@[\w~-][\w.~-]*/)?[\w~][\w.~-]*"

_REMOTE = r"(?:https?|git|git\+(?:https?|ssh|file))://[^\s$]+"

_NPM_REPOSITORY = rf"{_REMOTE}|(?:(?:github|gitlab|bitbucket):)?\w[\w.-]*/[\w.-]+(?:#[^\s$]+)?"

# A version, range or tag. npm would take other text for a path or a repository.
NPM_RANGE = r"(?!\.|.*\.(?i:tgz|tar|tar\.gz)$)[\w.^~<>=|*+ -]*"

_NPM_SOURCE = rf"{NPM_RANGE}|npm:{NPM_NAME}(?:@{NPM_RANGE})?|{_NPM_REPOSITORY}"


class Need(NamedTuple):
    """The requirements of one runtime."""

    ecosystem: str
    requires: Sequence[str]
    directory: str = ""
    """For the plugin's own requirements, where they are declared: `.` is its root."""
    constraints: Sequence[str] = ()
    """For Python, the versions in the plugin's uv.lock."""
    project: Sequence[str] = ()
    """For Python, the name and version of the plugin's project."""
    manifest: Mapping[str, Any] = {}
    """For npm, the tables of the plugin's package.json that choose packages."""
    locked: Pins = {}
    """For npm, the packages in the plugin's package-lock.json."""
    sha256: str = ""
    """The hash that the plugin gives for a file of the first requirement."""

    @property
    def digest(self) -> str:
        return digest_of(self)


class Launch(NamedTuple):
    """A call of a launcher, and the pinned command that takes its place."""

    program: str
    words: Sequence[str]
    """The first arguments, by which the call is known. `*` stands for a variable's value."""
    need: str
    """The label of its runtime."""
    run: Sequence[str] = ()
    """What comes before the remaining arguments. For npm, none means the package's own program."""
    kept: int = 0
    """How many of `words`, from the end, remain as arguments."""
    chdir: str = ""
    """The plugin's directory to run in, if any."""
    imports: Sequence[str] = ()
    """The plugin's directories to put on PYTHONPATH."""
    yields: bool = False
    """The workspace's own copy of the program is preferred, as `npx eslint` in a hook means."""


class Needs(NamedTuple):
    """All that one plugin's hooks and servers need."""

    root: str = ""
    """The plugin's files, from site-packages. Absolute if the plugin is linked."""
    runtimes: Mapping[str, Need] = {}
    """By label."""
    launches: Sequence[Launch] = ()
    essential: Sequence[str] = ()
    """The labels that the plugin cannot do without: a hook's runtime, or its only part's."""
    unpinned: Sequence[str] = ()
    """Each command that fetches what dsh cannot pin, with the reason."""

    def to_json(self) -> bytes:
        runtimes = {label: _set_fields(each) for label, each in self.runtimes.items()}
        launches = list(map(_set_fields, self.launches))
        body = self._asdict() | {"runtimes": runtimes, "launches": launches}
        return json.dumps({"version": VERSION, **body}, indent=2).encode()


class Lock(NamedTuple):
    """What one need resolved to, for every platform."""

    ecosystem: str
    need: str
    """The digest of the need."""
    packages: Pins = {}
    """Entries of a pylock.toml, or of a package-lock.json by their paths. Each has its `name`."""
    direct: Sequence[str] = ()
    """The packages that the need names."""
    manifest: Mapping[str, Any] = {}
    """For npm, the package.json that `packages` satisfies."""
    registries: Mapping[str, str] = {}
    """For npm, each registry but the public one, by its setting: `registry`, `@scope:registry`."""
    scripts: bool = False
    """For npm, whether the packages' install scripts are run."""
    problem: str = ""
    """Why it is left out, if it is."""
    needs_build: bool = False
    """Whether the grant `build` would end the problem."""

    def versions(self) -> dict[str, str]:
        """Each package's version or, if it has several, all of them."""
        found: dict[str, dict[str, None]] = {}
        for entry in self.packages.values():
            found.setdefault(entry["name"], {})[_version_of(entry)] = None
        return {name: ", ".join(versions) for name, versions in sorted(found.items())}

    def with_scripts(self) -> list[str]:
        """The npm packages that have an install script. Those for one platform are optional."""
        entries = (each for each in self.packages.values() if "os" not in each)
        return sorted({each["name"] for each in entries if each.get("hasInstallScript")})


Locks = dict[str, dict[str, Lock]]
"""By plugin, and then by label."""


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def check_requirement(ecosystem: str, line: str) -> None:
    """Accept only a package of the user's index, or a remote URL.

    A path would be read from this machine, and uv would put a variable's value into a URL.
    """
    if ecosystem == NPM:
        is_valid = re.fullmatch(rf"{NPM_NAME}@(?:{_NPM_SOURCE})|{_NPM_REPOSITORY}", line)
    elif found := parse(line):
        is_archive = re.search(r"\.(whl|zip|tgz|gz)$", found.name)
        is_valid = re.fullmatch(_REMOTE, found.url) if found.url else not is_archive  # type: ignore[assignment]
    else:
        is_valid = re.fullmatch(_REMOTE, line)
    if not (is_valid and line.isprintable()) or "$" in line:
        raise DshError(f"{line!r} is neither a published package nor a fixed URL")


def repository_of(entry: LockEntry) -> tuple[str, str] | None:
    """Return the URL and the commit of a package that comes from git."""
    if vcs := entry.get("vcs"):
        return vcs["url"], vcs["commit-id"]
    url, _, commit = entry.get("resolved", "").partition("#")
    return (url.removeprefix("git+"), commit) if url.startswith("git") else None


def _version_of(entry: LockEntry) -> str:
    repository = repository_of(entry)
    return str(entry.get("version", "?")) + (f"+{repository[1][:10]}" if repository else "")


def needs_of(snapshot: Snapshot, name: str) -> Needs:
    """Read a package's needs. A wheel that is lost or damaged has none: see `doctor`."""
    if not (is_converted(name) and name in snapshot.inventory.pins):
        return Needs()
    wheel = kept_file(snapshot.profile, snapshot.inventory.pins[name]["wheels"][0])
    inside = f"{wheel.name.partition('-')[0]}/{NEEDS_FILE}"
    installed = snapshot.environment.site_packages / inside
    try:
        if name in snapshot.inventory.packages and installed.parent.is_dir():
            document = json.loads(installed.read_bytes())
        else:
            with zipfile.ZipFile(wheel) as archive:
                document = json.loads(archive.read(inside))
        check_version(document, VERSION, wheel)
        needs = Needs(*(document[field] for field in Needs._fields))
        runtimes = {label: Need(**each) for label, each in document["runtimes"].items()}
        return needs._replace(
            runtimes=runtimes, launches=[Launch(**x) for x in document["launches"]]
        )
    except (OSError, KeyError, TypeError, ValueError, AttributeError, zipfile.BadZipFile):
        return Needs()


def read_locks(path: Path) -> Locks:
    """Read a runtimes.json, which need not exist. One from an export is untrusted."""
    if not path.exists():
        return {}
    try:
        locks = {
            plugin: {label: Lock(**each) for label, each in runtimes.items()}
            for plugin, runtimes in read_document(path, VERSION)["plugins"].items()
        }
        for _, _, lock in each_lock(locks):
            for key, entry in lock.packages.items():
                check_entry(lock.ecosystem, key, entry)
    except (KeyError, TypeError, AttributeError) as error:
        raise DshError(f"{path} is damaged: {error!r}", "restore it from a copy") from error
    return locks


def write_locks(path: Path, locks: Locks) -> None:
    plugins = {
        plugin: {label: _set_fields(lock) for label, lock in sorted(runtimes.items())}
        for plugin, runtimes in sorted(locks.items())
        if runtimes
    }
    if plugins:
        write_document(path, VERSION, {"plugins": plugins})


def check_entry(ecosystem: str, key: str, entry: LockEntry) -> None:
    """Every package must have a hash or a commit, and npm's must lie inside node_modules."""
    name, repository = entry["name"], repository_of(entry)
    if ecosystem == NPM:
        is_placed = re.fullmatch(rf"(?:/node_modules/{NPM_NAME})+", f"/{key}")
        is_remote = "resolved" not in entry or re.fullmatch(_REMOTE, entry["resolved"])
        is_published = is_placed and is_remote and not entry.get("link")
        is_fixed = entry.get("integrity") or entry.get("inBundle")
    else:
        is_published = "directory" not in entry
        is_fixed = all(table.get("hashes") for table in artifacts(entry))
    if not (
        is_published and re.fullmatch(rf"{NPM_NAME} [\w.!+?-]+", f"{name} {_version_of(entry)}")
    ):
        raise DshError(f"{name!r} is a path, and no published package", "its user must publish it")
    if not (re.fullmatch(r"[0-9a-f]{40,64}", repository[1]) if repository else is_fixed):
        raise DshError(f"{name} has no hash to lock", "use an index that gives hashes")


def each_lock(locks: Locks) -> Iterator[tuple[str, str, Lock]]:
    return ((plugin, *each) for plugin, runtimes in locks.items() for each in runtimes.items())


def with_packages(locks: Locks, altered: Callable[[Lock], Pins]) -> Locks:
    """Replace each lock's packages with `altered(lock)`."""
    return {
        plugin: {label: x._replace(packages=altered(x)) for label, x in runtimes.items()}
        for plugin, runtimes in locks.items()
    }


def moves(old: Mapping[str, Lock], new: Mapping[str, Lock]) -> list[tuple[str, str, str]]:
    """List one plugin's packages that differ, each with its old and new version, or ""."""

    def merged(locks: Mapping[str, Lock]) -> dict[str, str]:
        every = {
            f"{label} {key}": entry
            for label, x in locks.items()
            for key, entry in x.packages.items()
        }
        return Lock("", "", dict(sorted(every.items(), key=lambda x: _version_of(x[1])))).versions()

    was, now = merged(old), merged(new)
    direct = {name for lock in (*old.values(), *new.values()) for name in lock.direct}
    names = sorted(was.keys() | now.keys(), key=lambda name: (name not in direct, name))
    return [(x, was.get(x, ""), now.get(x, "")) for x in names if was.get(x) != now.get(x)]


def _set_fields(record: Need | Launch | Lock) -> dict[str, Any]:
    return {k: x for k, x in record._asdict().items() if x or k not in record._field_defaults}
