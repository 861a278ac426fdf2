"""The host: this installation of dsh, with its dependency closure and its Python."""

from __future__ import annotations

import json
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

import dsh
from dsh.core.storage import write_atomic
from dsh.profiles.derived import read_derived
from dsh.profiles.package import HOST_NAME, Package

SOURCE = Path(dsh.__file__).resolve().parent
# Packages built for one of these run on another Python that has the same.
ABI = f"{sys.implementation.cache_tag}{sys.abiflags}-{sys.platform}-{os.uname().machine}"


class Host(NamedTuple):
    key: str
    """Changes whenever the Python, the closure, or a package that travels with dsh does."""
    packages: dict[str, Package]
    links: dict[str, str]
    """The fallback's entries, and what each one points to."""
    first_party: dict[str, str]
    """Each first-party package's wheel or, in a checkout, its project directory."""

    @property
    def dsh(self) -> Package:
        return self.packages[HOST_NAME]

    def directory(self, home: Path) -> Path:
        return home / "hosts" / self.key


class Record(NamedTuple):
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
    whole = host.key and HOST_NAME in packages and host.links
    return Record(record["fingerprint"], host._replace(packages=packages)) if whole else None


def load_host(home: Path) -> Host:
    """The host, from a record in the home that is used only while nothing in the host changed."""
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


def first_party_sources() -> list[Path]:
    """The wheels inside an installation, or the projects of a checkout."""
    if (SOURCE / "wheels").is_dir():
        return sorted(SOURCE.glob("wheels/*.whl"))
    return sorted(each.parent for each in SOURCE.parent.glob("packages/*/*/pyproject.toml"))


def source_files(source: Path) -> list[Path]:
    """The files that make up one of `first_party_sources`."""
    if source.is_file():
        return [source]
    code = (file for file in source.glob("src/**/*.*") if file.suffix != ".pyc")
    return [source / "pyproject.toml", *sorted(code)]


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
