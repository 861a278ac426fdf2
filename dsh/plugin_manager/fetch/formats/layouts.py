"""Where each agent keeps a plugin's parts. reader.py reads all of these formats from this data."""

from collections.abc import Mapping
from typing import NamedTuple

CLAUDE_CODE, CURSOR, COPILOT = "claude-code", "cursor", "copilot"
CODEX, GEMINI, KIRO = "codex", "gemini", "kiro"

COPILOT_FOLDER = "com.github.copilot"


class Layout(NamedTuple):
    title: str
    """The format's name, as messages give it."""
    manifests: tuple[str, ...]
    """The first that exists is read."""
    places: Mapping[str, tuple[str, ...]]
    """The manifest's fields that name parts, each with the paths that are read without it."""
    additive: tuple[str, ...] = ()
    """The fields that add to their usual paths. The others replace them."""
    options: str = ""
    """The manifest's field for the settings that it asks its user for."""
    placeholders: Mapping[str, str] = {}
    """Patterns in a server's entry, each with its spelling for dsh-mcp-client."""
    nested_skills: bool = False
    """Whether a skill is found at any depth, even inside another skill."""
    redirect: str = ""
    """Where a sign-in ends, for an OAuth client that was registered for this agent."""


_TEXTS = {"skills": ("skills",), "commands": ("commands",), "agents": ("agents",)}

_HOOKS = "hooks/hooks.json"

_ROOT, _WORKSPACE = "${PLUGIN_ROOT}", "${CLAUDE_PROJECT_DIR}"

_EDITOR_PLACEHOLDERS = {
    r"\$\{env:(\w+)\}": r"${\1}",
    r"\$\{workspaceFolder\}": _WORKSPACE,
    r"\$\{userHome\}": "${HOME}",
    r"\$\{(/|pathSeparator)\}": "/",
}

# In order of preference. A plugin for several agents is usually written for the one with the most
# kinds of part, and cut down for the others.
LAYOUTS = {
    CLAUDE_CODE: Layout(
        "a Claude Code plugin",
        (".claude-plugin/plugin.json",),
        {**_TEXTS, "hooks": (_HOOKS,), "mcpServers": (".mcp.json",)},
        additive=("skills", "hooks", "mcpServers"),
        options="userConfig",
    ),
    CURSOR: Layout(
        "a Cursor plugin",
        (".cursor-plugin/plugin.json",),
        {
            **_TEXTS,
            "rules": ("rules",),
            "hooks": (_HOOKS,),
            "mcpServers": (".mcp.json", "mcp.json"),
        },
        options="variables",
        redirect="http://localhost:8787/callback",
        placeholders={**_EDITOR_PLACEHOLDERS, r"\$\{CURSOR_PLUGIN_ROOT\}": _ROOT},
    ),
    COPILOT: Layout(
        "a Copilot plugin",
        (".plugin/plugin.json", ".github/plugin/plugin.json", "plugin.json"),
        {
            "skills": ("skills",),
            "commands": ("commands", f"{COPILOT_FOLDER}/commands"),
            "agents": ("agents", f"{COPILOT_FOLDER}/agents"),
            "rules": ("rules", f"{COPILOT_FOLDER}/rules"),
            "hooks": ("hooks.json", _HOOKS, f"{COPILOT_FOLDER}/{_HOOKS}"),
            "mcpServers": (".github/mcp.json", ".mcp.json", "mcp.json"),
        },
        placeholders={**_EDITOR_PLACEHOLDERS, r"\$\{COPILOT_(PLUGIN_(ROOT|DATA))\}": r"${\1}"},
    ),
    CODEX: Layout(
        "a Codex plugin",
        (".codex-plugin/plugin.json",),
        {**_TEXTS, "hooks": (_HOOKS,), "mcpServers": (".mcp.json",)},
        nested_skills=True,
        redirect="http://127.0.0.1:0/callback",
    ),
    GEMINI: Layout(
        "a Gemini extension",
        ("gemini-extension.json",),
        {**_TEXTS, "contextFileName": ("GEMINI.md",), "hooks": (_HOOKS,), "mcpServers": ()},
        options="settings",
        redirect="http://localhost:7777/oauth/callback",
        placeholders={
            r"\$\{extensionPath\}": _ROOT,
            r"\$\{workspacePath\}": _WORKSPACE,
            r"\$\{(/|pathSeparator)\}": "/",
            r"\$([A-Z_][A-Z0-9_]*)\b": r"${\1}",
        },
    ),
    KIRO: Layout(
        "a Kiro power",
        ("POWER.md",),
        {"skills": ("skills",), "steering": ("POWER.md", "steering"), "mcpServers": ("mcp.json",)},
    ),
}


class Part(NamedTuple):
    """A kind of part that dsh does not run."""

    title: str
    files: str = ""
    """A pattern for the paths where such a part lies without being declared."""
    why: str = "dsh has no such feature"


# By the manifest's field. This table only gives better words: a field or a file that is missing
# here is still named in the account.
UNSUPPORTED = {
    "lspServers": Part("language servers", r"(\.|\.github/|com\.github\.copilot/)?lsp\.json"),
    "apps": Part("hosted connectors (.app.json)", r"\.app\.json", "only ChatGPT reaches them"),
    "extensions": Part(
        "JavaScript extensions",
        r"(com\.github\.copilot/)?extensions/.*\.[cm]?[jt]s",
        "they run inside another agent",
    ),
    "outputStyles": Part("output styles", r"output-styles/.*"),
    "themes": Part("themes", r"themes/[^/]*\.json"),
    "monitors": Part("monitors", r"monitors/monitors\.json"),
    "workflows": Part("workflows", r"workflows/[^/]*\.[cm]?js"),
    "settings": Part("settings", r"settings\.json", "they are another agent's"),
    "policies": Part("policies", r"policies/[^/]*\.toml", "dsh's own permissions hold instead"),
    "excludeTools": Part("excludeTools", why="dsh's own permissions hold instead"),
    "channels": Part("channels"),
    "experimental": Part("experimental parts"),
}
