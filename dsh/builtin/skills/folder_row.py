"""`dsh-skill-folder`: offer the skills, commands and agents in a directory, such as a plugin's."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from dsh import Context, warn
from dsh.builtin.skills.folders import GATHER, Folder, usable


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

    def __post_init__(self) -> None:
        for path in (*self.skills, *self.commands, *self.agents):
            if os.path.isabs(path) or os.path.normpath(path).split("/")[0] == "..":
                raise ValueError(f"{path!r} is not a path inside root")
        if "\0" in "".join([self.root, *self.skills, *self.commands, *self.agents]):
            raise ValueError("a path cannot hold a NUL")


def apply(ctx: Context, config: Config) -> None:
    root = Path(os.path.abspath(ctx.directory / os.path.expanduser(config.root)))
    if not root.is_dir():
        hint = "put it back, correct the row's root, or remove the plugin"
        warn(f"{ctx.owner} offers no skills: there is no directory {root}", hint)
    name = usable(config.name or root.name) or "plugin"

    def data() -> Path:
        return ctx.data_of(config.data_row) if config.data_row else ctx.data

    folder = Folder(name, root, config.skills, config.commands, data=data, agents=config.agents)
    ctx.on(GATHER, lambda add: add(folder))
