"""Build the model's message for a skill or a command: its text, and where its files are."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from dsh import Context, Session, printable, read_skill
from dsh.builtin.skills.catalog import Secrets, Skill
from dsh.builtin.skills.placeholders import Variables, filled

MAX_LISTED_FILES = 50
_MAX_DIRECTORIES = 200
_NOT_LISTED = ("node_modules", "__pycache__")

_INLINE_SHELL = re.compile(r"(?:^|\s)!`[^`\n]+`|^[ \t]*```!", re.MULTILINE)
_NOT_RUN = (
    "The commands that are marked with ! below have not been run. Where you need their output, "
    "run them with your tools."
)


def instructions(ctx: Context, skill: Skill, arguments: str, session: Session | None) -> str:
    _, _, fields, body = read_skill(skill.place.path, agent=skill.place.folder.agent)
    place, name = skill.place, f"{skill.place.folder.name}:{skill.name}"
    if place.is_skill:
        lines = [f"The skill {name}. Its relative paths start at {place.directory}"]
        lines += _files(place.directory, Secrets(ctx))
    else:
        lines = [f"The command {name}. Its plugin's files are in {place.root}"]
    if _INLINE_SHELL.search(body):
        lines.append(_NOT_RUN)
    # Most skills take no arguments, and a `$1` in their examples is the shell's or awk's.
    expects = not place.is_skill or "argument-hint" in fields or "arguments" in fields
    names = re.findall(r"[A-Za-z_]\w*", fields.get("arguments", "")) if expects else []
    text = filled(body, arguments, variables(ctx, skill, session), names, expects)
    return "\n".join([*map(printable, lines), "", text])


def variables(ctx: Context, skill: Skill, session: Session | None) -> Variables:
    place, folder = skill.place, skill.place.folder
    # A skill that was copied out of its plugin has only its own directory.
    root = place.root if folder.links == "inside" else place.directory
    values: Variables = {
        "CLAUDE_PLUGIN_ROOT": lambda: root,
        "PLUGIN_ROOT": lambda: root,
        "CLAUDE_SKILL_DIR": lambda: place.directory,
        "CLAUDE_PROJECT_DIR": lambda: ctx.workspace,
    }
    if folder.data:
        values |= {"CLAUDE_PLUGIN_DATA": folder.data, "PLUGIN_DATA": folder.data}
    if session:
        values["CLAUDE_SESSION_ID"] = lambda: session.id
    return values


def _files(directory: str, secrets: Secrets) -> list[str]:
    files = list(islice(_walk(directory, secrets), MAX_LISTED_FILES + 1))
    more = ", and more" if len(files) > MAX_LISTED_FILES else ""
    return [f"Its other files: {', '.join(files[:MAX_LISTED_FILES])}{more}"] if files else []


def _walk(top: str, secrets: Secrets) -> Iterator[str]:
    """Yield a skill's file names, following no link. Only tools, under their rules, read them."""

    def listed(parent: str, names: list[str]) -> list[str]:
        shown = (x for x in sorted(names) if not x.startswith(".") and x not in _NOT_LISTED)
        return [name for name in shown if not secrets.store_of(f"{parent}/{name}")]

    for parent, directories, files in islice(os.walk(top), _MAX_DIRECTORIES):
        directories[:] = listed(parent, directories)
        paths = (os.path.relpath(f"{parent}/{name}", top) for name in listed(parent, files))
        yield from (path for path in paths if path.lower() != "skill.md")
