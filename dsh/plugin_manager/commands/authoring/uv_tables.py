"""Point a project's pyproject.toml at its copies of dsh, and leave the rest as it was typed. Pure.

A source alone covers what the project requires itself. The override extends it to what its
dependencies require, and puts it before the copy of dsh that another plugin's project names.
"""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from dsh.profiles.metadata import parse
from dsh.profiles.packages import normalized

WHEELS = "dsh-wheels"

_OVERRIDES = "override-dependencies"


def sources_of(document: Mapping[str, Any]) -> dict[str, str | None]:
    """Each package that has a source: the path of our copy, or None for one of the author's."""
    found = {}
    for name, source in _uv(document).get("sources", {}).items():
        path = source.get("path") if isinstance(source, dict) else None
        is_ours = isinstance(path, str) and re.fullmatch(rf"{WHEELS}/[\w.+!-]+\.whl", path)
        found[normalized(name)] = path if is_ours else None
    return found


def with_wheels(text: str, paths: Mapping[str, str]) -> str | None:
    """None if the tables are written in a way that this cannot add to."""
    before = tomllib.loads(text)
    sources, overridden = sources_of(before), _overridden(before)
    for name, path in paths.items():
        if old := sources.get(name):
            text = text.replace(old, path)
    if names := "".join(f'\n    "{name}",' for name in paths if name not in overridden):
        opening = re.search(rf"(?m)^[ \t]*{_OVERRIDES}[ \t]*=[ \t]*\[", text)
        if opening:
            text = text[: opening.end()] + names + text[opening.end() :]
        else:
            text = _under(text, "tool.uv", f"\n{_OVERRIDES} = [{names}\n]")
    if lines := "".join(
        f'\n{n} = {{ path = "{x}" }}' for n, x in paths.items() if n not in sources
    ):
        text = _under(text, "tool.uv.sources", lines)
    try:
        after = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None
    is_done = sources_of(after) == {**sources, **paths} and _overridden(after) >= paths.keys()
    return text if is_done else None


def _under(text: str, table: str, lines: str) -> str:
    header = re.search(rf"(?m)^[ \t]*\[[ \t]*{re.escape(table)}[ \t]*\].*", text)
    if header is None:
        return f"{text.rstrip()}\n\n[{table}]{lines}\n"
    return text[: header.end()] + lines + text[header.end() :]


def _uv(document: Mapping[str, Any]) -> dict[str, Any]:
    return dict(document.get("tool", {}).get("uv", {}))


def _overridden(document: Mapping[str, Any]) -> set[str]:
    lines = (each for each in _uv(document).get(_OVERRIDES, []) if isinstance(each, str))
    return {normalized(each.name) for each in map(parse, lines) if each}
