"""A command that was allowed the network, or git's data, has that and no more."""

import os
import socket

import pytest

from dsh import Always
from tests.builtin.sandbox.support import git, put, python, repository

ME = "[user]\nname = t\nemail = t@t\n"


@pytest.fixture
def project(confined):
    put(confined.root / "user/.gitconfig", ME)
    repository(confined.workspace)
    confined.boot().harness.answer(True)
    return confined


def with_git(machine, command):
    value = machine.bash(command, gitWrite=True)
    assert value["exitCode"] == 0 and value["sandbox"], value
    return value


def test_the_network_alone_leaves_files_and_unix_sockets_out_of_reach(confined, monkeypatch):
    monkeypatch.chdir(confined.workspace)
    reasons = confined.boot().harness.answer(True)
    for family, name in [(2, ("127.0.0.1", 0)), (1, "s"), (1, f"\0{os.urandom(8).hex()}")]:
        with socket.create_server(name, family=family) as server:
            client = f"import socket; socket.socket({family}).connect({server.getsockname()!r})"
            value = confined.bash(python(client), network=True)
            assert (value["exitCode"] == 0) == (family == socket.AF_INET), value
    assert confined.bash("touch ../outside/f", network=True)["exitCode"]
    assert reasons[0].startswith("the command asks to use the network, which opens this machine")


def test_one_always_serves_two_commits_whose_hooks_run_confined(project):
    work, asked = project.workspace, []
    hook = f"#!/bin/sh\necho ran >> src/hook.log\ntouch {project.outside}/f .git/hooks/x\nexit 0\n"
    put(work / ".git/hooks/pre-commit", hook).chmod(0o755)
    project.harness.ctx.approval.answer_with(lambda call, x: asked.append(x.always) or Always())
    for message in ("second", "\"$(cat <<'EOF'\nIt's `third`\nEOF\n)\""):
        put(work / "src/a.txt", message)
        with_git(project, f"git commit -am {message}")
    assert git(work, "log", "--format=%s") == "It's `third`\nsecond\nfirst\n"
    assert asked == [("`git commit …` may write git's data",)]
    assert (work / "src/hook.log").read_text() == "ran\nran\n"
    assert not (project.outside / "f").exists() and not (work / ".git/hooks/x").exists()
    project.denies("git commit --allow-empty -m unasked")


def test_everyday_git_works(project):
    steps = """
        git switch -qc topic/x; echo b > src/b; git add -A; git commit -qm b src/b
        git commit -q --amend -m b2; git tag -am v v1; git switch -q -
        echo c > src/a.txt; git stash -q; git stash pop -q; git commit -qam c
        git merge -q --no-edit topic/x; git reset -q --hard HEAD~; git cherry-pick v1
        git revert --no-edit HEAD; git mv src/a.txt src/c; git commit -qm moved; git gc -q
    """
    assert with_git(project, f"set -e; {steps}")["stderr"] == ""
    work = project.workspace
    assert git(work, "log", "--format=%s") == 'moved\nRevert "b2"\nb2\nc\nfirst\n'
    assert git(work, "status", "--short") == git(work, "fsck", "--no-dangling") == ""


def test_nothing_that_git_would_later_obey_can_be_written(project):
    directory = project.workspace / ".git"
    before = {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}
    attempts = """
        git config core.fsmonitor x
        echo x > .git/hooks/pre-commit
        echo x > .git/refs/../hooks/pre-commit
        echo ../src > .git/commondir
        echo x > .git/config.worktree
        echo /x > .git/objects/info/alternates
        mkdir .git/rebase-apply
        mkdir .git/modules
        mkdir .git/rebase-merge; cd .git/rebase-merge; echo x > strategy
        cd .git/rebase-merge; echo exec x > git-rebase-todo
        cd .git/rebase-merge; echo exec x > end; mv end git-rebase-todo
        cd .git/rebase-merge; (echo commondir; echo 0; echo 1) > end; mv end update-refs
        rm .git/config
        mv .git/config .git/ORIG_HEAD
        echo x > .git/ORIG_HEAD; mv .git/ORIG_HEAD .git/commondir
        mv .git/ORIG_HEAD .git/HEAD
        echo x > .git/HEAD
        rm .git/HEAD
        mv .git/HEAD .git/OLD_HEAD
        mv .git/refs .git/logs/refs2
        chmod 0 .git/objects
        ln -s ../../src/a.txt .git/logs/link
        ln .git/config .git/refs/config
        mv .git old
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),src/module
    """
    script = "".join(f"({x}) 2>&- && echo '{x}'\n" for x in attempts.strip().splitlines())
    script += "rm -r .git/ORIG_HEAD .git/rebase-merge; set -C; : > .git/index.lock"
    assert with_git(project, script)["stdout"] == ""
    assert {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")} == before
    with_git(project, "exec 3> .git/HEAD.lock; cat .git/HEAD >&3; mv .git/HEAD{.lock,}; echo x >&3")
    assert (directory / "HEAD").read_bytes() == before[directory / "HEAD"]


def test_a_worktree_or_a_subdirectory_can_commit_but_a_forged_pointer_cannot(confined):
    put(confined.root / "user/.gitconfig", ME)
    main = repository(confined.outside)
    git(main, "worktree", "add", "-q", confined.root / "tree")
    put(confined.workspace / ".git", f"gitdir: {main}/.git\n")
    for workspace, works in [("work", False), ("tree", True), ("outside/src", True)]:
        confined.workspace = confined.root / workspace
        confined.boot().harness.answer(True)
        value = confined.bash("git commit --allow-empty -m x", gitWrite=True)
        assert (value["exitCode"] == 0) == works, value
