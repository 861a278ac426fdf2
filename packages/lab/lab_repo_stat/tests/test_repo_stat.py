import json
import os
import subprocess

import pytest


def git(directory, *arguments, check=True):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, *map(str, arguments)]
    done = subprocess.run(command, cwd=directory, check=check, capture_output=True, text=True)
    return done.stdout.strip()


def make_repository(directory):
    directory.mkdir(exist_ok=True)
    git(directory, "init")
    (directory / "a.txt").write_text("one\n")
    git(directory, "add", ".")
    git(directory, "commit", "-m", "First")
    return directory


@pytest.fixture(autouse=True)
def mounted(harness, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(harness.workspace.parent))
    monkeypatch.setenv("LC_ALL", "C")
    harness.mount("lab-repo-stat")


@pytest.fixture
def repo(harness):
    return make_repository(harness.workspace)


def test_a_model_reads_the_head_and_the_changes(harness, repo):
    (repo / "a.txt").write_text("changed\n")
    (repo / "新.txt").touch()
    [result] = harness.turn(calls=[("repo_stat", {})]).results
    head = git(repo, "rev-parse", "--short", "HEAD")
    assert result["value"] == {"head": head, "dirtyCount": 2, "dirty": [" M a.txt", "?? 新.txt"]}
    assert json.loads(result["content"][0]["text"]) == result["value"]


def test_all_entries_are_counted_and_twenty_are_listed(harness, repo):
    for number in range(25):
        (repo / f"line\nbreak {number}").touch()
    value = harness.call("repo_stat").value
    assert (value["dirtyCount"], len(value["dirty"])) == (25, 20)


def test_path_is_relative_to_the_workspace_and_beats_the_shells_git_dir(harness, repo, monkeypatch):
    git(repo, "init", "inner")
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    value = harness.call("repo_stat", {"path": "inner"}).value
    assert value == {"head": None, "dirtyCount": 0, "dirty": []}


@pytest.mark.parametrize(
    ("path", "reason"), [(".", "not a git repository"), ("absent", "is not a directory")]
)
def test_no_repository_is_a_tool_error(harness, path, reason):
    error = harness.call("repo_stat", {"path": path}).error
    assert error.code == "TOOL_ERROR"
    assert reason in error.message


def test_a_missing_git_is_named(harness, monkeypatch):
    monkeypatch.setenv("PATH", str(harness.workspace))
    assert "needs git" in harness.call("repo_stat").error.message


def monitor(repo, program):
    git(repo, "config", "core.fsmonitor", program)


def hook(repo, program):
    (repo / ".git/hooks").mkdir(exist_ok=True)
    (repo / ".git/hooks/post-index-change").symlink_to(program)
    os.utime(repo / "a.txt", (1, 1))


def content_filter(repo, program):
    git(repo, "config", "filter.odd=name.clean", program)
    git(repo, "config", "filter.odd=name.required", "true")
    (repo / ".gitattributes").write_text("a.txt filter=odd=name\n")
    os.utime(repo / "a.txt", (1, 1))


def submodule_filter(repo, program):
    inner = make_repository(repo / "inner")
    git(repo, "add", "inner")
    content_filter(inner, program)


def partial_clone(repo, program):
    tree = git(repo, "rev-parse", "HEAD^{tree}")
    (repo / ".git/objects" / tree[:2] / tree[2:]).unlink()
    git(repo, "config", "remote.origin.url", repo)
    git(repo, "config", "remote.origin.promisor", "true")
    git(repo, "config", "remote.origin.uploadpack", program)


@pytest.mark.parametrize("plant", [monitor, hook, content_filter, submodule_filter, partial_clone])
def test_the_repository_cannot_make_it_run_a_program(harness, repo, tmp_path, plant):
    program, mark = tmp_path / "program", tmp_path / "ran"
    program.write_text(f"#!/bin/sh\ntouch '{mark}'\nexit 1\n")
    program.chmod(0o755)
    plant(repo, program)

    assert harness.call("repo_stat").is_error == (plant is partial_clone)
    assert not mark.exists()
    git(repo, "status", check=False)
    assert mark.exists(), "plain git was expected to run the program"
