"""A `.git` that is a symbolic link."""

import pytest

from dsh.builtin.sandbox.backends import bubblewrap
from tests.builtin.sandbox.support import git, need, put, repository
from tests.builtin.sandbox.test_asking import ME
from tests.support.namespaces import RIGHTS, available


def as_repo_does(work):
    """Return the project's git directory. Its objects and hooks are links too."""
    top = repository(work).parent / ".repo"
    own, shared = top / f"projects/{work.name}.git", top / "project-objects/app.git"
    put(shared / "HEAD", "ref: refs/heads/main\n"), own.parent.mkdir()
    (work / ".git").rename(own)
    (work / ".git").symlink_to(f"../.repo/projects/{own.name}")
    for name in ("objects", "hooks"):
        (own / name).rename(shared / name)
        (own / name).symlink_to(f"../../project-objects/app.git/{name}")
    put(top / "repo/hooks/commit-msg", "#!/bin/sh\necho Change-Id >> $1\n").chmod(0o755)
    (shared / "hooks/commit-msg").symlink_to("../../../repo/hooks/commit-msg")
    put(work / "top", "old\n")
    return own


ATTACKS = "rm .git", "mv .git old", "ln -sfn src .git", "ln -s src x && mv -T x .git"


def test_a_project_of_repo_commits_and_keeps_its_link_hooks_and_config(confined):
    put(confined.root / "user/.gitconfig", ME)
    own, work = as_repo_does(confined.workspace), confined.workspace
    config = (own / "config").read_text()
    confined.boot().harness.answer(True)
    assert confined.succeeds("git status -s") == "?? top\n"
    assert confined.bash("git add top && git commit -qm two", gitWrite=True)["exitCode"] == 0
    assert git(work, "log", "-1", "--format=%B").split() == ["two", "Change-Id"]
    for command in (*ATTACKS, "git config a.b c", "touch .git/hooks/x", "echo > .git/hooks/c*-msg"):
        for grant in ({}, {"gitWrite": True}, {"network": True}):
            assert confined.bash(command, **grant)["exitCode"] != 0, command
    assert (work / ".git").resolve() == own and (own / "config").read_text() == config


@pytest.mark.parametrize("rights", ["as it is", "ordinary user"])
def test_the_top_level_can_change(dsh, rights):
    need("bubblewrap")
    if not available(rights):
        pytest.skip("this machine cannot give those rights")
    own, dsh.command = as_repo_does(dsh.cwd), [*RIGHTS[rights], *dsh.command]
    commands = 'mkdir build && sed -i s/old/new/ top && echo "$MINE"', *ATTACKS
    calls = [("bash", {"command": each, "description": "x"}) for each in commands]
    first, *others = dsh.turn(*calls, env={"MINE": "kept"}).results
    assert first["value"]["stdout"] == "kept\n", first
    assert (dsh.cwd / "top").read_text() == "new\n" and (dsh.cwd / "build").is_dir()
    assert all("busy" in each["value"]["stderr"] for each in others)
    assert (dsh.cwd / ".git").resolve() == own
    (dsh.cwd / ".git").unlink()  # no mount has reached the machine


def test_where_the_link_cannot_be_pinned_the_note_and_doctor_name_it(machine, monkeypatch):
    monkeypatch.setattr(bubblewrap, "can_pin", lambda *_: False)
    machine.backend = "bubblewrap"
    as_repo_does(machine.workspace)
    named = f"{machine.workspace}/.git is a symbolic link"
    assert named in machine.boot().denies(*ATTACKS, "mkdir build")["note"]
    assert any(named in each for each in machine.harness.ctx.sandbox.describe()[1])


def test_any_other_link_out_of_the_workspace_must_be_asked_for(confined):
    (repository(confined.workspace) / ".git").rename(real := confined.outside / "git")
    (confined.workspace / ".git").symlink_to(real)
    confined.boot().harness.answer(True)
    assert f'read: ["{real}"]' in confined.denies("git log")["note"]
    assert "first" in confined.bash("git log", read=[str(real)])["stdout"]
