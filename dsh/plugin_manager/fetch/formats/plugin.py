"""Read a directory in a given format, and find the parts that dsh can use. Nothing is run."""

import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.secrets import looks_secret
from dsh.core.skill_file import SkillFile
from dsh.plugin_manager.fetch.formats import agent_plugin, agent_skills, reader
from dsh.plugin_manager.fetch.formats.account import Account
from dsh.plugin_manager.fetch.formats.agent_skills import skill_places
from dsh.plugin_manager.fetch.formats.description import Description, Omission
from dsh.plugin_manager.fetch.formats.detect import (
    AGENT_PLUGIN,
    MCPB,
    PYTHON,
    SERVER_JSON,
    SKILL_FILES,
    SKILLS,
    TITLES,
    formats_of,
)
from dsh.plugin_manager.fetch.formats.files import Tree, gather, one_line
from dsh.plugin_manager.fetch.formats.hooks import hook_words
from dsh.plugin_manager.fetch.formats.layouts import GEMINI, LAYOUTS
from dsh.plugin_manager.fetch.formats.mcp import mcpb
from dsh.plugin_manager.fetch.formats.remainder import (
    account_for,
    highest_folders,
    in_lines,
    unused_keys,
)
from dsh.plugin_manager.fetch.formats.rules import read_text
from dsh.plugin_manager.fetch.formats.servers import command_words, qualified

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
    copied: Sequence[str] = ()
    """The files and folders that belong to no part."""
    ignored_keys: Sequence[str] = ()

    @property
    def root_skill(self) -> SkillFile | None:
        """The skill whose SKILL.md lies directly in the root."""
        return next((skill for path, skill in self.skills.items() if "/" not in path), None)

    @property
    def programs(self) -> list[str]:
        """The names of the programs in bin/ that commands can call by name."""
        files = self.tree.files.items() if self.description.has_programs else ()
        return [
            path.removeprefix("bin/")
            for path, file in files
            if re.fullmatch(r"bin/[^/]+", path) and file.stat().st_mode & stat.S_IXUSR
        ]

    def account(self, name: str) -> Account:
        about = self.description
        omissions = [*about.left_out, *self.unreadable, *self.tree.left_out]
        shown = (Omission(one_line(x.what, 200), one_line(x.why), x.is_fault) for x in omissions)
        return Account(
            TITLES[self.format],
            [skill.name for skill in self.skills.values()],
            [command_name(path, each, about.commands) for path, each in self.commands.items()],
            [agent.name for agent in self.agents.values()],
            [qualified(name, server) for server in about.servers],
            about.variables,
            list(shown),
            rules=[one_line(rule.path) for rule in about.rules],
            options=[x.variable for x in about.options if x.variable not in about.variables],
            programs=self.programs,
            copied=self.copied,
            hooks=[each.get("nativeEvent") or each["event"] for each in about.hooks],
            ignored_keys=self.ignored_keys,
            plain=[
                x.variable for x in about.options if not (x.is_secret or looks_secret(x.variable))
            ],
        )


def _describe(root: Path, format: str, listed: Mapping[str, Any]) -> Description:
    if format == SERVER_JSON:
        from dsh.plugin_manager.fetch.formats.mcp import server_json  # pydantic is slow to import

        return server_json.read(root)
    if format == MCPB:
        return mcpb.read(root)
    if format in LAYOUTS:
        return reader.read(root, listed, format=format)
    return {AGENT_PLUGIN: agent_plugin.read, SKILLS: agent_skills.read}[format](root, listed)


def read_plugin(
    root: Path, format: str, listed: Mapping[str, Any] = {}, private: Mapping[Path, str] = {}
) -> Plugin:
    """Read a plugin. `listed` is its catalog entry; `private` maps paths to skip to the reason."""
    description = _describe(root, format, listed)
    words = [*command_words(description.servers.values()), *hook_words(description.hooks)]
    if words:  # a local server or a hook may need build outputs, which git usually ignores
        needed = {*_BUILD_OUTPUTS, *(part for word in words for part in word.split("/"))}
        private = {k: why for k, why in private.items() if why != IGNORED or k.name not in needed}
    # A checkout's node_modules is often too large to copy, and a hook in shell has no use for it.
    scripts = [x for x in hook_words(description.hooks) if re.search(r"\.[cm]?[jt]s$", x)]
    uses_node = bool(scripts or command_words(description.servers.values()))
    tree = gather(root, description.included, private, node_modules=uses_node)
    unreadable = []

    def read(paths: Sequence[str]) -> dict[str, SkillFile]:
        found = {}
        for path in dict.fromkeys(paths):
            try:
                if description.is_strict and not path.endswith("/SKILL.md"):
                    raise DshError(_MISPLACED)
                skill = read_text(root, path, description.agent)
                if description.is_strict and not skill.fields.get("description"):
                    raise DshError("it has no description")
                found[path] = skill
            except DshError as error:
                unreadable.append(Omission(path, error.message))
        return found

    skills, commands, agents = map(read, text_paths(description, tree))
    # A rule's file may have stayed behind, as one that git ignores does. The tree says why.
    description = description._replace(rules=[x for x in description.rules if x.path in tree.files])
    plugin = Plugin(format, root, description, tree, skills, commands, agents, unreadable)
    passed_by, copied = _remainder(plugin)
    dropped, ignored = unused_keys(skills | commands, agents)
    left_out = list(dict.fromkeys([*description.left_out, *passed_by, *dropped]))
    description = description._replace(left_out=left_out)
    return plugin._replace(description=description, copied=copied, ignored_keys=ignored)


def check_usable(plugin: Plugin) -> None:
    """Refuse a plugin with no usable part. As an update, it would remove all the earlier parts."""
    about = plugin.description
    texts = (plugin.skills, plugin.commands, plugin.agents, about.rules)
    if any((*texts, about.hooks, about.servers, about.bundles, about.dependencies)):
        return
    causes = "".join(f"\n  {x.what}: {x.why}" for x in plugin.account("").left_out[:10])
    if plugin.format == SKILLS:
        hint = "a SKILL.md starts with `---`, `name: NAME`, `description: WHEN TO USE IT`, `---`"
        raise DshError(f"it has no skill that can be read{causes}", hint)
    message = f"it has no skill, command, agent, rule, hook or MCP server that dsh can use{causes}"
    raise DshError(message, "if they lie in another directory, add that one")


# These find the same files and names as the dsh-skill-folder row does at run time.


def text_paths(about: Description, tree: Tree) -> tuple[list[str], list[str], list[str]]:
    """Return the files of the skills, the commands and the agents."""
    suffix = "md|toml" if about.agent == GEMINI else "md"
    return (
        [path for place in about.skills for path in _skill_files(place, tree)],
        [path for place in about.commands for path in _texts(place, tree, suffix)],
        [path for place in about.agents for path in _texts(place, tree, "md")],
    )


def _skill_files(place: str, tree: Tree) -> list[str]:
    prefix = "" if place == "." else f"{place}/"

    def file_in(folder: str) -> str | None:
        return next((x for x in (folder + name for name in SKILL_FILES) if x in tree.files), None)

    if own := file_in(prefix):
        return [own]
    children = dict.fromkeys(path.partition("/")[0] for path in _visible_files(prefix, tree))
    return [file for child in children if (file := file_in(f"{prefix}{child}/"))]


def _texts(place: str, tree: Tree, suffix: str) -> list[str]:
    if place in tree.files:
        return [place]
    prefix = "" if place == "." else f"{place}/"
    paths = (path for path in _visible_files(prefix, tree) if path.count("/") <= _MAX_COMMAND_DEPTH)
    name = rf"(?i)(.*/)?(?!readme\.md$)[^/]*\.({suffix})"
    return [prefix + x for x in paths if re.fullmatch(name, x)]


def _visible_files(prefix: str, tree: Tree) -> Iterator[str]:
    """Yield the files under a directory that are not hidden, by their paths from it."""
    paths = (path.removeprefix(prefix) for path in tree.files if path.startswith(prefix))
    return (path for path in paths if "/." not in f"/{path}")


def command_name(path: str, command: SkillFile, places: Sequence[str]) -> str:
    """Name commands/git/push.md `git:push`."""
    file = PurePosixPath(path)
    place = next((each for each in places if file.parent.is_relative_to(each)), file.parent)
    return one_line(":".join([*file.parent.relative_to(place).parts, command.name]).lower())


def _remainder(plugin: Plugin) -> tuple[list[Omission], list[str]]:
    """Return the parts that were not taken, and the files that belong to no part."""
    about, files = plugin.description, plugin.tree.files
    texts = [*plugin.skills, *plugin.commands, *plugin.agents, *(x.what for x in plugin.unreadable)]
    taken = {*map(_whole_part, texts), *(rule.path for rule in about.rules), *about.sources}
    taken |= {f"bin/{name}" for name in plugin.programs}
    if about.hooks:  # their scripts
        taken |= {x for x in files if x.startswith("hooks/") and not x.endswith(".json")}
    strays = [x for x in files if _is_stray_skill(x, taken)] if "skills" in about.skills else []
    if "skills" in about.skills and "skills" in files:
        left_out = [Omission("skills", "it is not a directory")]
    elif plugin.format in LAYOUTS and about.skills != skill_places(plugin.root):
        folders = in_lines(highest_folders(strays, taken))
        left_out = [Omission(x, "the manifest lists no skill there", False) for x in folders]
    else:
        left_out = [Omission(path, _MISPLACED) for path in strays]
    if plugin.format == MCPB:  # every file is its server's
        return [], []
    others = _other_descriptions(plugin)
    for format, other in others.items():
        why = f"that is read only in {TITLES[format]}; --format {format} takes it as one"
        lacking = [f"the MCP server {x!r}" for x in other.servers if x not in about.servers]
        lacking += ["its hooks"] if other.hooks and not about.hooks else []
        # Where an agent has no hooks, a context file says what the start-up hook would.
        if not (about.rules or about.hooks):
            lacking += in_lines(rule.path for rule in other.rules)
            taken |= {rule.path for rule in other.rules}
        named = {each.what for each in (*about.left_out, *left_out)}
        left_out += (Omission(what, why, False) for what in lacking if what not in named)
    taken |= set(map(_whole_part, strays))
    known = {path for other in others.values() for path in other.sources}
    unread, copied = account_for(files, taken, known, TITLES[plugin.format])
    return [*left_out, *unread], copied


def _whole_part(path: str) -> str:
    """Return a skill's folder, or else the file itself."""
    file = PurePosixPath(path)
    return str(file.parent) if file.name.lower() == "skill.md" else path


def _is_stray_skill(path: str, taken: set[str]) -> bool:
    """Whether this is a SKILL.md under skills/ that is at the wrong depth, or is misspelled."""
    if not (path.startswith("skills/") and path.lower().endswith("/skill.md")):
        return False
    return taken.isdisjoint(map(str, PurePosixPath(path).parents))


def _other_descriptions(plugin: Plugin) -> dict[str, Description]:
    """Read the plugin's other manifests. A broken one says nothing."""
    found, about = {}, plugin.description
    # Beside a plugin that has servers, those two only describe one of them again.
    same = (SERVER_JSON, MCPB) if about.servers or about.bundles else ()
    for format in formats_of(plugin.root):
        if format not in (PYTHON, plugin.format, SKILLS, *same):
            with suppress(DshError):
                found[format] = _describe(plugin.root, format, {})
    return found
