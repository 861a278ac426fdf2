"""`plugin refresh`: give a project the wheels of this dsh, which no index has.

Each wheel gets a source and an override in pyproject.toml. A source alone covers only the project's
own requirements. The override extends it to the dependencies' requirements, and wins over the copy
of dsh that another plugin's project names.
"""

import re
import shutil
import stat
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.storage import write_atomic
from dsh.plugin_manager.resolve.builds import first_party_wheel
from dsh.plugin_manager.resolve.uv import Uv
from dsh.plugin_manager.resolve.wheels import INSTALLER_FILES, sha256, wheel_name, write_wheel
from dsh.profiles.host import SOURCE, Host
from dsh.profiles.metadata import parse
from dsh.profiles.packages import HOST_NAME, normalized

_GITIGNORE = """\
# Commit these, so that a clone needs no index for dsh. `dsh plugin refresh` writes them.
!*.whl
"""

WHEELS = "dsh-wheels"

_OVERRIDES = "override-dependencies"


class Refreshed(NamedTuple):
    written: list[Path]
    removed: list[Path]


def refresh(project: Path, host: Host, home: Path) -> Refreshed:
    """Write the new wheels, then pyproject.toml, and only then delete the old wheels."""
    file = project / "pyproject.toml"
    typed, own_name, sources = _read(file)
    skipped = {own_name, *(name for name, path in sources.items() if path is None)}
    with tempfile.TemporaryDirectory(prefix="dsh-wheels-") as scratch:
        wheels = {
            n: x for n, x in _host_wheels(host, home, Path(scratch)).items() if n not in skipped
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
    """Return the text of pyproject.toml, the project's name, and its sources."""
    if not file.is_file():
        message = f"there is no pyproject.toml in {file.parent}"
        raise DshError(message, "name a plugin's project, or start one: dsh plugin new DIR")
    try:
        text = file.read_bytes().decode("utf-8-sig")
        document = tomllib.loads(text)
        return text, normalized(document["project"]["name"]), _sources(document)
    except KeyError:
        raise DshError(f"{file} has no [project] table with a name", "uv needs one") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise DshError(
            f"cannot read {file}: {error}", "correct it, and save it as UTF-8"
        ) from error


def _host_wheels(host: Host, home: Path, scratch: Path) -> dict[str, Path]:
    """Write the wheels of dsh and its first-party packages into `scratch`, offline."""
    uv = Uv(scratch / "uv")
    wheels = {name: first_party_wheel(name, home, host, uv) for name in host.first_party}
    wheels = {HOST_NAME: _pack_dsh(host, list(wheels.values()), scratch), **wheels}
    return {name: shutil.copyfile(x, scratch / _name_with_digest(x)) for name, x in wheels.items()}


def _pack_dsh(host: Host, first_party: list[Path], scratch: Path) -> Path:
    """Pack dsh's wheel from its installed files, since an installation keeps no wheel."""
    stem = HOST_NAME.replace("-", "_")
    info = next(Path(path) for entry, path in host.links.items() if entry.startswith(f"{stem}-"))
    files = {f"dsh/wheels/{wheel.name}": wheel for wheel in first_party}
    for top, root in (("dsh", SOURCE), (info.name, info)):
        for file in filter(Path.is_file, root.rglob("*")):
            inner = file.relative_to(root)
            is_stray = any(part == "__pycache__" or part.startswith(".") for part in inner.parts)
            if not (is_stray or (root == info and str(inner) in INSTALLER_FILES)):
                files[f"{top}/{inner}"] = file
    wheel = scratch / wheel_name(info)
    write_wheel(wheel, info.name, files)
    return wheel


def _name_with_digest(wheel: Path) -> str:
    """Add a digest as the build tag, so that uv notices a new build of the same version."""
    name, version, *tags = wheel.name.split("-")
    return "-".join([name, version, f"0{sha256(wheel)[:8]}", *tags[-3:]])


def _sources(document: Mapping[str, Any]) -> dict[str, str | None]:
    """Map each package that has a source to its wheel in dsh-wheels/, or else to None."""
    found = {}
    for name, source in _uv_table(document).get("sources", {}).items():
        path = source.get("path") if isinstance(source, dict) else None
        is_ours = isinstance(path, str) and re.fullmatch(rf"{WHEELS}/[\w.+!-]+\.whl", path)
        found[normalized(name)] = path if is_ours else None
    return found


def with_wheels(text: str, paths: Mapping[str, str]) -> str | None:
    """Point a pyproject.toml's text at the wheels, and keep its comments and layout.

    The result is parsed again. Returns None if the edit failed, as it does with inline tables.
    """
    before = tomllib.loads(text)
    sources, overridden = _sources(before), _overridden(before)
    for name, path in paths.items():
        if old := sources.get(name):
            text = text.replace(old, path)
    if names := "".join(f'\n    "{name}",' for name in paths if name not in overridden):
        opening = re.search(rf"(?m)^[ \t]*{_OVERRIDES}[ \t]*=[ \t]*\[", text)
        if opening:
            text = text[: opening.end()] + names + text[opening.end() :]
        else:
            text = _insert_under(text, "tool.uv", f"\n{_OVERRIDES} = [{names}\n]")
    if lines := [f'\n{n} = {{ path = "{x}" }}' for n, x in paths.items() if n not in sources]:
        text = _insert_under(text, "tool.uv.sources", "".join(lines))
    try:
        after = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None
    is_done = _sources(after) == {**sources, **paths} and _overridden(after) >= paths.keys()
    return text if is_done else None


def _insert_under(text: str, table: str, lines: str) -> str:
    header = re.search(rf"(?m)^[ \t]*\[[ \t]*{re.escape(table)}[ \t]*\].*", text)
    if header is None:
        return f"{text.rstrip()}\n\n[{table}]{lines}\n"
    return text[: header.end()] + lines + text[header.end() :]


def _uv_table(document: Mapping[str, Any]) -> dict[str, Any]:
    return dict(document.get("tool", {}).get("uv", {}))


def _overridden(document: Mapping[str, Any]) -> set[str]:
    lines = (each for each in _uv_table(document).get(_OVERRIDES, []) if isinstance(each, str))
    return {normalized(each.name) for each in map(parse, lines) if each}
