"""The answer that needs no resolver: new wheels that require only what is there already."""

import platform
import zipfile
from pathlib import Path
from typing import cast

from importlib_metadata import PathDistribution
from packaging.specifiers import SpecifierSet

from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.install.uv_settings import user_settings
from dsh.plugin_manager.install.wheels import is_installable, kept_file
from dsh.plugin_manager.resolve.requirements import graph_of
from dsh.plugin_manager.resolve.wanted import Wanted
from dsh.profiles.generation.snapshot import Snapshot
from dsh.profiles.metadata.graph import parse
from dsh.profiles.metadata.package import Package
from dsh.profiles.metadata.scan import declared


def pins_at_hand(base: Snapshot, wanted: Wanted) -> Pins | None:
    """None if anything is to be chosen, or may be wrong: uv then decides, or says what it is."""
    settings = user_settings()
    if wanted.named or wanted.upgrade or wanted.excluded or wanted.repair:
        return None
    if settings.listed("constraint") or settings.listed("constraint-dependencies"):
        return None
    packages = dict(base.inventory.packages)
    for name, pin in wanted.built.items():
        package = _declared_in(kept_file(base.profile, pin["wheels"][0]))
        if package is None or (package.name, package.version) != (name, pin["version"]):
            return None
        if not is_installable(pin):
            return None
        packages[name] = package
    graph = graph_of(wanted.requirements.values(), base.host, packages)
    if graph.unmet() or any(edge.requirement.url for edge in graph.edges):
        return None
    needed = {edge.name for edge in graph.edges} - base.host.packages.keys()
    # The graph passes over a requirement that it cannot read.
    if not all(parse(line) for name in needed for line in packages[name].requires):
        return None
    return {
        name: pin for name, pin in (base.inventory.pins | wanted.built).items() if name in needed
    }


def _declared_in(wheel: Path) -> Package | None:
    """None unless it is sound, and for this Python."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            [info] = (x for x in zipfile.Path(archive).iterdir() if x.suffix == ".dist-info")
            package = declared(PathDistribution(cast(Path, info)))
        pythons = SpecifierSet(package.requires_python)
    except Exception:  # a wheel can be damaged in more ways than can be listed
        return None
    return package if pythons.contains(platform.python_version(), prereleases=True) else None
