"""Find skills, commands, agents and rules by their file names. No file is opened here."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Literal, NamedTuple

from dsh import Context, CustomEvent, Session, SkillFile
from dsh.builtin.shared.repository import Repository

MAX_COMMAND_DEPTH = 4
SHARED = ".agents/skills"
GATHER = CustomEvent("dsh-skills/gather")
"""Each listener gets a function to call with its `Folder`.

Unlike a service, an event works in any mount order, and leaves a plugin's row harmless while the
row `skills` is disabled.
"""
FORK = CustomEvent("dsh-skills/fork")
"""A skill is about to call `subagent` with a `kind`, which the tool must then take."""


@dataclass
class Rule:
    path: str
    """A file in the root, or a directory of files that each say in `paths` when they apply."""
    always: bool = False
    globs: list[str] = field(default_factory=list)
    """The rule is sent once the model works on a file that fits one of these."""
    description: str = ""
    """The model may choose the rule by this, as it does a skill."""


@dataclass
class Option:
    variable: str = ""
    default: str | None = None
    secret: bool = False


class Parts(NamedTuple):
    """The rest of a plugin, on which its text may rely."""

    hooks_row: str = ""
    servers: Sequence[str] = ()
    left_out: Sequence[str] = ()


class Folder(NamedTuple):
    name: str
    """The prefix in its skills' full names, `PREFIX:NAME`."""
    root: Path
    skills: Sequence[str]
    """Paths in the root: each a skill, or a directory of them."""
    commands: Sequence[str] = ()
    """Paths in the root: each a Markdown file, or a directory of them."""
    links: Literal["inside", "to skills", "anywhere"] = "inside"
    """Where a link may lead. Only the user's own home is trusted to point at any file."""
    data: Callable[[], Path] | None = None
    agents: Sequence[str] = ()
    """Kinds of subagent, laid out as commands are."""
    rules: Sequence[Rule] = ()
    agent: str = ""
    """The agent for which the text was written, if known."""
    options: Mapping[str, Option] = {}
    parts: Parts = Parts()
    limit: Path | None = None
    """Only for a repository's own text: the directory that counts as "inside" for its links."""
    is_nested: bool = False
    """Whether its skills are only for the files below its root."""
    of_project: bool = False

    @property
    def is_plugins(self) -> bool:
        return self.links == "inside" and not self.limit


class Candidate(NamedTuple):
    """A file that may be a skill. Paths are strings: hundreds of `Path`s a turn would be slow."""

    folder: Folder
    root: str
    """The folder's root, links resolved."""
    path: str
    """The file, as the user knows it."""
    directory: str
    """The file's directory, links resolved."""
    file: str
    """The file, links resolved."""
    is_skill: bool
    groups: tuple[str, ...] = ()
    """For a command, the subdirectories that it lies in."""
    rule: Rule | None = None

    @property
    def noun(self) -> str:
        return "skill" if self.is_skill else "rule" if self.rule else "command"


class AgentFile(NamedTuple):
    """A Markdown file that describes a kind of subagent."""

    names: list[str]
    """The shortest first."""
    file: SkillFile
    path: str
    folder: Folder
    instructions: Callable[[Session], str]
    """Given the parent's session, returns the file's text with its placeholders filled in."""
    skills: Callable[[], list[str]] = list
    """Returns the names of the skills that it starts with."""


def tool_entries(text: str) -> list[tuple[str, str]]:
    """Split a line or a YAML list of tools. Each entry is a name, and any `(git diff:*)`."""
    return re.findall(r"([\w*@][\w*.:/-]*)(\([^)]*\))?", re.sub(r"(^|\s)#.*", "", text))


def usable(name: str) -> str:
    """Turn a directory's or a plugin's name into a valid part of a command's name."""
    return re.sub(r"[^\w-]+", "-", name.lower()).strip("-_")


def repository_folders(repository: Repository) -> list[Folder]:
    """Return the folders of the workspace, then of each directory up to the repository's root."""
    directories = reversed(repository.directories())
    return [folder for each in directories for folder in _folders_in(repository, each, "workspace")]


def nested_folders(repository: Repository, file: Path) -> Iterator[Folder]:
    """Yield the repository's other folders that lie above a file, each named for its place."""
    for directory in repository.others_above(file):
        name = usable(str(directory.relative_to(repository.root))) or "nested"
        for folder in _folders_in(repository, directory, name):
            yield folder._replace(commands=(), is_nested=True)


def _folders_in(repository: Repository, directory: Path, name: str) -> Iterator[Folder]:
    has_shared, has_claudes = (os.path.isdir(f"{directory}/{x}") for x in (SHARED, ".claude"))
    is_home, is_workspace = repository.is_home(directory), directory == repository.workspace
    folder = Folder(name, directory, [SHARED], limit=repository.limit(directory))
    if has_shared and (is_workspace or not is_home):
        yield folder._replace(links="to skills" if is_workspace else "inside")
    if has_claudes and not is_home:
        skills, commands, agents = ([f".claude/{x}"] for x in ("skills", "commands", "agents"))
        yield folder._replace(skills=skills, commands=commands, agents=agents, agent="claude-code")


def plugin_folders(ctx: Context) -> list[Folder]:
    """Return the folders that rows offer, then those of Python bundles; a project's first."""
    folders: list[Folder] = []
    ctx.emit(GATHER, folders.append)
    for package, directories in ctx.bundles.items():
        folder = Folder(package, Path(), ["skills"], agents=["agents"])
        folder = folder._replace(of_project=package in ctx.project_packages)
        folders += (folder._replace(root=each) for each in directories)
    return sorted(folders, key=lambda each: not each.of_project)


def candidates(folder: Folder) -> Iterator[Candidate]:
    """Yield commands, skills, then rules.

    A plugin's command with a skill's name is meant to start it. In a repository, the skill has
    replaced it, and so comes first.
    """
    finders = ((_commands, folder.commands), (_skills, folder.skills))
    for find, places in reversed(finders) if folder.limit else finders:
        for place in _existing(folder, places):
            yield from find(folder, *place)
    for rule in folder.rules:
        for place in _existing(folder, [rule.path]):
            yield from (each._replace(rule=rule) for each in _commands(folder, *place))


def agent_candidates(folder: Folder) -> Iterator[Candidate]:
    for place in _existing(folder, folder.agents):
        yield from _commands(folder, *place)


def _existing(folder: Folder, places: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield (resolved root, path, resolved path) for each place that exists."""
    root = ""
    for place in map(os.path.normpath, places):
        if os.path.lexists(path := os.path.normpath(f"{folder.root}/{place}")):
            root = root or os.path.realpath(folder.root)
            yield root, path, reduce(_resolved, place.split("/"), root)


def _resolved(directory: str, name: str) -> str:
    """Resolve an entry of a resolved directory, without checking its parents again."""
    path = directory if name == "." else f"{directory}/{name}"
    return os.path.realpath(path) if os.path.islink(path) else path


def _skills(folder: Folder, root: str, path: str, real: str) -> Iterator[Candidate]:
    if skill := _skill(folder, root, path, real):
        yield skill
        return
    for entry in _entries(path):
        directory = os.path.realpath(entry) if entry.is_symlink() else f"{real}/{entry.name}"
        if skill := _skill(folder, root, entry.path, directory):
            yield skill


def _skill(folder: Folder, root: str, path: str, real: str) -> Candidate | None:
    for name in ("SKILL.md", "skill.md"):
        try:
            is_link = stat.S_ISLNK(os.lstat(file := f"{real}/{name}").st_mode)
        except OSError:
            continue
        file = os.path.realpath(file) if is_link else file
        return Candidate(folder, root, f"{path}/{name}", real, file, True)
    return None


def _commands(
    folder: Folder, root: str, path: str, real: str, groups: tuple[str, ...] = ()
) -> Iterator[Candidate]:
    if not os.path.isdir(real):
        yield Candidate(folder, root, path, os.path.dirname(real), real, False)
        return
    suffixes = (".md", ".toml") if folder.agent == "gemini" else ".md"
    for entry in _entries(path):
        name = entry.name
        if name.lower().endswith(suffixes) and name.lower() != "readme.md":
            yield Candidate(folder, root, entry.path, real, _resolved(real, name), False, groups)
        elif entry.is_dir(follow_symlinks=False) and len(groups) < MAX_COMMAND_DEPTH:
            yield from _commands(folder, root, entry.path, f"{real}/{name}", (*groups, name))


def _entries(directory: str) -> list[os.DirEntry[str]]:
    """List a directory in order, so that the prompt is stable and a provider's cache hits."""
    try:
        with os.scandir(directory) as found:
            return sorted((x for x in found if not x.name.startswith(".")), key=lambda x: x.name)
    except OSError:
        return []
