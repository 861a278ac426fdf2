"""Find dsh's dependencies from their metadata. This is slow, so `load_host` caches the result."""

import hashlib
import json
import os
import sys
import tomllib
from pathlib import Path

from importlib_metadata import PackageNotFoundError, PathDistribution, distribution

from dsh.core.errors import DshError
from dsh.profiles.host import SOURCE, Host, first_party_sources, source_files
from dsh.profiles.metadata import installed_files, scan, walk
from dsh.profiles.packages import HOST_NAME, Package, normalized

# dsh imports these from `host_path()`. No profile links them, so they pin nothing.
_UNSHARED = ("markdownify", "markdown-it-py", "pygments")


def scan_host() -> Host:
    packages: dict[str, Package] = {}
    links: dict[str, str] = {}

    def find(name: str) -> Package:
        if name not in packages:
            try:
                found = distribution(name)
            except PackageNotFoundError:
                raise DshError(f"this dsh is missing the package {name}", "reinstall dsh") from None
            assert isinstance(found, PathDistribution)
            packages[name] = scan(found)
            links.update(_links(found))
        return packages[name]

    shared = [each for each in find(HOST_NAME).requires if not each.startswith(_UNSHARED)]
    packages[HOST_NAME] = packages[HOST_NAME]._replace(requires=shared)
    walk([HOST_NAME], find)
    links["dsh"] = str(SOURCE)  # an editable host's own record lists only a .pth file
    packages[HOST_NAME] = packages[HOST_NAME]._replace(imports=["dsh"])

    sources = first_party_sources()
    digest = hashlib.sha256()
    python = [sys.version, os.path.realpath(sys.executable)]
    digest.update(json.dumps([python, packages, links], sort_keys=True).encode())
    for source in sources:
        for file in source_files(source):
            digest.update(file.read_bytes())
    return Host(digest.hexdigest()[:12], packages, links, {_name(s): str(s) for s in sources})


def _links(found: PathDistribution) -> dict[str, str]:
    """Return the fallback's links for one package: its top-level files and its metadata."""
    metadata = Path(str(found._path))
    tops = {file.partition("/")[0] for file in installed_files(found)} or {
        f"{name}{suffix}"  # a system package may come with no RECORD
        for name in (found.read_text("top_level.txt") or "").split()
        for suffix in ("", ".py")
    }
    entries = (metadata.parent / top for top in sorted(tops - {"..", "__pycache__", "bin"}))
    present = (entry for entry in entries if entry.exists() and entry.suffix != ".pth")
    return {entry.name: os.path.abspath(entry) for entry in (*present, metadata)}


def _name(source: Path) -> str:
    if source.is_file():
        return normalized(source.name.partition("-")[0])
    project = tomllib.loads((source / "pyproject.toml").read_text("utf-8"))["project"]
    return normalized(project["name"])
