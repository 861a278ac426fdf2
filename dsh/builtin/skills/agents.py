"""Read the files in plugins' `agents/`, under the same rules as skills."""

from collections.abc import Sequence
from functools import partial

from dsh import Context, DshError, Session, read_skill
from dsh.builtin.skills.catalog import Secrets, Skill, check_reach, named
from dsh.builtin.skills.folders import AgentFile, Candidate, usable
from dsh.builtin.skills.instructions import variables
from dsh.builtin.skills.placeholders import filled

MAX_FILES = 200


def read_agent_files(
    ctx: Context, places: Sequence[Candidate]
) -> tuple[list[AgentFile], list[DshError]]:
    secrets, entries, files, problems = Secrets(ctx), [], {}, []
    if len(places) > MAX_FILES:
        message = f"there are over {MAX_FILES}; from {places[MAX_FILES].path} on, none is read"
        problems.append(DshError(message, "disable a plugin"))
    for place in places[:MAX_FILES]:
        try:
            check_reach(place, secrets)
            file = files[place.path] = read_skill(place.path)
        except DshError as error:
            problems.append(error)
            continue
        name = usable(file.fields.get("name", ""))[:64] or file.name
        entries.append(Skill(name, file.description, "", True, False, place))
    agents = []
    for names, entry in named(entries):
        path, folder = entry.place.path, entry.place.folder
        file_name, description, fields, body = files[path]
        instructions = partial(_instructions, ctx, entry, body)
        agents.append(AgentFile(names, file_name, description, fields, path, folder, instructions))
    return agents, problems


def _instructions(ctx: Context, entry: Skill, body: str, parent: Session) -> str:
    return filled(body, "", variables(ctx, entry, parent), (), expects=False)
