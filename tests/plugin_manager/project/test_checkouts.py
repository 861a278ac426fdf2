"""Which checkout an install belongs to, and what a kill leaves of it."""

import shutil

import pytest

from dsh.plugin_manager.commands.projects import collect_projects
from dsh.profiles.project import Project, find_project
from tests.support.crashes import sabotaged
from tests.support.other_agents import CLAUDE, publish, put, skill
from tests.support.packages import commit_all, git, project
from tests.support.team import files, installed, lock, replace, start_project


def kit(name, version="1.0"):
    return {CLAUDE: {"name": name, "version": version}, f"skills/{name}/SKILL.md": skill(name)}


@pytest.mark.parametrize("has_git", [True, False])
def test_a_token_follows_a_move_and_no_copy(tmp_path, has_git):
    home, first = tmp_path / "home", put(tmp_path / "first", {"dsh.toml": "", "sub/file": ""})
    if has_git:
        commit_all(first)
    profile = find_project(first / "sub").claim(home)
    assert Project(shutil.copytree(first, tmp_path / "copy")).claimed(home) is None
    moved = first.rename(tmp_path / "moved")
    assert Project(put(first, {"dsh.toml": ""})).claimed(home) is None
    assert Project(moved).claimed(home) == profile
    assert Project(tmp_path / "copy").claimed(home) is None
    commit_all(put(moved / "inner", {"file": ""}))
    assert find_project(moved / "inner") is None


def test_gc_keeps_the_data_of_a_checkout_that_may_have_moved(tmp_path):
    home, first = tmp_path / "home", put(tmp_path / "first", {"dsh.toml": ""})
    profile = Project(first).claim(home)
    profile.token_link.unlink()  # as on another file system
    notes = put(profile.data, {"row/notes": "Mine."}) / "row/notes"
    first.rename(put(tmp_path / "far", {}) / "away")
    [line] = collect_projects(home)
    assert str(profile.directory) in line and notes.exists()
    notes.unlink()
    collect_projects(home)
    assert not profile.directory.exists()


def test_each_checkout_has_its_own_install_until_it_is_deleted(dsh):
    publish(dsh, "acme/kit", kit("kit"))
    start_project(dsh)
    dsh("plugin", "add", "--project", "github:acme/kit")
    commit_all(dsh.cwd)
    git(dsh.cwd, "worktree", "add", tree := dsh.root / "tree")
    publish(dsh, "acme/kit", kit("kit", "2.0"))
    assert "consent" in dsh("plugin", "update", "--project", cwd=tree, code=1).stderr
    dsh("plugin", "update", "--project", "--yes", cwd=tree)
    assert (installed(dsh), installed(dsh, cwd=tree)) == ({"kit": "1.0"}, {"kit": "2.0"})
    commit_all(project(dsh.root / "hub/acme/kit", "kit"))
    dsh("plugin", "update", "--project")
    assert lock(dsh)["plugins"]["kit"]["format"] == "claude-code"

    git(dsh.cwd, "worktree", "remove", "--force", tree)
    (dsh.root / "far").mkdir()
    moved = dsh.cwd.rename(dsh.root / "far/away")
    git(dsh.root, "clone", moved, dsh.cwd)
    assert "consent" in dsh("sync", code=1).stderr
    collected = dsh("profile", "gc").stdout
    assert str(tree) in collected and str(dsh.cwd) not in collected
    shutil.rmtree(dsh.root / "hub")
    assert "Nothing to change" in dsh("sync", cwd=moved).stderr
    log = dsh("sync", cwd=moved, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "dsh.profiles.project" in log and "dsh.plugin_manager" not in log
    for checkout in (moved, dsh.cwd):
        shutil.rmtree(checkout)
    dsh("profile", "gc", cwd=dsh.root)
    assert [each.name for each in (dsh.home / "profiles").iterdir()] == ["headless"]


def test_a_kill_leaves_the_files_and_the_install_together(dsh):
    publish(dsh, "acme/kit", kit("kit"))
    put(dsh.cwd / "own", kit("own"))
    start_project(dsh)
    add, before = ("plugin", "add", "--project", "./own", "github:acme/kit"), files(dsh)
    for phase in (
        " fetch ",
        "mkdir .*/staging",
        r"rename .*/staging .*/\d",
        "rename .*/profile.json$",
    ):
        sabotaged(dsh, "kill", phase, *add, code=-9)
        assert installed(dsh) == {} and files(dsh) == before

    for number, phase in enumerate(("rename .*/dsh.toml$", "rename .*/dsh.lock$")):
        sabotaged(dsh, "kill", phase, *add, code=-9)
        replace(dsh.cwd / "dsh.toml", "version = 1", f"version = 1 # edit {number}")
        assert "consent" not in dsh("sync", "--frozen").stderr
        assert installed(dsh).keys() == lock(dsh)["plugins"].keys() == {"own", "kit"}
        dsh("profile", "rollback", "--project")
        assert f"# edit {number}".encode() in files(dsh)[0] and files(dsh)[1] == before[1]
    assert not [*dsh.cwd.glob(".dsh.*")]
    dsh(*add)
    assert not dsh.turn(("skill", {"name": "kit"})).results[0]["is_error"]
