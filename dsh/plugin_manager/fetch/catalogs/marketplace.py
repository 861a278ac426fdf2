"""Read the entries of a `marketplace.json`. A bad entry is left out, and the others are kept."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.catalogs.stored import NAME, Entry
from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.git import Address, inner_path, parse_address
from dsh.plugin_manager.resolve.indexes import public

Base = Address | Path | None
"""The base of relative sources. None for a catalog that was downloaded as a single file."""

_MANIFEST_FIELDS = (
    *("name", "version", "strict", "skills", "commands", "agents", "mcpServers", "userConfig"),
    *("hooks", "lspServers", "outputStyles", "dependencies"),
)


def read_entries(document: Mapping[str, Any], base: Base) -> tuple[list[Entry], list[Omission]]:
    if not isinstance(plugins := document.get("plugins"), list):
        raise DshError("it has no list of `plugins`", "name a catalog in Claude Code's format")
    about = document.get("metadata")
    plugin_root = about.get("pluginRoot") if isinstance(about, dict) else None
    if not isinstance(plugin_root, str):
        plugin_root = "."
    entries: dict[str, Entry] = {}
    left_out = []
    for number, plugin in enumerate(plugins, 1):
        name = plugin.get("name") if isinstance(plugin, dict) else None
        try:
            if not (isinstance(name, str) and re.fullmatch(NAME, name)):
                raise DshError("it needs a `name` of letters, digits, '.', '_' and '-'")
            if name.lower() in entries:
                raise DshError("an earlier entry has that name")
            entries[name.lower()] = _entry(plugin, base, plugin_root)
        except DshError as error:
            left_out.append(
                Omission(one_line(name, 100) or f"entry {number}", one_line(error.message))
            )
    return list(entries.values()), left_out


def _entry(plugin: dict[str, Any], base: Base, plugin_root: str) -> Entry:
    source = plugin.get("source")
    listed = {key: plugin[key] for key in _MANIFEST_FIELDS if key in plugin}
    only_skills = "skills" in listed and not listed.keys() & {"commands", "agents", "mcpServers"}
    kind = "skills" if only_skills else "plugin"
    if isinstance(source, str) and "://" not in source:
        path = source if source.startswith((".", "/")) else f"{plugin_root}/{source}"
        location = _relative(path, base)
    elif isinstance(source, str):
        location = _repository({"url": source})
    elif not isinstance(source, dict):
        raise DshError("it has no `source`")
    elif source.get("source") == "pypi":
        kind, location, listed = "python", _requirement(source.get("package")), {}
    elif source.get("source") in ("github", "url", "git-subdir"):
        location = _repository(source)
    else:
        raise DshError(f"dsh cannot fetch a source of the kind {source.get('source')!r}")
    groups = (plugin.get(key) for key in ("category", "keywords", "tags"))
    words = (word for each in groups for word in (each if isinstance(each, list) else [each]))
    keywords = one_line(" ".join(word for word in words if isinstance(word, str)))
    return Entry(
        plugin["name"], kind, one_line(plugin.get("description")), keywords, location, listed
    )


def _relative(path: str, base: Base) -> str:
    inner = inner_path(path)
    if base is None:
        raise DshError("its source is a path, and the catalog was not added by its repository")
    if isinstance(base, Address):
        return str(base._replace(subdirectory=f"{base.subdirectory}/{inner}".strip("/")))
    return str(base / inner)


def _repository(source: Mapping[str, Any]) -> str:
    url = source.get("repo") or source.get("url")
    pinned, path = source.get("sha") or source.get("commit") or "", source.get("path") or ""
    ref = pinned or source.get("ref") or ""
    if not (isinstance(url, str) and isinstance(ref, str) and isinstance(path, str)):
        raise DshError("its source needs a `repo` or `url`; that, `ref`, `sha` and `path` are text")
    if pinned and not re.fullmatch(r"[0-9a-fA-F]{7,64}", ref):
        raise DshError("its `sha` is not the id of a commit")
    if re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", url):
        url = f"https://github.com/{url}"
    url = re.sub(r"^(\w+@[\w.-]+):/?", r"ssh://\1/", url.removeprefix("git+"))  # git@HOST:PATH
    location = str(Address(public(url), ref, inner_path(path)))
    return str(parse_address(location))  # parsing validates the URL and the ref


def _requirement(text: object) -> str:
    try:
        wanted = Requirement(text) if isinstance(text, str) else None
    except InvalidRequirement:
        wanted = None
    if wanted is None or wanted.url:
        raise DshError("its `package` must be a requirement such as NAME>=1.0, with no URL")
    return str(wanted)
