"""What the home remembers of a host, so that a start need not read every package's metadata."""

import json
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

import dsh
from dsh.core.storage import write_atomic
from dsh.profiles.derived import read_derived
from dsh.profiles.host.host import SOURCE, Host, first_party_sources, source_files
from dsh.profiles.metadata.package import HOST_NAME, Package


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
    from dsh.profiles.host.scan import scan_host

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
