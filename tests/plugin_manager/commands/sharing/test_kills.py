"""A second export to the same directory is killed at each of its steps."""

import re
import shutil
import signal

from dsh.plugin_manager.commands.sharing.directory import read_export
from tests.support.crashes import sabotaged
from tests.support.other_agents import put
from tests.support.packages import wheel
from tests.support.profiles import directory, plugins, whole_tree, write_patch

MINE = {"README.md": "ours", ".git/HEAD": "ref: refs/heads/main", "wheels/notes.txt": "ours"}


def content(team):
    """An export as an import takes it, checked against its hashes."""
    export = read_export(team)
    return export.manifest, export.pins, export.files


def set_up(dsh, version, plugin_file):
    """Each version has a wheel of the same name and other bytes, and files of its own."""
    same_name = wheel(dsh.root / version, "a", files={"a/note": version})
    dsh("plugin", "add", same_name, wheel(dsh.root, "b", version))
    dsh.write(directory(dsh) / plugin_file, "def apply(ctx): pass")
    write_patch(dsh, f"- {{id: mine, name: ./{plugin_file}}}")


def test_one_of_the_two_exports_is_whole_and_a_repeat_finishes(dsh):
    team, first, second = dsh.cwd / "team", dsh.root / "first", dsh.root / "second"
    set_up(dsh, "1.0", "old.py")
    killed = sabotaged(dsh, "kill", r"team/.*pylock", "profile", "export", team, code=None)
    assert killed.returncode == -signal.SIGKILL
    dsh("profile", "export", team)  # what a killed first export leaves is not in the way
    shutil.copytree(put(team, MINE), first)
    set_up(dsh, "2.0", "new.py")
    dsh("profile", "export", team)
    shutil.copytree(team, second)
    assert all((team / name).read_text() == text for name, text in MINE.items())
    finished = whole_tree(team)

    steps = {
        r"open .*team/\.dsh-export-1/wheels/b-": first,
        r"rename .*team/\.dsh-export-1/dsh-profile.json": first,
        r"open .*team/\.dsh-export-1/\.next": second,
        **{
            rf"rename .* {re.escape(str(team / name))}": second
            for name in ("wheels/a-", "wheels/b-", "pylock.toml", "patch.yml", "new.py")
        },
        r"rmtree .*team/\.dsh-export-1": second,
    }
    for step, expected in steps.items():
        shutil.rmtree(team)
        shutil.copytree(first, team)
        sabotaged(dsh, "kill", step, "profile", "export", team, code=-signal.SIGKILL)
        assert content(team) == content(expected), step
        if "pylock" in step:
            again = r"rename .*team/\.dsh-export-2/dsh-profile.json"
            sabotaged(dsh, "kill", again, "profile", "export", team, code=-signal.SIGKILL)
            assert "cut short" in dsh("--profile", "mate", "profile", "import", team).stderr
            assert plugins(dsh, "--profile", "mate")["b"] == ("2.0", True)
        dsh("profile", "export", team)
        assert whole_tree(team) == finished, step


def test_a_full_disk_leaves_the_earlier_export_as_it_was(dsh):
    set_up(dsh, "1.0", "old.py")
    dsh("profile", "export", "team")
    before = whole_tree(dsh.cwd)
    set_up(dsh, "2.0", "new.py")
    failed = sabotaged(dsh, "full", r"team/.*b-2\.0", "profile", "export", "team", code=1)
    assert "No space left" in failed.stderr and whole_tree(dsh.cwd) == before
