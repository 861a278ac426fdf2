"""Files that several packages install at one path.

Each owner's copy is kept under `.shared` in the environment, so that the copies can be compared,
and so that removing one package leaves the others whole.
"""

from __future__ import annotations

import ast
import csv
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from dsh.plugin_manager.resolve.wheels import sha256
from dsh.plugin_manager.trees import delete
from dsh.profiles.generation import Environment
from dsh.profiles.packages import metadata_directories

Owners = dict[str, dict[str, str]]
"""For each path under an environment's root, its packages with the hash that each recorded."""

_NAMESPACE = re.compile(
    r"pass|(import|from) (pkgutil|pkg_resources)\b.*"
    r"|__path__(: .*)? = (__import__\('pkgutil'\)\.|pkgutil\.)?extend_path\(__path__, __name__\)"
    r"|(__import__\('pkg_resources'\)|pkg_resources)\.declare_namespace\(__name__\)"
)


def recorded_files(dist_info: Path) -> Iterator[tuple[str, str]]:
    """Each file in a package's RECORD, bytecode aside, with its hash if it has one."""
    for name, *rest in filter(
        None, csv.reader((dist_info / "RECORD").read_text("utf-8").splitlines())
    ):
        if not name.endswith(".pyc"):
            yield name, rest[0] if rest else ""


def owners_in(tree: Environment) -> Owners:
    site = tree.site_packages.relative_to(tree.root)
    owners: Owners = defaultdict(dict)
    for name, info in metadata_directories(tree.site_packages).items():
        for file, digest in recorded_files(info) if (info / "RECORD").exists() else []:
            owners[os.path.normpath(f"{site}/{file}")][name] = digest
    return owners


def in_dispute(owners: Owners) -> set[str]:
    """The packages that may have written different things to one path."""
    shared = (each for each in owners.values() if len(each) > 1)
    return {n for each in shared if len({*each.values()}) > 1 or "" in each.values() for n in each}


def set_aside(environment: Environment, *trees: tuple[Environment, Owners]) -> None:
    """Copy each file that has several owners in the trees, for each owner that has no copy yet."""
    claims: dict[str, list[tuple[str, Environment]]] = defaultdict(list)
    for tree, owners in trees:
        for path, names in owners.items():
            claims[path] += [(name, tree) for name in names]
    for path, claimants in claims.items():
        for name, tree in claimants if len(claimants) > 1 else []:
            copy = _store(environment) / name / path
            if not copy.exists() and (tree.root / path).is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(tree.root / path, copy)


def settle(environment: Environment, departed: Collection[str] = ()) -> None:
    """Put the right copy of each shared file in its place."""
    for name in departed:
        delete(_store(environment) / name)
    shared = _copies(environment)
    for path in list(misplaced(environment)):
        place = environment.root / path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)  # it may be a hard link into the live generation
        shutil.copy2(_winner(shared[path]), place)
    for copies in shared.values():
        if len(copies) == 1:
            next(iter(copies.values())).unlink()


def misplaced(environment: Environment) -> Iterator[str]:
    for path, copies in _copies(environment).items():
        place = environment.root / path
        if not place.is_file() or place.read_bytes() != _winner(copies).read_bytes():
            yield path


def digests(environment: Environment) -> dict[str, dict[str, str]]:
    """For each package, the digests of its shared files: the value of `Package.shared`."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for path, copies in sorted(_copies(environment).items()):
        shown = os.path.relpath(environment.root / path, environment.site_packages)
        for name, copy in copies.items():
            found[name][shown] = "" if _only_makes_a_package(copy) else sha256(copy)
    return found


def _store(environment: Environment) -> Path:
    return environment.root / ".shared"


def _copies(environment: Environment) -> dict[str, dict[str, Path]]:
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for copy in sorted(filter(Path.is_file, _store(environment).rglob("*"))):
        name, *parts = copy.relative_to(_store(environment)).parts
        found["/".join(parts)][name] = copy
    return found


def _winner(copies: dict[str, Path]) -> Path:
    """The copy to install: a real module, else a namespace's `__init__.py`, else an empty one."""
    return max(copies.values(), key=lambda x: (not _only_makes_a_package(x), x.stat().st_size))


def _only_makes_a_package(file: Path) -> bool:
    """Whether it is an `__init__.py` that is empty, or only declares a namespace."""

    def is_idle(node: ast.stmt) -> bool:
        if isinstance(node, ast.Try):
            rest = (each for handler in node.handlers for each in handler.body)
            return all(map(is_idle, [*node.body, *rest, *node.orelse, *node.finalbody]))
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return is_docstring or _NAMESPACE.fullmatch(ast.unparse(node)) is not None

    try:
        return file.name == "__init__.py" and all(map(is_idle, ast.parse(file.read_bytes()).body))
    except (SyntaxError, ValueError):
        return False
