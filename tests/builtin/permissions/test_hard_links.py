"""A command changes no file outside the workspace through a hard link inside it."""

import os
import time

import pytest

from dsh.builtin.sandbox.protected import hard_links
from dsh.builtin.sandbox.protected.hard_links import HardLinks
from dsh.builtin.sandbox.protected.walk import Walker
from dsh.builtin.shared.paths import FEW_PATHS, MAX_PATHS, at_most, stamp
from tests.builtin.sandbox.support import eventually, put, repository


def link(machine, *names):
    """Make each of these in the workspace, and outside. Returns the last one outside."""
    for name in names:
        (machine.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.workspace / name).hardlink_to(original := put(machine.outside / name))
    return original


def test_a_linked_file_changes_only_through_the_file_tools_and_only_here(confined):
    original = link(confined, "a/b/notes")
    put(confined.workspace / "a/b/own"), put(confined.workspace / "src/own")
    mode = original.stat().st_mode
    denial = confined.boot().denies("echo x >> a/b/notes", "chmod 777 a/b/notes", "mv a moved")
    assert "hard link" in denial["note"]
    assert confined.bash("ln a/b/notes src/again && echo x > src/again")["exitCode"]
    confined.succeeds("echo x > a/b/own && touch src/new")

    confined.value("read", file_path="a/b/notes")
    confined.value("write", file_path="a/b/notes", content="mine")
    assert confined.succeeds("echo ' too' >> a/b/notes && cat a/b/notes") == "mine too\n"
    assert (original.read_text(), original.stat().st_mode) == ("original", mode)


def test_installed_packages_are_kept_and_what_lies_around_them_is_not(confined):
    site, store = "api/.venv/lib/python3.11/site-packages", "node_modules/.pnpm/a@1/node_modules/a"
    link(confined, f"{site}/a.py", f"{site}/a-1.dist-info/METADATA", f"{store}/package.json")
    confined.boot().denies(f"echo x >> {site}/a.py", f"echo x >> {store}/package.json")
    assert confined.succeeds(f"mkdir -p node_modules/.cache/a && cat {site}/a.py") == "original"


def test_links_within_the_workspace_stay_writable_unless_one_is_protected(confined):
    work = repository(confined.workspace)
    for name, other in (("out/app", "out/deps/app"), ("bin/hook", ".git/hooks/pre-commit")):
        put(work / name).unlink()
        (work / name).hardlink_to(put(work / other))
    assert confined.boot().succeeds("echo x > out/app && cat out/deps/app") == "x\n"
    confined.denies("echo x > bin/hook")


def test_a_whole_tree_of_links_is_kept_by_its_directories(confined):
    link(confined, "src/one", *(f"data/{n % 60}/{n}" for n in range(MAX_PATHS)))
    put(confined.workspace / "src/own")
    confined.boot().denies("echo x > data/7/7", "echo x > src/one")
    confined.succeeds("echo x > src/own")


def test_a_link_that_another_program_makes_is_seen_by_the_next_command(confined):
    own = put(confined.workspace / "src/own")
    confined.boot().succeeds("true")
    original = link(confined, "src/deep/brought")
    (confined.outside / "taken").hardlink_to(own)
    confined.denies("echo x > src/deep/brought", "echo x > src/own")
    assert original.read_text() == own.read_text() == "original"


def settle(workspace):
    """Wait until no directory is so new that each walk would list it again."""
    eventually(lambda: all(map(stamp, [workspace, *workspace.iterdir()])))


def test_within_a_turn_a_new_name_is_seen_and_one_of_its_own_files_is_none(machine):
    put(machine.workspace / "src/own"), put(machine.workspace / "out/other")
    settle(machine.workspace)
    machine.boot().succeeds("ln src/own out/own")
    link(machine, "lib/brought")
    machine.denies("echo x > lib/brought")
    machine.succeeds("echo x > out/own")


def test_a_link_is_seen_after_an_approved_command_and_in_the_next_turn(machine):
    first, second = put(machine.outside / "first"), put(machine.workspace / "second")
    harness = machine.boot().harness
    machine.succeeds("true")
    harness.answer(True)
    assert machine.bash(f"ln {first} first", outsideSandbox=True)["exitCode"] == 0
    machine.denies("echo x > first")

    (machine.outside / "second").hardlink_to(second)
    turn = harness.turn(calls=[("bash", {"command": "echo x > second", "description": "test"})])
    assert turn.results[0]["value"]["note"]
    assert first.read_text() == second.read_text() == "original"


@pytest.mark.parametrize("mode", [0o300, 0o600])
def test_a_directory_that_cannot_be_read_hides_no_link(tmp_path, mode):
    (tmp_path / "work/closed").mkdir(parents=True)
    (tmp_path / "work/closed/f").hardlink_to(put(tmp_path / "f"))
    (tmp_path / "work/closed").chmod(mode)
    kept = "work/closed" if os.geteuid() else "work/closed/f"  # root reads it all the same
    assert HardLinks().paths(Walker(tmp_path / "work").walk(), []) == [tmp_path / kept]
    (tmp_path / "work/closed").chmod(0o700)


def test_only_crowded_directories_stand_in_for_their_files():
    few = ["/w/src/a/f", "/w/tests/data/g"]
    crowded = [f"/w/tests/images/{n}" for n in range(100)]
    assert sorted(at_most(FEW_PATHS, few + crowded)) == [*few, "/w/tests/images"]
    assert at_most(2, few + crowded) == ["/w/src/a/f", "/w/tests"]
    assert at_most(1, few + crowded) == ["/w"]


def swept(workspace, after_find=lambda: None):
    """Return the paths to make read-only, by a sweep in which `find` has ended before the walk."""
    links = HardLinks()
    settle(workspace)
    links.start_search(workspace)
    links._search._process.wait()
    after_find()
    eventually(lambda: all(map(stamp, [workspace, *workspace.rglob("*")])))
    return links.paths(Walker(workspace).walk(), [])


def test_after_find_only_directories_with_links_are_checked(tmp_path, monkeypatch):
    work, checked, linked = tmp_path / "work", [], hard_links._linked
    put(work / "src/own"), put(work / "odd\nname/own")
    (work / "odd\nname/f").hardlink_to(put(tmp_path / "f"))
    monkeypatch.setattr(hard_links, "_linked", lambda x: checked.append(x.path) or linked(x))
    assert swept(work) == [work / "odd\nname/f"]
    assert checked == [str(work / "odd\nname")]


def test_a_link_that_comes_after_find_has_passed_is_seen(tmp_path):
    work, original = tmp_path / "work", put(tmp_path / "lib/deep/f")
    put(work / "src/own")
    assert swept(work, lambda: (work / "src/f").hardlink_to(original)) == [work / "src/f"]

    (work / "src/f").rename(tmp_path / "f")
    assert swept(work, lambda: (tmp_path / "lib").rename(work / "lib")) == [work / "lib/deep/f"]


def test_a_find_that_fails_hides_no_link(tmp_path, monkeypatch):
    work = tmp_path / "work"
    put(work / "own")
    (work / "f").hardlink_to(put(tmp_path / "f"))
    put(tmp_path / "bin/find").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "bin/find").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert swept(work) == [work / "f"]


@pytest.mark.parametrize("cause", ["an unconfined call", "a question to the user"])
def test_an_early_find_is_dropped_after(tmp_path, cause):
    work, links = tmp_path / "work", HardLinks()
    own = put(work / "own")
    settle(work)
    links.start_search(work)
    links._search._process.wait()
    (tmp_path / "taken").hardlink_to(own)
    links.forget() if cause == "an unconfined call" else time.sleep(0.6)
    links.start_search(work)
    assert links.paths(Walker(work).walk(), []) == [own]
