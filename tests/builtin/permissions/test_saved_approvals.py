"""Approvals that are saved for a workspace."""

import json
import subprocess
import sys

import pytest

from dsh import Always, DshError
from dsh.core.tools.saved_approvals import SavedApprovals
from tests.apps.conftest import terminal
from tests.apps.test_long_session import bash, playing
from tests.apps.test_terminal import QUESTION, leave, say
from tests.builtin.sandbox.support import put

__all__ = ["terminal"]


def boot(machine):
    machine.boot().harness.mount("dsh-saved-approvals")
    return machine.harness


def writes(machine, name):
    return not machine.call("write", file_path=str(machine.outside / name), content="").is_error


def save(machine, *names):
    withdraw = machine.harness.ctx.approval.answer_with(lambda call, x: Always(saved=True))
    assert all(writes(machine, name) for name in names)
    withdraw()


@pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")
def test_one_saved_in_chat_serves_one_shot_runs_there_until_it_is_removed(dsh, terminal):
    [call] = bash("echo ran >> log", outsideSandbox=True)
    chat = terminal("chat", *playing(dsh, go=[[call], "Done"]))
    say(chat, "go", QUESTION)
    chat.type("s\r")
    chat.see("Done")
    assert not dsh.turn(call).results[0]["is_error"]
    (dsh.cwd / "sub").mkdir()
    assert dsh.turn(call, cwd=dsh.cwd / "sub").results[0]["error"]["code"] == "DENIED"
    assert dsh.turn(call, args=["--permission", "read-only"]).results[0]["is_error"]

    say(chat, "/permissions", "1  exactly `echo ran >> log` may run outside the sandbox")
    say(chat, "/permissions remove 1", "Removed: exactly")
    leave(chat)
    assert dsh.turn(call).results[0]["error"]["code"] == "DENIED"
    assert (dsh.cwd / "log").read_text() == "ran\nran\n"


def test_a_number_means_what_was_listed_whatever_another_dsh_did_since(machine):
    harness = boot(machine)
    save(machine, "a", "b", "c")
    assert f"2  writing {machine.outside}/b" in harness.command("/permissions")
    SavedApprovals(machine.home, machine.workspace).change(remove=[f"writing {machine.outside}/a"])
    assert harness.command("/permissions remove 2") == f"Removed: writing {machine.outside}/b"
    assert [writes(machine, name) for name in "abc"] == [False, False, True]
    for text, error in [("remove 3 9", "listed as 9"), ("remove", "takes"), ("x", "takes")]:
        with pytest.raises(DshError, match=error):
            harness.command(f"/permissions {text}")
    assert harness.command("/permissions remove all") == f"Removed: writing {machine.outside}/c"
    assert harness.command("/permissions").startswith("No approval is saved")


def test_processes_that_save_at_once_lose_nothing(tmp_path):
    code = (
        "import pathlib, sys; from dsh.core.tools.saved_approvals import SavedApprovals\n"
        "saved = SavedApprovals(*[pathlib.Path(sys.argv[1])] * 2)\n"
        "for n in range(30): saved.change(add=[f'{sys.argv[2]}{n}'])"
    )
    running = [subprocess.Popen([sys.executable, "-c", code, tmp_path, name]) for name in "abc"]
    assert [each.wait() for each in running] == [0, 0, 0]
    assert len(SavedApprovals(tmp_path, tmp_path).read()) == 90


@pytest.mark.parametrize("change", [{"version": 2}, {"allowed": "a"}, {"workspace": "/"}, None])
def test_a_damaged_or_newer_file_approves_nothing_and_is_left_alone(machine, capsys, change):
    boot(machine)
    save(machine, "a")
    [file] = machine.home.glob("approvals/*.json")
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text(text := json.dumps(json.loads(file.read_text()) | change) if change else "{")
    assert not writes(machine, "a")
    save(machine, "b")
    assert writes(machine, "b") and file.read_text() == text
    said = capsys.readouterr().err
    assert said.count("no saved approval applies") == 1 and "only in this session" in said


@pytest.mark.parametrize("inside", [False, True])
def test_tools_can_neither_read_nor_write_them(confined, inside):
    if inside:
        confined.home = put(confined.workspace / "home/patch.yml", "[]").parent
    boot(confined)
    save(confined, "a")
    [file] = confined.home.glob("approvals/*.json")
    before = file.read_text()
    assert confined.call("read", file_path=str(file)).error.code == "DENIED"
    assert not confined.bash(f"cat {file}")["stdout"]
    confined.harness.answer(True)
    for path in (file, file.with_name("new.json")):
        assert confined.call("write", file_path=str(path), content="x").error.code == "DENIED"
        for asked in (path, path.parent, confined.home, confined.root):
            confined.call("bash", command=f"echo x > {path}", description="x", write=[str(asked)])
    assert [*confined.home.glob("approvals/*.json")] == [file] and file.read_text() == before
