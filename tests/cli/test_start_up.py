"""Speed is guarded by counting: what each command imports, and how many processes it starts."""

import re
from pkgutil import resolve_name

import pytest

from dsh.cli.menu import COMMANDS
from tests.support.crashes import sabotaged
from tests.support.homes import start_with
from tests.support.packages import wheel

HEAVY = {"pydantic", "jsonschema", "httpx", "prompt_toolkit"}
SCANNING = {"importlib_metadata", "packaging"}


def imported(dsh, *args):
    log = dsh(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    log = log.partition("| site\n")[2]  # what .pth files import before dsh starts is not dsh's
    return set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))


def processes(dsh, *args):
    log = sabotaged(dsh, "trace", "Popen|os.fork", *args).stderr
    return re.findall(r"^TRACE .*?(fork|pip \w+|venv --|build --|$)", log, re.MULTILINE)


@pytest.mark.parametrize(
    ("words", "needed", "spared"),
    [
        ("--version", "click", {"yaml", "asyncio", "subprocess"}),
        ("--help", "click", {"yaml", "asyncio", "subprocess"}),
        ("plugin list", "click", {"yaml", "asyncio", "subprocess"}),
        ("--dump-config", "yaml", {"asyncio", "subprocess"}),
    ],
)
def test_a_command_imports_only_what_it_needs(dsh, words, needed, spared):
    start_with(dsh, "a")
    modules = imported(dsh, *words.split())
    assert needed in modules and not modules & (spared | HEAVY | SCANNING)


def test_a_turn_with_a_command_imports_nothing_heavy_and_scans_nothing(dsh):
    script = dsh.script(("bash", {"command": "touch ran", "description": "Touch"}))
    assert not imported(dsh, "--patch", script, "go") & (HEAVY | SCANNING)
    assert (dsh.cwd / "ran").exists()


def test_changes_start_few_processes(dsh):
    start_with(dsh, "a")
    fitting = wheel(dsh.root, "b", requires=["dsh-harness", "httpx>=0.1"])
    assert processes(dsh, "plugin", "add", fitting) == ["fork", "pip install"]
    assert processes(dsh, "plugin", "remove", "a") == ["fork", "pip uninstall"]
    assert processes(dsh, "plugin", "disable", "b") == ["fork"]
    assert processes(dsh, "profile", "rollback") == ["fork"]
    assert processes(dsh, "tools") == []


def test_a_new_generation_shares_its_files_and_bytecode_with_the_last(dsh):
    dsh("plugin", "add", wheel(dsh.root, "a"))
    dsh("plugin", "add", wheel(dsh.root, "b"))
    site = "profiles/headless/generations/*/envs/*/lib/*/site-packages"
    for file in ("a/__init__.py", "a/__pycache__/*.pyc"):
        older, newer = dsh.home.glob(f"{site}/{file}")
        assert older.samefile(newer)


def test_the_menu_lists_each_command_in_its_own_words():
    entries = [x for each in COMMANDS for x in getattr(each, "commands", {"": each}).values()]
    for entry in entries:
        command = resolve_name(entry.target)
        assert command.name == entry.name and command.help.startswith(entry.help)
