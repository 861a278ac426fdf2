"""Read and name the skills that were found. A bad file is skipped, and the rest still load."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh import DshError, SkillFile, read_skill
from dsh.builtin.sandbox import HiddenPaths
from dsh.builtin.shared.disk import open_regular
from dsh.builtin.shared.instruction_files import path_globs
from dsh.builtin.shared.repository import is_deployed, why_private
from dsh.builtin.skills.folders import Candidate, usable

MAX_FILES = 5000
_MAX_BYTES = 1 << 20


class Skill(NamedTuple):
    """A skill, a command or a rule, without its text, which is read when it is used."""

    name: str
    description: str
    argument_hint: str
    for_model: bool
    for_user: bool
    place: Candidate
    globs: Sequence[str] = ()
    """The model hears of it only once it works on a file that fits one of these."""
    always: bool = False
    """Whether it is a rule whose text is in every prompt."""
    copies: Sequence[str] = ()
    """The titles of its copies, which now mean this skill."""

    @property
    def title(self) -> str:
        return f"{self.place.folder.name}:{self.name}"


def read_all(found: Sequence[Candidate], hidden: HiddenPaths) -> tuple[list[Skill], list[DshError]]:
    skills: dict[str, Skill] = {}
    faults: list[tuple[str, DshError]] = []
    problems = []
    if len(found) > MAX_FILES:
        first = found[MAX_FILES].path
        message = f"there are over {MAX_FILES:,} skills and commands; from {first} on, none is read"
        problems.append(DshError(message, "remove some, or disable a plugin"))
    for place in filter(is_original, found[:MAX_FILES]):
        if place.file in skills:  # one folder links to another's skills
            continue
        try:
            check_reach(place, hidden)
            skills[place.file] = _read(place)
        except DshError as error:
            fault = DshError(f"a {place.noun} is left out: {error.message}", error.hint)
            faults.append((place.file, fault))
    # A link that may not be followed is no loss if it leads to a skill that is offered anyway.
    problems += (fault for file, fault in faults if file not in skills)
    return _without_copies([*skills.values()]), problems


def is_original(place: Candidate) -> bool:
    return not (place.folder.limit and is_deployed(place.file))


def _without_copies(skills: list[Skill]) -> list[Skill]:
    """Drop each copy of a repository's skill, in whichever folder."""
    kept: list[Skill] = []
    own: dict[str, list[int]] = {}  # indexes in `kept`, by the name of the skill's folder
    for skill in skills:
        folder = skill.place.path.rsplit("/", 2)[-2] if skill.place.is_skill else ""
        first = next((n for n in own.get(folder, ()) if _is_copy(kept[n], skill)), None)
        if first is not None:
            kept[first] = kept[first]._replace(copies=[*kept[first].copies, skill.title])
            continue
        if folder and skill.place.folder.limit and not skill.place.folder.is_nested:
            own.setdefault(folder, []).append(len(kept))
        kept.append(skill)
    return kept


def _is_copy(first: Skill, second: Skill) -> bool:
    with suppress(DshError):
        return read_text(first.place) == read_text(second.place)
    return False


def read_text(place: Candidate, body: bool = True) -> SkillFile:
    """Read a file that has passed `check_reach`."""
    content = None
    if place.folder.limit:  # a command that still runs may have made it a link since the check
        try:
            with open_regular(Path(place.file)) as file:
                content = file.read(min(os.fstat(file.fileno()).st_size, _MAX_BYTES) + 1)
        except OSError as error:
            raise DshError(f"cannot read {place.path}: {error.strerror}", "check it") from None
    # Use the unresolved path: its name says whether this is a skill, and may name the skill.
    return read_skill(place.path, body=body, agent=place.folder.agent, content=content)


def check_reach(place: Candidate, hidden: HiddenPaths) -> None:
    """Refuse a file that leads into a credential store or out of its folder.

    Otherwise a plugin or a cloned repository could have any of the user's files sent to the model.
    """
    file = place.file
    if store := hidden.store_of(file) or hidden.store_of(place.directory):
        message = f"{place.path} leads into {store}, which is hidden, as it may hold secrets"
        raise DshError(message, "keep the skill somewhere else")
    links, limit = place.folder.links, place.folder.limit
    if links == "anywhere" or (limit and file == place.path):
        return
    inside = f"{str(limit or place.root).rstrip('/')}/"
    is_inside = file.startswith(inside) and f"{place.directory}/".startswith(inside)
    if links == "to skills" and os.path.basename(file).lower() == "skill.md":
        is_inside, limit = True, Path("/")
    why = "" if is_inside else f"outside {limit or place.folder.root}"
    if limit and is_inside:
        why = why_private(Path(place.path), Path(file), limit, hidden.hides)
    if why:
        message = f"{place.path} links to {file}, {why}"
        raise DshError(message, "put a copy in the place of the link")


def _read(place: Candidate) -> Skill:
    file, folder = read_text(place, body=False), place.folder
    name, fields = file.name, file.fields
    if place.is_skill and folder.limit and folder.agent:  # in .claude/skills, `name` is a label
        name = usable(os.path.basename(os.path.dirname(place.path)))[:64] or name
    for group in reversed(place.groups):
        name = f"{usable(group) or 'group'}:{name}"
    globs = path_globs(file) or (["/**"] if folder.is_nested else [])
    if (rule := place.rule) and os.path.isdir(place.folder.root / rule.path):
        return Skill(name, file.description, "", False, False, place, globs, always=not globs)
    if rule:
        name, about = usable(fields.get("name", "")) or name, rule.description
        is_chosen = bool(about) and not (rule.always or rule.globs)
        flags = is_chosen, not rule.always
        return Skill(name, about or file.description, "", *flags, place, rule.globs, rule.always)
    is_hidden = file.flag("disable-model-invocation") or file.flag("hide-from-slash-command-tool")
    return Skill(
        name=name,
        description=" ".join([file.description, *fields.get("when_to_use", "").split()]),
        argument_hint=" ".join(fields.get("argument-hint", "").split()),
        for_model=not is_hidden,
        for_user=file.flag("user-invocable", default=True),
        place=place,
        globs=globs,
    )


def for_model(skills: Sequence[Skill]) -> list[Skill]:
    """Return what the model may load, with skills first: they keep their names and their places in
    a list that is cut. A command that only starts the skill of its name is left out."""
    first = [each for each in skills if each.for_model and each.place.is_skill]
    if not (rest := [each for each in skills if each.for_model and not each.place.is_skill]):
        return first
    titles = {each.title for each in first}
    return first + [each for each in rest if each.place.rule or each.title not in titles]


def named(skills: Sequence[Skill]) -> list[tuple[list[str], Skill]]:
    """Return each skill with its names, the shortest first.

    The first skill to claim a bare name gets it. Every skill gets `FOLDER:NAME`, with a number if
    that is taken too.
    """
    full: dict[str, Skill] = {}
    numbers: dict[str, int] = {}
    for skill in skills:
        name = wanted = skill.title
        while name in full:
            numbers[wanted] = numbers.get(wanted, 1) + 1
            name = f"{wanted}-{numbers[wanted]}"
        full[name] = skill
    taken, result = set(full), []
    for name, skill in full.items():
        names = [name] if skill.name in taken else [skill.name, name]
        result.append(([*names, *(x for x in skill.copies if x not in full)], skill))
        taken.add(skill.name)
    return result
