"""The reader of each format in layouts.py. It is lenient, and the manifest is optional."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError, did_you_mean
from dsh.plugin_manager.fetch.formats import mcp_json, rules
from dsh.plugin_manager.fetch.formats.agent_skills import shadowed_skills, skill_places
from dsh.plugin_manager.fetch.formats.description import Dependency, Description, Omission
from dsh.plugin_manager.fetch.formats.detect import MCPB, server_format, skill_files
from dsh.plugin_manager.fetch.formats.files import OUTSIDE, is_inside, one_line, read_object
from dsh.plugin_manager.fetch.formats.hooks import read_hooks
from dsh.plugin_manager.fetch.formats.layouts import CLAUDE_CODE, LAYOUTS, UNSUPPORTED, Layout
from dsh.plugin_manager.fetch.formats.options import read_options

# Fields that describe a plugin to people or to a store, and change nothing that it does.
_DESCRIPTIVE = {
    *("$schema", "id", "name", "displayName", "version", "description", "author", "publisher"),
    *("homepage", "repository", "bugs", "license", "keywords", "category", "tags", "logo", "icon"),
    *("interface", "metadata", "minClientVersions", "defaultEnabled"),
    *("source", "strict", "policy", "relevance"),  # a catalog's entry has these
}

_MAX_SKILL_DEPTH = 6


def read(root: Path, listed: Mapping[str, Any], format: str) -> Description:
    """Read a plugin. `listed` is its catalog entry, which adds to the manifest or overrides it."""
    layout = LAYOUTS[format]
    file = next((each for each in layout.manifests if os.path.lexists(root / each)), "")
    own = _manifest(root, file)
    catalog_wins = listed.get("strict") is False or not own
    manifest = {**own, **listed} if catalog_wins else {**listed, **own}
    parts = _Parts(root, layout, manifest if catalog_wins else own, {} if catalog_wins else listed)
    # A catalog's entries may each pick a few skills from the catalog's own repository.
    is_shared = catalog_wins or any(root.glob(".*/marketplace.json"))
    skills = parts.skills(picked=listed.get("skills") if is_shared else None)
    commands, agents = parts.places("commands"), parts.places("agents")
    found_rules, bad_rules = rules.read(root, {x: parts.places(x) for x in rules.FIELDS})
    hook_sources, server_sources = parts.sources("hooks"), parts.sources("mcpServers")
    bundles = [x for x in server_sources if isinstance(x, str) and server_format(x) == MCPB]
    tables = [each for each in server_sources if each not in bundles]
    hooks, bad_hooks = read_hooks(root, hook_sources, format)
    options, bad_options = read_options(manifest, layout.options)
    servers, bad_servers = mcp_json.read(root, tables, layout, manifest, options)
    required = (each.variable for each in options if each.default is None)
    return Description(
        one_line(manifest.get("name")),
        one_line(manifest.get("version")),
        one_line(manifest.get("description")),
        agent=format,
        skills=skills,
        commands=commands,
        agents=agents,
        rules=found_rules,
        hooks=hooks,
        servers=servers,
        bundles=bundles,
        has_programs=format == CLAUDE_CODE,
        options=options,
        variables=sorted({*mcp_json.required_variables(servers.values()), *required}),
        dependencies=[*_dependencies(manifest, listed)],
        left_out=[
            *_unread_fields(manifest, layout),
            *parts.left_out,
            *(*bad_rules, *bad_hooks, *bad_options, *bad_servers),
        ],
        sources=[
            posixpath.normpath(each)
            for each in (file, *hook_sources, *server_sources)
            if each and isinstance(each, str)
        ],
    )


def _manifest(root: Path, file: str) -> Mapping[str, Any]:
    if not file.endswith(".md"):
        return read_object(root, file) if file else {}
    try:
        return rules.read_text(root, file).fields
    except DshError as error:
        raise DshError(f"{file}: {error.message}", error.hint) from error


class _Parts:
    """Find a plugin's parts by its manifest, and by the entry of a catalog that adds to it."""

    def __init__(
        self, root: Path, layout: Layout, manifest: Mapping[str, Any], entry: Mapping[str, Any]
    ) -> None:
        self._root, self._layout, self._manifest, self._entry = root, layout, manifest, entry
        self.left_out: list[Omission] = []

    def sources(self, field: str) -> list[Any]:
        """Return a field's files and inline tables, which their own readers check."""
        usual = (x for x in self._usual(field) if os.path.lexists(self._root / x))
        return [*usual, *self._declared(field)]

    def places(self, field: str) -> list[str]:
        """Return a field's paths. The first usual one may be missing: an author may add it."""
        usual = self._usual(field)
        present = (x for x in usual[1:] if os.path.lexists(self._root / x))
        declared = self._checked(field, self._declared(field))
        return list(dict.fromkeys([*usual[:1], *present, *declared]))

    def skills(self, picked: object) -> list[str]:
        root = self._root
        # As in Claude Code, the usual places are read if none of the picked paths exists.
        found = self._checked("skills", _as_list(picked)) or self.places("skills")
        places = [posixpath.dirname(x) or "." if x.endswith("SKILL.md") else x for x in found]
        if "skills" in places:
            # Where the author lists the skills, a folder that groups others holds drafts.
            is_listed = places != ["skills"]
            places += shadowed_skills(root) if is_listed else skill_places(root)
            places += ["."] if skill_files(root, "") and not picked else []
        if self._layout.nested_skills:
            depths = ["*/" * depth for depth in range(2, _MAX_SKILL_DEPTH + 1)]
            nested = (file for place in places for file in skill_files(root / place, *depths))
            paths = sorted(file.parent.relative_to(root).as_posix() for file in nested)
            paths = [x for x in paths if x.isprintable() and "/." not in x]
            places += [x for x in paths if posixpath.dirname(x) not in places]
        return list(dict.fromkeys(places))

    def _usual(self, field: str) -> Sequence[str]:
        is_replaced = self._manifest.get(field) is not None and field not in self._layout.additive
        return () if is_replaced else self._layout.places.get(field, ())

    def _declared(self, field: str) -> list[Any]:
        if field not in self._layout.places:
            return []
        return [*_as_list(self._manifest.get(field)), *_as_list(self._entry.get(field))]

    def _checked(self, field: str, declared: Sequence[Any]) -> list[str]:
        found = []
        for path in (match for each in declared for match in _matches(self._root, each)):
            if why := _why_unusable(self._root, path):
                what = path if isinstance(path, str) else "an entry"
                self.left_out.append(Omission(f"{what} of `{field}`", why))
            else:
                found.append(posixpath.normpath(path))
        return found


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _matches(root: Path, path: Any) -> list[Any]:
    """Expand a glob. Anything else, and a glob that fits nothing, is returned as it is."""
    if not (isinstance(path, str) and "*" in path) or _leads_out(root, path):
        return [path]
    # Unlike glob.glob, this follows no link for `**`, so a loop of links cannot hold it.
    pattern = posixpath.normpath(path).removesuffix("/**")
    try:
        found = sorted(each.relative_to(root).as_posix() for each in root.glob(pattern))
    except ValueError:
        return [path]
    return found or [path]


def _leads_out(root: Path, path: str) -> bool:
    return posixpath.normpath(path).split("/")[0] in ("", "..") or not is_inside(root, path)


def _why_unusable(root: Path, path: object) -> str:
    if not isinstance(path, str):
        return "it is not a path"
    if _leads_out(root, path):
        return OUTSIDE
    return "" if os.path.exists(root / path) else "there is no such file or directory"


def _dependencies(*manifests: Mapping[str, Any]) -> Iterator[Dependency]:
    for listed in (each.get("dependencies") for each in manifests):
        for item in listed if isinstance(listed, list) else ():
            table = item if isinstance(item, dict) else {"name": item}
            name, _, catalog = one_line(table.get("name")).partition("@")
            catalog = one_line(table.get("marketplace")) or catalog
            yield Dependency(name, catalog, one_line(table.get("version")))


def _unread_fields(manifest: Mapping[str, Any], layout: Layout) -> Iterator[Omission]:
    """Name each field that is set, unless it was read or merely describes the plugin."""
    known = {*layout.places, layout.options, *_DESCRIPTIVE}
    for field, value in manifest.items():
        if field in known or not value:
            continue
        if field == "dependencies" and isinstance(value, list):
            continue
        if field == "extensions" and isinstance(value, dict):
            for client, data in value.items():
                if not (isinstance(data, dict) and data.keys() <= _DESCRIPTIVE):
                    yield Omission(f"the extension {client}", "it is for another client", False)
        elif part := UNSUPPORTED.get(field):
            yield Omission(f"its {part.title}", part.why, False)
        else:
            why = f"dsh reads no such field in {layout.title}{did_you_mean(field, known)}"
            yield Omission(f"the field {field!r} of its manifest", why, False)
