"""Find packaging mistakes that work on the author's machine, and fail on a user's."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator

from importlib_metadata import PathDistribution

from dsh.plugin_manager.commands.doctor import Finding
from dsh.profiles.generation import Snapshot
from dsh.profiles.metadata import installed_files, parse
from dsh.profiles.packages import HOST_NAME, Package, metadata_directories, normalized

_DEV_EXTRA = r"""extra\s*==\s*["'](dev|develop|tests?|testing|docs?|lint|typing)["']"""


def lint(staged: Snapshot, package: Package) -> Iterator[Finding]:
    lines = (line for line in package.requires if not re.search(_DEV_EXTRA, line))
    declared = {normalized(each.name): each for each in map(parse, lines) if each}
    if HOST_NAME not in declared or not declared[HOST_NAME].specifier:
        series = ".".join(staged.host.dsh.version.split(".")[:2])
        fix = f'add "{HOST_NAME}>={series}" to `dependencies` in pyproject.toml'
        yield Finding("it does not declare which versions of dsh it works with", fix)
    if not (package.plugins or package.bundles or package.commands):
        fix = 'add [project.entry-points."dsh.plugins"] to pyproject.toml'
        yield Finding("it declares no dsh.plugins or dsh.bundle entry point", fix)

    def top_modules(name: str) -> set[str]:
        found = staged.package(name)
        return {each.partition(".")[0] for each in found.imports} if found else set()

    available = {*sys.stdlib_module_names, "dsh"}.union(
        *map(top_modules, [package.name, *declared])
    )
    available |= {name.replace("-", "_") for name in declared}  # an extra's may not be installed
    # Part of dsh's own API, since a Config is a pydantic model.
    available.add("pydantic")
    reported = set()
    for module, where in _imports(staged, package):
        if module not in available and module not in reported:
            reported.add(module)
            installed = (*staged.host.packages, *staged.inventory.packages)
            owner = next((name for name in installed if module in top_modules(name)), "its package")
            fix = f"add {owner} to `dependencies` in pyproject.toml"
            yield Finding(f"{where} imports {module}, which the package does not declare", fix)


def _imports(staged: Snapshot, package: Package) -> Iterator[tuple[str, str]]:
    site = staged.environment.site_packages
    for file in installed_files(PathDistribution(metadata_directories(site)[package.name])):
        if not file.endswith(".py"):
            continue
        try:
            tree = ast.parse((site / file).read_bytes())
        except (SyntaxError, ValueError):
            continue  # a template, perhaps; if it is imported, the trial says so
        for module, line in _required_imports(tree):
            yield module.partition(".")[0], f"{file}:{line}"


def _required_imports(node: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield each import and its line, unless it is for type checking or its failure is caught."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, node.lineno) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module, node.lineno
    exempt: list[ast.stmt] = []
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        exempt = node.body
    elif isinstance(node, ast.Try):
        caught = " ".join(ast.unparse(handler.type) for handler in node.handlers if handler.type)
        exempt = node.body if "ImportError" in caught or "ModuleNotFoundError" in caught else []
    for child in ast.iter_child_nodes(node):
        if child not in exempt:
            yield from _required_imports(child)
