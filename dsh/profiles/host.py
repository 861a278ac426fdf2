"""The host: this installation of dsh, with its Python and its dependencies.

Profiles import the host's packages through the fallback, a directory of links to them that comes
last on each environment's path.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import dsh
from dsh.core.storage import locked, read_derived, write_atomic
from dsh.profiles.home import Profile
from dsh.profiles.packages import HOST_NAME, Package

SOURCE = Path(dsh.__file__).resolve().parent

# Compiled packages can be reused between two Pythons for which this is equal.
ABI = f"{sys.implementation.cache_tag}{sys.abiflags}-{sys.platform}-{os.uname().machine}"


class Host(NamedTuple):
    key: str
    """A digest of the Python, dsh's dependencies, and the first-party packages."""
    packages: dict[str, Package]
    links: dict[str, str]
    """The fallback's entries, and what each one points to."""
    first_party: dict[str, str]
    """Each first-party package's wheel or, in a checkout, its project directory."""

    @property
    def dsh(self) -> Package:
        return self.packages[HOST_NAME]

    def lending(self, names: Collection[str]) -> Host:
        """Return the host with only dsh and the named packages, and without dsh's requirements.

        An isolated plugin is resolved against this, so dsh's dependencies do not pin it.
        """
        packages = {name: each for name, each in self.packages.items() if name in names}
        return self._replace(packages=packages | {HOST_NAME: self.dsh._replace(requires=[])})

    def shadowed_by(self, own: Collection[str]) -> Host:
        """Return the host without the packages that an isolated plugin has its `own` copy of."""
        return self.lending([name for name in self.packages if name not in own])

    def directory(self, home: Path) -> Path:
        return home / "hosts" / self.key


def first_party_sources() -> list[Path]:
    """Return the wheels that ship inside dsh or, in a checkout, their project directories."""
    if (SOURCE / "wheels").is_dir():
        return sorted(SOURCE.glob("wheels/*.whl"))
    return sorted(each.parent for each in SOURCE.parent.glob("packages/*/*/pyproject.toml"))


def source_files(source: Path) -> list[Path]:
    """Return the files that make up one of `first_party_sources`."""
    if source.is_file():
        return [source]
    code = (file for file in source.glob("src/**/*.*") if file.suffix != ".pyc")
    return [source / "pyproject.toml", *sorted(code)]


class Record(NamedTuple):
    """A cached scan of the host. It is valid while `_fingerprint` returns the same."""

    fingerprint: list[str]
    host: Host


def read_record(file: Path) -> Record | None:
    record = read_derived(file, fingerprint=list, host=list)
    if record is None or list(map(type, record["host"])) != [str, dict, dict, dict]:
        return None
    host = Host(*record["host"])
    try:
        packages = {name: Package(*each) for name, each in host.packages.items()}
    except TypeError:
        return None
    is_whole = host.key and HOST_NAME in packages and host.links
    if not is_whole:
        return None
    return Record(record["fingerprint"], host._replace(packages=packages))


def load_host(home: Path) -> Host:
    """Return the host, from its record in the home. Scan it again if it has changed."""
    place = f"{sys.prefix}\0{SOURCE}"
    record_file = home / "hosts" / f"{zlib.crc32(os.fsencode(place)):08x}.json"
    state = _fingerprint()
    if (record := read_record(record_file)) and record.fingerprint == state:
        return record.host
    from dsh.profiles.host_scan import scan_host

    host = scan_host()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    record_file.parent.mkdir(exist_ok=True)
    write_atomic(
        record_file, json.dumps({"source": str(SOURCE), "fingerprint": state, "host": host})
    )
    return host


def _fingerprint() -> list[str]:
    state = [
        sys.version,
        os.path.realpath(sys.executable),
        sys.prefix,
        str(SOURCE),
        dsh.__version__,
    ]
    for directory in filter(os.path.isdir, sys.path):
        # Installing or removing anything makes or deletes a metadata directory.
        names = (name for name in os.listdir(directory) if name.endswith("-info"))
        state += [_stamp(f"{directory}/{name}") for name in sorted(names)]
    return state + [_stamp(str(f)) for each in first_party_sources() for f in source_files(each)]


def _stamp(path: str) -> str:
    return f"{path} {os.lstat(path).st_ctime_ns}"


def fallback_directory(home: Path, host: Host) -> Path:
    return host.directory(home) / "fallback"


def _wrong_links(home: Path, host: Host) -> list[str]:
    """Return the fallback's entries that are missing, stray, or point somewhere else."""
    found: dict[str, str | None] = {}
    with suppress(FileNotFoundError), os.scandir(fallback_directory(home, host)) as entries:
        found = {each.name: os.readlink(each) if each.is_symlink() else None for each in entries}
    found.pop("__pycache__", None)  # the bytecode that the host lacks
    return sorted({name for name, _ in found.items() ^ host.links.items()})


def heal(home: Path, host: Host) -> None:
    """Create or repair the fallback's links."""
    if not _wrong_links(home, host):
        return
    directory = fallback_directory(home, host)
    with locked(host.directory(home) / "lock"):
        directory.mkdir(exist_ok=True)
        for name in _wrong_links(home, host):
            link = directory / name
            if link.is_dir() and not link.is_symlink():  # a copy of the home that followed links
                shutil.rmtree(link)
            link.unlink(missing_ok=True)
            if name in host.links:
                link.symlink_to(host.links[name])


def open_host(profile: Profile) -> Host:
    """Return the host, with its fallback ready to import from."""
    host = load_host(profile.home)
    heal(profile.home, host)
    return host
