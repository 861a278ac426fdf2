"""Read a directory in a given format, and find the parts that dsh can use. Nothing is run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.skill_file import SkillFile, read_skill
from dsh.plugin_manager.fetch.formats import agent_plugin, agent_skills, claude_code
from dsh.plugin_manager.fetch.formats.account import Account
from dsh.plugin_manager.fetch.formats.description import Description, Omission
from dsh.plugin_manager.fetch.formats.detect import (
    AGENT_PLUGIN,
    CLAUDE_CODE,
    SKILL_FILES,
    SKILLS,
    TITLES,
)
from dsh.plugin_manager.fetch.formats.files import Tree, gather, one_line
from dsh.plugin_manager.fetch.formats.servers import command_words, qualified

_READERS = {
    AGENT_PLUGIN: agent_plugin.read,
    CLAUDE_CODE: claude_code.read,
    SKILLS: agent_skills.read,
}

IGNORED = "git ignores it"

_BUILD_OUTPUTS = ("node_modules", "dist", "build", "out", "lib", "bin", "target")

_MAX_COMMAND_DEPTH = 4

_MISPLACED = "a skill is read from skills/NAME/SKILL.md, spelled just so"


class Plugin(NamedTuple):
    """Skills, commands and agents are keyed by their file's path."""

    format: str
    root: Path
    description: Description
    tree: Tree
    skills: dict[str, SkillFile]
    commands: dict[str, SkillFile]
    agents: dict[str, SkillFile]
    unreadable: list[Omission]
    """These files stay out of the wheel, or every start would warn about them."""

    @property
    def root_skill(self) -> SkillFile | None:
        """The skill whose SKILL.md lies directly in the root."""
        return next((skill for path, skill in self.skills.items() if "/" not in path), None)

    def account(self, name: str) -> Account:
        about = self.description
        omissions = [*about.left_out, *self.unreadable, *_misplaced(self), *self.tree.left_out]
        return Account(
            TITLES[self.format],
            [skill.name for skill in self.skills.values()],
            [_command_name(path, each, about.commands) for path, each in self.commands.items()],
            [agent.name for agent in self.agents.values()],
            [qualified(name, server) for server in about.servers],
            about.variables,
            [Omission(one_line(x.what, 200), one_line(x.why), x.is_fault) for x in omissions],
        )


def read_plugin(
    root: Path, format: str, listed: Mapping[str, Any] = {}, private: Mapping[Path, str] = {}
) -> Plugin:
    """Read a plugin. `listed` is its catalog entry; `private` maps paths to skip to the reason."""
    description = _READERS[format](root, listed)
    words = command_words(description.servers.values())
    if words:  # a local server may need build outputs, which git usually ignores
        needed = {*_BUILD_OUTPUTS, *(part for word in words for part in word.split("/"))}
        private = {k: why for k, why in private.items() if why != IGNORED or k.name not in needed}
    tree = gather(root, description.included, private, node_modules=bool(words))
    unreadable = []

    def read(paths: Sequence[str]) -> dict[str, SkillFile]:
        found = {}
        for path in dict.fromkeys(paths):
            try:
                if description.is_strict and not path.endswith("/SKILL.md"):
                    raise DshError(_MISPLACED)
                skill = read_skill(root / path, agent=description.agent)
                if description.is_strict and not skill.fields.get("description"):
                    raise DshError("it has no description")
                found[path] = skill
            except DshError as error:
                # The root may be a scratch directory, whose path would mean nothing to the user.
                unreadable.append(Omission(path, error.message.replace(str(root / path), "it")))
        return found

    skills = read([path for place in description.skills for path in _skill_files(place, tree)])
    commands = read([path for place in description.commands for path in _markdown(place, tree)])
    agents = read([path for place in description.agents for path in _markdown(place, tree)])
    return Plugin(format, root, description, tree, skills, commands, agents, unreadable)


def check_usable(plugin: Plugin) -> None:
    """Refuse a plugin with no usable part. As an update, it would remove all the earlier parts."""
    if plugin.skills or plugin.commands or plugin.agents or plugin.description.servers:
        return
    causes = "".join(f"\n  {x.what}: {x.why}" for x in plugin.account("").left_out[:10])
    if plugin.format == SKILLS:
        hint = "a SKILL.md starts with `---`, `name: NAME`, `description: WHEN TO USE IT`, `---`"
        raise DshError(f"it has no skill that can be read{causes}", hint)
    message = f"it has no skill, command, agent or MCP server that dsh can use{causes}"
    raise DshError(message, "if they lie in another directory, add that one")


# These find the same files and names as the dsh-skill-folder row does at run time.


def _skill_files(place: str, tree: Tree) -> list[str]:
    prefix = "" if place == "." else f"{place}/"

    def file_in(folder: str) -> str | None:
        return next((x for x in (folder + name for name in SKILL_FILES) if x in tree.files), None)

    if own := file_in(prefix):
        return [own]
    children = dict.fromkeys(path.partition("/")[0] for path in _visible_files(prefix, tree))
    return [file for child in children if (file := file_in(f"{prefix}{child}/"))]


def _markdown(place: str, tree: Tree) -> list[str]:
    if place in tree.files:
        return [place]
    prefix = "" if place == "." else f"{place}/"
    paths = (path for path in _visible_files(prefix, tree) if path.count("/") <= _MAX_COMMAND_DEPTH)
    return [prefix + x for x in paths if re.fullmatch(r"(?i)(.*/)?(?!readme\.md$)[^/]*\.md", x)]


def _visible_files(prefix: str, tree: Tree) -> Iterator[str]:
    """Yield the files under a directory that are not hidden, by their paths from it."""
    paths = (path.removeprefix(prefix) for path in tree.files if path.startswith(prefix))
    return (path for path in paths if "/." not in f"/{path}")


def _command_name(path: str, command: SkillFile, places: Sequence[str]) -> str:
    """Name commands/git/push.md `git:push`."""
    file = PurePosixPath(path)
    place = next((each for each in places if file.parent.is_relative_to(each)), file.parent)
    return one_line(":".join([*file.parent.relative_to(place).parts, command.name]).lower())


def _misplaced(plugin: Plugin) -> Iterator[Omission]:
    """Report each SKILL.md under skills/ that is at the wrong depth, or is misspelled."""
    if "skills" not in plugin.description.skills:
        return
    if "skills" in plugin.tree.files:
        yield Omission("skills", "it is not a directory")
    found = (*plugin.skills, *(each.what for each in plugin.unreadable))
    folders = {PurePosixPath(path).parent for path in found}
    for file in map(PurePosixPath, plugin.tree.files):
        looks_like_skill = file.parts[0] == "skills" and file.name.lower() == "skill.md"
        if looks_like_skill and folders.isdisjoint(file.parents):
            yield Omission(str(file), _MISPLACED)
