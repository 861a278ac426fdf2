"""The fallback: a directory of links to the host's closure, behind each profile's packages."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from dsh.core.storage import locked
from dsh.profiles.host import Host


def fallback_directory(home: Path, host: Host) -> Path:
    return host.directory(home) / "fallback"


def _wrong_links(home: Path, host: Host) -> list[str]:
    """The entries that are missing, stray, or point somewhere else."""
    found: dict[str, str | None] = {}
    with suppress(FileNotFoundError), os.scandir(fallback_directory(home, host)) as entries:
        found = {each.name: os.readlink(each) if each.is_symlink() else None for each in entries}
    found.pop("__pycache__", None)
    return sorted({name for name, _ in found.items() ^ host.links.items()})


def heal(home: Path, host: Host) -> None:
    """Put the links right."""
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
