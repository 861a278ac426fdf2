"""Read standing instructions: rules, Gemini's context files, and Kiro's steering files."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from dsh.core.errors import DshError
from dsh.core.skill_file import SkillFile, read_skill
from dsh.plugin_manager.fetch.formats.description import Omission, Rule
from dsh.plugin_manager.fetch.formats.files import OUTSIDE, is_inside, one_line

_SUFFIXES = (".md", ".mdc", ".markdown")

_CODE = r"(?s)```.*?```|`[^`\n]*`"

_IMPORT = r"(?<!\S)@([\w./-]+\.\w+)"


def read(root: Path, places: Mapping[str, Sequence[str]]) -> tuple[list[Rule], list[Omission]]:
    """Read the files at `places`, which are keyed by the manifest's field."""
    found: dict[str, Rule] = {}
    left_out = []
    for field, paths in places.items():
        waiting = [file for place in paths for file in _files(root, place, field == "rules")]
        for path in waiting:
            try:
                text = read_text(root, path)
            except DshError as error:
                left_out.append(Omission(path, error.message))
                continue
            found[path] = FIELDS[field](path, text)
            if field == "contextFileName":
                waiting += (x for x in _imports(root, path, text.body) if x not in waiting)
    return list(found.values()), left_out


def read_text(root: Path, path: str, agent: str = "") -> SkillFile:
    if not is_inside(root, path):
        raise DshError(OUTSIDE, "put the file itself there")
    try:
        return read_skill(root / path, agent=agent)
    except DshError as error:
        # The root may be a scratch directory, whose path would mean nothing to the user.
        raise DshError(error.message.replace(str(root / path), "it"), error.hint) from error


def _files(root: Path, place: str, is_deep: bool) -> list[str]:
    if not ((root / place).is_dir() and is_inside(root, place)):
        return [place] if (root / place).exists() else []
    files = (x for x in (root / place).glob("**/*" if is_deep else "*") if x.suffix in _SUFFIXES)
    paths = (x.relative_to(root).as_posix() for x in files if x.stem.lower() != "readme")
    return sorted(paths)


def _imports(root: Path, path: str, body: str) -> Iterator[str]:
    """Yield the plugin's files that a context file takes in with `@./FILE`."""
    for name in re.findall(_IMPORT, re.sub(_CODE, "", body)):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        if not target.startswith(("/", "../")) and (root / target).is_file():
            yield target


def _rule(path: str, text: SkillFile) -> Rule:
    """Read Cursor's `alwaysApply` and `globs`, or Copilot's `applyTo`."""
    globs = text.listed("globs") or text.listed("applyTo") or text.listed("paths")
    if text.flag("alwaysApply") or {"**", "**/*"} & {*globs} or not text.fields:
        return Rule(path, always=True)
    return Rule(path, globs=globs, description=one_line(text.description))


def _steering(path: str, text: SkillFile) -> Rule:
    """Kiro loads a power only for a task that calls for it, whatever its files' `inclusion`."""
    is_by_file = text.fields.get("inclusion") == "fileMatch"
    globs = text.listed("fileMatchPattern") if is_by_file else []
    keywords = ", ".join(text.listed("keywords"))
    description = f"{text.description} (keywords: {keywords})" if keywords else text.description
    return Rule(path, globs=globs, description=one_line(description))


FIELDS: Mapping[str, Callable[[str, SkillFile], Rule]] = {
    "rules": _rule,
    "contextFileName": lambda path, _: Rule(path, always=True),
    "steering": _steering,
}
"""How a file is read, by the field of layouts.py that names it."""
