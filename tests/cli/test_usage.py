import shlex
import subprocess
from pkgutil import resolve_name

import pytest

from dsh.cli.menu import COMMANDS
from tests.support.packages import library, wheel
from tests.support.profiles import plugins


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--profile ../x tools", "not a profile name"),
        ("plugin list --profile .safe", "not a profile name"),
        ("plugn add x", "dsh plugin add"),
        ("'plugin ad x'", "dsh plugin add"),
        ("docter", "dsh doctor"),
        ("install x", "dsh plugin add"),
        ("plugin install x", "dsh plugin add"),
        ("login", "`dsh setup`"),
        ("login --api-key x", "`dsh setup`"),
        ("'auth logout'", "`dsh keys remove`"),
        ("resume", "`dsh chat --continue`"),
        ("rollback", "dsh profile rollback"),
        ("fix the test", "quote a task"),
        ("plugin lst", "No such command"),
        ("--pach x go", "--patch"),
        ("--model flash go", "PROVIDER/MODEL"),
        ("--safe --permission full-access go", "read-only"),
        ("--continue --resume x go", "one of them"),
        ("''", "empty"),
    ],
)
@pytest.mark.no_home
def test_a_usage_error_exits_2_and_touches_nothing(dsh, words, cause):
    message = dsh(*shlex.split(words), code=2).stderr
    assert message.startswith("dsh: error: ") and "\nhint: " in message and cause in message
    assert not dsh.home.exists()


@pytest.mark.parametrize(
    ("words", "task"),
    [
        (["run", "docter"], "docter"),
        (["run", "--", "--help", "me"], "--help me"),
        (["profile the slow test"], "profile the slow test"),
        (["login fails on Safari"], "login fails on Safari"),
        (["--", "--version"], "--version"),
    ],
)
def test_these_are_tasks(dsh, words, task):
    events = dsh("--json", "--patch", dsh.script(), *words).events
    assert [e["data"]["content"][0]["text"] for e in events if e["type"] == "user/message"] == [
        task
    ]


def test_the_profile_is_named_anywhere_or_by_the_environment(dsh):
    dsh("plugin", "--profile", "p", "add", wheel(dsh.root, "a"))
    assert "a" in plugins(dsh, "--profile=p") and plugins(dsh) == {}
    assert "a " in dsh("--profile", "p", "plugin", "list", env={"DSH_PROFILE": "headless"}).stdout
    assert dsh("--json", "--profile", "p", "plugin", "list").json()[-1]["name"] == "a"
    assert "a " in dsh("plugin", "list", env={"DSH_PROFILE": "p"}).stdout


def test_verbose_adds_the_traceback(dsh):
    dsh.write("bad.py", "def apply(ctx):\n    return 1 / 0")
    overlay = dsh.write("bad.yml", "- {id: x, name: ./bad.py}")
    assert "return 1 / 0" in dsh("--patch", overlay, "--verbose", "go", code=1).stderr


def test_management_commands_import_no_plugin_code(dsh):
    code = "import os\nopen('imported', 'a').write(f'{os.getppid()} ')\ndef apply(ctx): pass"
    with dsh.start("plugin", "add", wheel(dsh.root, "a", code=code)) as adding:
        adding.communicate()
    for words in ("plugin list", "plugin show a", "plugin why a", "--dump-config", "--help"):
        dsh(*words.split())
    assert (dsh.cwd / "imported").read_text() == f"{adding.pid} "  # once, in the trial's process


def test_bash_completes_commands_profiles_and_plugins(dsh):
    dsh("plugin", "add", "--profile", "work", wheel(dsh.root, "weather"))

    def complete(line):
        words = line.split(" ")
        script = (
            f'eval "$("$0" completion bash)"; COMP_WORDS=({shlex.join(words)}); '
            f'COMP_CWORD={len(words) - 1}; _dsh_completion "$0"; echo "${{COMPREPLY[@]}}"'
        )
        command = ["bash", "-c", script, *dsh.command]
        return subprocess.check_output(command, env=dsh.env, text=True).split()

    assert complete("dsh p") == ["plugin", "profile"]
    assert complete("dsh --pa") == ["--patch"]
    assert complete("dsh plugin rem") == ["remove"]
    assert complete("dsh --profile w") == ["work"]
    assert complete("dsh --profile work plugin remove w") == ["weather"]


def test_the_menu_lists_each_command_in_its_own_words():
    entries = [x for each in COMMANDS for x in getattr(each, "commands", {"": each}).values()]
    for entry in entries:
        command = resolve_name(entry.target)
        assert command.name == entry.name and command.help.startswith(entry.help)


def test_a_conflict_of_with_ends_in_a_command_that_works(dsh, index):
    library(index.directory, "click", "1.0")
    old = wheel(dsh.root, "old", requires=["click<2"])
    hint = dsh("tools", "--no-isolated", "--with", old, code=1).stderr.rpartition(": dsh ")[2]
    assert shlex.split(hint) == ["tools", "--isolated", "--with", str(old)]
    assert "old" in [tool["name"] for tool in dsh(*shlex.split(hint)).json()]
