"""Read and name the skills that were found. A bad file is skipped, and the rest still load."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dsh import Context, DshError, read_skill
from dsh.builtin.sandbox import credential_stores
from dsh.builtin.skills.folders import Candidate, usable

MAX_FILES = 5000
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")


class Skill(NamedTuple):
    """A skill or a command, without its text, which is read when it is used."""

    name: str
    description: str
    argument_hint: str
    for_model: bool
    for_user: bool
    place: Candidate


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
            kind = "skill" if place.is_skill else "command"
            problems.append(DshError(f"a {kind} is left out: {error.message}", error.hint))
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
    name, description, fields, _ = read_skill(place.path, body=False, agent=place.folder.agent)
    for group in reversed(place.groups):
        name = f"{usable(group) or 'group'}:{name}"
    return Skill(
        name=name,
        description=description,
        argument_hint=" ".join(fields.get("argument-hint", "").split()),
        for_model=place.is_skill and fields.get("disable-model-invocation", "").lower() not in _YES,
        for_user=fields.get("user-invocable", "").lower() not in _NO,
        place=place,
    )


def named(skills: Sequence[Skill]) -> list[tuple[list[str], Skill]]:
    """Return each skill with its names, the shortest first.

    The first skill to claim a bare name gets it. Every skill gets `FOLDER:NAME`, with a number if
    that is taken too.
    """
    full: dict[str, Skill] = {}
    numbers: dict[str, int] = {}
    for skill in skills:
        name = wanted = f"{skill.place.folder.name}:{skill.name}"
        while name in full:
            numbers[wanted] = numbers.get(wanted, 1) + 1
            name = f"{wanted}-{numbers[wanted]}"
        full[name] = skill
    taken, result = set(full), []
    for name, skill in full.items():
        result.append(([name] if skill.name in taken else [skill.name, name], skill))
        taken.add(skill.name)
    return result
