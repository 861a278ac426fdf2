"""Parse what follows `plugin add`, and look up `NAME@CATALOG`."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from dsh.core.errors import DshError
from dsh.core.secrets import without_passwords
from dsh.core.storage import local_path
from dsh.core.terminal import show
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.catalogs.stored import NAME
from dsh.plugin_manager.fetch.formats.description import as_name
from dsh.plugin_manager.fetch.formats.detect import (
    BUNDLE_MANIFEST,
    PYTHON,
    TITLES,
    formats_of,
    nothing_to_add,
    server_format,
)
from dsh.plugin_manager.fetch.git import git_location, is_page, page_location
from dsh.plugin_manager.request import Spec
from dsh.plugin_manager.resolve.builds import stated_hashes, wrong_hash
from dsh.plugin_manager.resolve.conflicts import UNRELATED, reserved, unrelated
from dsh.profiles.adopted import adopted_file
from dsh.profiles.host import Host
from dsh.profiles.manifest import AddedPackage, Kind
from dsh.profiles.packages import HOST_NAME, PREFIX, is_converted, normalized, short_name

ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip")

_FORMS = (
    "give NAME[extra]>=1.0, a ./path to a directory, wheel or sdist, git+URL@ref, "
    "github:OWNER/REPO, NAME@CATALOG or mcp:NAME"
)


def parse_spec(text: str, host: Host, *, editable: bool = False) -> Spec:
    """Parse one argument. A `NAME@CATALOG` spec is completed later, by `looked_up`."""
    text = text.strip()
    npm = re.fullmatch(r"(?:npm:(?:@[\w.-]+/)?|@[\w.-]+/)([\w.-]+)(?:@[^/]*)?", text)
    if npm and not os.path.exists(text):
        raise _typescript_error(text, npm[1], host)
    named = re.fullmatch(
        r"([\w.-]+(?:\[.*?\])?)\s*@\s*([a-z+]+://\S+|(?:github|mcp):\S+|[./~].*)", text
    )
    if named:
        wanted = _requirement(named[1], text)
        spec = _location_spec(named[2], editable, host)
        return spec._replace(name=normalized(wanted.name), extras=_extras(wanted.extras))
    if scp := re.fullmatch(r"(?:git\+)?(git@[\w.-]+):(.+)", text):
        message = f"{text} is git's short form, and not a URL"
        raise DshError(message, f"write git+ssh://{scp[1]}/{scp[2]}")
    if re.fullmatch(f"{NAME}@{NAME}", text) and not (editable or text.endswith(ARCHIVES)):
        return Spec("index", catalog=text)
    if text.startswith(("github:", "mcp:")):
        return _location_spec(text, editable, host)
    stem = re.sub(r"\[[^\]]*\]$", "", text)
    is_file = stem.endswith(ARCHIVES) or (server_format(text) and os.path.isfile(text))
    if editable or "/" in text or text.startswith((".", "~")) or is_file:
        if stem == text or os.path.exists(text):
            return _location_spec(text, editable, host)
        extras = _requirement(f"x{text[len(stem) :]}", text).extras
        return _location_spec(stem, editable, host)._replace(extras=_extras(extras))

    wanted = _requirement(text, text)
    if wanted.url:
        raise DshError(f"{without_passwords(text)!r} is not a package spec", _FORMS)
    spec = named_spec(wanted, host)
    if spec.kind == "index" and formats_of(Path(stem)):
        raise DshError(
            f"{stem!r} could be the directory here, or a package on an index",
            f"write ./{stem} for the directory, or '{stem}>=0' for the index",
        )
    return spec


def named_spec(wanted: Requirement, host: Host) -> Spec:
    """Return the spec of a package on an index, or of a first-party package."""
    name = normalized(wanted.name)
    if wanted.marker and not wanted.marker.evaluate():
        message = f"the marker of {str(wanted)!r} rules out this machine"
        raise DshError(message, "leave the marker out")
    if is_converted(name):
        raise reserved(name)
    if name in UNRELATED:
        raise unrelated(name)
    if name == HOST_NAME or name in host.dsh.bundles:
        raise DshError(f"{name} is part of dsh itself", "every profile has it; add nothing")
    kind: Kind = "host" if name in host.first_party else "index"
    return Spec(kind, name, _extras(wanted.extras), str(wanted.specifier))


def _location_spec(location: str, editable: bool, host: Host) -> Spec:
    """Return the spec of a path, a URL or a repository."""
    if location.startswith("mcp:") and not editable:
        from dsh.plugin_manager.fetch.mcp_sources import registry_location

        return Spec("url", location=registry_location(location))
    if location.startswith("http") and is_page(location) and not editable:
        return Spec("git", location=location)
    if ":" in location:
        location = git_location(location) or location
    remote = "://" in location and not location.startswith("file://")
    if remote and not editable:
        if location.startswith("git+"):
            return Spec("git", location=location)
        address = re.split("[?#]", location)[0]
        is_known = address.endswith(ARCHIVES) or server_format(address)
        if address.startswith(("http://", "https://")) and is_known:
            return Spec("url", location=location)
        message = f"{without_passwords(address)} is neither a wheel nor an sdist, nor an MCP bundle"
        raise DshError(message, "for a git repository, put git+ before the URL")
    path = Path(os.path.abspath(local_path(location) or os.path.expanduser(location)))
    if editable and (remote or path.is_file()):
        message = f"-e links a directory, and {without_passwords(location)} is not one"
        raise DshError(message, "add it in a command of its own, without -e")
    if not path.exists():
        raise DshError(
            f"there is no file or directory {without_passwords(location)} in {Path.cwd()}"
            if not os.path.isabs(location) and "://" not in location
            else f"there is no file or directory {path}",
            f"check the path; {_FORMS}",
        )
    if path.name in ("SKILL.md", BUNDLE_MANIFEST):
        path = path.parent
    is_known = path.is_file() and (path.name.endswith(ARCHIVES) or server_format(str(path)))
    if not (is_known or formats_of(path) or adopted_file(path)):
        if (path / "package.json").is_file() and not (path / ".claude-plugin").exists():
            raise _typescript_error(str(path), path.name, host)
        raise nothing_to_add(path, str(path))
    if local_path(location) and path.is_file():
        for algorithm, digest in stated_hashes(location):
            if (
                "shake" in algorithm  # has no fixed length, so it cannot be checked
                or hashlib.new(algorithm, path.read_bytes()).hexdigest() != digest
            ):
                raise wrong_hash(location)
    return Spec("editable" if editable else "path", location=str(path))


def _requirement(part: str, text: str) -> Requirement:
    try:
        return Requirement(part)
    except InvalidRequirement:
        raise DshError(f"{without_passwords(text)!r} is not a package spec", _FORMS) from None


def _extras(extras: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(map(normalized, extras)))


def looked_up(spec: Spec, home: Path, host: Host, *, offline: bool = False) -> Spec:
    """Complete `NAME@CATALOG` from the stored catalog, and a browser's URL from its server."""
    if spec.catalog and not spec.name:
        spec = _entry_spec(spec, spec.home or home, host)
    if spec.kind == "git" and is_page(spec.location):
        return spec._replace(location=page_location(spec.location, offline=offline))
    return spec


def _entry_spec(spec: Spec, home: Path, host: Host) -> Spec:
    name, _, catalog = spec.catalog.partition("@")
    if re.match(r"v?\d", catalog) and catalog not in stored.names(home):
        hint = f"for a version of a Python package, write {name}=={catalog.lstrip('v')}"
        raise DshError(f"there is no catalog {catalog!r}", hint)
    entry = stored.look_up(stored.read(home, catalog), name)
    if entry.name.lower() != name.lower():
        show(f"dsh: the catalog {catalog!r} has renamed {name} to {entry.name}")
    listing = f"{entry.name}@{catalog}"
    if entry.kind == "python":
        return named_spec(Requirement(entry.location), host)._replace(catalog=listing)
    if spec.format == PYTHON:
        message = f"{listing} is no Python package, and dsh builds nothing for a catalog"
        raise DshError(message, f"if you trust it, add it by its location: {entry.location}")
    kind: Kind = "git" if entry.location.startswith("git+") or is_page(entry.location) else "url"
    if os.path.isabs(entry.location):
        kind = "path"
    if kind == "path" and not os.path.isdir(entry.location):
        message = f"{listing} lies in {entry.location}, which is gone"
        raise DshError(message, f"dsh catalog update {catalog}")
    return spec._replace(
        kind=kind,
        name=PREFIX + as_name(entry.name),
        location=entry.location,
        catalog=listing,
        listed=entry.listed,
        agent=entry.agent,
        home=home,
    )


def with_installed_name(spec: Spec, added: Mapping[str, AddedPackage]) -> Spec:
    """Keep a plugin's name though its entry is renamed: its settings, grants and data go by it."""
    if not spec.home or spec.name in added:
        return spec
    entry, _, name = spec.catalog.partition("@")
    catalog = stored.read(spec.home, name)
    for each in (x for x in added.values() if x.format and x.catalog.endswith(f"@{name}")):
        with suppress(DshError):
            if stored.look_up(catalog, each.catalog.partition("@")[0]).name == entry:
                return spec._replace(name=each.name)
    return spec


def spec_of(added: AddedPackage, home: Path, host: Host) -> Spec:
    """Return the spec that updates a package. The package keeps its name and format."""
    if is_converted(added.name) and (added.format not in TITLES or added.kind == "index"):
        raise reserved(added.name)  # only an edited export can have such an entry
    if not added.catalog:
        spec = Spec(added.kind, added.name, tuple(added.extras), added.specifier, added.location)
        return spec._replace(format=added.format or PYTHON)
    try:
        spec = looked_up(Spec("index", format=added.format, catalog=added.catalog), home, host)
        if is_converted(spec.name) and is_converted(added.name):
            return spec._replace(name=added.name)  # its entry may have been renamed
        if spec.name != added.name:
            message = f"{added.catalog} now names another package"
            raise DshError(message, f"remove this one, and run `dsh plugin add {added.catalog}`")
    except DshError as error:
        message = f"{short_name(added.name)} has no source to update from: {error.message}"
        raise DshError(message, error.hint) from error
    return spec


def _typescript_error(given: str, name: str, host: Host) -> DshError:
    stem = normalized(name).removeprefix("dsh-")
    if package := next((x for x in (stem, f"dsh-{stem}") if x in host.first_party), None):
        hint = f"ours is {package}: dsh plugin add {package}"
    elif stem in host.dsh.plugins or f"dsh-{stem}" in host.dsh.bundles:
        hint = (
            f"ours is {stem if stem in host.dsh.plugins else f'dsh-{stem}'}, which comes with dsh"
        )
    else:
        hint = "look for a Python package that does its job, or port it: dsh plugin new DIR"
    return DshError(f"{given} is a TypeScript plugin, and this dsh runs Python ones", hint)
