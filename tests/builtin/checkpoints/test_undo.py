"""`dsh session undo`, through the real command."""

import json
import os
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

from dsh.builtin.checkpoints.heartbeat import last_beat
from tests.apps.test_headless import reporter
from tests.builtin.checkpoints.support import bash, tree
from tests.builtin.sandbox.support import eventually, git, need, put, repository
from tests.support.crashes import sabotaged


@pytest.fixture(autouse=True)
def sandboxed():
    need("bubblewrap")


def turn(dsh, *commands, **options):
    run = dsh.turn(*map(bash, commands), **options)
    assert [result["value"]["exitCode"] for result in run.results] == [0] * len(commands), run
    return run


def undo(dsh, *args, **options):
    return dsh("session", "undo", *args, **options)


def redo(dsh, *args, **options):
    return dsh("session", "redo", *args, **options)


def test_git_clean_rm_and_sed_are_undone_and_git_is_left_alone(dsh):
    work = dsh.cwd
    put(work / ".gitignore", ".env\nnode_modules/\nbuild/\n")
    put(work / ".gitattributes", "* text=auto\n"), put(work / "dos.txt", "a\r\nb\r\n")
    put(work / "run.sh").chmod(0o750)
    repository(work)
    git(work, "add", "-f", put(work / "build/tracked"))
    put(work / "src/a.txt", "stashed"), git(work, "stash", "--", "src")
    put(work / "src/a.txt", "staged"), git(work, "add", "src"), put(work / "src/a.txt", "unstaged")
    put(work / "notes.txt"), put(work / ".env").chmod(0o600), put(work / "node_modules/x/index.js")
    (work / "link").symlink_to("notes.txt"), (work / "empty").mkdir(mode=0o700)
    before, of_git = tree(work, (".git", "node_modules")), tree(work / ".git")

    turn(
        dsh,
        "git clean -fdx",
        "sed -i d dos.txt src/a.txt build/tracked; chmod 600 run.sh; touch new",
    )
    assert not (work / "notes.txt").exists()
    done = undo(dsh)
    assert tree(work) == before and tree(work / ".git") == of_git
    assert {"+ .env", "+ empty/", "- new", "~ run.sh"} <= {*done.stdout.splitlines()}
    assert "caches or too large to copy: node_modules/" in done.stderr
    assert "no turn to undo" in undo(dsh, code=1).stderr


def test_repeating_goes_back_through_sessions_and_an_id_chooses_one(dsh):
    first = turn(dsh, "echo 1 > a").events[-1]["data"]["session"]
    turn(dsh, "echo 2 > a", args=["--continue"])
    turn(dsh, "echo 3 > b")
    dsh.turn(("read", {"file_path": "a"}))
    undo(dsh, first[:6], cwd=dsh.root)
    assert [(dsh.cwd / name).read_text() for name in "ab"] == ["1\n", "3\n"]
    assert (undo(dsh).stdout, undo(dsh).stdout, os.listdir(dsh.cwd)) == ("- b\n", "- a\n", [])


def test_the_model_is_told_and_must_read_again(dsh):
    put(dsh.cwd / "f", "old")
    file = {"file_path": "f"}
    dsh.turn(("read", file), ("write", file | {"content": "new"}))
    undo(dsh)
    told = dsh(*reporter(dsh), "--continue", "go on").json()[1][-2]
    assert "undone the changes that turn 1" in told and told.endswith(": f]")
    [stale] = dsh.turn(("write", file | {"content": "x"}), args=["--continue"]).results
    assert stale["error"]["code"] == "STALE_READ"


@pytest.mark.parametrize(
    ("command", "later", "named"),
    [
        ("echo 1 > d/f", "echo mine > d/f", "d/f"),
        ("echo 1 > d/f", "rm d/f", "d/f"),
        ("touch new", "echo mine > new", "new"),
        ("rm d/f", "echo mine > d/f", "d/f"),
        ("rm d/f; mkdir d/f", "echo mine > d/f/g", "d/f/g"),
        ("rm d/f", "rmdir d; ln -s ../user d", "d"),
    ],
)
def test_what_changed_after_the_turn_is_not_overwritten_unless_forced(dsh, command, later, named):
    put(dsh.cwd / "d/f"), put(dsh.cwd / "other")
    turn(dsh, f"{command}; rm other")
    assert os.system(f"cd {dsh.cwd} && {later}") == 0
    mine = tree(dsh.cwd)
    assert f"): {named}\nhint: " in undo(dsh, code=1).stderr
    assert tree(dsh.cwd) == mine
    undo(dsh, "--force")
    assert (dsh.cwd / "d/f").read_text() == "original" and not os.listdir(dsh.user)
    kept = [content for _, content in tree(dsh.home / "checkpoints/undone").values()]
    assert (b"mine\n" in kept) == ("mine" in later)


def test_later_work_on_other_files_stays(dsh):
    turn(dsh, "mkdir d; touch d/made")
    put(dsh.cwd / "d/mine")
    assert undo(dsh).stdout == "- d/made\n" and os.listdir(dsh.cwd / "d") == ["mine"]


def test_redo_takes_back_undos_one_by_one_and_tells_the_model(dsh):
    put(dsh.cwd / "d/f").chmod(0o600)
    trees = [tree(dsh.cwd)]
    for command in ("mv d e; ln -s e/f link", "echo 2 > e/f; chmod 755 e/f; mkdir empty"):
        turn(dsh, command)
        trees.append(tree(dsh.cwd))
    assert "no turn to redo" in redo(dsh, code=1).stderr
    undo(dsh), undo(dsh)
    assert tree(dsh.cwd) == trees[0]
    assert redo(dsh).stdout == "- d/\n- d/f\n+ e/\n+ e/f\n+ link\n" and tree(dsh.cwd) == trees[1]
    redo(dsh)
    assert tree(dsh.cwd) == trees[2]
    assert "redone the changes" in dsh(*reporter(dsh), "--continue", "go on").json()[1][-2]
    undo(dsh)
    assert tree(dsh.cwd) == trees[1]


def test_redo_does_not_overwrite_later_work_unless_forced(dsh):
    put(dsh.cwd / "f")
    turn(dsh, "echo turn > f")
    undo(dsh)
    put(dsh.cwd / "f", "mine")
    assert "changed after the undo" in redo(dsh, code=1).stderr
    assert (dsh.cwd / "f").read_text() == "mine"
    kept = redo(dsh, "--force").stderr.split()[-1]
    assert (dsh.cwd / "f").read_text() == "turn\n" and Path(kept, "f").read_text() == "mine"


def test_a_name_with_control_bytes_is_shown_as_text_in_a_pipe_too(dsh):
    turn(dsh, r"touch $'a\e[2J\nb\xff'")
    done = undo(dsh)
    assert done.stdout == "- a\\x1b[2J\\nb\\udcff\n" and "\x1b" not in done.stderr


def test_a_turn_that_only_reads_stores_nothing(dsh):
    put(dsh.cwd / "f")
    dsh.turn(("read", {"file_path": "f"}), ("grep", {"pattern": "x"}), ("glob", {"pattern": "*"}))
    turn(dsh, "cat f", args=["--permission", "read-only"])
    assert not list(dsh.home.glob("checkpoints/*"))


def test_a_killed_turn_can_be_undone_without_what_came_later(dsh):
    put(dsh.cwd / "a"), put(dsh.cwd / "b"), put(dsh.cwd / "mine")
    with dsh.start("--patch", dsh.script(bash("echo x > a; rm b; sleep 300")), "go on") as process:
        eventually(lambda: not (dsh.cwd / "b").exists())
        assert "open in another dsh" in undo(dsh, code=1).stderr
        os.killpg(process.pid, signal.SIGKILL)
    [heartbeat] = dsh.home.glob("checkpoints/*/*.running")
    eventually(lambda: put(dsh.root / "clock").stat().st_ctime_ns > last_beat(heartbeat))
    put(dsh.cwd / "mine", "later")
    assert undo(dsh).stdout == "~ a\n+ b\n" and (dsh.cwd / "mine").read_text() == "later"


def test_a_kill_at_any_step_of_an_undo_loses_nothing(dsh):
    put(dsh.cwd / "d/deleted", "1"), put(dsh.cwd / "edited", "2"), put(dsh.cwd / "swapped", "3")
    before = tree(dsh.cwd)
    steps = ["os.link made", "os.link swapped/inner", "os.mkdir d ", "open .*undo.tmp"]
    for step in [*steps, "os.link edited", "os.rename .*edited", "os.rename .*swapped"]:
        turn(
            dsh,
            "rm -r d swapped; mkdir swapped; echo 4 >edited; echo 5 >made; echo 6 >swapped/inner",
        )
        after, pattern = tree(dsh.cwd), step.replace("os.link ", "os.link .*")
        sabotaged(dsh, "kill", pattern, "session", "undo", code=-signal.SIGKILL)
        undo(dsh)
        assert tree(dsh.cwd) == before, step
        kept = {content for _, content in tree(dsh.home / "checkpoints/undone").values()}
        assert kept >= {b"4\n", b"5\n", b"6\n"}, step
        redo(dsh)
        assert tree(dsh.cwd) == after, step
        undo(dsh)
        shutil.rmtree(dsh.home / "checkpoints/undone")


def test_checkpoints_are_private_and_a_damaged_or_newer_store_is_named(dsh):
    turn(dsh, "touch a")
    [store] = dsh.home.glob("checkpoints/*/store.sqlite")
    assert [x.stat().st_mode & 0o077 for x in (store, *store.parents[:2])] == [0, 0, 0]
    with sqlite3.connect(store) as connection:
        connection.execute("PRAGMA user_version = 3")
    newer = store.read_bytes()
    assert "format version 3" in undo(dsh, code=1).stderr
    assert "format version 3" in dsh.turn(bash("touch c")).results[0]["error"]["message"]
    assert store.read_bytes() == newer
    store.write_text("not a database" * 100)
    assert "can no longer be undone" in turn(dsh, "touch b").stderr
    assert undo(dsh).stdout == "- b\n"


def test_it_works_on_a_profile_that_does_not_boot_and_with_the_home_in_the_workspace(dsh):
    dsh.home = dsh.cwd / ".dsh"
    dsh.env["DSH_HOME"] = str(dsh.home)
    turn(dsh, "touch a")
    dsh.write(dsh.home / "patch.yml", json.dumps([{"id": "broken", "name": "absent"}]))
    assert undo(dsh).stdout == "- a\n" and (dsh.home / "patch.yml").exists()
