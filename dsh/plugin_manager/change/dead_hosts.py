"""Collect what a home keeps for installations of dsh that are gone."""

import os
from pathlib import Path

from dsh.plugin_manager.install.trees import delete
from dsh.profiles.generation.leases import in_use
from dsh.profiles.generation.paths import Generation
from dsh.profiles.host.record import read_record


def collect_hosts(home: Path) -> set[str]:
    """Delete the records and links of dead hosts. Returns the keys of the living."""
    # Listed first: a host that starts meanwhile writes its record before it makes its directory.
    directories = list(home.glob("hosts/*/"))
    living = set()
    for file in home.glob("hosts/*.json"):
        record = read_record(file)
        if record and all(map(os.path.exists, record.host.links.values())):
            living.add(record.host.key)
        else:
            delete(file)
    # A dsh that was upgraded while it ran still imports through its old links.
    held = filter(in_use, home.glob("profiles/*/generations/*/"))
    running = {each.root.name for path in held for each in Generation(path).environments()}
    for directory in directories:
        if directory.name not in living | running:
            delete(directory)
    return living
