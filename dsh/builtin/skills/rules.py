"""Plugins' rules and context files: in the prompt, or sent when the model works on a file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dsh import Context, DshError, read_skill
from dsh.builtin.shared.instruction_files import MAX_BYTES, InstructionFile, Titled, fits
from dsh.builtin.shared.messages import Warnings
from dsh.builtin.skills.catalog import Skill
from dsh.builtin.skills.instructions import variables
from dsh.builtin.skills.placeholders import Template


def for_prompt(ctx: Context, skills: Sequence[Skill], warnings: Warnings) -> list[Titled]:
    return [x for each in skills if each.always for x in _rule(ctx, each, "", warnings)]


def for_file(ctx: Context, skills: Sequence[Skill], file: Path, warnings: Warnings) -> list[Titled]:
    """Return the rules that fit a file, and the description of each skill that is kept for it."""
    workspace = ctx.workspace.resolve()
    found: list[Titled] = []
    for skill in skills:
        folder = skill.place.folder
        if not fits(skill.globs, folder.root if folder.limit else workspace, file):
            continue
        files = f" for {f'files in {folder.root}' if folder.is_nested else ', '.join(skill.globs)}"
        if skill.place.rule:
            found += _rule(ctx, skill, files, warnings)
        elif skill.for_model:
            heading = f"There is a skill{files}, which the tool `skill` loads as {skill.title}:"
            found.append(
                (heading, InstructionFile(Path(skill.place.path), skill.description, True))
            )
    return found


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
