"""`plugin new`: write a small package that works as it is."""

import keyword
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from string import Template

from dsh import __version__
from dsh.core.errors import DshError
from dsh.plugin_manager.commands.authoring.refresh import refresh
from dsh.plugin_manager.resolve.conflicts import UNRELATED
from dsh.profiles.host import Host

TEMPLATES = Path(__file__).with_name("templates")


def scaffold(directory: Path, kind: str, host: Host, home: Path) -> list[Path]:
    """Write a project that is named after its directory. Returns the files."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise DshError(f"{directory} is not an empty directory", "name a new or empty one")
    if kind == "skill":
        return [_write_skill(directory)]
    name = re.sub(r"[-_. ]+", "-", directory.name).lower()
    module = name.replace("-", "_")
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) > 60:
        hint = "use up to 60 ASCII letters, digits and -, beginning with a letter: weather-tool"
        raise DshError(f"{directory.name!r} cannot be the name of a package", hint)
    if {name, module} & set(_taken_names(host)):
        message = f"the name {name!r} is taken by Python, or by dsh or a package of its"
        raise DshError(message, f"choose another, such as my-{name}")
    values = {
        "name": name,
        "module": module,
        "kind": kind,
        "dsh_series": ".".join(__version__.split(".")[:2]),
        "uv_series": ".".join(host.packages["uv"].version.split(".")[:2]),
    }
    files = {
        "pyproject.toml": "pyproject.toml.tmpl",
        "README.md": "README.md.tmpl",
        ".gitignore": "gitignore.tmpl",
        f"src/{module}/__init__.py": f"{kind}/plugin.py.tmpl",
        f"src/{module}/patch.yml": "patch.yml.tmpl",
        f"src/{module}/py.typed": None,
        f"tests/test_{module}.py": f"{kind}/test.py.tmpl",
        "try.yml": f"{kind}/try.yml.tmpl",
        ".github/workflows/ci.yml": "ci.yml.tmpl",
    }
    # Write a draft first: after a failure, a half-filled directory would be refused.
    with tempfile.TemporaryDirectory(prefix="dsh-new-") as scratch:
        draft = Path(scratch)
        for file, template in files.items():
            text = (TEMPLATES / template).read_text("utf-8") if template else ""
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            (draft / file).write_text(Template(text).substitute(values), "utf-8")
        more = (str(path.relative_to(draft)) for path in refresh(draft, host, home).written)
        written = list(dict.fromkeys([*files, *more]))
        for file in written:
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(draft / file, directory / file)
    return [directory / file for file in written]


def _write_skill(directory: Path) -> Path:
    """Write a SKILL.md. Other agents require the skill's name to equal its folder's."""
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", directory.name) or len(directory.name) > 64:
        hint = "use up to 64 lower-case letters, digits and single hyphens: release-notes"
        raise DshError(f"{directory.name!r} cannot be the name of a skill", hint)
    text = Template((TEMPLATES / "skill/SKILL.md.tmpl").read_text("utf-8"))
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "SKILL.md").write_text(text.substitute(name=directory.name), "utf-8")
    return directory / "SKILL.md"


def _taken_names(host: Host) -> Iterator[str]:
    yield from (*keyword.kwlist, *sys.stdlib_module_names, *UNRELATED, "tests")
    yield from ("pytest", "pluggy", "iniconfig", "pygments", "mypy", "pathspec")  # in its .venv
    yield from (*host.packages, *host.dsh.plugins, *host.dsh.bundles, *host.first_party, "app")
    yield from (name.partition(".")[0] for name in host.links)
    yield from (name.removeprefix("tool-") for name in host.dsh.plugins)  # the in-box tools
