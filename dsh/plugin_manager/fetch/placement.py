"""Which environment a package goes to: the shared one, or one of its own."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from importlib_metadata import PathDistribution

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.scripts import script_in
from dsh.plugin_manager.request import Fetched, Goal, Placement, Wanted
from dsh.plugin_manager.resolve.builds import link_from_index
from dsh.plugin_manager.resolve.conflicts import Conflict, NeedsBuild
from dsh.plugin_manager.resolve.requirements import clashes, runs_here
from dsh.plugin_manager.resolve.resolver import resolve_isolated
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import kept_file
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.metadata import scan, with_source
from dsh.profiles.packages import Package, normalized, short_name
from dsh.profiles.patches.layers import bundle_layer

_DECLARATIONS = re.compile(r"[^/]+\.dist-info/[^/]+|[^/]+\.pth|.+/patch\.yml")


class FitsIsolated(DshError):
    """A conflict that these packages would not have in environments of their own."""

    def __init__(self, conflict: DshError, packages: list[AddedPackage], builds: bool) -> None:
        super().__init__(conflict.message, conflict.hint)
        self.packages = packages
        self.options = ["--isolated", *["--allow", "build"] * builds]

    def offer(self, command: str) -> None:
        self.hint = f"{self.hint}. Or give it an environment of its own, in a sandbox: {command}"


def placed(
    added: AddedPackage, before: Mapping[str, AddedPackage], placement: Placement
) -> AddedPackage:
    """Isolate and grant as the command says. If it says nothing, a package stays as it was."""
    old, isolated = before.get(added.name), placement.isolated
    grants = tuple(dict.fromkeys([*(old.grants if old else ()), *placement.allow]))
    if added.format:
        if isolated:
            message = f"{short_name(added.name)} has no Python code to isolate"
            hint = "leave that option out: its hooks and servers are confined, unless --allow all"
            raise DshError(message, hint)
        return added._replace(confined=True, grants=grants)
    if isolated is None:
        isolated = old.isolated if old else bool(placement.allow)
    if placement.allow and not isolated:
        message = f"{added.name or 'the package'} is not isolated, so it has all your rights"
        raise DshError(message, "add it with --isolated, or leave out --allow")
    if not isolated:
        return added
    return added._replace(isolated=True, grants=grants, needs=old.needs if old else ())


def as_author_asks(package: Fetched, live: Snapshot, uv: Uv) -> Fetched:
    """Isolate a new package if a row in its wheel's patch has `isolated: true`."""
    added = package.added
    if added.isolated or added.format or added.name in live.host.packages:
        return package
    with uv.scratch() as scratch:
        found = _read_wheel(package, live, uv, scratch)
        if found is None or not _asks_for_isolation(found, scratch):
            return package._replace(is_left_to_author=True)
    # Its build scripts have run already, as those of any package that is added with no flag.
    grants = ("build",) if _runs_scripts(added) else ()
    return package._replace(added=added._replace(isolated=True, grants=grants))


@contextmanager
def offering_isolation(live: Snapshot, goal: Goal, uv: Uv) -> Iterator[None]:
    """Turn a `Conflict` into a `FitsIsolated`, if isolating the new packages would end it."""
    try:
        yield
    except Conflict as conflict:
        fitting, building = [], set()
        for package in goal.fetched:
            added = package.added
            if added.isolated or added.format or added.kind == "host":
                continue
            try:
                fitting += [added] if _fits_alone(package, live, uv) else []
            except NeedsBuild:
                fitting.append(added)
                building.add(added.name)
            except DshError:
                continue  # its requirements contradict each other
        words = {normalized(word) for word in re.findall(r"[\w-]+", conflict.message)}
        if not (blamed := [each for each in fitting if each.name in words] or fitting):
            raise
        builds = any(each.name in building or _runs_scripts(each) for each in blamed)
        raise FitsIsolated(conflict, blamed, builds) from conflict


def _fits_alone(package: Fetched, live: Snapshot, uv: Uv) -> bool:
    added, name = package.added._replace(isolated=True), package.added.name
    built, named = ({name: package.pin}, []) if package.pin else ({}, [name])
    wanted = Wanted({name: added}, built, named)
    pins = resolve_isolated(live.without_plugins(), name, wanted, uv.granting(added))[0].pins
    chosen = package._replace(added=added._replace(specifier=f"=={pins[name]['version']}"))
    with uv.scratch() as scratch:
        found = _read_wheel(chosen, live, uv, scratch)
    if found is None or found.is_only_for_llm or not runs_here(found.requires_python):
        return False
    return not clashes(live.host.lending(()), {name: found})


def _read_wheel(package: Fetched, live: Snapshot, uv: Uv, scratch: Path) -> Package | None:
    """Put a wheel's metadata and patches in `scratch`, and read the metadata. Nothing of it runs.

    None if the wheel is damaged or cannot be had: a later stage says why.
    """
    added = package.added
    try:
        if package.pin:
            with zipfile.ZipFile(kept_file(live.profile, package.pin["wheels"][0])) as wheel:
                members = [name for name in wheel.namelist() if _DECLARATIONS.fullmatch(name)]
                wheel.extractall(scratch / "files", members)
        else:
            link_from_index(added, scratch / "files", uv)
        [info] = scratch.glob("files/*.dist-info")
        found = scan(PathDistribution(info))
    except Exception:  # a wheel can be damaged in more ways than can be listed
        return None
    return with_source(found, Path(added.location)) if added.kind == "editable" else found


def _asks_for_isolation(package: Package, scratch: Path) -> bool:
    roots = [str(scratch / "files"), *package.paths]
    layers = (bundle_layer("", package.name, module, roots) for module in package.bundles.values())
    return any(row.isolated for layer in layers for row in layer.operations)


def _runs_scripts(added: AddedPackage) -> bool:
    if added.kind in ("index", "host") or added.location.partition("#")[0].endswith(".whl"):
        return False
    return added.kind in ("git", "url") or script_in(Path(added.location)) is not None
