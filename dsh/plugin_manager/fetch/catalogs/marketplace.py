"""Read the entries of any agent's `marketplace.json`. A bad entry spoils no other."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsh.core.errors import DshError
from dsh.core.secrets import public
from dsh.plugin_manager.fetch.catalogs.stored import NAME, Entry
from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.git import Address, inner_path, is_page, parse_address, with_scheme

Base = Address | Path | None
"""The base of relative sources. None for a catalog that was downloaded as a single file."""

_MANIFEST_FIELDS = (
    *("name", "version", "strict", "skills", "commands", "agents", "mcpServers", "userConfig"),
    *("hooks", "lspServers", "outputStyles", "dependencies", "rules", "apps", "extensions"),
    *("themes", "monitors", "workflows", "settings", "channels", "experimental"),
)


def read_entries(
    document: Mapping[str, Any], base: Base, agent: str = ""
) -> tuple[list[Entry], list[Omission]]:
    if not isinstance(plugins := document.get("plugins"), list):
        raise DshError("it has no list of `plugins`", "name a catalog's marketplace.json")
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
            entries[name.lower()] = _entry(plugin, base, plugin_root, agent)
        except DshError as error:
            left_out.append(
                Omission(one_line(name, 100) or f"entry {number}", one_line(error.message))
            )
    return list(entries.values()), left_out


def read_renames(document: Mapping[str, Any]) -> dict[str, str | None]:
    renames = document.get("renames")
    pairs = renames.items() if isinstance(renames, dict) else ()
    return {old.lower(): new and new.lower() for old, new in pairs if isinstance(new, str | None)}


def from_gallery(extensions: list[Any]) -> dict[str, Any]:
    """Put Gemini's `extensions.json`, a bare list of repositories, in the shape of the others."""
    fields = {"name": "extensionName", "source": "url", "description": "extensionDescription"}
    tables = (each if isinstance(each, dict) else {} for each in extensions)
    plugins = [{ours: each.get(theirs) for ours, theirs in fields.items()} for each in tables]
    return {"name": "gemini-extensions", "plugins": plugins}


def _entry(plugin: dict[str, Any], base: Base, plugin_root: str, agent: str) -> Entry:
    source, policy = plugin.get("source"), plugin.get("policy")
    if isinstance(policy, dict) and policy.get("installation") == "NOT_AVAILABLE":
        raise DshError("the catalog marks it as not available")
    listed = {key: plugin[key] for key in _MANIFEST_FIELDS if key in plugin}
    only_skills = "skills" in listed and not listed.keys() & {"commands", "agents", "mcpServers"}
    kind = "skills" if only_skills else "plugin"
    if isinstance(source, str) and "://" not in with_scheme(source):
        location = _relative(_under(plugin_root, source, agent), base)
    elif isinstance(source, str):
        location = _repository({"url": source}, base)
    elif not isinstance(source, dict):
        raise DshError("it has no `source`")
    elif source.get("source") == "pypi":
        kind, location, listed = "python", _requirement(source.get("package")), {}
    elif source.get("source") in ("github", "url", "git-subdir"):
        location = _repository(source, base)
    elif source.get("source") == "local" and isinstance(source.get("path"), str):
        location = _relative(source["path"], base)
    elif source.get("source") == "npm":
        from dsh.plugin_manager.fetch.archives import npm_location  # slow, and seldom needed

        location = npm_location(*_texts(source, "package", "version", "registry"))
    elif source.get("source") == "archive":
        from dsh.plugin_manager.fetch.archives import archive_location

        location = archive_location(*_texts(source, "url", "sha256"))
    elif source.get("source") == "command":
        raise DshError("its source is a command, and dsh runs nothing to fetch a plugin")
    else:
        raise DshError(f"dsh cannot fetch a source of the kind {source.get('source')!r}")
    groups = (plugin.get(key) for key in ("category", "keywords", "tags"))
    words = (word for each in groups for word in (each if isinstance(each, list) else [each]))
    keywords = one_line(" ".join(word for word in words if isinstance(word, str)))
    description = one_line(plugin.get("description"))
    return Entry(plugin["name"], kind, description, keywords, location, listed, agent)


def _texts(source: Mapping[str, Any], *keys: str) -> list[str]:
    for key in keys:
        if not isinstance(source.get(key) or "", str):
            raise DshError(f"the `{key}` of its source must be text")
    return [source.get(key) or "" for key in keys]


def _under(plugin_root: str, path: str, agent: str) -> str:
    """Apply `pluginRoot`. Claude Code leaves a path with "./" alone, and the others do not."""
    if agent in ("cursor", "copilot"):
        is_whole = f"{posixpath.normpath(path)}/".startswith(f"{posixpath.normpath(plugin_root)}/")
    else:
        is_whole = path.startswith(".")
    return path if is_whole else posixpath.join(plugin_root, path)


def _relative(path: str, base: Base) -> str:
    inner = inner_path(path)
    if base is None:
        raise DshError("its source is a path, and the catalog was not added by its repository")
    if isinstance(base, Address):
        return str(base._replace(subdirectory=f"{base.subdirectory}/{inner}".strip("/")))
    return str(base / inner)


def _repository(source: Mapping[str, Any], base: Base) -> str:
    repo, url, sha, commit, ref, path = _texts(
        source, "repo", "url", "sha", "commit", "ref", "path"
    )
    url, ref = repo or url, sha or commit or ref
    if not url:
        raise DshError("its source needs a `repo` or `url`")
    if (sha or commit) and not re.fullmatch(r"[0-9a-fA-F]{7,64}", ref):
        raise DshError("its `sha` is not the id of a commit")
    if (url == "." or url.startswith("./")) and not ref:  # Codex's way to name the catalog's own
        return _relative(posixpath.join(url, path), base)
    if is_page(url) and url.isprintable() and not (ref or path):
        return public(url)
    if re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", url):
        url = f"https://github.com/{url}"
    url = with_scheme(url.removeprefix("git+"))
    location = str(Address(public(url), ref, inner_path(path)))
    return str(parse_address(location))  # parsing validates the URL and the ref


def _requirement(text: object) -> str:
    from packaging.requirements import InvalidRequirement, Requirement  # slow, and seldom needed

    try:
        wanted = Requirement(text) if isinstance(text, str) else None
    except InvalidRequirement:
        wanted = None
    if wanted is None or wanted.url:
        raise DshError("its `package` must be a requirement such as NAME>=1.0, with no URL")
    return str(wanted)
