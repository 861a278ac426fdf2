"""What the reader of each format says of a plugin: its name, and where its parts lie."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dsh.plugin_manager.fetch.formats.account import Omission

Server = dict[str, Any]
"""One of the `servers` of dsh-mcp-client, as the plugin wrote it."""


class Layout(NamedTuple):
    name: str = ""
    """Empty if no manifest gives one."""
    version: str = ""
    description: str = ""
    tops: Sequence[str] = (".",)
    """The files and directories that are copied."""
    skills: Sequence[str] = ()
    """Each is a skill, or a directory of them."""
    commands: Sequence[str] = ()
    agents: Sequence[str] = ()
    servers: Mapping[str, Server] = {}
    left_out: Sequence[Omission] = ()
    is_strict: bool = False
    """Whether the format rules out `skill.md` for SKILL.md."""
