"""List a repository's plugins and their parts, as their own agents' references describe them.

The census holds dsh against this list, so nothing here may use dsh's readers.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

_MANIFESTS = {
    ".claude-plugin/plugin.json": "claude-code",
    ".codex-plugin/plugin.json": "codex",
    ".cursor-plugin/plugin.json": "cursor",
    ".github/plugin/plugin.json": "copilot",
    ".plugin/plugin.json": "copilot",
    "plugin.json": "copilot",  # which reads Agent Plugins too, and more than their specification
    "gemini-extension.json": "gemini",
    "POWER.md": "kiro",
}
_CATALOGS = {
    ".claude-plugin/marketplace.json": "claude-code",
    ".agents/plugins/marketplace.json": "codex",
    ".cursor-plugin/marketplace.json": "cursor",
    ".github/plugin/marketplace.json": "copilot",
}
# A manifest under one of these is a sample, or another plugin's file.
_NOT_PUBLISHED = r"\..*|tests?|fixtures|examples?|templates?|node_modules|skills"
_SERVER_FILES = {
    "claude-code": [".mcp.json"],
    "codex": [".mcp.json"],
    "cursor": ["mcp.json", ".mcp.json"],
    "copilot": ["mcp.json", ".mcp.json", ".github/mcp.json"],
    "kiro": ["mcp.json"],
}
SERVER_FIELDS = {
    **dict.fromkeys(("disabledTools", "excludeTools", "disabled_tools"), "excludeTools"),
    **dict.fromkeys(("includeTools", "enabled_tools"), "includeTools"),
    **dict.fromkeys(("oauth", "auth", "oauth_resource"), "oauth"),
    **dict.fromkeys(("headers", "http_headers", "bearer_token_env_var"), "headers"),
    **{each: each for each in ("headersHelper", "env", "args")},
}
"""The fields without which a server would be another, each with its name in dsh-mcp-client."""
# Each with the manifest's field, the files, and the agents that load those files.
_OTHER_KINDS = {
    "hosted connectors": ("apps", ".app.json", "codex"),
    "JavaScript extensions": ("", "extensions/**/extension.*js", "copilot"),
    "workflows": ("workflows", "workflows/*.js", "claude-code"),
    "language servers": ("lspServers", "*lsp.json", "claude-code copilot"),
    "output styles": ("outputStyles", "output-styles/*", "claude-code"),
    "monitors": ("monitors", "monitors/monitors.json", "claude-code"),
    "themes": ("themes", "themes/*.json", "claude-code"),
    "settings": ("", "settings.json", "claude-code"),
    "experimental": ("experimental", "", ""),
    "channels": ("channels", "", ""),
    "depends on": ("dependencies", "", ""),
    "policies": ("", "policies/*.toml", "gemini"),
    "excludeTools": ("excludeTools", "", ""),
}
BOUND = ("hosted connectors", "JavaScript extensions", "workflows")
"""Only one vendor's agent can run these: they live on its servers, or call its inner API."""


class Part(NamedTuple):
    kind: str
    name: str = ""
    """A file's path, a server's name, or a hook's event."""
    detail: str = ""
    """A hook's command, a server's field, or a key of front matter."""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.kind, self.name, self.detail[:60]]))


class Plugin(NamedTuple):
    root: Path
    entry: Mapping[str, Any] = {}
    """Its entry in the repository's catalog, if it has one."""
    catalog_agent: str = "claude-code"

    @property
    def name(self) -> str:
        return str(self.entry.get("name") or self.root.name)

    def parts_by_agent(self) -> dict[str, list[Part]]:
        """List the parts that each agent with a manifest here would load."""
        files = {agent: file for file, agent in reversed(_MANIFESTS.items()) if self._has(file)}
        manifests = {agent: _object(self.root / file) for agent, file in files.items()}
        if self.entry and not manifests:
            manifests = {self.catalog_agent: {}}
        return {
            agent: list(_parts(self.root, agent, own, self._entry_for(agent)))
            for agent, own in manifests.items()
        }

    def _entry_for(self, agent: str) -> Mapping[str, Any]:
        return self.entry if agent == self.catalog_agent else {}

    def _has(self, file: str) -> bool:
        return (self.root / file).is_file()


class Repository(NamedTuple):
    catalog: Path | None
    plugins: list[Plugin]
    elsewhere: int
    """The catalog's entries that live in other repositories or in a registry."""


def survey(top: Path) -> Repository:
    file = next((each for each in _CATALOGS if (top / each).is_file()), "")
    catalog = _object(top / file) if file else {}
    base = top / catalog.get("metadata", {}).get("pluginRoot", ".")
    plugins, elsewhere = [], 0
    for entry in catalog.get("plugins", []):
        source = entry.get("source")
        if isinstance(source, dict) and source.get("source") == "local":
            source = source.get("path")
        if isinstance(source, str) and "://" not in source:
            root = top / source if (top / source).is_dir() else base / source
            plugins.append(Plugin(root.resolve(), entry, _CATALOGS[file]))
        else:
            elsewhere += 1
    listed = {each.root for each in plugins}
    for directory, folders, _ in os.walk(top):
        folders[:] = sorted(x for x in folders if not re.fullmatch(_NOT_PUBLISHED, x))
        root = Path(directory).resolve()
        if root not in listed and any((root / each).is_file() for each in _MANIFESTS):
            plugins.append(Plugin(root))
    return Repository(top / file if file else None, plugins, elsewhere)


def _parts(
    root: Path, agent: str, own: Mapping[str, Any], entry: Mapping[str, Any]
) -> Iterator[Part]:
    def given(field: str, *usual: str, adds: bool = False) -> list[Any]:
        declared = [*_list(own.get(field)), *_list(entry.get(field))]
        keeps_usual = adds or own.get(field) is None
        return [*(x for x in usual if keeps_usual and (root / x).exists()), *declared]

    def files(kind: str, places: list[Any], *patterns: str) -> list[Part]:
        found = []
        for place in (x for each in places if isinstance(each, str) for x in _glob(root, each)):
            found += [place] if place.is_file() else [x for p in patterns for x in place.glob(p)]
        paths = {os.path.relpath(x, root) for x in found if x.name.lower() != "readme.md"}
        keys = (Part("front matter", x, key) for x in paths for key in _inner_parts(root / x))
        return [*(Part(kind, path) for path in sorted(paths)), *sorted(keys)]

    is_claude = agent == "claude-code"
    is_picked = entry.get("skills") and (not own or (root / next(iter(_CATALOGS))).exists())
    picked = [x for x in _list(entry.get("skills")) if is_picked and (root / x).exists()]
    skills = picked or given("skills", "skills", adds=is_claude)
    depth = ["**/SKILL.md"] if agent == "codex" else ["SKILL.md", "*/SKILL.md"]
    yield from files("skill", skills or (["SKILL.md"] if is_claude else []), *depth)
    inner = "com.github.copilot/" if agent == "copilot" else ""
    if agent == "kiro":
        yield from files("rule", ["POWER.md", "steering"], "*.md")
    else:
        suffixes = ["**/*.toml"] if agent == "gemini" else ["**/*.md", "**/*.mdc", "**/*.txt"]
        suffixes = suffixes[:1] if agent != "cursor" else suffixes
        yield from files("command", given("commands", "commands", f"{inner}commands"), *suffixes)
        yield from files("agent", given("agents", "agents", f"{inner}agents"), "**/*.md")
    if agent in ("cursor", "copilot"):
        yield from files("rule", given("rules", "rules", f"{inner}rules"), "**/*.md", "**/*.mdc")
    if agent == "gemini":
        yield from files("rule", given("contextFileName", "GEMINI.md"))
    if is_claude:
        yield from files("program", ["bin"], "*")
    hook_files = [
        "hooks/hooks.json",
        *(["hooks.json", f"{inner}hooks/hooks.json"] if inner else []),
    ]
    yield from dict.fromkeys(_hooks(root, given("hooks", *hook_files, adds=is_claude)))
    servers = given("mcpServers", *_SERVER_FILES.get(agent, []), adds=is_claude)
    yield from dict.fromkeys(_servers(root, servers))
    for kind, (field, pattern, agents) in _OTHER_KINDS.items():
        if own.get(field) or entry.get(field) or (agent in agents and any(root.glob(pattern))):
            yield Part(kind)


def _inner_parts(path: Path) -> list[str]:
    """List the keys with which a skill or an agent brings hooks, servers or state of its own."""
    text = path.read_text(errors="replace") if path.suffix == ".md" and path.is_file() else ""
    head = re.match(r"(?s)---\n(.*?\n)---", text)
    keys = r"(?m)^(hooks|mcpServers|mcp-servers|memory|isolation):(?! *(?:\[\]|\{\}|false))"
    return re.findall(keys, head[1]) if head else []


def _hooks(root: Path, sources: list[Any]) -> Iterator[Part]:
    for table in _tables(root, sources, "hooks"):
        for event, groups in table.items():
            for group in groups if isinstance(groups, list) else []:
                for hook in group.get("hooks", [group]):
                    command = hook.get("bash") or hook.get("command") or hook.get("type")
                    words = [command, *hook.get("args", []), hook.get("if"), group.get("matcher")]
                    yield Part("hook", event, " ".join(map(str, filter(None, words))))


def _servers(root: Path, sources: list[Any]) -> Iterator[Part]:
    for table in _tables(root, sources, "mcpServers"):
        for name, server in table.items():
            # Claude Code starts no server with an empty URL either: it is a placeholder.
            if isinstance(server, dict) and not server.get("disabled") and server.get("url") != "":
                yield Part("server", name)
                yield from (Part("server's field", name, x) for x in SERVER_FIELDS if server.get(x))
                for word in (server.get("command", ""), *server.get("args", [])):
                    if own := re.fullmatch(r"\$\{(?:\w*_ROOT|extensionPath)\}/(.+)", str(word)):
                        yield Part("file", own[1])


def _tables(root: Path, sources: list[Any], wrapper: str) -> Iterator[dict[str, Any]]:
    for source in sources:
        document = _object(root / source) if isinstance(source, str) else source
        if isinstance(table := document.get(wrapper, document), dict):
            yield table


def _glob(root: Path, place: str) -> list[Path]:
    return list(root.glob(os.path.normpath(place))) if "*" in place else [root / place]


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _object(path: Path) -> dict[str, Any]:
    """Return a JSON file's fields. Its own agent gets none from a broken file either."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}
