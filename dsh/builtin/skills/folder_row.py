"""`dsh-skill-folder`: offer the skills, commands and agents in a directory, such as a plugin's."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from dsh import Context, CustomEvent, Sensitive, warn
from dsh.builtin.skills.folders import GATHER, Folder, Option, Parts, Rule, usable

_ADDS = Sensitive(
    "adds programs", when="added", phrases=(" of {$plugin}", " to the PATH of commands: {items}")
)


@dataclass
class Config:
    root: str
    """The directory. A relative one starts at the patch."""
    name: str = ""
    """The prefix in its skills' full names, `PREFIX:NAME`. Default: the directory's name."""
    skills: list[str] = field(default_factory=lambda: ["skills"])
    """Paths in the root: each a skill, or a directory of them."""
    commands: list[str] = field(default_factory=lambda: ["commands"])
    """Paths in the root: each a Markdown file, or a directory of them."""
    agents: list[str] = field(default_factory=lambda: ["agents"])
    """Paths in the root: each a kind of subagent, or a directory of them."""
    data_row: str = ""
    """The row whose data directory ${PLUGIN_DATA} stands for. Default: this row."""
    rules: list[Rule] = field(default_factory=list)
    agent: Literal["", "claude-code", "codex", "cursor", "copilot", "gemini", "kiro"] = ""
    """The agent whose tool names and placeholders the text uses."""
    options: dict[str, Option] = field(default_factory=dict)
    """What each ${user_config.KEY} stands for."""
    programs: Annotated[list[str], _ADDS] = field(default_factory=list)
    """The files in the root's bin/. If there are any, bin/ goes last on the PATH of commands."""
    hooks_row: str = ""
    """The row of the plugin's hooks. The model is told if it is not running."""
    servers: list[str] = field(default_factory=list)
    """The plugin's MCP servers. The model is told of any that offers no tool."""
    left_out: list[str] = field(default_factory=list)
    """The parts of the plugin that were not installed. The model is told of them."""

    def __post_init__(self) -> None:
        paths = [*self.skills, *self.commands, *self.agents, *(each.path for each in self.rules)]
        for path in paths:
            if os.path.isabs(path) or os.path.normpath(path).split("/")[0] == "..":
                raise ValueError(f"{path!r} is not a path inside root")
        if "\0" in "".join([self.root, *paths]):
            raise ValueError("a path cannot hold a NUL")


def apply(ctx: Context, config: Config) -> None:
    root = Path(os.path.abspath(ctx.directory / os.path.expanduser(config.root)))
    if not root.is_dir():
        hint = "put it back, correct the row's root, or remove the plugin"
        warn(f"{ctx.owner} offers no skills: there is no directory {root}", hint)
    name = usable(config.name or root.name) or "plugin"

    def data() -> Path:
        return ctx.data_of(config.data_row) if config.data_row else ctx.data

    folder = Folder(
        name,
        root,
        config.skills,
        config.commands,
        data=data,
        agents=config.agents,
        rules=config.rules,
        agent=config.agent,
        options=config.options,
        parts=Parts(config.hooks_row, config.servers, config.left_out),
        of_project=ctx.of_project,
    )
    ctx.on(GATHER, lambda add: add(folder))

    def add_programs(add: Callable[[Path], None]) -> None:
        if show := getattr(ctx.get("permissions"), "show", None):
            show(f"programs of {name}", [root])  # they may use the plugin's other files
        add(root / "bin")

    if config.programs:
        ctx.on(CustomEvent("dsh-sandbox/path"), add_programs)
