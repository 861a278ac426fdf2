"""Read a directory in one of the formats, and decide what dsh takes of it. Nothing of it runs."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.skill_file import SkillFile
from dsh.plugin_manager.fetch.formats import agent_plugin, agent_skills, claude_plugin
from dsh.plugin_manager.fetch.formats.account import Account, Omission
from dsh.plugin_manager.fetch.formats.claude_servers import required_variables
from dsh.plugin_manager.fetch.formats.detect import AGENT_PLUGIN, CLAUDE_CODE, SKILLS, TITLES
from dsh.plugin_manager.fetch.formats.documents import one_line
from dsh.plugin_manager.fetch.formats.layout import Layout
from dsh.plugin_manager.fetch.formats.parts import Parts, command_name, find_parts
from dsh.plugin_manager.fetch.formats.servers import qualified
from dsh.plugin_manager.fetch.formats.tree import Tree, gather

IGNORED = "git ignores it"

_BUILT = ("node_modules", "dist", "build", "out", "lib", "bin", "target")


class Plugin(NamedTuple):
    format: str
    root: Path
    layout: Layout
    tree: Tree
    parts: Parts

    @property
    def lone_skill(self) -> SkillFile | None:
        """The skill that its root is, if it is one."""
        return next((skill for path, skill in self.parts.skills.items() if "/" not in path), None)

    def account(self, name: str) -> Account:
        layout, parts = self.layout, self.parts
        omissions = [*layout.left_out, *parts.unreadable, *parts.misplaced, *self.tree.left_out]
        needed = {x for server in layout.servers.values() for x in required_variables(server)}
        return Account(
            TITLES[self.format],
            [skill.name for skill in parts.skills.values()],
            [one_line(command_name(*each, layout.commands)) for each in parts.commands.items()],
            [agent.name for agent in parts.agents.values()],
            [qualified(name, server) for server in layout.servers],
            sorted(needed - {"HOME", "PATH", "USER"}),
            [Omission(one_line(x.what, 200), one_line(x.why), x.is_fault) for x in omissions],
        )


def read_plugin(
    root: Path, format: str, listed: Mapping[str, Any] = {}, private: Mapping[Path, str] = {}
) -> Plugin:
    """`listed` is a catalog's entry for it. The `private` paths stay behind, for these reasons."""
    if format == AGENT_PLUGIN:
        layout = agent_plugin.read(root)
    elif format == CLAUDE_CODE:
        layout = claude_plugin.read(root, listed)
    else:
        layout = agent_skills.read(root)
    programs = [server for server in layout.servers.values() if "command" in server]
    if programs:  # which may need what was built here, though git ignores it
        words = (x for each in programs for x in (each["command"], *each.get("args", [])))
        needed = {*_BUILT, *(part for word in words for part in word.split("/"))}
        private = {k: why for k, why in private.items() if why != IGNORED or k.name not in needed}
    tree = gather(root, layout.tops, private, node_modules=bool(programs))
    return Plugin(format, root, layout, tree, find_parts(root, layout, tree))


def check_usable(plugin: Plugin) -> None:
    """Refuse a plugin that would add nothing, or by an update take away all that it gave."""
    parts = plugin.parts
    if parts.skills or parts.commands or parts.agents or plugin.layout.servers:
        return
    causes = "".join(f"\n  {x.what}: {x.why}" for x in plugin.account("").left_out[:10])
    if plugin.format == SKILLS:
        hint = "a SKILL.md starts with `---`, `name: NAME`, `description: WHEN TO USE IT`, `---`"
        raise DshError(f"it has no skill that can be read{causes}", hint)
    message = f"it has no skill, command, agent or MCP server that dsh can use{causes}"
    raise DshError(message, "if they lie in another directory, add that one")


def as_name(text: str) -> str:
    """As much of `text` as a package's name can hold. It may be nothing."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:64].strip("-")
