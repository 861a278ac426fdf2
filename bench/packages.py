"""Tiny packages, as wheels for dsh and pipx."""

import json
import secrets
from pathlib import Path

from dsh.plugin_manager.resolve.wheels import write_wheel

# It leaves evidence that it was mounted: a file after a trial boot, and a line after a real one.
_PLUGIN = """\
def apply(ctx):
    if ctx.trial:
        open({mark!r}, "w").close()
    else:
        print("mounted", __name__)
"""
_TOOL = """\
from dsh import define_tool
inject = ["tools"]
async def say_back(args, call):
    return f"got {args['n']}"
def apply(ctx):
    number = {"n": {"type": "number", "required": True}}
    tool = define_tool(name=__name__, description="Say it.", parameters=number, execute=say_back)
    ctx.tools.register(tool)
"""


def new_name() -> str:
    """A name that no installer has in its cache, and that every one spells alike."""
    return f"bench{secrets.token_hex(6)}"


def trial_mark(directory: Path, name: str) -> Path:
    return directory / f"{name}.tried"


def bundle_wheel(directory: Path, name: str) -> Path:
    files = {
        "__init__.py": _PLUGIN.format(mark=str(trial_mark(directory, name))),
        "patch.yml": _patch(name),
    }
    points = f"[dsh.plugins]\n{name} = {name}\n[dsh.bundle]\n{name} = {name}\n"
    return _wheel(directory, name, files, points)


def skills_wheel(directory: Path, name: str, count: int) -> Path:
    """A plugin of data, whose skills are about as long as real ones: 300 characters and 8 KiB."""
    row = {"id": name, "name": "dsh-skill-folder", "config": {"name": name, "root": "plugin"}}
    files = {"patch.yml": json.dumps([{"insert": [row]}]), "plugin/README.md": ""}
    for skill in (f"{name[-6:]}-{number}" for number in range(count)):
        about = "Use when the task is of this kind. " * 9
        head = f"---\nname: {skill}\ndescription: {about}\nlicense: MIT\n---\n"
        files[f"plugin/skills/{skill}/SKILL.md"] = head + "- Look first — then act.\n" * 300
    return _wheel(directory, name, files, f"[dsh.bundle]\n{name} = {name}\n")


def tool_wheel(directory: Path, name: str, library: str = "") -> Path:
    """A plugin with one trivial tool of its own name, which first imports `library`."""
    code = (f"import {library}\n" if library else "") + _TOOL
    points = f"[dsh.plugins]\n{name} = {name}\n[dsh.bundle]\n{name} = {name}\n"
    files = {"__init__.py": code, "patch.yml": _patch(name)}
    return _wheel(directory, name, files, points, library)


def app_wheel(directory: Path, name: str) -> Path:
    points = f"[console_scripts]\n{name} = {name}:main\n"
    return _wheel(directory, name, {"__init__.py": "def main(): pass\n"}, points)


def is_installed(venv: Path, name: str) -> bool:
    return any(venv.glob(f"lib/*/site-packages/{name}/__init__.py"))


def _patch(name: str) -> str:
    return f"- insert:\n    - id: {name}\n      name: {name}\n"


def _wheel(
    directory: Path, name: str, package: dict[str, str], entry_points: str, requires: str = ""
) -> Path:
    info = f"{name}-1.0.dist-info"
    needs = f"Requires-Dist: {requires}\n" if requires else ""
    files = {f"{name}/{file}": text for file, text in package.items()} | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    path = directory / f"{name}-1.0-py3-none-any.whl"
    write_wheel(path, info, {file: text.encode() for file, text in files.items()})
    return path
