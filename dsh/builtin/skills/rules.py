"""Plugins' rules and context files: in the prompt, or sent when the model works on a file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dsh import Context, DshError, read_skill
from dsh.builtin.shared.gitignore import compile_glob
from dsh.builtin.shared.instruction_files import MAX_BYTES, InstructionFile, Titled
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.skills.catalog import Skill
from dsh.builtin.skills.instructions import variables
from dsh.builtin.skills.placeholders import Template


def for_prompt(ctx: Context, skills: Sequence[Skill], warnings: Warnings) -> list[Titled]:
    return [x for each in skills if each.always for x in _rule(ctx, each, "", warnings)]


def for_file(ctx: Context, skills: Sequence[Skill], file: Path, warnings: Warnings) -> list[Titled]:
    """Return the rules that fit a file, and the description of each skill that is kept for it."""
    if not file.is_relative_to(workspace := ctx.workspace.resolve()):
        return []
    found: list[Titled] = []
    for skill in (each for each in skills if _fits(each.globs, str(file.relative_to(workspace)))):
        files = f" for {', '.join(skill.globs)}"
        if skill.place.rule:
            found += _rule(ctx, skill, files, warnings)
        elif skill.for_model:
            heading = f"There is a skill{files}, which the tool `skill` loads as {skill.title}:"
            found.append(
                (heading, InstructionFile(Path(skill.place.path), skill.description, True))
            )
    return found


def _fits(globs: Sequence[str], path: str) -> bool:
    for glob in globs:
        with suppress(re.error):  # a pattern that makes no sense fits nothing
            if compile_glob(glob).fullmatch(path):
                return True
    return False


def _rule(ctx: Context, rule: Skill, files: str, warnings: Warnings) -> Iterator[Titled]:
    path = rule.place.path
    try:
        body = read_skill(path).body
    except DshError as error:
        warnings.once(f"a rule is left out: {error.message}", error.hint)
        return
    data = Template(body, variables(ctx, rule.place, None)).filled().encode(errors="replace")
    if len(data) > MAX_BYTES:
        warnings.once(f"only the first {MAX_BYTES >> 10} KiB of {path} are used", "shorten it")
    text = data[:MAX_BYTES].decode(errors="ignore")
    heading = f"Instructions of {rule.place.folder.name}{files}, from {path}:"
    if text:
        yield heading, InstructionFile(Path(path), text, len(data) <= MAX_BYTES)
