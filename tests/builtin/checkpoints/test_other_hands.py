"""An undo takes back the turn's work, and not that of the user or of a second session."""

import asyncio
import subprocess

import pytest

from dsh import DshError
from tests.builtin.checkpoints.support import bash, between_calls, second_session, tree
from tests.builtin.sandbox.support import eventually, git, need, put, repository


@pytest.fixture
def harness(machine):
    machine.backend = "bubblewrap"
    machine.boot().harness.mount("dsh-checkpoints")
    return machine.harness


def by_hand(machine, command):
    return lambda: subprocess.run(command, shell=True, cwd=machine.workspace, check=True)


@pytest.mark.parametrize(
    "edit", ["echo mine > src/a.txt", "rm src/a.txt", "mv src lib", "git switch -q other"]
)
def test_what_the_user_does_between_two_calls_stays(machine, harness, edit):
    work = repository(machine.workspace)
    git(work, "switch", "-qc", "other"), git(work, "mv", "src", "moved")
    git(work, "commit", "-qm", "move"), git(work, "switch", "-q", "-")
    with between_calls(harness, {1: by_hand(machine, edit)}):
        session = harness.turn(calls=[bash("touch one"), bash("touch two")]).session
    theirs = {path: x for path, x in tree(work).items() if path not in ("one", "two")}
    assert harness.ctx.get("checkpoints").undo(session).files == ["- one", "- two"]
    assert tree(work) == theirs


def test_an_edit_between_two_changes_to_one_file_refuses_the_undo_and_is_kept(machine, harness):
    file = put(machine.workspace / "f")
    with between_calls(harness, {1: by_hand(machine, "echo mine >> f")}):
        session = harness.turn(calls=[bash("echo 1 > f"), bash("echo 2 > f")]).session
    undo = harness.ctx.get("checkpoints").undo
    with pytest.raises(DshError, match=r"also changed by you or by another session .*: f$"):
        undo(session)
    assert file.read_text() == "2\n"
    [note] = (each for each in undo(session, force=True).notes if "wrote over" in each)
    assert file.read_text() == "original"
    assert (machine.root / note.split()[-1]).read_text() == "1\nmine\n"


def test_a_file_saved_during_a_command_is_named_and_one_redo_away(machine, harness):
    mine = put(machine.workspace / "mine")

    async def save():
        await asyncio.to_thread(eventually, (machine.workspace / "started").exists)
        mine.write_text("saved")

    command = "touch started; until grep -q saved mine; do sleep 0.01; done"
    write = "write", {"file_path": "written", "content": "x"}
    with between_calls(harness, {0: lambda: harness.ctx.spawn(save())}):
        session = harness.turn(calls=[bash(command), write]).session
    checkpoints = harness.ctx.get("checkpoints")
    notes = checkpoints.undo(session).notes
    assert "Changed during a command, so perhaps by you: mine, started" in notes
    checkpoints.redo(session)
    assert mine.read_text() == "saved"


def test_a_second_sessions_work_stays_or_is_named(dsh):
    need("bubblewrap")
    waits = dsh.script(bash("touch first; until [ -e go ]; do sleep 0.01; done"))
    with dsh.start("run", "--json", "--patch", waits, "go") as first:
        eventually((dsh.cwd / "first").exists)
        dsh.turn(("write", {"file_path": "d/written", "content": "x"}))
        dsh.turn(("write", {"file_path": "undone", "content": "x"}))
        assert dsh("session", "undo").stdout == "- undone\n"
        dsh.turn(bash("touch either; touch go"))
        first.communicate()
    session = dsh("session", "list", "--json").json()
    [oldest] = (x["id"] for x in session if "first" in dsh("session", "show", x["id"]).stdout)
    refusal = dsh("session", "undo", oldest, code=1).stderr
    assert "another session during" in refusal and "): either, go\n" in refusal
    assert dsh("session", "undo", oldest, "--force").stdout == "- either\n- first\n- go\n"
    assert (dsh.cwd / "d/written").exists()


def test_a_second_session_between_two_calls_is_undone_by_itself(machine, harness):
    with between_calls(harness, {1: lambda: second_session(machine, bash("touch theirs"))}):
        session = harness.turn(calls=[bash("touch one"), bash("touch two")]).session
    assert harness.ctx.get("checkpoints").undo(session).files == ["- one", "- two"]
    assert harness.ctx.get("checkpoints").undo().files == ["- theirs"]
