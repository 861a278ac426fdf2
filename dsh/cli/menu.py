"""The list of commands: dsh's own, with where their code is, and those that packages add."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import click

from dsh.cli.common import Group, Lazy, LazyWithTrial
from dsh.profiles.packages import OWN_COMMANDS, is_converted

if TYPE_CHECKING:
    from dsh.profiles.generation import Snapshot

COMMANDS: list[click.Command] = [
    Lazy("run", "boot.run:run", "Run one task."),
    Lazy("chat", "boot.chat:chat", "Hold a conversation in the terminal."),
    Lazy(
        "setup", "setup:setup", "Choose a model, store its key, check the sandbox and add catalogs."
    ),
    Lazy("tools", "boot.tools:tools", "Print the tool schemas that a model is sent."),
    Lazy("init", "project:init", "Start a project: write dsh.toml at the top of this repository."),
    Lazy("sync", "project:sync", "Install the plugins of dsh.toml, for dsh and the other agents."),
    Lazy(
        "serve",
        "boot.serve:serve",
        "Offer the plugins' tools, or one MCP server, to an MCP client over stdio.",
    ),
    Lazy("hook", "boot.hook:hook", "Run a plugin's hooks for one event of another agent."),
    Lazy("model", "model:model", "Show the model in use, or save one as the default."),
    Lazy("doctor", "doctor:doctor", "Check the profile, and give the fix for each finding."),
    Lazy("completion", "completion:completion", "Print a shell's script for tab completion."),
    Group(
        "plugin",
        help="Add, remove, inspect and write plugins.",
        commands=[
            LazyWithTrial(
                "add", "plugin.changes:add", "Install packages into the profile, all or none."
            ),
            LazyWithTrial(
                "remove", "plugin.changes:remove", "Uninstall packages, and what only they needed."
            ),
            LazyWithTrial(
                "update",
                "plugin.changes:update",
                "Take the newest from each package's source; all, if none is named.",
            ),
            Lazy(
                "diff",
                "plugin.diff:diff",
                "Show what `update` would change in a plugin, and run none of it.",
            ),
            LazyWithTrial("enable", "plugin.changes:enable", "Turn bundles on."),
            LazyWithTrial(
                "disable", "plugin.changes:disable", "Turn bundles off, and keep them installed."
            ),
            LazyWithTrial("allow", "plugin.changes:allow_", "Grant a confined plugin more."),
            LazyWithTrial("revoke", "plugin.changes:revoke", "Take grants away from a plugin."),
            Lazy(
                "list", "plugin.queries:list_", "List the packages that were added to the profile."
            ),
            Lazy(
                "show", "plugin.queries:show", "Show a package's version, source, rows and plugins."
            ),
            Lazy(
                "why",
                "plugin.queries:why",
                "Show what needs a package, and whether the profile or the host supplies it.",
            ),
            Lazy(
                "search",
                "plugin.search:search",
                "Find plugins in the catalogs and among dsh's own, offline.",
            ),
            Lazy(
                "outdated",
                "plugin.reports:outdated",
                "Show newer releases and what holds them back, yanked ones, and moved git refs.",
            ),
            Lazy(
                "audit",
                "plugin.reports:audit",
                "Look up known vulnerabilities of the profile's packages and the host's.",
            ),
            Lazy("new", "plugin.authoring:new", "Write a small working plugin package."),
            Lazy(
                "refresh",
                "plugin.authoring:refresh",
                "Have a plugin's project develop against this dsh.",
            ),
            Lazy(
                "check",
                "plugin.authoring:check",
                "Build a package, and judge the wheel in a throwaway profile.",
            ),
        ],
    ),
    Group(
        "config",
        help="Show and set the rows' options.",
        commands=[
            Lazy(
                "show",
                "config:show",
                "Show each option's type, default, description, value and layer.",
            ),
            LazyWithTrial(
                "set",
                "config:set_",
                "Set values in a row's config, and leave its other keys as they are.",
            ),
            LazyWithTrial(
                "unset",
                "config:unset",
                "Take back values that were set, so that the layers beneath apply.",
            ),
        ],
    ),
    Group(
        "catalog",
        help="Keep lists of plugins to search and to add from.",
        commands=[
            Lazy("add", "catalog:add", "Fetch a catalog, and keep it for searching."),
            Lazy("list", "catalog:list_", "List the catalogs."),
            Lazy("update", "catalog:update", "Fetch catalogs again; all, if none is named."),
            Lazy("remove", "catalog:remove", "Forget a catalog."),
        ],
    ),
    Group(
        "profile",
        help="Manage profiles: their history, sharing and clean-up.",
        commands=[
            Lazy("list", "profile:list_", "List the profiles."),
            Lazy("create", "profile:create", "Make a profile with the default bundles."),
            Lazy("copy", "profile:copy", "Make a profile that starts as another is now."),
            Lazy("delete", "profile:delete", "Delete a profile, with its patch and its history."),
            Lazy("history", "profile:history", "List the generations."),
            LazyWithTrial(
                "rollback", "profile:rollback", "Undo the last change, or switch to generation N."
            ),
            Lazy(
                "export", "profile:export", "Write what a team would commit to have this profile."
            ),
            LazyWithTrial(
                "import", "profile:import_", "Give the profile the packages and patch of an export."
            ),
            Lazy("gc", "profile:gc", "Delete old generations, and files that nothing needs."),
            Lazy(
                "rebuild",
                "profile:rebuild",
                "Install the live generation's environment again, from its lock.",
            ),
            Lazy("python", "profile:python", "Print the profile's interpreter, for an IDE."),
        ],
    ),
    Group(
        "session",
        help="Read stored sessions, and undo their turns.",
        commands=[
            Lazy("list", "session:list_", "List the sessions, the newest first."),
            Lazy("show", "session:show_", "Print a session's conversation."),
            Lazy("undo", "session:undo", "Put back the files that the last turn changed."),
            Lazy("redo", "session:redo", "Take back the last undo."),
        ],
    ),
    Group(
        "keys",
        help="Store API keys. A variable of the same name comes first.",
        commands=[
            Lazy("set", "keys:set_", "Store a key, from a hidden prompt or standard input."),
            Lazy("list", "keys:list_", "List the names of the stored keys."),
            Lazy("remove", "keys:remove", "Forget a stored key."),
        ],
    ),
]

OTHER_AGENTS_COMMANDS = {
    **dict.fromkeys(("login", "/login", "signin", "sign-in", "auth", "auth login"), "setup"),
    **dict.fromkeys(("configure", "connect", "onboard", "providers", "setup-token"), "setup"),
    **dict.fromkeys(("logout", "/logout", "signout", "sign-out", "auth logout"), "keys remove"),
    **dict.fromkeys(("auth list", "auth status", "login status", "whoami"), "keys list"),
    **dict.fromkeys(("extension", "extensions", "skill", "skills"), "plugin"),
    **dict.fromkeys(("resume", "continue"), "chat --continue"),
    **dict.fromkeys(("interactive", "repl", "tui"), "chat"),
    "exec": "run",
    "marketplace": "catalog",
    "settings": "config show",
    "status": "doctor",
}
"""What other agents call a command, and dsh's own for it. These are not aliases."""

FIRST_PARTY_COMMANDS = {"acp": "dsh-acp", "mcp": "dsh-mcp-client"}
"""The package that adds each, for a hint when the profile lacks it."""


class PluginCommand(NamedTuple):
    """A command that a package adds through a `dsh.cli` entry point."""

    package: str
    target: str
    help: str


def plugin_commands(live: Snapshot) -> dict[str, PluginCommand]:
    """Return the enabled packages' commands by name, as recorded at install. None is imported."""
    return {name: x for side in reversed(live.sides) for name, x in _commands_of(side).items()}


def _commands_of(live: Snapshot) -> dict[str, PluginCommand]:
    packages = [each for each in live.inventory.packages.values() if each.commands]
    in_use = {name for name, each in live.manifest.requirements.items() if each.enabled}
    # Another agent's plugin requires the packages that run its rows, and uses their commands too.
    converted = (live.inventory.packages.get(name) for name in filter(is_converted, [*in_use]))
    in_use |= {line.partition(">=")[0] for each in converted if each for line in each.requires}
    if any(each.name not in in_use for each in packages):  # an enabled bundle may include it
        from dsh.profiles.patches.layers import layers_of

        in_use |= {str(layer.package) for layer in layers_of(live, *in_use)}
    return {
        name: PluginCommand(package.name, target, package.summary or f"From {package.name}.")
        for package in packages
        for name, target in package.commands.items()
        if package.name in in_use and name not in OWN_COMMANDS
    }
