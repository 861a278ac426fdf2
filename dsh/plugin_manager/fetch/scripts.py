"""Tell whether building a project would run its author's code, or pack files from outside it.

This is an allowlist: only a well-known backend with purely declarative settings passes.
"""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dsh.profiles.metadata import parse
from dsh.profiles.packages import normalized

_FILES = r"(include|exclude|packages|sources|only-include|artifacts|ignore-vcs)"


class _Backend(NamedTuple):
    requires: tuple[str, ...]
    table: str
    """The name of its `[tool.*]` table."""
    safe_keys: str
    """A pattern for the dotted keys in that table that cannot name code."""
    scripts: tuple[str, ...] = ()
    """The files that it runs, or takes further settings from."""


_BACKENDS = {
    "uv_build": _Backend(("uv-build",), "", ""),
    "flit_core.buildapi": _Backend(("flit-core",), "flit", r"(module|sdist)\..*"),
    "hatchling.build": _Backend(
        ("hatchling",),
        "hatch",
        rf"envs\..*|version\.(path|pattern)|metadata\.allow-direct-references"
        rf"|build\.(targets\.sdist\..*|(targets\.wheel\.)?{_FILES}(\..*)?)",
        ("hatch.toml",),
    ),
    "setuptools.build_meta": _Backend(
        ("setuptools", "wheel"),
        "setuptools",
        r"(packages|py-modules|package-dir|(include-|exclude-)?package-data|zip-safe)(\..*)?",
        ("setup.py", "setup.cfg", "MANIFEST.in"),
    ),
}


def script_in(project: Path) -> str | None:
    """Name the first thing that makes a build unsafe, for a message. None if the build is safe."""
    try:
        document = tomllib.loads((project / "pyproject.toml").read_text("utf-8-sig"))
        return next(_scripts(project, document), None)
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return "a build that no pyproject.toml declares in full"


def _scripts(project: Path, document: dict[str, Any]) -> Iterator[str]:
    system, about, tools = document["build-system"], document["project"], document.get("tool", {})
    backend = _BACKENDS.get(system["build-backend"])
    if backend is None or "backend-path" in system:
        yield f"the build backend {system['build-backend']}"
        return
    for line in system["requires"]:
        found = parse(line)
        if not found or found.url or found.extras or normalized(found.name) not in backend.requires:
            yield f"the build requirement {line}"
    yield from (name for name in backend.scripts if os.path.lexists(project / name))
    settings = list(_flattened(tools.get(backend.table, {})))
    yield from (
        f"tool.{backend.table}.{k}" for k, _ in settings if not re.fullmatch(backend.safe_keys, k)
    )
    if "distutils" in tools:
        yield "tool.distutils"
    if about.get("dynamic") and backend.table != "hatch":  # hatch reads a version by regex
        yield "the dynamic metadata"
    texts = {name: about[name] for name in ("readme", "license", "license-files") if name in about}
    named = [*_flattened(texts), *_flattened(tools.get("uv", {}).get("build-backend", {}))]
    for key, text in (*named, *(x for x in settings if not re.match("envs|.*sdist", x[0]))):
        is_path = not key.endswith(("text", "pattern"))
        if (is_path and re.search(r"^[/~]|(^|/)\.\.(/|$)", f"{text}")) or "/../" in key:
            yield f"a path outside it, in {key}"
    needs = _flattened({x: about.get(x, []) for x in ("dependencies", "optional-dependencies")})
    yield from (f"the template in {text!r}" for _, text in needs if "{" in text)
    yield from (f"the link {path}, which leads out of it" for path in _links_out(project))


def _flattened(value: Any, *keys: str) -> Iterator[tuple[str, str]]:
    """Yield each dotted key and its value. An empty table counts, since it may turn a hook on."""
    if isinstance(value, dict) and (value or not keys):
        for name, each in value.items():
            yield from _flattened(each, *keys, name)
    elif isinstance(value, list):
        for each in value:
            yield from _flattened(each, *keys)
    else:
        yield ".".join(keys), str(value or "")


def _links_out(project: Path) -> Iterator[Path]:
    """Yield the links that leave the project, except a virtual environment's links to Python."""
    root = project.resolve()
    for directory, directories, files in os.walk(root):
        for path in (Path(directory, name) for name in (*directories, *files)):
            target = Path(os.path.realpath(path)) if path.is_symlink() else root
            is_python = re.fullmatch(r"python[\d.]*t?", target.name) and target.is_file()
            if not (target.is_relative_to(root) or is_python):
                yield path.relative_to(root)
