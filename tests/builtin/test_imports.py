"""import-linter sees only modules. This checks the names that one plugin takes from another."""

import ast
from importlib import import_module
from pathlib import Path

import dsh.builtin

ROOT = Path(dsh.builtin.__file__).parent


def imports_between_plugins():
    for file in ROOT.rglob("*.py"):
        own = file.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            match isinstance(node, ast.ImportFrom) and node.module.split("."):
                case ["dsh", "builtin", plugin, *_] if plugin not in (own, "shared"):
                    yield from ((file, plugin, each.name) for each in node.names)


def test_a_plugin_takes_only_the_names_that_another_exports():
    found = list(imports_between_plugins())
    assert found
    for file, plugin, name in found:
        assert name in import_module(f"dsh.builtin.{plugin}").__all__, file
