"""Turn a plugin that was written for another agent into a wheel that the profile keeps."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.terminal import show
from dsh.plugin_manager.fetch.formats import wheel
from dsh.plugin_manager.fetch.formats.description import Omission, as_name
from dsh.plugin_manager.fetch.formats.detect import (
    AGENT_PLUGIN,
    CLAUDE_CODE,
    PROJECT_FILES,
    PYTHON,
    SKILL_FILES,
    SKILLS,
    TITLES,
    formats_of,
    is_agent_plugin,
    nothing_to_add,
)
from dsh.plugin_manager.fetch.formats.plugin import IGNORED, Plugin, check_usable, read_plugin
from dsh.plugin_manager.fetch.git import fetch_commit, ignored_paths, parse_address
from dsh.plugin_manager.request import Spec
from dsh.plugin_manager.resolve.indexes import public
from dsh.plugin_manager.resolve.uv import Uv, progress
from dsh.plugin_manager.resolve.wheels import pin_wheel
from dsh.profiles.generation import LockEntry
from dsh.profiles.home import Profile
from dsh.profiles.manifest import AddedPackage
from dsh.profiles.packages import PREFIX

_MARKS = (*SKILL_FILES, "skills", "plugin.json", ".claude-plugin")
"""What makes a directory a plugin."""

_SIGNS = (*PROJECT_FILES, *_MARKS)

# So many repositories are called this that it names none of them.
_GENERIC = r"(agents?-|claude-(code-)?)?(skills?|plugins?)|agents|claude|"


class Converted(NamedTuple):
    pin: LockEntry
    commit: str
    format: str


class _Source(NamedTuple):
    root: Path
    format: str
    commit: str = ""
    submodules: tuple[str, ...] = ()


def convert(
    spec: Spec, profile: Profile, uv: Uv, added: Mapping[str, AddedPackage] = {}
) -> Converted | None:
    """None if the spec is a Python package's. `added` are the profile's requirements."""
    is_directory = spec.kind in ("path", "editable") and Path(spec.location).is_dir()
    is_tree = is_directory or spec.kind == "git"
    if spec.format == PYTHON or not (is_tree or spec.format):
        return None
    if not is_tree:
        message = (
            f"{spec.name or _shown(spec)} cannot be {TITLES[spec.format]}: it is a Python package"
        )
        raise DshError(message, "name a ./directory or a repository, or leave out --format")
    with uv.scratch() as scratch:
        if is_directory:
            root = Path(spec.location)
            source: _Source | None = _Source(root, _choose(spec, root))
        else:
            source = _unpack(spec, scratch, uv)
        if source is None or source.format == PYTHON:
            return None
        plugin = _read(spec, source, _private(spec, profile.home) if is_directory else {})
        name = spec.name.removeprefix(PREFIX) or name_for(spec, plugin, added)
        built = wheel.write(plugin, name, scratch, linked=spec.kind == "editable")
        return Converted(pin_wheel(profile, built), source.commit, source.format)


def _unpack(spec: Spec, scratch: Path, uv: Uv) -> _Source | None:
    address = parse_address(spec.location)
    if uv.is_offline and not address.url.startswith("file:"):
        hint = "leave out --offline, and uv's `offline` setting"
        raise DshError(f"{_shown(spec)} cannot be fetched offline", hint)
    progress(f"Fetching {_shown(spec)}")
    commit = fetch_commit(address, scratch / "git")
    signs = commit.files(address.subdirectory, _SIGNS)
    is_open = not (spec.format or spec.catalog)
    if signs is None:
        above = commit.files("", address.subdirectory.split("/")[:1]) or []
        detours = tuple(f"{each.path}/" for each in above if each.leads_elsewhere)
        if is_open and f"{address.subdirectory}/".startswith(detours):
            return None  # uv follows a submodule or a link to a Python project
        message = f"{_shown(spec)} has no directory {address.subdirectory}"
        raise DshError(message, "correct the subdirectory; dsh fetches no submodule")
    format = ""
    if is_open and any(each.path in PROJECT_FILES for each in signs):
        # A Python project may be of any size, so it is not unpacked to find that out.
        wanted = [x for x in signs if x.path.rpartition("/")[2] in _SIGNS]
        commit.unpack(wanted, scratch / "signs")
        format = _choose(spec, scratch / "signs") if formats_of(scratch / "signs") else PYTHON
        if format == PYTHON:
            return None
    files = commit.files(address.subdirectory) or []
    root = scratch / "files" / (as_name(address.names[-1]) or "plugin")
    try:
        commit.unpack(files, root)
    except DshError as error:
        raise DshError(f"cannot add {_shown(spec)}: {error.message}", error.hint) from error
    submodules = tuple(each.path for each in files if each.is_submodule)
    return _Source(root, format or _choose(spec, root), commit.id, submodules)


def _choose(spec: Spec, root: Path) -> str:
    found = formats_of(root)
    if spec.catalog and not spec.format:
        has_parts = spec.listed.keys() & {"skills", "commands", "agents", "mcpServers"}
        if found == [PYTHON] and not (has_parts or (root / ".mcp.json").exists()):
            message = f"{spec.catalog} is a Python project, and dsh builds nothing for a catalog"
            raise DshError(message, f"if you trust it: dsh plugin add {_shown(spec)}")
        is_portable = is_agent_plugin(root) and not (CLAUDE_CODE in found or has_parts)
        return AGENT_PLUGIN if is_portable else CLAUDE_CODE
    if not (found or spec.catalog):
        raise nothing_to_add(root, _shown(spec))
    if spec.format:
        return spec.format
    taken, *others = found
    # Each plugin format takes the skills too.
    if others := [each for each in others if each != SKILLS or found == [PYTHON, SKILLS]]:
        show(
            f"dsh: {_shown(spec)} is taken as {TITLES[taken]}. To take it as "
            f"{TITLES[others[0]]} instead, add it with --format {others[0]}"
        )
    return taken


def _private(spec: Spec, home: Path) -> dict[Path, str]:
    """What lies in a user's directory and is not the plugin's. An export would carry it along."""
    root = Path(spec.location).resolve()
    ignored = ignored_paths(root)
    # If git ignores the plugin itself, as in node_modules, its rules say nothing about it.
    if any(root / mark in ignored for mark in (".", *_MARKS)):
        ignored = []
    own = {} if root.is_relative_to(home) else {home: "it is dsh's home"}
    return dict.fromkeys(ignored, IGNORED) | own


def _read(spec: Spec, source: _Source, private: Mapping[Path, str]) -> Plugin:
    try:
        plugin = read_plugin(source.root, source.format, spec.listed, private)
        tops = tuple("" if top == "." else f"{top}/" for top in plugin.description.tops)
        why = "it is a submodule, which dsh does not fetch"
        missing = [Omission(x, why) for x in source.submodules if f"{x}/".startswith(tops)]
        # A link copies nothing, so it withholds nothing.
        left_out = [x for x in plugin.tree.left_out if x.is_fault or spec.kind != "editable"]
        plugin = plugin._replace(tree=plugin.tree._replace(left_out=[*left_out, *missing]))
        check_usable(plugin)
    except DshError as error:
        message = f"cannot read {_shown(spec)} as {TITLES[source.format]}: {error.message}"
        raise DshError(message, error.hint) from error
    return plugin


def _shown(spec: Spec) -> str:
    return public(spec.location) if "://" in spec.location else spec.location


def name_for(spec: Spec, plugin: Plugin, added: Mapping[str, AddedPackage]) -> str:
    """The manifest's, as for any package. A name that is only a folder's displaces nothing."""
    if declared := as_name(plugin.description.name):
        return declared
    place = _place(spec.kind, spec.location)
    same = (n for n, x in added.items() if x.format and _place(x.kind, x.location) == place)
    if earlier := next(same, None):
        return earlier.removeprefix(PREFIX)
    parts = parse_address(spec.location).names if spec.kind == "git" else plugin.root.parts
    *_, above, folder = ["", "", *map(as_name, parts)]
    own = (plugin.lone_skill and as_name(plugin.lone_skill.name)) or folder
    names = [own] * (not re.fullmatch(_GENERIC, own)) + [as_name(f"{above}-{own}")] * bool(own)
    # One whose directory is gone, or that came as an export's wheel, is being given a source.
    taken = {n for n, x in added.items() if x.kind == "git" or os.path.exists(x.location)}
    free = (name for name in names if name and PREFIX + name not in taken)
    return next(free, f"{own or 'skills'}-{zlib.crc32(place.encode(errors='replace')):08x}")


def _place(kind: str, location: str) -> str:
    """A source, whichever ref of it is taken."""
    if kind != "git":
        return location
    address = parse_address(public(location))
    return str(address._replace(url=address.url.rstrip("/").removesuffix(".git"), ref=""))
