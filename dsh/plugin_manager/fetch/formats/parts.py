"""Find a plugin's skills, commands and agents among its files, as a turn will."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.skill_file import SkillFile, read_skill
from dsh.plugin_manager.fetch.formats.account import Omission
from dsh.plugin_manager.fetch.formats.detect import SKILL_FILES
from dsh.plugin_manager.fetch.formats.layout import Layout
from dsh.plugin_manager.fetch.formats.tree import Tree

_MAX_COMMAND_DEPTH = 4

_WHERE = "a skill is read from skills/NAME/SKILL.md, spelled just so"


class Parts(NamedTuple):
    """Each by its file's path."""

    skills: dict[str, SkillFile]
    commands: dict[str, SkillFile]
    agents: dict[str, SkillFile]
    unreadable: list[Omission]
    """These files stay out of the wheel, or each start would warn of them."""
    misplaced: list[Omission]


def find_parts(root: Path, layout: Layout, tree: Tree) -> Parts:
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


def _misplaced(layout: Layout, tree: Tree, known: set[str]) -> Iterator[Omission]:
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
