"""Turn a plugin that was written for another agent into a wheel that the profile keeps."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.secrets import public, shown_location
from dsh.core.terminal import progress, show
from dsh.plugin_manager.fetch.adoption import as_plugin
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.catalogs.stored import Catalog
from dsh.plugin_manager.fetch.checkout import Checkout
from dsh.plugin_manager.fetch.formats import wheel
from dsh.plugin_manager.fetch.formats.description import Dependency, Description, Omission, as_name
from dsh.plugin_manager.fetch.formats.detect import (
    AGENT_PLUGIN,
    BUNDLE_MANIFEST,
    MANIFESTS,
    PROJECT_FILES,
    PYTHON,
    SERVER_FILE,
    SKILL_FILES,
    SKILLS,
    TITLES,
    formats_of,
    is_agent_plugin,
    nothing_to_add,
    server_format,
    skill_files,
)
from dsh.plugin_manager.fetch.formats.files import read_object
from dsh.plugin_manager.fetch.formats.layouts import CLAUDE_CODE, LAYOUTS
from dsh.plugin_manager.fetch.formats.plugin import IGNORED, Plugin, check_usable, read_plugin
from dsh.plugin_manager.fetch.git import (
    Repositories,
    check_online,
    empty_submodules,
    ignored_paths,
    parse_address,
    tracking_repository,
)
from dsh.plugin_manager.fetch.links import copy_with_links, outward_links
from dsh.plugin_manager.request import Spec
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import pin_wheel
from dsh.profiles.adopted import adopted_file
from dsh.profiles.digests import tree_digest
from dsh.profiles.generation import LockEntry
from dsh.profiles.home import Profile
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import PREFIX

_PLUGIN_FILES = (*SKILL_FILES, "skills", ".claude-plugin", *MANIFESTS)
_PLUGIN_FILES += (SERVER_FILE, BUNDLE_MANIFEST)

_MARKER_FILES = (*PROJECT_FILES, *_PLUGIN_FILES)

# Folder names that are too common to identify a plugin.
_GENERIC = r"(agents?-|claude-(code-)?)?(skills?|plugins?)|agents|claude|"


class Converted(NamedTuple):
    pin: LockEntry
    commit: str
    format: str
    dependencies: Sequence[Spec]
    sha256: str = ""
    """For a project's lock, the digest of the fetched files. The wheel's would change with dsh."""
    release: str = ""
    """For a project's lock, the version that its source knows it by."""


class _Source(NamedTuple):
    root: Path
    commit: str = ""
    top: Path | None = None
    """The catalog or repository around the plugin, within which its links may lead."""
    left_out: Sequence[Omission] = ()
    private: Mapping[Path, str] = {}


def convert(
    spec: Spec,
    profile: Profile,
    uv: Uv,
    added: Mapping[str, AddedPackage] = {},
    repositories: Repositories | None = None,
) -> Converted | None:
    """Convert a spec, or return None for a Python package. `added` are the profile's packages."""
    is_directory = spec.kind in ("path", "editable") and Path(spec.location).is_dir()
    is_tree = is_directory or spec.kind == "git" or (spec.kind == "url" and bool(spec.catalog))
    if not is_tree and spec.kind in ("path", "url") and (found := server_format(spec.location)):
        is_tree, spec = True, spec._replace(format=found)
    is_json = spec.kind == "path" and spec.location.endswith(".json")
    if is_adopted := is_json and bool(adopted_file(spec.location)):
        is_tree, spec = True, spec._replace(format=CLAUDE_CODE)
    if spec.format == PYTHON or not (is_tree or spec.format):
        return None
    if not is_tree:
        message = (
            f"{spec.name or _shown(spec)} cannot be {TITLES[spec.format]}: it is a Python package"
        )
        raise DshError(message, "name a ./directory or a repository, or leave out --format")
    catalog = stored.read(spec.home, spec.catalog.partition("@")[2]) if spec.home else None
    with uv.scratch() as scratch:
        if is_directory:
            source = _local(spec, profile.home, catalog.directory if catalog else "")
        elif is_adopted:
            source = _Source(as_plugin(Path(spec.location), scratch))
        elif spec.kind == "git":
            source = _unpack(
                spec,
                scratch.resolve(),
                uv,
                repositories or Repositories(scratch, offline=uv.is_offline),
            )
        else:
            source = _download(spec, scratch, uv)
        if source is None:
            return None
        plugin = _read(spec, source, scratch, catalog)
        if is_directory and plugin.tree.empty_directories:
            plugin = _with_empty_submodules(plugin, Path(spec.location))
        with _reading(spec, plugin.format):
            check_usable(plugin)
        if plugin.description.bundles:
            plugin = _with_bundles(spec, plugin, scratch, uv)
        name = spec.name.removeprefix(PREFIX) or _package_name(spec, plugin, added)
        built = wheel.write(plugin, name, scratch, linked=spec.kind == "editable")
        needed = (f"{x.name}@{x.catalog}" for x in plugin.description.dependencies)
        specs = [Spec("index", catalog=each, home=spec.home) for each in needed]
        converted = Converted(pin_wheel(profile, built), source.commit, plugin.format, specs)
        if not profile.is_project or spec.kind == "path":
            return converted
        return converted._replace(sha256=_digest_of(source, plugin), release=_release(spec, plugin))


def _digest_of(source: _Source, plugin: Plugin) -> str:
    """Hash the plugin's directory, and the bundles that its manifest has had downloaded."""
    roots = [each.resolve() for each in (source.root, plugin.root)]
    files = (file for _, file in sorted(plugin.tree.files.items()))
    more = [file for file in files if not any(map(file.is_relative_to, roots))]
    return hashlib.sha256(" ".join(map(tree_digest, [roots[0], *more])).encode()).hexdigest()


def _release(spec: Spec, plugin: Plugin) -> str:
    version: object = plugin.description.version
    if spec.location.startswith("npm:"):
        version = read_object(plugin.root, "package.json").get("version")
    return version if isinstance(version, str) and re.fullmatch(r"\w[\w.+-]*", version) else ""


def read_entry(spec: Spec, catalog: Catalog, root: Path, top: Path, scratch: Path) -> Plugin:
    """Read a catalog's entry, whose files are at hand, as adding it would."""
    return _read(spec, _Source(root, top=top), scratch, catalog)


def _local(spec: Spec, home: Path, catalog_directory: str) -> _Source | None:
    """Returns None for a Python project."""
    root = Path(spec.location)
    if not (spec.format or spec.catalog) and (found := formats_of(root))[:1] == [PYTHON]:
        _show_choice(spec, found)
        return None
    top = None
    if spec.kind != "editable" and any(outward_links(root)):
        top = Path(catalog_directory).resolve() if catalog_directory else tracking_repository(root)
    if top and Path.home().resolve().is_relative_to(top):
        top = None  # a home may be a repository or a catalog, and no plugin may link into that
    real = root.resolve()
    around = (x for x in (ignored_paths(top) if top else ()) if x != real and x not in real.parents)
    private = dict.fromkeys(around, IGNORED) | _private_paths(real, home)
    return _Source(root, top=top, private=private)


def _with_empty_submodules(plugin: Plugin, directory: Path) -> Plugin:
    why = "it is a submodule that is not checked out; run `git submodule update --init`"
    missing = [Omission(path, why) for path in empty_submodules(directory.resolve())]
    return plugin._replace(tree=plugin.tree._replace(left_out=[*plugin.tree.left_out, *missing]))


def _download(spec: Spec, scratch: Path, uv: Uv) -> _Source:
    from dsh.plugin_manager.fetch.archives import fetch_archive  # tarfile is slow to import
    from dsh.plugin_manager.fetch.mcp_sources import fetch_server

    if spec.kind == "url":
        check_online(spec.location, uv.is_offline)
        progress(f"Fetching {spec.catalog or _shown(spec)}")
    target = scratch / "archive" / spec.catalog.partition("@")[0]
    with _adding(spec):
        if spec.catalog:
            return _Source(fetch_archive(spec.location, target))
        return _Source(fetch_server(spec.location, target, uv.is_offline))


def _with_bundles(spec: Spec, plugin: Plugin, scratch: Path, uv: Uv) -> Plugin:
    from dsh.plugin_manager.fetch.mcp_sources import with_bundles

    with _adding(spec):
        plugin = with_bundles(plugin, scratch, uv.is_offline, is_linked=spec.kind == "editable")
        check_usable(plugin)
    return plugin


@contextmanager
def _adding(spec: Spec) -> Iterator[None]:
    try:
        yield
    except DshError as error:
        raise DshError(f"cannot add {_shown(spec)}: {error.message}", error.hint) from error


def _unpack(spec: Spec, scratch: Path, uv: Uv, repositories: Repositories) -> _Source | None:
    """Fetch and unpack a repository. Returns None for a Python project, which uv fetches."""
    address = parse_address(spec.location)
    progress(f"Fetching {spec.catalog or _shown(spec)}")
    commit = repositories.commit(address)
    may_be_python = not (spec.format or spec.catalog)
    markers = commit.files(address.subdirectory, _MARKER_FILES) if may_be_python else []
    if markers and any(each.path in PROJECT_FILES for each in markers):
        # A Python project may be over the size limit, so decide from the marker files alone.
        sample = scratch / "markers"
        commit.unpack([x for x in markers if x.path.rpartition("/")[2] in _MARKER_FILES], sample)
        if (found := formats_of(sample) or [PYTHON])[0] == PYTHON:
            _show_choice(spec, found)
            return None
    top = scratch / "files" / (as_name(address.names[-1]) or "plugin")
    checkout = Checkout(commit, top, offline=uv.is_offline)
    with _adding(spec):
        root = checkout.find(address.subdirectory)
        if checkout.left_out or not (root and root.is_dir()):
            causes = "".join(f"\n  {each.what}: {each.why}" for each in checkout.left_out)
            message = f"it has no directory {address.subdirectory}{causes}"
            raise DshError(message, "correct the subdirectory")
        projects = (checkout.find(f"{address.subdirectory}/{name}") for name in PROJECT_FILES)
        if may_be_python and markers is None and any(projects):
            return None  # uv follows a submodule or a link to a Python project
        checkout.write(root)
        checkout.write_submodules(but=_unused_submodules(checkout, root))
    prefix = f"{root.relative_to(top)}/"
    left_out = [each._replace(what=each.what.removeprefix(prefix)) for each in checkout.left_out]
    return _Source(root, commit.id, top, left_out)


def _unused_submodules(checkout: Checkout, root: Path) -> list[str]:
    """Of a repository that merely has skills/, only that is copied. The rest may be huge."""
    if formats_of(root) != [SKILLS] or skill_files(root, "") or not (root / "skills").is_dir():
        return []
    skills = (root / "skills").resolve()
    used = [skills, *((skills / each).resolve() for each in outward_links(skills))]
    return [x for x in checkout.submodules if not any(map((checkout.top / x).is_relative_to, used))]


def _choose_format(spec: Spec, root: Path) -> str:
    found = formats_of(root)
    if spec.catalog and not spec.format:
        has_parts = spec.listed.keys() & LAYOUTS[CLAUDE_CODE].places.keys()
        if found == [PYTHON] and not (has_parts or (root / ".mcp.json").exists()):
            message = f"{spec.catalog} is a Python project, and dsh builds nothing for a catalog"
            raise DshError(message, f"if you trust it: dsh plugin add {_shown(spec)}")
        # An entry may give parts itself, and the reader of Agent Plugins takes none from it.
        is_portable = is_agent_plugin(root) and not has_parts
        fitting = [x for x in found if x in LAYOUTS or (x == AGENT_PLUGIN and is_portable)]
        preferred = (each for each in (spec.agent, CLAUDE_CODE, *fitting) if each in fitting)
        return next(preferred, CLAUDE_CODE)  # only Claude Code needs no manifest
    if not (found or spec.catalog or server_format(spec.location)):
        raise nothing_to_add(root, _shown(spec))
    if spec.format:
        return spec.format
    _show_choice(spec, found)
    return found[0]


def _show_choice(spec: Spec, found: list[str]) -> None:
    taken, *others = found
    # Every plugin format includes the skills, so only a Python project has them as an alternative.
    if others := [each for each in others if each != SKILLS or found == [PYTHON, SKILLS]]:
        other = f"as {TITLES[others[0]]} instead" if len(others) == 1 else "another way"
        show(
            f"dsh: {_shown(spec)} is taken as {TITLES[taken]}. To take it "
            f"{other}, add it with --format {' or '.join(others)}"
        )


def _private_paths(root: Path, home: Path) -> dict[Path, str]:
    """Map the user's own paths, which an export must not carry, to the reason for each."""
    ignored = ignored_paths(root)
    # If git ignores the plugin itself, as in node_modules, its rules say nothing about it.
    if any(root / name in ignored for name in (".", *_PLUGIN_FILES)):
        ignored = []
    private = dict.fromkeys(ignored, IGNORED)
    if not root.is_relative_to(home):
        private[home] = "it is dsh's home"
    return private


def _with_links_copied(source: _Source, scratch: Path) -> _Source:
    root = source.root.resolve()
    if source.top not in root.parents or not any(outward_links(root)):
        return source
    copy = Path(tempfile.mkdtemp(dir=scratch)).resolve().joinpath(*root.parts[-2:])
    left_out = copy_with_links(root, source.top or root, copy, source.private)
    inner = {path: why for path, why in source.private.items() if path.is_relative_to(root)}
    private = {copy / path.relative_to(root): why for path, why in inner.items()}
    return source._replace(root=copy, left_out=[*source.left_out, *left_out], private=private)


def _read(spec: Spec, source: _Source, scratch: Path, catalog: Catalog | None) -> Plugin:
    source = _with_links_copied(source, scratch)
    format = _choose_format(spec, source.root)
    with _reading(spec, format):
        plugin = read_plugin(source.root, format, spec.listed, source.private)
    # An editable install copies no file, so its private files are not reported as left out.
    left_out = [x for x in plugin.tree.left_out if x.is_fault or spec.kind != "editable"]
    return plugin._replace(
        tree=plugin.tree._replace(left_out=[*left_out, *source.left_out]),
        description=_with_dependencies(plugin.description, catalog),
    )


@contextmanager
def _reading(spec: Spec, format: str) -> Iterator[None]:
    try:
        yield
    except DshError as error:
        message = f"cannot read {_shown(spec)} as {TITLES[format]}: {error.message}"
        raise DshError(message, error.hint) from error


def _with_dependencies(about: Description, catalog: Catalog | None) -> Description:
    """Keep the dependencies that the plugin's own catalog supplies, and name the others."""
    followed, left_out = [], [*about.left_out]
    for name, wanted, version in dict.fromkeys(about.dependencies):
        entry = None
        if catalog and wanted in ("", catalog.name):
            with suppress(DshError):
                entry = stored.look_up(catalog, name)
        # A Python package is trusted code, so it comes only when the user names it.
        if not (catalog and entry) or entry.kind == PYTHON:
            where = wanted or (catalog.name if catalog and entry else "CATALOG")
            why = f"if you lack it, run `dsh plugin add {name}@{where}`"
            left_out.append(Omission(f"its dependency {name}", why, False))
            continue
        followed.append(Dependency(entry.name, catalog.name))
        if version:
            why = "dsh takes the version that the catalog lists"
            left_out.append(Omission(f"the range {version} of its dependency {name}", why, False))
    return about._replace(dependencies=followed, left_out=left_out)


def _package_name(spec: Spec, plugin: Plugin, added: Mapping[str, AddedPackage]) -> str:
    """Return the manifest's name, or else a name from the folder that no other source has taken."""
    # In a registry, anyone may publish under another server's last name.
    is_listed = spec.location.startswith("mcp:")
    if (declared := as_name(plugin.description.name)) and not is_listed:
        return declared
    source = _without_ref(spec)
    for name, each in added.items():
        if each.format and _without_ref(each) == source:
            return name.removeprefix(PREFIX)
    if is_listed:
        from dsh.plugin_manager.fetch.formats.mcp.server_json import names_for

        names = names_for(source.removeprefix("mcp:").partition("#")[0])
        return next((x for x in names if PREFIX + x not in added), f"{declared}-{_digest(source)}")
    parts = parse_address(spec.location).names if spec.kind == "git" else plugin.root.parts
    *_, parent, folder = ["", "", *map(as_name, parts)]
    own = (plugin.root_skill and as_name(plugin.root_skill.name)) or folder
    candidates = [] if re.fullmatch(_GENERIC, own) else [own]
    if own:
        candidates.append(as_name(f"{parent}-{own}"))
    # A package whose directory is gone, or that came from an export, may get this source instead.
    taken = {n for n, x in added.items() if x.kind == "git" or os.path.exists(x.location)}
    free = (name for name in candidates if PREFIX + name not in taken)
    return next(free, f"{own or 'skills'}-{_digest(source)}")


def _digest(source: str) -> str:
    return f"{zlib.crc32(source.encode(errors='replace')):08x}"


def _without_ref(source: Spec | AddedPackage) -> str:
    if source.kind == "git":
        return parse_address(public(source.location)).without_ref
    return re.sub(r"^(mcp:[^@#]*)@[^#]*", r"\1", source.location)


def _shown(spec: Spec) -> str:
    return shown_location(spec.location)
