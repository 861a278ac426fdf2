import os

import pytest

from dsh import Allow, Ask, Deny
from tests.builtin.sandbox.support import put


def listen(machine, decision):
    async def policy(call, next):
        return decision

    machine.harness.ctx.on("tools/pre-execute", policy)


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("../outside/f", "outside the workspace"),
        ("../work-beside/f", "outside the workspace"),
        ("link/f", "outside the workspace"),
        ("dangling", "outside the workspace"),
        ("missing/../link/f", "outside the workspace"),
        ("~/.bashrc", "outside the workspace"),
        (".git/hooks/pre-commit", "git"),
        ("sub/.GIT/config", "git"),
        (".dsh/patch.yml", "DSH_HOME"),
        ("plugin/src/new.py", "dsh loads"),
    ],
)
def test_a_write_beyond_the_default_needs_approval(machine, path, reason):
    work = machine.workspace
    machine.home = work / ".dsh"
    (work / "link").symlink_to(machine.outside)
    (work / "dangling").symlink_to(machine.outside / "f")
    machine.boot(trusted=[work / "plugin/src"])
    before = set(machine.root.rglob("*"))
    for name, args in [
        ("write", {"content": "x"}),
        ("edit", {"old_string": "a", "new_string": "b"}),
    ]:
        error = machine.call(name, file_path=path, **args).error
        assert error.code == "DENIED" and reason in error.message
    assert set(machine.root.rglob("*")) == before

    asked = machine.harness.answer(True)
    written = machine.value("write", file_path=path, content="x")["path"]
    assert os.path.getsize(written) == 1
    assert len(asked) == 1 and written in asked[0]


def test_read_only_asks_about_writes_but_not_reads(machine):
    file = put(machine.workspace / "f")
    asked = machine.boot("read-only").harness.answer(False)
    assert machine.value("read", file_path="f")["lines"] == ["original"]
    assert not asked
    assert "declined" in machine.call("write", file_path="f", content="x").text
    assert "read-only" in asked[0] and file.read_text() == "original"


def test_full_access_asks_nothing_and_confines_nothing(machine):
    machine.boot("full-access").value("write", file_path="../outside/f", content="x")
    assert machine.bash("touch ../outside/g")["sandbox"] is None
    assert sorted(os.listdir(machine.outside)) == ["f", "g"]


def test_stored_keys_and_process_environments_are_kept_from_the_file_tools(machine):
    machine.home = machine.workspace / "home"
    keys = put(machine.home / "keys/keys.json", "sk-stored")
    put(machine.home / "other", "sk-public")
    (machine.workspace / "link").symlink_to(keys)
    machine.boot()
    for path in (str(keys), "link", f"/proc/self/root{keys}", "/proc/self/environ"):
        assert machine.call("read", file_path=path).error.code == "DENIED"
        assert machine.call("grep", pattern="sk", path=path).error.code == "DENIED"
    assert machine.call("glob", pattern="*", path="home/keys").error.code == "DENIED"
    assert machine.call("grep", pattern="sk").text == "home/other:1:sk-public"
    assert machine.value("glob", pattern="*.json")["paths"] == []


def test_a_link_that_appears_after_the_decision_is_not_followed(machine):
    (machine.workspace / "d").mkdir()

    async def swap(call, next):
        (machine.workspace / "d").rmdir()
        (machine.workspace / "d").symlink_to(machine.outside)
        return await next()

    machine.boot().harness.ctx.on("tools/execute", swap)
    assert machine.call("write", file_path="d/f", content="x").is_error
    assert not os.listdir(machine.outside)


def test_another_policy_can_tighten_but_not_loosen(machine):
    listen(machine.boot(), Allow())
    assert machine.call("write", file_path="../outside/f", content="").error.code == "DENIED"
    listen(machine.boot(), Deny("mine"))
    assert machine.call("write", file_path="../outside/f", content="").error.message == "mine"


def test_approving_another_policys_question_does_not_lift_the_sandbox(confined):
    listen(confined.boot(), Ask("really?"))
    asked = confined.harness.answer(True)
    confined.denies("touch ../outside/f")
    assert asked == ["really?"]


def test_leaving_the_sandbox_is_approved_for_one_call(confined):
    args = {"command": "touch ../outside/f", "description": "x", "outsideSandbox": True}
    assert confined.boot().call("bash", **args).error.code == "DENIED"
    assert not os.listdir(confined.outside)
    asked = confined.harness.answer(True)
    assert confined.value("bash", **args)["sandbox"] is None
    confined.denies("touch ../outside/g")
    assert len(asked) == 1 and os.listdir(confined.outside) == ["f"]


def test_with_no_backend_each_command_asks(machine):
    machine.backend = "none"
    error = machine.boot().call("bash", command="touch f", description="x").error
    assert error.code == "DENIED" and "unconfined" in error.message
    assert not os.listdir(machine.workspace)
    assert machine.harness.ctx.get("sandbox").describe()[0] is None
    asked = machine.harness.answer(True)
    assert machine.succeeds("echo hi") == "hi\n" and len(asked) == 1


@pytest.mark.parametrize("mode", ["workspace-write", "full-access"])
def test_a_path_with_a_nul_is_an_error(machine, mode):
    assert "null" in machine.boot(mode).call("read", file_path="a\0b").error.message


def test_the_model_is_told_when_the_whole_workspace_is_read_only(machine):
    ctx = machine.boot().harness.ctx
    assert "you can write in the workspace" in ctx.prompt.render()
    undo = ctx.protect(machine.workspace)
    assert "read-only" in ctx.prompt.render() and "that dsh loads" in ctx.prompt.render()
    assert machine.call("write", file_path="f", content="").error.code == "DENIED"
    undo()
    assert machine.value("write", file_path="f", content="")["created"]
