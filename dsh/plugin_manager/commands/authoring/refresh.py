"""`plugin refresh`: give a project the wheels of this dsh, which no index has."""

import stat
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import write_atomic
from dsh.plugin_manager.commands.authoring.host_wheels import host_wheels
from dsh.plugin_manager.commands.authoring.uv_tables import WHEELS, sources_of, with_wheels
from dsh.profiles.host import Host
from dsh.profiles.packages import normalized

_GITIGNORE = """\
# Commit these, so that a clone needs no index for dsh. `dsh plugin refresh` writes them.
!*.whl
"""


class Refreshed(NamedTuple):
    written: list[Path]
    removed: list[Path]


def refresh(project: Path, host: Host, home: Path) -> Refreshed:
    """pyproject.toml changes after the new wheels are there and before the old ones go."""
    file = project / "pyproject.toml"
    typed, own_name, sources = _read(file)
    theirs = {own_name, *(name for name, path in sources.items() if path is None)}
    with tempfile.TemporaryDirectory(prefix="dsh-wheels-") as scratch:
        wheels = {
            n: x for n, x in host_wheels(host, home, Path(scratch)).items() if n not in theirs
        }
        paths = {name: f"{WHEELS}/{wheel.name}" for name, wheel in wheels.items()}
        contents = {project / paths[name]: wheel.read_bytes() for name, wheel in wheels.items()}
    plain = typed.replace("\r\n", "\n")
    text = with_wheels(plain, paths)
    if text is None:
        raise DshError(
            f"cannot add to uv's settings in {file}, as they are written",
            "give them under the headers [tool.uv] and [tool.uv.sources], not inline or dotted",
        )
    if not (project / WHEELS / ".gitignore").exists():
        contents[project / WHEELS / ".gitignore"] = _GITIGNORE.encode()
    written = [x for x, data in contents.items() if not x.exists() or x.read_bytes() != data]
    (project / WHEELS).mkdir(exist_ok=True)
    for path in written:
        write_atomic(path, contents[path])
    if text != plain:
        text = text.replace("\n", "\r\n") if "\r\n" in typed else text
        write_atomic(file.resolve(), text, stat.S_IMODE(file.stat().st_mode))
        written.append(file)
    old = (project / x for name in paths if (x := sources.get(name)) and x != paths[name])
    removed = [path for path in old if path.exists()]
    for path in removed:
        path.unlink()
    return Refreshed(written, removed)


def _read(file: Path) -> tuple[str, str, dict[str, str | None]]:
    """Its text, the project's name, and the sources that it has."""
    if not file.is_file():
        message = f"there is no pyproject.toml in {file.parent}"
        raise DshError(message, "name a plugin's project, or start one: dsh plugin new DIR")
    try:
        text = file.read_bytes().decode("utf-8-sig")
        document = tomllib.loads(text)
        return text, normalized(document["project"]["name"]), sources_of(document)
    except KeyError:
        raise DshError(f"{file} has no [project] table with a name", "uv needs one") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise DshError(
            f"cannot read {file}: {error}", "correct it, and save it as UTF-8"
        ) from error
