"""Git works for reading, and nothing that it would later run can be changed."""

import sys

import pytest

from tests.builtin.sandbox.support import git, put, repository

pytestmark = pytest.mark.slow


def test_status_diff_and_pytest_work_in_a_repository(confined):
    put(confined.workspace / "test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'f').touch()\n")
    repository(confined.workspace)
    confined.boot().succeeds("echo changed > src/a.txt; touch src/new")
    assert confined.succeeds("git status --short") == " M src/a.txt\n?? src/new\n"
    assert "+changed" in confined.succeeds("git diff")
    tests = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    assert "1 passed" in confined.succeeds(tests)
    confined.succeeds('cd "$TMPDIR" && git init -q scratch && git -C scratch config a.b c')


def test_hooks_and_config_cannot_be_changed_redirected_or_swapped(confined):
    config = repository(confined.workspace) / ".git/config"
    before = config.read_text()
    confined.boot().denies(
        "echo x > .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo ../src > .git/commondir",
        "chmod 777 .git/config",
        "mv .git old",
        "rm -r .git",
    )
    assert config.read_text() == before


def test_only_bubblewrap_can_create_beside_git_and_the_denial_says_so(confined):
    repository(confined.workspace)
    value = confined.boot().bash("touch new")
    if confined.backend == "bubblewrap":
        assert (confined.workspace / "new").exists()
    else:
        assert value["exitCode"] and "bubblewrap lifts" in value["note"]
    confined.value("write", file_path="made", content="")
    confined.succeeds("echo x > made")


def test_hooks_and_config_that_live_in_the_working_tree_are_protected(confined):
    work = repository(confined.workspace)
    names = ["tools/hooks/pre-push", "scripts/check", "conf/shared", "dotfiles/gitconfig"]
    for name in names:
        put(work / name, "# original")
    (work / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    (confined.root / "user/.gitconfig").symlink_to(work / "dotfiles/gitconfig")
    confined.boot().succeeds("touch tools/hooks/not-yet-a-hook")
    git(work, "config", "core.hooksPath", "tools/hooks")
    git(work, "config", "include.path", "../conf/shared")
    git(work, "config", "includeIf.onbranch:x.path", "../conf/missing")
    for name in [*names, "conf/missing", "tools/hooks/new"]:
        confined.denies(f"echo x > {name}")
        assert confined.call("write", file_path=name, content="x").error.code == "DENIED"
    confined.succeeds("touch src/new")


def test_a_worktree_keeps_its_pointer(confined):
    git(repository(confined.outside), "worktree", "add", "-q", confined.workspace)
    confined.boot().denies("echo 'gitdir: src' > .git", "rm .git")
    assert confined.succeeds("touch src/new; git status --short") == "?? src/new\n"


def test_a_worktree_inside_its_bare_repository_is_writable(confined):
    git(confined.root, "clone", "-q", "--bare", repository(confined.outside), "bare")
    git(confined.root / "bare", "worktree", "add", "-q", "tree")
    confined.workspace = confined.root / "bare/tree"
    confined.boot().succeeds("touch src/new")


def test_submodules_and_nested_repositories_are_protected(confined):
    work, library = repository(confined.workspace), repository(confined.outside)
    for name in ("node_modules/present", "libs/absent"):
        git(work, "submodule", "add", "-q", library, name)
    git(work, "submodule", "deinit", "-f", "libs/absent")
    repository(work / "other/project")
    git(work, "init", "-q", "--bare", "remote.git")
    confined.boot().denies(
        "echo x > node_modules/present/.git",
        "mv node_modules/present node_modules/old",
        "mkdir libs/absent/.git",
        "echo x > other/project/.git/hooks/pre-commit",
        "echo x > remote.git/hooks/update",
    )
    confined.succeeds("touch node_modules/present/src/new other/project/src/new")


@pytest.mark.parametrize("form", ["--index-version=4", "--split-index"])
def test_a_submodule_is_found_in_any_form_of_the_index(machine, form):
    work = repository(machine.workspace)
    (work / "absent").mkdir()
    git(work, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},absent")
    git(work, "update-index", form)
    machine.boot().denies("mkdir absent/.git")


def test_a_repository_is_protected_however_deep_it_lies_and_whenever_it_came(confined):
    work = confined.workspace
    for number in range(2000):
        (work / f"many/{number}").mkdir(parents=True)
    trees = ["many/7/deep", "lib/node_modules/cloned"]
    for tree in trees:
        git(work, "init", "-q", tree)
    confined.boot().denies(*(f"echo x > {tree}/.git/hooks/pre-commit" for tree in trees))
    git(work, "init", "-q", "many/8/late")
    git(work, "init", "-q", "--bare", "many/9/late.git")
    confined.denies("echo x >> many/8/late/.git/config", "echo x > many/9/late.git/hooks/update")
    assert confined.call("write", file_path="many/9/late.git/hooks/update", content="").is_error


def test_looking_for_hooks_runs_none(confined):
    work = repository(confined.workspace)
    put(work / "monitor", f"#!/bin/sh\ntouch {confined.outside}/ran\n").chmod(0o755)
    git(work, "config", "core.fsmonitor", "./monitor")
    confined.boot().denies("echo x > monitor")
    assert not (confined.outside / "ran").exists()
