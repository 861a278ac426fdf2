"""The fetch stage: get a wheel for each spec that needs no index, and learn its name."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet

from dsh.core.errors import DshError
from dsh.core.secrets import public, shown_location
from dsh.core.terminal import counted, progress
from dsh.plugin_manager.fetch.conversion import Converted, convert
from dsh.plugin_manager.fetch.formats.detect import PYTHON
from dsh.plugin_manager.fetch.git import FETCHES, Address, Repositories, fetch_commit, parse_address
from dsh.plugin_manager.fetch.placement import as_author_asks, placed
from dsh.plugin_manager.fetch.scripts import script_in
from dsh.plugin_manager.fetch.specs import looked_up, with_installed_name
from dsh.plugin_manager.request import Fetched, Placement, Request, Spec
from dsh.plugin_manager.resolve.builds import (
    build_editable,
    build_wheel,
    download,
    first_party_wheel,
)
from dsh.plugin_manager.resolve.conflicts import NeedsBuild, reserved
from dsh.plugin_manager.resolve.indexes import Provenance, overridden
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.uv_settings import user_settings
from dsh.plugin_manager.resolve.wheels import pin_wheel
from dsh.profiles.generation import LockEntry, Snapshot
from dsh.profiles.home import Profile
from dsh.profiles.host import Host
from dsh.profiles.manifest import AddedPackage, Indexes
from dsh.profiles.packages import is_converted, normalized, short_name


def fetch(live: Snapshot, request: Request, uv: Uv) -> list[Fetched]:
    """Each spec's package, with its wheel and the environment that it goes to.

    Before them come the plugins that they depend on.
    """
    added, fetched = dict(live.manifest.added), dict[str, Fetched]()

    def complete(spec: Spec) -> Spec:
        spec = looked_up(spec, live.profile.home, live.host, offline=uv.is_offline)
        return with_installed_name(spec, added)

    specs, asked = [*map(complete, request.specs)], len(request.specs)
    with uv.scratch() as scratch, _threads() as threads:
        repositories = Repositories(scratch, offline=uv.is_offline, home=live.profile.home)
        # Only the downloads run side by side. Reading plugins in threads is slower than in turn.
        addresses = filter(None, dict.fromkeys(map(commit_to_read, specs)))
        commits = {address: threads.submit(repositories.commit, address) for address in addresses}
        for spec in counted(specs, reading):  # it grows by the dependencies that the profile lacks
            if (address := commit_to_read(spec)) in commits:
                progress(f"Fetching {spec.catalog or shown_location(spec.location)}")
                commits[address].result()
            if converted := convert(spec, live.profile, uv, added, repositories):
                known = {*added, *(each.name for each in specs)}
                needed = map(complete, converted.dependencies)
                specs += {each.name: each for each in needed if each.name not in known}.values()
            own = request if len(fetched) < asked else request._replace(placement=Placement())
            package = package_of(spec, converted, live, added, own, uv)
            if (name := package.added.name) in fetched:
                raise DshError(f"{name} is given twice", "name each package once")
            fetched[name], added[name] = package, package.added
    packages = list(fetched.values())
    return packages[asked:] + packages[:asked]


def commit_to_read(spec: Spec) -> Address | None:
    is_read = spec.kind == "git" and spec.format != PYTHON
    return parse_address(spec.location)._replace(subdirectory="") if is_read else None


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """After an error, the fetches that have not started never do."""
    threads = ThreadPoolExecutor(FETCHES)
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


def reading(spec: Spec) -> str:
    """Name a spec on the progress line."""
    return f"Reading {spec.catalog or short_name(spec.name) or shown_location(spec.location)}"


def package_of(
    spec: Spec,
    converted: Converted | None,
    live: Snapshot,
    added: Mapping[str, AddedPackage],
    request: Request,
    uv: Uv,
) -> Fetched:
    """Build a spec's wheel, unless it was `converted` or is an index's, and place the package."""
    given, placement = spec.given or uv.given, request.placement
    name, pin, commit, format = spec.name, None, "", ""
    if converted:
        pin, commit, format = converted[:3]
    elif spec.kind != "index":
        expected = placed(_expected(spec, added), added, placement)
        indexes = overridden(Provenance(live.holder(name)).source(name), given)
        builder = uv._replace(indexes=indexes).granting(expected)
        pin, commit = python_wheel(spec, live.profile, live.host, builder)
        _check_wheel(spec, pin, live.host)
    name = pin["name"] if pin else name
    old, provenance = added.get(name), Provenance(live.holder(name))
    is_enabled = (not old or old.enabled) if request.enabled is None else request.enabled
    location = public(spec.location) if spec.kind in ("git", "url") else spec.location
    new = AddedPackage(name, spec.kind, spec.extras, spec.specifier, location, commit)._replace(
        indexes=overridden(provenance.source(name), given),
        enabled=is_enabled,
        format=format,
        catalog=spec.catalog,
    )
    was_built = old is not None and old.kind != "index"
    is_moved = not pin and (was_built or name in provenance.moved_by(given, [name]))
    package = Fetched(placed(new, added, placement), pin, is_moved)
    return as_author_asks(package, live, uv) if not old and placement.isolated is None else package


def _check_wheel(spec: Spec, pin: LockEntry, host: Host) -> None:
    name, version = pin["name"], pin["version"]
    if is_converted(name):
        raise reserved(name)
    if name in host.packages:
        message = f"{name} is part of the host, and a profile cannot have another copy"
        raise DshError(message, "to change it, reinstall dsh")
    if spec.kind == "host" and not SpecifierSet(spec.specifier).contains(version, prereleases=True):
        message = f"this dsh carries {name} {version}, not {spec.specifier}"
        raise DshError(message, "leave the version out, or add another build by its path")


def _expected(spec: Spec, added: Mapping[str, AddedPackage]) -> AddedPackage:
    """Guess a spec's package before it is built, to know whether its build scripts may run.

    With no name to go by, a location that ends in an isolated plugin's name counts as that plugin.
    """
    place = _without_ref(spec.location)
    same = (name for name, x in added.items() if x.location and _without_ref(x.location) == place)
    last = normalized(re.sub(r"(-v?\d.*|\.tar\.gz|\.tgz|\.zip)$", "", Path(place).name))
    alike = last if last in added and added[last].isolated else ""
    name = spec.name or project_name(Path(spec.location)) or next(same, alike)
    return AddedPackage(name, spec.kind)


def _without_ref(location: str) -> str:
    """A location, spelled the same for each ref of a repository."""
    if location.startswith("git+"):
        with suppress(DshError):
            return parse_address(public(location)).without_ref
    return public(location).partition("#")[0]


def python_wheel(spec: Spec, profile: Profile, host: Host, uv: Uv) -> tuple[LockEntry, str]:
    """Build or download a wheel, and keep it. Returns its pin, and a repository's commit."""
    if spec.kind == "host":
        return pin_wheel(profile, first_party_wheel(spec.name, profile.home, host, uv)), ""
    shown = shown_location(spec.location)
    source, commit = Path(spec.location), ""
    if spec.kind == "url":
        is_wheel = urlsplit(spec.location).path.endswith(".whl")
    else:
        is_wheel = source.suffix == ".whl" and source.is_file()
    if not is_wheel and (rule := _rule_against_building(spec, uv)):
        raise DshError(f"{shown} must be built, which {rule} forbids", "add a wheel")
    with uv.scratch() as scratch:
        if uv.no_scripts and not is_wheel:
            source, commit = _without_scripts(spec, scratch, shown, uv)
            build = build_editable if spec.kind == "editable" else build_wheel
            # The backend runs unconfined, so no index that a repository names may supply it.
            indexes = Indexes() if profile.is_project else uv.indexes
            builder = uv._replace(no_scripts=False, indexes=indexes)
            source = build(source, scratch / "out", builder, shown)
        elif spec.kind in ("git", "url"):
            progress(f"Fetching {shown}")
            source, commit = download(spec.location, scratch, uv)
        elif not is_wheel:
            progress(f"Building {shown}")
            build = build_editable if spec.kind == "editable" else build_wheel
            source = build(source, scratch / "out", uv, shown)
        pin = pin_wheel(profile, source)
    if spec.name and pin["name"] != spec.name:
        message = f"{shown} holds the package {pin['name']}, not {spec.name}"
        raise DshError(message, f"call it {pin['name']}, or add it by its location alone")
    return pin, commit


def _without_scripts(spec: Spec, scratch: Path, shown: str, uv: Uv) -> tuple[Path, str]:
    """The project's directory and its commit, once it is known that no code of its would run."""
    project, commit = Path(spec.location), ""
    if spec.kind == "git":
        address = parse_address(spec.location)
        fetched = fetch_commit(address, scratch / "git", offline=uv.is_offline)
        project, commit = scratch.resolve() / "project", fetched.id
        fetched.unpack(fetched.files(address.subdirectory) or [], project)
    script = script_in(project) if spec.kind != "url" and project.is_dir() else "its build scripts"
    if script:
        raise NeedsBuild(f"{shown} is to be isolated, and building it would go by {script}")
    return project, commit


def _rule_against_building(spec: Spec, uv: Uv) -> str:
    """`uv build` builds what it is told to, so here the settings are applied in its stead."""
    settings = user_settings()
    named = {*settings.listed("no-build-package"), *settings.listed("only-binary")}
    if uv.no_build:
        return "--no-build"
    if settings.is_on("no-build") or ":all:" in named:
        return "uv's no-build setting (UV_NO_BUILD, or uv.toml)"
    if named and (spec.name or project_name(Path(spec.location))) in map(normalized, named):
        return "uv's no-build-package or only-binary setting"
    return ""


def project_name(source: Path) -> str:
    """As far as it can be told without building."""
    if source.is_file():
        return normalized(source.name.rpartition("-")[0])
    try:
        document = tomllib.loads((source / "pyproject.toml").read_text("utf-8-sig"))
        return normalized(document["project"]["name"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
