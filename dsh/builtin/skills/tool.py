"""The tool `skill`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from dsh import (
    DeferredText,
    DshError,
    Session,
    TextBlock,
    ToolCall,
    ToolDefinition,
    ToolError,
    ToolOutput,
    define_tool,
)
from dsh.builtin.skills.catalog import Skill, for_model, named
from dsh.builtin.skills.listing import matches


def skill_tool(
    find: Callable[[], list[Skill]], load: Callable[[Skill, str, Session | None], DeferredText]
) -> ToolDefinition:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, str]:
        skills = for_model(everything := find())
        if not (name := args.get("name", "").strip().removeprefix("/").lower()):
            return {"text": "\n".join(matches(skills, args.get("search", ""))) or "None matches."}
        skill = _choose(name, skills, everything)
        try:
            text = await load(skill, args.get("arguments", ""), call.session).complete()
        except DshError as error:
            raise ToolError(error.message) from None
        return {"name": name, "directory": skill.place.directory, "text": text}

    return define_tool(
        name="skill",
        description="Load a skill: its instructions, and where its files are.",
        parameters={
            "name": {"type": "string"},
            "arguments": {"type": "string", "description": "For a skill that takes some."},
            "search": {"type": "string", "description": "In place of a name: words to look for."},
        },
        output=ToolOutput(
            {"type": "object", "required": ["text"]}, lambda args, value: [TextBlock(value["text"])]
        ),
        execute=execute,
        timeout=math.inf,  # each of the calls that a skill makes has its own time
        writes=False,  # and is checked separately
    )


def _choose(name: str, skills: list[Skill], everything: list[Skill]) -> Skill:
    for names, skill in named(skills):
        if name in names:
            return skill
    if any(name in names for names, _ in named(everything)):
        raise ToolError(f"only the user can start {name}, by typing /{name}", "UNKNOWN_SKILL")
    near = matches(skills, name.replace(":", " ").replace("-", " "))[:5]
    advice = "; the nearest:\n" + "\n".join(near) if near else "; `search` finds one by its words"
    raise ToolError(f"there is no skill {name!r}{advice}", "UNKNOWN_SKILL")
