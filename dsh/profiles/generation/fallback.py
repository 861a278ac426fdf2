"""The fallback: a directory of links to the host's closure, behind each profile's packages."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from dsh.core.storage import locked
from dsh.profiles.generation.environment import Environment
from dsh.profiles.host.host import Host

# Sorts first, so that the fallback comes before any editable package's source.
FALLBACK_PTH = "00-dsh-fallback.pth"


def fallback_directory(home: Path, host: Host) -> Path:
    return host.directory(home) / "fallback"


def link_to(environment: Environment, home: Path, host: Host) -> None:
    """Put the fallback on the environment's path, relatively, so that the home can be moved.

    Python takes `..` off the path as it was spelled. Where a profile is a symbolic link, dsh spells
    it through the link and a console script does not, so each spelling gets its own line.
    """
    site, fallback = environment.site_packages, fallback_directory(home, host)
    lines = dict.fromkeys(os.path.relpath(fallback, start) for start in (site, site.resolve()))
    (site / FALLBACK_PTH).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def leads_to_host(environment: Environment, home: Path, host: Host) -> bool:
    site = environment.site_packages
    try:
        lines = (site / FALLBACK_PTH).read_text("utf-8", "replace").splitlines()
    except OSError:
        return False
    return str(fallback_directory(home, host)) in (os.path.abspath(site / line) for line in lines)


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
        import compileall

        # The bytecode of a lone module goes beside its link, where no trial can leave it.
        compileall.compile_dir(directory, maxlevels=0, quiet=2)
