"""The reader of Agent Skills: a folder with a SKILL.md, or a repository of such folders."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dsh.plugin_manager.fetch.formats.description import Description, Omission
from dsh.plugin_manager.fetch.formats.detect import skill_files
from dsh.plugin_manager.fetch.formats.files import LITTER
from dsh.plugin_manager.fetch.formats.remainder import in_lines, is_inert


def read(root: Path, listed: Mapping[str, Any]) -> Description:
    if skill_files(root, ""):
        return Description(
            skills=[".", *(skill_places(root) if (root / "skills").is_dir() else [])]
        )
    # Copy only the skills: the rest of the repository may be a whole application.
    if (root / "skills").is_dir():
        included = ["skills", *sorted(path.name for path in root.glob("LICEN[CS]E*"))]
        places = skill_places(root)
    else:
        included, places = sorted({x.parent.name for x in skill_files(root, "*/")}), ["."]
    rest = [x for x in sorted(os.listdir(root)) if not (x in {*included, *LITTER} or is_inert(x))]
    why = "only the skills are copied; --format claude-code copies everything"
    left_out = [Omission(name, why, False) for name in in_lines(rest)]
    return Description(included=included, skills=places, left_out=left_out)


def skill_places(root: Path) -> list[str]:
    """List the directories to look in: skills/, and its folders that group skills by topic."""
    topics = {path.parent.parent for path in skill_files(root, "skills/*/*/")}
    names = (path.name for path in topics if not skill_files(path, ""))
    return ["skills", *shadowed_skills(root), *_paths(names)]


def shadowed_skills(root: Path) -> list[str]:
    """List the skills that a SKILL.md directly in skills/ would otherwise hide."""
    if not skill_files(root, "skills/"):
        return []
    return _paths(path.parent.name for path in skill_files(root, "skills/*/"))


def _paths(names: Iterable[str]) -> list[str]:
    return sorted(f"skills/{name}" for name in names if name.isprintable())
