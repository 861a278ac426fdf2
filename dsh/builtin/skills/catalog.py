"""Read and name the skills that were found. A bad file is skipped, and the rest still load."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dsh import Context, DshError, read_skill
from dsh.builtin.sandbox import credential_stores
from dsh.builtin.skills.folders import Candidate, usable

MAX_FILES = 5000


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

    @property
    def title(self) -> str:
        return f"{self.place.folder.name}:{self.name}"


class Secrets:
    """Tests paths against the credential stores, which are looked up only once."""

    def __init__(self, ctx: Context) -> None:
        self._stores = credential_stores(ctx)
        self._starts = tuple(f"{path}/".casefold() for path in self._stores.hidden())

    def store_of(self, path: str) -> str | None:
        if not f"{path}/".casefold().startswith(self._starts):
            return None
        return self._stores.hides(Path(path))  # `allowRead` may have opened it


def read_all(found: Sequence[Candidate], secrets: Secrets) -> tuple[list[Skill], list[DshError]]:
    skills, problems, seen = [], [], set()
    if len(found) > MAX_FILES:
        first = found[MAX_FILES].path
        message = f"there are over {MAX_FILES:,} skills and commands; from {first} on, none is read"
        problems.append(DshError(message, "remove some, or disable a plugin"))
    for place in found[:MAX_FILES]:
        if place.file in seen:  # the workspace is the home directory, or links to its skills
            continue
        try:
            check_reach(place, secrets)
            skills.append(_read(place))
            seen.add(place.file)
        except DshError as error:
            problems.append(DshError(f"a {place.noun} is left out: {error.message}", error.hint))
    return skills, problems


def check_reach(place: Candidate, secrets: Secrets) -> None:
    """Refuse a file that leads into a credential store or out of its folder.

    Otherwise a plugin or a cloned repository could have any of the user's files sent to the model.
    """
    file = place.file
    if store := secrets.store_of(file) or secrets.store_of(place.directory):
        message = f"{place.path} leads into {store}, which is hidden, as it may hold secrets"
        raise DshError(message, "keep the skill somewhere else")
    inside, links = f"{place.root.rstrip('/')}/", place.folder.links
    if links == "anywhere" or (
        file.startswith(inside) and f"{place.directory}/".startswith(inside)
    ):
        return
    if links != "to skills" or os.path.basename(file).lower() != "skill.md":
        message = f"{place.path} links to {file}, outside {place.folder.root}"
        raise DshError(message, "put a copy in the place of the link")


def _read(place: Candidate) -> Skill:
    # Use the unresolved path: its name says whether this is a skill, and may name the skill.
    file = read_skill(place.path, body=False, agent=place.folder.agent)
    name, fields = file.name, file.fields
    for group in reversed(place.groups):
        name = f"{usable(group) or 'group'}:{name}"
    # Unlike the patterns of a row, `*.md` in `paths` means only the files at the top.
    globs = [x if "/" in x else f"/{x}" for x in file.listed("paths")] if "paths" in fields else []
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
        result.append(([name] if skill.name in taken else [skill.name, name], skill))
        taken.add(skill.name)
    return result
