"""The answer that needs no resolver: new wheels that require only what is there already."""

import zipfile
from pathlib import Path
from typing import cast

from importlib_metadata import PathDistribution

from dsh.plugin_manager.install.lockfile import Pins
from dsh.plugin_manager.install.uv_settings import user_settings
from dsh.plugin_manager.install.wheels import is_installable, kept_file
from dsh.plugin_manager.resolve.requirements import graph_of, runs_here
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
        if not (is_installable(pin) and runs_here(package.requires_python)):
            return None
        packages[name] = package
    graph = graph_of(wanted.requirements.values(), base.host, packages)
    if graph.unmet() or any(edge.requirement.url for edge in graph.edges):
        return None
    needed = {edge.name for edge in graph.edges} - base.host.packages.keys()
    # The graph leaves out a requirement in an old spelling, which only uv can read.
    if not all(parse(line) for name in needed for line in packages[name].requires):
        return None
    return {
        name: pin for name, pin in (base.inventory.pins | wanted.built).items() if name in needed
    }


def _declared_in(wheel: Path) -> Package | None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            [info] = (x for x in zipfile.Path(archive).iterdir() if x.suffix == ".dist-info")
            return declared(PathDistribution(cast(Path, info)))
    except Exception:  # a wheel can be damaged in more ways than can be listed
        return None
