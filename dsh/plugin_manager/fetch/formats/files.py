"""Read an untrusted plugin's files: never from outside its root, and only up to a size limit."""

import json
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh.core.errors import DshError
from dsh.core.secret_files import is_private_key, is_secret_file
from dsh.core.terminal import printable
from dsh.plugin_manager.fetch.formats.description import Omission

MAX_MANIFEST_BYTES = 256 * 1024
MAX_FILES = 20_000
MAX_BYTES = 256 * 1024**2
MAX_DEPTH = 40

OUTSIDE = "it leads out of the plugin"

LITTER = {".git", ".hg", ".svn", ".jj", ".DS_Store", "__pycache__", ".venv"}
LITTER |= {".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}

_Parts = tuple[str, ...]
"""A path's parts, which are much quicker to compare than paths."""

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def is_inside(root: Path, relative: str) -> bool:
    """Whether the path, with every link followed, stays under `root`. It need not exist."""
    if not relative.isprintable():
        return False
    return Path(os.path.realpath(root / relative)).is_relative_to(os.path.realpath(root))


def read_object(root: Path, relative: str, limit: int = MAX_MANIFEST_BYTES) -> dict[str, Any]:
    """Read a file under `root` that must hold a JSON object."""
    path = root / relative
    if not is_inside(root, relative):
        raise DshError(f"{relative} leads out of its directory", "put the file itself there")
    if not os.path.isfile(path):
        problem = "is not a file" if os.path.lexists(path) else "is missing"
        raise DshError(f"{relative} {problem}", "put a JSON file there")
    with open(path, "rb") as file:
        return parse_object(file.read(limit + 1), relative, limit)


def parse_object(data: bytes, name: str, limit: int) -> dict[str, Any]:
    if len(data) > limit:
        raise DshError(f"{name} is larger than {limit // 1024:,} KiB", "its author must shorten it")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DshError(f"{name} is not valid JSON: {error}", "correct the file") from error
    if not isinstance(document, dict):
        raise DshError(f"{name} is not a JSON object", "put its fields between { and }")
    return document


def one_line(text: object, limit: int = 1000) -> str:
    """Make untrusted text safe to print: no line breaks, and no terminal escapes."""
    line = " ".join(text.split())[:limit] if isinstance(text, str) else ""
    return line if line.isprintable() else printable(line)


class Tree(NamedTuple):
    """The files of a plugin, with links followed."""

    files: dict[str, Path]
    """By their paths from the root."""
    empty_directories: list[str]
    left_out: list[Omission]


def gather(
    root: Path, included: Sequence[str], private: Mapping[Path, str], *, node_modules: bool
) -> Tree:
    """List the files at and under `included`. `private` maps each path to skip to the reason."""
    tree, root = Tree({}, [], []), Path(os.path.realpath(root))
    litter = LITTER if node_modules else LITTER | {"node_modules"}
    private_parts = {path.parts: why for path, why in private.items()}
    count = size = 0

    def visit(name: str, path: Path, ancestors: tuple[Path, ...]) -> None:
        nonlocal count, size
        if path.name in litter:
            return
        count += 1
        check_size(count, size)
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        is_outside = target.parts[: len(root.parts)] != root.parts
        inner = () if is_outside else target.parts[len(root.parts) :]
        if why := _why_private(name, target, inner, private_parts):
            tree.left_out.append(Omission(name, why, is_fault=False))
        elif why := OUTSIDE if is_outside else _why_unusable(name, target, inner, ancestors):
            tree.left_out.append(Omission(name, why))
        elif target.is_file():
            tree.files[name] = target
            size += target.stat().st_size
            check_size(count, size)
        elif children := sorted(os.listdir(target)):
            for child in children:
                visit(f"{name}/{child}".removeprefix("./"), target / child, (*ancestors, target))
        else:
            tree.empty_directories.append(name)

    for name in included:
        if os.path.lexists(root / name):
            visit(name, root / name, ())
    return tree


def check_size(files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        limit = f"{MAX_FILES:,} files" if files > MAX_FILES else f"{MAX_BYTES // 1024**2} MiB"
        hint = "name the plugin's own directory; in a repository, add #subdirectory=DIR"
        raise DshError(f"it has more than {limit}", hint)


def holds_secrets(name: str, is_key: bool) -> bool:
    """Whether a file holds secrets, by its path in the plugin or because it is a private key."""
    if "node_modules" in name.split("/"):  # published packages, whose keys are for their tests
        return False
    # settings.local.json has Claude Code's personal settings, which may set variables.
    return is_key or is_secret_file(name) or name.endswith("settings.local.json")


def _why_private(name: str, target: Path, inner: _Parts, private: Mapping[_Parts, str]) -> str:
    """Say why a path must stay out of the wheel, which an export would give to the whole team.

    `inner` is the target's path from the root, if it lies below the root.
    """
    # Of directories only hidden ones are judged by name, since a skill may be called `secrets`.
    is_judged = target.name.startswith(".") or not target.is_dir()
    if is_judged and inner:
        is_key = is_private_key(target)
        if any(holds_secrets(each, is_key) for each in (name, "/".join(inner))):
            return "it may hold secrets"
    above = (target.parts[:length] for length in range(len(target.parts), 0, -1))
    return next((private[each] for each in above if each in private), "")


def _why_unusable(name: str, target: Path, inner: _Parts, ancestors: tuple[Path, ...]) -> str:
    if not name.isprintable() or "\\" in name:
        return "its name cannot go into a wheel"
    if LITTER.intersection(inner):
        return "it links to a file that is no part of the plugin"
    if target in ancestors or len(ancestors) > MAX_DEPTH:
        return f"it links to a directory above itself, or lies over {MAX_DEPTH} deep"
    try:
        status = target.stat()
    except OSError:
        return "it is a link to nothing"
    if stat.S_ISDIR(status.st_mode):
        return ""
    if not stat.S_ISREG(status.st_mode):
        return "it is not a regular file"
    if status.st_size < 200 and target.read_bytes().startswith(_LFS_POINTER):
        return "its content is in Git LFS, which dsh does not run"
    return ""
