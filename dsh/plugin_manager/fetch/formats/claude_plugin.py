"""Claude Code plugins. Whatever is clear is read, and the manifest itself is optional."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dsh.plugin_manager.fetch.formats.account import Omission
from dsh.plugin_manager.fetch.formats.agent_skills import skill_places
from dsh.plugin_manager.fetch.formats.claude_servers import read_servers
from dsh.plugin_manager.fetch.formats.detect import CLAUDE_MANIFEST, skill_files
from dsh.plugin_manager.fetch.formats.documents import LEAVES, is_inside, one_line, read_object
from dsh.plugin_manager.fetch.formats.layout import Layout

# By their field in the manifest: what they are called, and where they lie if it names no place.
_UNUSED = {
    "hooks": ("hooks", "hooks/hooks.json"),
    "lspServers": ("language servers", ".lsp.json"),
    "outputStyles": ("output styles", "output-styles"),
    "themes": ("themes", "themes"),
    "monitors": ("monitors", "monitors/monitors.json"),
    "workflows": ("workflows", "workflows"),
    "settings": ("settings", "settings.json"),
    "channels": ("channels", ""),
    "experimental": ("experimental parts", ""),
}


def read(root: Path, listed: Mapping[str, Any]) -> Layout:
    """`listed` is what a catalog says of it, which may stand in for the manifest."""
    own = read_object(root, CLAUDE_MANIFEST) if os.path.lexists(root / CLAUDE_MANIFEST) else {}
    catalog_rules = listed.get("strict") is False or not own
    manifest = {**own, **listed} if catalog_rules else {**listed, **own}
    left_out = [*_unused(root, manifest)]

    def places(field: str) -> list[str]:
        value = manifest.get(field) or []
        found = []
        for path in value if isinstance(value, list) else [value]:
            if why := _objection(root, path):
                what = path if isinstance(path, str) else "an entry"
                left_out.append(Omission(f"{what} of `{field}`", why))
            else:
                found.append(posixpath.normpath(path))
        return found

    # A manifest's skills add to the usual ones. A catalog's pick from a repository that it shares.
    usual = [] if listed.get("skills") and catalog_rules else skill_places(root)
    usual += ["."] if usual and skill_files(root, "") else []
    skills = [*usual, *(x.removesuffix("/SKILL.md") for x in places("skills"))]
    commands, agents = (places(x) if manifest.get(x) else [x] for x in ("commands", "agents"))
    servers, refused = read_servers(root, manifest)
    return Layout(
        one_line(manifest.get("name")),
        one_line(manifest.get("version")),
        one_line(manifest.get("description")),
        skills=list(dict.fromkeys(skills)),
        commands=commands,
        agents=agents,
        servers=servers,
        left_out=[*left_out, *refused],
    )


def _objection(root: Path, path: object) -> str:
    if not isinstance(path, str):
        return "it is not a path"
    if posixpath.normpath(path).split("/")[0] in ("", "..") or not is_inside(root, path):
        return LEAVES
    return "" if os.path.exists(root / path) else "there is no such file or directory"


def _unused(root: Path, manifest: Mapping[str, Any]) -> Iterator[Omission]:
    for field, (title, place) in _UNUSED.items():
        if manifest.get(field) or (place and (root / place).exists()):
            yield Omission(f"its {title}", "they work only in Claude Code", False)
    if (root / "bin").is_dir():
        yield Omission("bin/ on the PATH", "its programs run only by their full paths", False)
    if isinstance(needs := manifest.get("dependencies"), list) and needs:
        names = (one_line(x.get("name") if isinstance(x, dict) else x) for x in needs)
        yield Omission("the plugins that it depends on", f"add {', '.join(names)} too", False)
