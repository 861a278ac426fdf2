"""Kinds of subagent: the Markdown files in plugins' `agents/`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from dsh import Context, DshError, Session, SkillFile, ToolError, read_skill, warn
from dsh.builtin.skills.catalog import Secrets, Skill, check_reach, named
from dsh.builtin.skills.folders import Candidate, usable
from dsh.builtin.skills.instructions import variables
from dsh.builtin.skills.listing import line
from dsh.builtin.skills.placeholders import filled
from dsh.builtin.subagents.narrowing import Own, narrowed, unmatched

MAX_KINDS = 200
_LIST_CHARS, _DESCRIPTION_CHARS = 8000, 400
_LISTS = ("tools", "disallowedTools")
_INTRODUCTION = "For a task that fits one of these, give `subagent` its name as `kind`:"


class Kind(NamedTuple):
    names: list[str]
    """The shortest first."""
    entry: Skill
    file: SkillFile

    def instructions(self, ctx: Context, parent: Session) -> str:
        return filled(self.file.body, "", variables(ctx, self.entry, parent), (), expects=False)

    def narrow(self, tools: Sequence[str]) -> list[str]:
        allowed, disallowed = (self.file.fields.get(each, "") for each in _LISTS)
        return narrowed(tools, allowed, disallowed, self._own())

    def report_unmatched(self, tools: Sequence[str], reported: set[str]) -> None:
        """A misspelt name in `disallowedTools` would leave the tool there, unnoticed."""
        for field in _LISTS:
            names = ", ".join(unmatched(tools, self.file.fields.get(field, ""), self._own()))
            message = f"`{field}` of the subagent {self.names[0]} has names of no tool: {names}"
            if names and message not in reported:
                reported.add(message)
                warn(message, f"hold {self.entry.place.path} against `dsh tools`")

    def _own(self) -> Own:
        folder = self.entry.place.folder
        written = folder.name
        with suppress(OSError, ValueError, KeyError, TypeError):
            written = json.loads((folder.root / ".claude-plugin/plugin.json").read_bytes())["name"]
        return Own(re.sub(r"[^\w-]", "_", str(written)), folder.name)


def read_kinds(ctx: Context, places: Sequence[Candidate], reported: set[str]) -> list[Kind]:
    """A bad file is left out alone, with one warning: `reported` has those given so far."""
    secrets, entries, files, problems = Secrets(ctx), [], {}, []
    if len(places) > MAX_KINDS:
        message = f"there are over {MAX_KINDS}; from {places[MAX_KINDS].path} on, none is read"
        problems.append(DshError(message, "disable a plugin"))
    for place in places[:MAX_KINDS]:
        try:
            check_reach(place, secrets)
            file = files[place.path] = read_skill(place.path)
        except DshError as error:
            problems.append(error)
            continue
        name = usable(file.fields.get("name", ""))[:64] or file.name
        entries.append(Skill(name, file.description, "", True, False, place))
    for problem in problems:
        if problem.message not in reported:
            reported.add(problem.message)
            warn(f"a kind of subagent is left out: {problem.message}", problem.hint)
    return [Kind(names, entry, files[entry.place.path]) for names, entry in named(entries)]


def listing(kinds: Sequence[Kind]) -> str:
    chars = min(_LIST_CHARS // len(kinds), _DESCRIPTION_CHARS)
    # Many descriptions go on with whole dialogues, as examples.
    abouts = (each.entry.description.partition("<example>")[0].strip() for each in kinds)
    lines = (line(each.names[0], about, chars) for each, about in zip(kinds, abouts, strict=True))
    return "\n".join([_INTRODUCTION, *lines])


def choose(name: str, kinds: Sequence[Kind]) -> Kind | None:
    by_file = (each for each in kinds if name == each.file.name)  # as `plugin add` lists them
    if kind := next((each for each in kinds if name in each.names), None) or next(by_file, None):
        return kind
    if name == "general-purpose":  # what plugins' texts call a subagent of no kind
        return None
    known = ", ".join(each.names[0] for each in kinds) or "none"
    raise ToolError(f"there is no kind {name!r}; leave it out, or use: {known}", "INVALID_ARGS")
