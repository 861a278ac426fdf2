"""Costs that a user would notice: slow imports in a quick command, and disk for each generation."""

import re

import pytest

from tests.support.homes import start_with
from tests.support.packages import wheel

SLOW_TO_IMPORT = {"pydantic", "jsonschema", "httpx", "prompt_toolkit", "importlib_metadata"}


def imported(dsh, *args):
    log = dsh(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    log = log.partition("| site\n")[2]  # what .pth files import before dsh starts is not dsh's
    return set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))


@pytest.mark.parametrize(
    "words", ["--version", "--help", "plugin list", "plugin search x", "--dump-config"]
)
def test_a_quick_command_imports_no_slow_library(dsh, words):
    start_with(dsh, "a")
    modules = imported(dsh, *words.split())
    assert "click" in modules and not modules & {*SLOW_TO_IMPORT, "asyncio"}


def test_a_scripted_turn_imports_no_slow_library(dsh):
    script = dsh.script(("bash", {"command": "touch ran", "description": "Touch"}))
    modules = imported(dsh, "--patch", script, "go")
    assert "asyncio" in modules and not modules & SLOW_TO_IMPORT
    assert (dsh.cwd / "ran").exists()


def test_a_new_generation_shares_its_files_with_the_last(dsh):
    dsh("plugin", "add", wheel(dsh.root, "a"))
    dsh("plugin", "add", wheel(dsh.root, "b"))
    site = "profiles/headless/generations/*/envs/*/lib/*/site-packages"
    older, newer = dsh.home.glob(f"{site}/a/__init__.py")
    assert older.samefile(newer)
