"""In a large workspace, committed files are not copied."""

import os
import shutil

import pytest

from dsh import DshError
from dsh.builtin.checkpoints import scan
from tests.builtin.checkpoints.support import bash, tree
from tests.builtin.sandbox.support import git, put, repository

pytestmark = pytest.mark.slow


@pytest.fixture
def large(machine, monkeypatch):
    """The workspace is a directory of a repository that has filters, flags and changes."""
    monkeypatch.setattr(scan, "MANY_BYTES", 0)
    monkeypatch.setattr(scan, "SETTLED_AFTER", 0)
    top, work = machine.workspace, machine.workspace / "part"
    put(top / ".gitattributes", "*.dos text\n")
    put(work / "big", os.urandom(500_000)).chmod(0o600)
    for name in ("a.dos", "assumed", "staged", "edited"):
        put(work / name, "a\r\n")
    git(repository(top), "update-index", "--assume-unchanged", "part/assumed")
    for name in ("assumed", "staged", "edited"):
        put(work / name, f"{name[0].upper()}\r\n")
    git(top, "add", "part/staged")
    machine.workspace = work
    machine.boot("full-access").harness.mount("dsh-checkpoints")

    def turn(command):
        machine.harness.turn(calls=[bash(command)]).session.close()
        return machine.harness.ctx.get("checkpoints").undo

    return turn


def test_committed_files_come_back_exactly_without_a_copy(machine, large):
    before = tree(machine.workspace)
    undo = large("rm *; git reset -q; git gc -q --prune=now")
    [store] = machine.home.glob("checkpoints/*/store.sqlite")
    assert store.stat().st_size < 100_000
    undo()
    assert tree(machine.workspace) == before


def test_what_went_with_the_repository_is_named(machine, large):
    undo = large("rm -rf ../.git big edited")
    with pytest.raises(DshError, match=r"no longer has these: big$"):
        undo()
    assert undo(force=True).files == ["+ edited"]


def test_a_repository_that_went_between_turns_is_not_counted_on(machine, large):
    before = tree(machine.workspace)
    large("true")
    shutil.rmtree(machine.workspace.parent / ".git")
    large("rm big")()
    assert tree(machine.workspace) == before
