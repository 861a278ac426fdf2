"""A command sees only what is listed, and gets more by naming it under `read` or `write`."""

import os

import pytest

from tests.builtin.sandbox.support import git, put, repository

PRIVATE = ["user/.config/age/keys.txt", "user/.agent/auth.json", "other/.env", "user/notes"]


@pytest.mark.parametrize("name", PRIVATE)
def test_what_no_list_knows_is_not_there_until_it_is_asked_for(confined, name):
    file = put(confined.root / name, "plain words")
    (confined.workspace / "link").symlink_to(file)
    confined.boot()
    shown = confined.bash(f"cat {file} link; ls {file.parent}; grep -rs words {confined.root}")
    assert "words" not in shown["stdout"] and file.name not in shown["stdout"]
    assert f'read: ["{file}"' in confined.bash(f"cat {file}")["note"]
    for tool, args in ("read", {"file_path": "link"}), ("grep", {"pattern": ".", "path": ".."}):
        assert confined.call(tool, **args).error.code == "DENIED"
    command = {"command": f"cat {file}", "description": "x", "read": [str(file)]}
    assert confined.call("bash", **command).error.code == "DENIED"

    asked = confined.harness.answer(True)
    assert confined.value("bash", **command)["stdout"] == "plain words" and str(file) in asked[0]
    assert confined.bash(f"cat {file}")["stdout"] == ""


def test_a_granted_directory_keeps_its_stores_hidden_and_a_named_store_is_shown(confined):
    put(confined.root / "user/notes", "a"), put(confined.root / "user/.config/gh/hosts.yml", "b")
    confined.boot().harness.answer(True)
    command = "cat ~/notes ~/.config/gh/hosts.yml"
    assert confined.bash(command, read=["~"])["stdout"] == "a"
    assert confined.bash(command, read=["~/.config/gh"])["stdout"] == "b"


def test_the_whole_repository_is_read_from_a_subdirectory_and_a_worktree(confined):
    main = repository(confined.outside)
    git(main, "worktree", "add", "-q", confined.workspace)
    put(confined.workspace / "top", "top"), put(main / ".env", "the other tree's")
    confined.workspace /= "src"
    confined.boot()
    assert confined.succeeds("git log --format=%s; cat ../top") == "first\ntop"
    assert confined.bash(f"cat {main}/.env; echo x > ../top")["stdout"] == ""
    assert (confined.workspace.parent / "top").read_text() == "top"


def test_a_home_that_is_a_repository_is_not_shown_for_that(confined):
    user = repository(confined.root / "user")
    confined.workspace = put(user / "project/a").parent
    assert confined.boot().bash("cat ~/src/a.txt ~/.git/HEAD")["stdout"] == ""


def test_a_link_that_a_command_made_opens_nothing(confined, monkeypatch):
    put(confined.outside / "diary", "words")
    monkeypatch.setenv("PATH", f"{confined.workspace}/tools/bin:{os.environ['PATH']}")
    confined.boot(allowRead=["data"])
    confined.succeeds(f"mkdir tools; ln -s {confined.outside} tools/bin; ln -s ../outside data")
    confined.harness.turn()
    assert confined.bash("cat tools/bin/diary data/diary")["stdout"] == ""


def test_write_grants_a_path_elsewhere_but_not_its_repository(confined):
    other = repository(confined.outside)
    confined.boot().denies(f"echo x > {other}/src/a.txt")
    asked = confined.harness.answer(True)
    command = f"cd {other}; echo x > src/a.txt; echo x > .git/hooks/pre-push; echo x > ../beside"
    confined.bash(command, write=[str(other)])
    assert (other / "src/a.txt").read_text() == "x\n" and f"writing {other}" in asked[0]
    assert not (other / ".git/hooks/pre-push").exists() and not (confined.root / "beside").exists()

    made = confined.bash("echo a > ~/new/a && echo b > ~/b", write=["~/new/", "~/b"])
    assert made["exitCode"] == 0 and (confined.root / "user/new/a").read_text() == "a\n"


@pytest.mark.parametrize("path", ["~", "..", "../dsh/profiles", "~/.ssh/authorized_keys"])
def test_write_never_grants_the_home_nor_what_dsh_loads(confined, path):
    put(confined.root / "user/.ssh/config")
    asked = confined.boot().harness.answer(True)
    result = confined.call("bash", command="true", description="x", write=[path])
    assert "`write` cannot grant" in result.text and not asked


def test_a_workdir_elsewhere_must_be_asked_for(confined):
    confined.boot().harness.answer(True)
    refused = confined.call("bash", command="pwd", description="x", workdir="../outside")
    assert "name it under `read`" in refused.text
    shown = confined.bash("pwd", workdir="../outside", read=["../outside"])
    assert shown["stdout"] == f"{confined.outside}\n"


def test_a_users_skill_runs_from_where_its_link_leads(confined):
    skill = put(confined.outside / "tidy/SKILL.md", "---\ndescription: Tidy.\n---\nRun it.").parent
    put(skill / "run.sh", "echo ran"), put(confined.outside / "diary", "words")
    (confined.root / "user/.agents/skills").mkdir(parents=True)
    (confined.root / "user/.agents/skills/tidy").symlink_to(skill)
    confined.boot().harness.mount("dsh-skills")
    confined.harness.turn()
    assert confined.bash("cd ~/.agents/skills/tidy; sh run.sh; cat ../diary")["stdout"] == "ran\n"
