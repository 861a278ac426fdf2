"""Fetch a project's catalogs and plugins, side by side, at the lock's commits. Nothing runs."""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from dsh.core.errors import DshError
from dsh.core.secrets import public, shown_location, without_secrets
from dsh.core.storage import local_path
from dsh.plugin_manager.fetch.catalogs import sources, stored
from dsh.plugin_manager.fetch.conversion import Converted, convert
from dsh.plugin_manager.fetch.formats.detect import PYTHON
from dsh.plugin_manager.fetch.formats.files import MAX_BYTES
from dsh.plugin_manager.fetch.git import Repositories, is_page, parse_address
from dsh.plugin_manager.fetch.packages import commit_to_read
from dsh.plugin_manager.fetch.specs import looked_up, named_spec, parse_spec
from dsh.plugin_manager.project.lock import CatalogPin, Entry, as_locked
from dsh.plugin_manager.project.manifest import Plugin
from dsh.plugin_manager.request import Spec
from dsh.plugin_manager.resolve.indexes import overridden
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.uv_settings import absolute
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import Indexes
from dsh.profiles.project import LOCK, Project

_WHOLE_PATH = r"([\w.-]+(\[.*?\])?\s*@\s*)?(/|~|file:)"


class Source(NamedTuple):
    """A plugin that has been found and, unless it is a Python package, fetched."""

    spec: Spec
    """As dsh.toml gives it, so that an update can follow the same branch."""
    pinned: Spec
    """The same, at the lock's commit or version."""
    converted: Converted | None
    catalog_commit: str = ""
    sha256: str = ""
    paths: Mapping[str, str] = {}
    """The digest of each path in the repository that it is made from."""

    @property
    def path(self) -> Path:
        return Path(self.spec.location)

    @property
    def shown(self) -> str:
        return shown_location(self.spec.location)


class Sources:
    def __init__(
        self, project: Project, catalogs: Mapping[str, str], live: Snapshot, uv: Uv, scratch: Path
    ) -> None:
        self._project, self._catalogs, self._live, self._uv = project, catalogs, live, uv
        self._scratch, self._homes = scratch, dict[tuple[str, str], tuple[Path, str]]()
        self._repositories = Repositories(
            scratch / "repositories", offline=uv.is_offline, home=live.profile.home
        )
        self._reading = threading.Lock()

    def catalog_pin(self, name: str) -> CatalogPin:
        """Pin a catalog's newest commit."""
        return CatalogPin(as_locked(self._catalogs[name]), self.catalog(name, "")[1])

    def catalog(self, name: str, commit: str) -> tuple[Path, str]:
        """Return a directory that stores the catalog as a home would, and the commit."""
        if (name, commit) not in self._homes:
            with chdir(self._project.root):
                source = sources.location_of(self._catalogs[name])
            if os.path.isabs(source):
                _check_inside(self._project, self._catalogs[name], source)
            elif source.startswith("git+"):
                source = _at_commit(source, commit)
            catalog = sources.fetch(source, name, self._repositories).catalog
            (home := self._scratch / f"catalog-{len(self._homes)}").mkdir()
            stored.write(home, catalog)
            self._homes[name, commit] = self._homes[name, catalog.commit] = home, catalog.commit
        return self._homes[name, commit]

    def find(self, name: str, plugin: Plugin, entry: Entry | None, catalog_commit: str) -> Source:
        """Work out what to fetch. `catalog_commit` applies to a plugin that has no entry."""
        spec = self._spec(name, plugin.source)
        if plugin.catalog:
            wanted = entry.catalog_commit if entry else catalog_commit
            home, catalog_commit = self.catalog(plugin.catalog, wanted)
            spec = spec._replace(home=home)
        return self.found(spec._replace(format=plugin.format), name, plugin, entry)._replace(
            catalog_commit=catalog_commit if plugin.catalog else ""
        )

    def found(self, spec: Spec, name: str, plugin: Plugin, entry: Entry | None = None) -> Source:
        """Complete a spec. `name` is empty if the plugin is yet to tell it."""
        live, paths = self._live, []
        spec = looked_up(spec, live.profile.home, live.host, offline=self._uv.is_offline)
        if spec.kind == "path":
            _check_inside(self._project, plugin.source, spec.location)
            paths = [self._project.relative(spec.location), *self.catalog_paths(plugin.catalog)]
        if spec.kind in ("index", "host") and name not in ("", spec.name):
            raise DshError(f"its source is the package {spec.name}", "give it that name")
        spec = spec._replace(name=name or spec.name, given=self._indexes(plugin))
        digests = {x: self._project.digest(x) for x in paths}
        return Source(spec, _pinned(spec, entry) if entry else spec, None, paths=digests)

    def fetch(self, source: Source, entry: Entry | None) -> Source:
        """Convert another agent's plugin, and check any content against the lock. Thread-safe."""
        live, spec = self._live, source.pinned
        if address := commit_to_read(spec):
            self._repositories.commit(address)
        # Only the downloads run side by side. Reading plugins at once is slower than in turn.
        with nullcontext() if spec.kind == "url" else self._reading:
            added = live.manifest.added
            converted = convert(spec, live.profile, self._uv, added, self._repositories)
        digest = converted.sha256 if converted else ""
        if not converted and spec.kind == "url":
            from dsh.plugin_manager.fetch.web import download  # httpx is slow to import

            digest = hashlib.sha256(download(spec.location, MAX_BYTES)).hexdigest()
            fragment = f"{'&' if '#' in spec.location else '#'}sha256={digest}"
            spec = spec._replace(location=spec.location + fragment)
        if entry and entry.sha256 and entry.sha256 != digest:
            update = live.profile.command(f"plugin update {spec.name}")
            hint = f"find out why; to take what is there now: {update}"
            raise DshError(f"its content does not match its hash in {LOCK}", hint)
        return source._replace(pinned=spec, converted=converted, sha256=digest)

    def _spec(self, name: str, text: str) -> Spec:
        text = name if text == "*" else name + text if re.match(r"[<>=!]|~=", text) else text
        if re.match(_WHOLE_PATH, text) and not text.startswith("git+"):
            raise _outside(text)
        try:  # a name means a package, though the repository may have a folder of that name
            if not (wanted := Requirement(text)).url and not (self._project.root / text).is_file():
                return named_spec(wanted, self._live.host)
        except InvalidRequirement:
            pass
        if text.startswith("."):  # before parse_spec reads anything there
            _check_inside(self._project, text, self._project.root / text)
        with chdir(self._project.root):
            return parse_spec(text, self._live.host)

    def catalog_paths(self, name: str) -> list[str]:
        """List the files of a catalog that lies in the repository."""
        if not name:
            return []
        top = self._project.root / self._catalogs[name]
        files = (top, *(top / each for each in stored.FILES))
        return [self._project.relative(x) for x in files if x.is_file()]

    def _indexes(self, plugin: Plugin) -> Indexes:
        root = self._project.root
        for place in (each for each in plugin.indexes if each.startswith(".")):
            _check_inside(self._project, place, root / place)
        own = Indexes(
            tuple(absolute(each, root) for each in plugin.index),
            absolute(plugin.default_index, root),
            tuple(absolute(each, root) for each in plugin.find_links),
            plugin.prerelease,
            exclude_newer=plugin.exclude_newer,
        )
        return overridden(own, self._uv.given)


def source_text(project: Project, typed: str, spec: Spec) -> str:
    """Spell a typed spec for dsh.toml: from the project's root, and with no login."""
    extras = f"[{','.join(spec.extras)}]" if spec.extras else ""
    if spec.catalog:
        return spec.catalog
    if spec.kind == "path":
        _check_inside(project, "", spec.location)
        return project.relative(spec.location) + extras
    if spec.location.startswith("mcp:") or is_page(typed):
        return public(spec.location)
    return without_secrets(typed.strip())


def catalog_text(project: Project, typed: str, location: str) -> str:
    if not os.path.isabs(location):
        return typed if typed.startswith("github:") else public(location)
    _check_inside(project, "", location)
    return project.relative(location)


def with_indexes(project: Project, plugin: Plugin, given: Indexes) -> Plugin:
    """Add a command's index options, but for folders outside the repository."""

    def shared(places: Sequence[str]) -> tuple[str, ...]:
        found = []
        for place in (re.sub(r"^[\w-]+=", "", public(each)) for each in places if each):
            if (path := local_path(place)) is None:
                found.append(place)
            elif project.holds_path(path):
                found.append(project.relative(path))
        return tuple(found)

    cutoff = given.exclude_newer or plugin.exclude_newer
    return plugin._replace(
        index=shared(given.extra) or plugin.index,
        default_index="".join(shared([given.default])) or plugin.default_index,
        find_links=shared(given.find_links) or plugin.find_links,
        prerelease=given.prerelease or plugin.prerelease,
        exclude_newer="" if cutoff == "false" else cutoff,
    )


def _check_inside(project: Project, written: str, path: str | Path) -> None:
    if re.match(_WHOLE_PATH, written) or not project.holds_path(path):
        raise _outside(written or str(path))


def _outside(text: str) -> DshError:
    hint = "move it into the repository and write ./PATH, or give its repository's URL"
    return DshError(f"{text} is not a path within the repository, so teammates lack it", hint)


def _pinned(spec: Spec, entry: Entry) -> Spec:
    if spec.kind in ("git", "url") and not (spec.catalog and entry.format == PYTHON):
        spec = spec._replace(format=spec.format or entry.format)  # a later dsh may prefer another
    if spec.kind == "git":
        return spec._replace(location=_at_commit(spec.location, entry.commit))
    # A registry's server or an npm package, for which dsh.toml or the catalog names no one version.
    release = re.fullmatch(r"((?:mcp|npm):@?[^@#]+)(?:@([^#]*))?(#.*)?", spec.location)
    if release and entry.version and not re.fullmatch(r"\d+\.\d+\.\d[\w.+-]*", release[2] or ""):
        return spec._replace(location=f"{release[1]}@{entry.version}{release[3] or ''}")
    return spec


def _at_commit(location: str, commit: str) -> str:
    """Pin a repository. A commit that is named in so many words wins over the lock's."""
    address = parse_address(location)
    is_named = re.fullmatch(r"[0-9a-fA-F]{7,}", address.ref)
    if not commit or (is_named and not commit.startswith(address.ref.lower())):
        return location
    return str(address._replace(ref=commit))
