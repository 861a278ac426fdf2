"""Read the files in `agents/` folders, under the same rules as skills."""

from collections.abc import Sequence
from functools import partial

from dsh import Context, DshError, Session
from dsh.builtin.sandbox import HiddenPaths
from dsh.builtin.skills.catalog import Skill, check_reach, is_original, named, read_all, read_text
from dsh.builtin.skills.folders import AgentFile, Candidate, Folder, candidates, usable
from dsh.builtin.skills.instructions import variables
from dsh.builtin.skills.notes import about_tools
from dsh.builtin.skills.placeholders import Template

MAX_FILES = 200


def read_agent_files(
    ctx: Context, places: Sequence[Candidate]
) -> tuple[list[AgentFile], list[DshError]]:
    hidden, entries, files, problems = HiddenPaths(ctx), [], {}, []
    places = list(filter(is_original, places))
    if len(places) > MAX_FILES:
        message = f"there are over {MAX_FILES}; from {places[MAX_FILES].path} on, none is read"
        problems.append(DshError(message, "disable a plugin"))
    for place in places[:MAX_FILES]:
        try:
            check_reach(place, hidden)
            file = files[place.path] = read_text(place)
        except DshError as error:
            problems.append(error)
            continue
        if place.folder.limit and not file.fields:  # notes that a repository's agents share
            continue
        name = usable(file.fields.get("name", ""))[:64] or file.name
        entries.append(Skill(name, file.description, "", True, False, place))
    agents = []
    for names, entry in named(entries):
        path, folder = entry.place.path, entry.place.folder
        instructions = partial(_instructions, ctx, entry.place, files[path].body)
        skills = partial(_skills, folder, files[path].listed("skills"), hidden)
        agents.append(AgentFile(names, files[path], path, folder, instructions, skills))
    return agents, problems


def _instructions(ctx: Context, place: Candidate, body: str, parent: Session) -> str:
    text = Template(body, variables(ctx, place, parent)).filled()
    return "\n\n".join([text, *about_tools(text, place.folder, ctx.tools.owners())])


def _skills(folder: Folder, names: list[str], hidden: HiddenPaths) -> list[str]:
    """Return the names, in full for the folder's own skills: another may have the short name."""
    own = read_all(list(candidates(folder)), hidden)[0] if names else []
    titles = {each.name: each.title for each in own}
    return [titles.get(name.lower(), name) for name in names]
