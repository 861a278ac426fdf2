"""Find a plugin's skills, commands and agents among its files, as a turn will."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.skill_file import SkillFile, read_skill
from dsh.plugin_manager.fetch.formats import agent_plugin, agent_skills, claude_code
from dsh.plugin_manager.fetch.formats.account import Account
from dsh.plugin_manager.fetch.formats.claude_code import required_variables
from dsh.plugin_manager.fetch.formats.description import Description, Omission
from dsh.plugin_manager.fetch.formats.detect import (
    AGENT_PLUGIN,
    CLAUDE_CODE,
    SKILL_FILES,
    SKILLS,
    TITLES,
)
from dsh.plugin_manager.fetch.formats.files import Tree, gather, one_line
from dsh.plugin_manager.fetch.formats.servers import qualified

_MAX_COMMAND_DEPTH = 4

_WHERE = "a skill is read from skills/NAME/SKILL.md, spelled just so"

IGNORED = "git ignores it"

_BUILT = ("node_modules", "dist", "build", "out", "lib", "bin", "target")


class Parts(NamedTuple):
    """Each by its file's path."""

    skills: dict[str, SkillFile]
    commands: dict[str, SkillFile]
    agents: dict[str, SkillFile]
    unreadable: list[Omission]
    """These files stay out of the wheel, or each start would warn of them."""
    misplaced: list[Omission]


def find_parts(root: Path, layout: Description, tree: Tree) -> Parts:
    unreadable = []

    def read(paths: Sequence[str]) -> dict[str, SkillFile]:
        found = {}
        for path in dict.fromkeys(paths):
            try:
                if layout.is_strict and not path.endswith("/SKILL.md"):
                    raise DshError(_WHERE)
                found[path] = read_skill(root / path)
            except DshError as error:
                # In a repository's case the root is a scratch directory, and means nothing.
                unreadable.append(Omission(path, error.message.replace(str(root / path), "it")))
        return found

    skills = read([path for place in layout.skills for path in _skill_files(place, tree)])
    commands, agents = (
        read([path for place in places for path in _markdown(place, tree)])
        for places in (layout.commands, layout.agents)
    )
    known = {*skills, *(each.what for each in unreadable)}
    return Parts(skills, commands, agents, unreadable, [*_misplaced(layout, tree, known)])


def command_name(path: str, command: SkillFile, places: Sequence[str]) -> str:
    file = PurePosixPath(path)
    place = next((each for each in places if file.parent.is_relative_to(each)), file.parent)
    return ":".join([*file.parent.relative_to(place).parts, command.name]).lower()


def _skill_files(place: str, tree: Tree) -> list[str]:
    prefix = "" if place == "." else f"{place}/"

    def file_in(folder: str) -> str | None:
        return next((x for x in (folder + name for name in SKILL_FILES) if x in tree.files), None)

    if own := file_in(prefix):
        return [own]
    children = dict.fromkeys(path.partition("/")[0] for path in _below(prefix, tree))
    return [file for child in children if (file := file_in(f"{prefix}{child}/"))]


def _markdown(place: str, tree: Tree) -> list[str]:
    if place in tree.files:
        return [place]
    prefix = "" if place == "." else f"{place}/"
    paths = (path for path in _below(prefix, tree) if path.count("/") <= _MAX_COMMAND_DEPTH)
    return [prefix + x for x in paths if re.fullmatch(r"(?i)(.*/)?(?!readme\.md$)[^/]*\.md", x)]


def _below(prefix: str, tree: Tree) -> Iterator[str]:
    """The files under a directory, by their paths from it. Hidden ones are no parts."""
    paths = (path.removeprefix(prefix) for path in tree.files if path.startswith(prefix))
    return (path for path in paths if "/." not in f"/{path}")


def _misplaced(layout: Description, tree: Tree, known: set[str]) -> Iterator[Omission]:
    """What its author surely meant for a skill."""
    if "skills" not in layout.skills:
        return
    if "skills" in tree.files:
        yield Omission("skills", "it is not a directory")
    folders = {PurePosixPath(path).parent for path in known}
    for file in map(PurePosixPath, tree.files):
        is_near = file.parts[0] == "skills" and file.name.lower() == "skill.md"
        if is_near and folders.isdisjoint(file.parents):
            yield Omission(str(file), _WHERE)


class Plugin(NamedTuple):
    format: str
    root: Path
    description: Description
    tree: Tree
    parts: Parts

    @property
    def lone_skill(self) -> SkillFile | None:
        """The skill that its root is, if it is one."""
        return next((skill for path, skill in self.parts.skills.items() if "/" not in path), None)

    def account(self, name: str) -> Account:
        layout, parts = self.description, self.parts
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
        layout = claude_code.read(root, listed)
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
    if parts.skills or parts.commands or parts.agents or plugin.description.servers:
        return
    causes = "".join(f"\n  {x.what}: {x.why}" for x in plugin.account("").left_out[:10])
    if plugin.format == SKILLS:
        hint = "a SKILL.md starts with `---`, `name: NAME`, `description: WHEN TO USE IT`, `---`"
        raise DshError(f"it has no skill that can be read{causes}", hint)
    message = f"it has no skill, command, agent or MCP server that dsh can use{causes}"
    raise DshError(message, "if they lie in another directory, add that one")
