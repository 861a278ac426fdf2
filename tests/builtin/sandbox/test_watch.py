"""Skipping a walk or a scan while inotify is quiet must miss nothing."""

import random
import subprocess
import sys

import pytest

from dsh.builtin.checkpoints.scan import Scan
from dsh.builtin.sandbox.protected import watch
from dsh.builtin.sandbox.protected.walk import Walker
from tests.builtin.checkpoints.support import bash, between_calls, tree
from tests.builtin.sandbox.support import put, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")

WARM_UP = [bash(f"echo {number}") for number in range(3)]


def watching(top):
    walker = Walker(top)
    walker.walk(), walker.walk()
    if not walker.is_watching:
        pytest.skip("inotify cannot be trusted on this file system")
    return walker


def seen(found):
    return [(each.path, sorted(each.files), each.is_tree) for each in found.listings]


def test_a_watched_walk_finds_what_a_new_one_finds(tmp_path):
    chance, places = random.Random(1), ["a", "b", "a/c", "b/c", "a/c/d"]
    changes = ["mkdir -p {}", "mkdir -p {}/.git", "rm -rf {}", "mv {} {}", "touch {}/f", "true"]
    walker, skipped = watching(tmp_path), 0
    for _ in range(150):
        change = chance.choice(changes).format(*chance.sample(places, 2))
        subprocess.run(change, shell=True, cwd=tmp_path, capture_output=True)
        skipped += walker.unchanged() is not None
        assert seen(walker.walk()) == seen(Walker(tmp_path).walk()), change
    assert skipped > 20
    walker.forget()


def test_a_workspace_whose_parent_was_swapped_is_walked_again(tmp_path):
    put(tmp_path / "above/work/old")
    walker = watching(tmp_path / "above/work")
    (tmp_path / "above").rename(tmp_path / "away")
    put(tmp_path / "above/work/new")
    assert walker.walk().listings[0].files == ["new"]
    walker.forget()


@pytest.mark.parametrize(("name", "value"), [("_LOCAL", set()), ("_SHARE_OF_ALLOWANCE", 0)])
def test_a_shared_file_system_or_too_large_a_tree_is_not_watched(
    tmp_path, monkeypatch, name, value
):
    monkeypatch.setattr(watch, name, value)
    walker = Walker(tmp_path)
    assert walker.walk() is not walker.walk()
    assert walker.unchanged() is None


@pytest.fixture
def harness(machine):
    put(machine.workspace / "src/deep/file")
    watching(machine.workspace).forget()
    machine.backend = "bubblewrap"
    machine.boot().harness.mount("dsh-checkpoints")
    return machine.harness


def test_commands_that_write_nothing_are_not_scanned_for(harness, monkeypatch):
    scans, run = [], Scan.run
    monkeypatch.setattr(Scan, "run", lambda self: scans.append(self) or run(self))
    harness.turn(calls=[*WARM_UP, bash("cat src/deep/file"), bash("ls -R")])
    assert len(scans) == 3  # around the first command, and as the watch starts


@pytest.mark.parametrize(
    "write",
    [
        "echo x >> src/deep/file",
        "chmod 600 src/deep/file",
        "echo x >> node_modules/a/link",
        python("import mmap; f = open('src/deep/file', 'r+'); mmap.mmap(f.fileno(), 1)[0] = 0"),
    ],
)
def test_a_late_write_is_undone_and_the_users_between_quiet_commands_is_not(
    machine, harness, write
):
    work = machine.workspace
    (work / "node_modules/a").mkdir(parents=True)
    (work / "node_modules/a/link").hardlink_to(work / "src/deep/file")
    before = tree(work / "src")
    with between_calls(harness, {3: lambda: put(work / "mine")}):
        turn = harness.turn(calls=[*WARM_UP, bash("true"), bash("ls"), bash(write), bash("ls")])
    assert tree(work / "src") != before
    assert harness.ctx.get("checkpoints").undo(turn.session).files == ["~ src/deep/file"]
    assert tree(work / "src") == before


def test_a_write_through_a_link_in_tmpdir_is_undone(machine, harness):
    file, session = machine.workspace / "src/deep/file", harness.ctx.sessions.create()
    (harness.ctx.get("permissions").temp(session) / "link").hardlink_to(file)
    harness.turn(calls=[*WARM_UP, bash("echo x > $TMPDIR/link")], session=session)
    assert file.read_text() == "x\n"
    harness.ctx.get("checkpoints").undo(session)
    assert file.read_text() == "original"
