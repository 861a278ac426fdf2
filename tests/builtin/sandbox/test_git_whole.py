"""With `gitWrite`, a git command in a clone either works or changes nothing."""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from dsh.builtin.sandbox.git_writes import data as git_data
from dsh.builtin.sandbox.git_writes.journal import Journal, hold
from tests.builtin.sandbox.support import git, put
from tests.builtin.sandbox.test_asking import ME

pytestmark = pytest.mark.slow

# Each branch changes `a` first and `z` last, so that git is refused between the two.
UPSTREAM = """
    git init -q -b main library; git -C library commit -q --allow-empty -m library
    git init -q -b main origin; cd origin; mkdir hooks src lib
    for f in README.md old a z hooks/pre-push src/one lib/two; do echo main > $f; done
    git add .; git commit -qm main
    commit() { git add -A; git commit -qm $1; }
    branch() { git switch -qc $1 main; echo $1 | tee a z; eval "$2"; commit $1; }
    branch review 'git rm -qr old lib; mkdir -p old docs/x; echo 1 | tee lib old/f docs/x/f new
        chmod +x new; ln -s README.md link'
    echo more > src/one; git commit -qam more
    branch hooks 'git rm -qr lib old; ln -s a link; echo changed > hooks/pre-push'
    branch module 'git -c protocol.file.allow=always submodule -q add "$PWD/../library" module'
    git switch -q main; cd ..; git clone -q origin work; cd work; git config core.hooksPath hooks
    git switch -qc mine; git branch -qu origin/main; echo mine > src/mine; commit mine
    git config branch.mine.pushRemote nowhere; git format-patch -q -2 origin/review -o ../patches
"""
WORKS = """
    git switch review; git switch mine; git checkout -b t origin/main
    git branch -u origin/review; git branch -m t u; git branch --unset-upstream
    git branch -m mine my; git switch my; git branch -d u; git branch -D review
    git cherry-pick -x main..origin/review; git revert --no-edit HEAD HEAD~
    echo x > src/one; echo y > src/y; git stash -u; git stash pop; git clean -fd; git restore .
    git reset --hard HEAD~4; git rebase origin/review; git reset --hard ORIG_HEAD
    git pull --rebase origin review; git mv README.md docs; git commit --fixup HEAD
    GIT_SEQUENCE_EDITOR=: git rebase -i --autosquash origin/review
    git switch -c other main; git rm z; git commit -m z; ! git rebase my; git rebase --abort
    ! git rebase my; git add z; git commit --allow-empty -m z2; git rebase --continue
    git switch -c stack main; git commit --allow-empty -m s1; git branch lower
    git commit --allow-empty -m s2; git -c rebase.updateRefs=true rebase my
    git init fresh; git -C fresh commit --allow-empty -m fresh
"""
REFUSED = """
    git switch hooks
    git switch module
    git merge --no-edit origin/hooks
    git merge --autostash --no-edit origin/hooks
    git reset --hard origin/hooks
    git checkout origin/hooks -- .
    git rebase --autostash origin/hooks
    git pull --rebase --autostash origin hooks
    git cherry-pick origin/hooks origin/review
    git rebase --autostash --exec true main
    git rebase --autostash --strategy resolve origin/review
    git cherry-pick --strategy resolve main..origin/review
    git am ../patches/*
    git rm -rf .
    git mv a hooks src
    git worktree add src/tree
    git worktree add ../tree
    git sparse-checkout set src
    git -c protocol.file.allow=always submodule add "$PWD/../library" src/library
    git remote rename origin theirs
    git remote add fork ../library
    git config branch.mine.remote ../library
"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    run(put(root / ".gitconfig", ME).parent, UPSTREAM, HOME=str(root))
    git(root / "work", "remote", "set-url", "origin", "../origin")
    return root


@pytest.fixture
def clone(confined, template):
    shutil.copytree(template, confined.root, symlinks=True, dirs_exist_ok=True)
    put(confined.root / "user/.gitconfig", ME)
    git(confined.workspace, "status")  # which refreshes the copied index
    return confined


def run(directory, script, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    words = ["bash", "-ec", script]
    done = subprocess.run(words, cwd=directory, env=env | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def files(work, but=".git/objects/"):
    """With their modes."""
    return {
        name: (path.lstat().st_mode, path.is_symlink() and path.readlink(), content(path))
        for path in work.rglob("*")
        if not (name := str(path.relative_to(work))).startswith(but)
    }


def content(path):
    return stat.S_ISREG(path.lstat().st_mode) and path.read_bytes()


def stopped(machine, command):
    """The reason. Not a byte of the repository may differ, but for its objects."""
    work = machine.root / "work"
    before = files(work)
    value = machine.bash(command, gitWrite=True)
    assert value["exitCode"] != 0 and "was put back" in value["stderr"], (command, value)
    assert "run it again with outsideSandbox" in value["note"]
    assert files(work) == before, command
    return value["stderr"]


def test_everyday_commands_end_as_they_do_with_no_sandbox(clone):
    def state(work):
        reports = ("status", "-sb"), ("log", "--all", "--topo-order", "--format=%s %T %D")
        kept = [git(work, *words) for words in reports], sorted(os.listdir(work / ".git"))
        return kept, (work / ".git/config").read_text(), files(work, but=(".git", "fresh/.git"))

    free = shutil.copytree(clone.workspace, clone.root / "free", symlinks=True)
    script = f"export GIT_{{AUTHOR,COMMITTER}}_DATE=2020-01-01T00:00:00Z\n{WORKS}"
    run(free, script)
    clone.boot(allowRead=[".."]).harness.answer(True)
    value = clone.bash(f"set -e; {script}", gitWrite=True)
    assert value["exitCode"] == 0 and "error: could not write" not in value["stderr"], value
    assert state(clone.workspace) == state(free)


def test_a_refused_command_changes_nothing(clone):
    put(clone.workspace / "src/one", "not committed"), put(clone.workspace / "notes")
    clone.boot(allowRead=[".."]).harness.answer(True)
    for command in map(str.strip, REFUSED.strip().splitlines()):
        stopped(clone, f"cd . && {command}")  # or dsh would refuse some before they start
    put(clone.workspace / "hooks/pre-push", "the user's edit"), put(clone.workspace / "hooks/new")
    assert "hooks/new" in stopped(clone, "git stash -u")
    stopped(clone, "git clean -fd 2>/dev/null | cat; false")


def test_the_first_note_names_the_grant_that_works(clone):
    def first_note(command):
        value = clone.bash(command)
        assert value["exitCode"], value
        return value["note"]

    asked = clone.boot().harness.answer(True)
    for command, why in [
        ("git worktree add -b new src/tree", "`git worktree add …` writes"),
        ("git rebase -X theirs origin/review", "`git rebase -X …` writes"),
    ]:
        refusal = clone.call("bash", command=command, description="x", gitWrite=True).text
        for text in (first_note(command), refusal):
            assert why in text and text.endswith("Call again with outsideSandbox: true.")
    assert "hooks/pre-push, which is read-only" in first_note("git rebase origin/hooks")
    git(clone.workspace, "config", "commit.gpgSign", "true")
    assert "commit.gpgSign" in first_note("git rebase origin/review")
    assert not asked

    git(clone.workspace, "config", "commit.gpgSign", "false")
    assert "gitWrite: true" in first_note("git rebase origin/review")
    assert clone.bash("git rebase origin/review", gitWrite=True)["exitCode"] == 0
    assert clone.bash("git worktree add -b new src/tree", outsideSandbox=True)["exitCode"] == 0
    assert clone.bash("git -C src/tree commit --allow-empty -m x", gitWrite=True)["exitCode"] == 0


def test_only_the_refused_command_is_taken_back(clone):
    hook = "#!/bin/sh\ngit config husky.was here\necho ran > src/hook.log\n"
    put(clone.workspace / "hooks/post-commit", hook).chmod(0o755)
    clone.boot(allowRead=[".."]).harness.answer(True)
    value = clone.bash("git commit -q --allow-empty -m kept && git switch hooks", gitWrite=True)
    assert re.findall("dsh: `(git [a-z]+)", value["stderr"]) == ["git config", "git switch"]
    assert git(clone.workspace, "log", "-1", "--format=%s %D") == "kept HEAD -> mine\n"
    assert git(clone.workspace, "status", "-s") == "?? hooks/post-commit\n?? src/hook.log\n"


def test_a_switch_that_reaches_above_the_workspace_or_through_a_hard_link_is_taken_back(clone):
    (clone.outside / "z").hardlink_to(clone.workspace / "z")
    clone.boot(allowRead=[".."]).harness.answer(True)
    assert "work/z" in stopped(clone, "git switch review")
    clone.workspace /= "src"
    clone.boot(allowRead=[".."]).harness.answer(True)
    stopped(clone, "git switch review")


def test_a_submodule_that_is_checked_out_is_updated_and_cannot_be_half_removed(clone):
    work, library = clone.workspace, clone.workspace / "module"
    git(work, "switch", "-q", "module"), git(work, "submodule", "update", "--init")
    put(library / "f"), git(library, "add", "."), git(library, "commit", "-qm", "ahead")
    clone.boot(allowRead=[".."]).harness.answer(True)
    stopped(clone, "git submodule deinit -f module")
    stopped(clone, "git rm -f module")
    assert clone.bash("git submodule update", gitWrite=True)["exitCode"] == 0
    assert git(work, "status", "-s") == "" and not (library / "f").exists()


def test_a_linked_worktree_tracks_and_is_taken_back_like_any_other(clone):
    git(clone.workspace, "worktree", "add", "-q", tree := clone.root / "tree")
    clone.workspace = tree
    clone.boot(allowRead=[".."]).harness.answer(True)
    before = files(tree)
    stopped(clone, "git switch hooks")
    assert files(tree) == before
    assert clone.bash("git switch review", gitWrite=True)["exitCode"] == 0
    assert git(tree, "status", "-sb") == "## review...origin/review\n"


def test_a_missing_hooks_directory_stays_missing_and_holds_up_no_other_switch(clone):
    git(clone.workspace, "config", "core.hooksPath", "docs/x")
    clone.boot(allowRead=[".."]).harness.answer(True)
    assert "work/docs." in stopped(clone, "git switch review")
    git(clone.workspace, "config", "core.hooksPath", "absent")
    assert clone.bash("git switch review", gitWrite=True)["exitCode"] == 0
    assert git(clone.workspace, "status", "-sb") == "## review...origin/review\n"


def test_a_worktree_on_another_file_system_is_put_back_too(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (old := Path(other, "link")).symlink_to("target")
        journal = Journal(tmp_path)
        put(Path(other, "script")).chmod(0o755)
        before = files(old.parent)
        for name in before:
            with hold(Path(other, name)) as place:
                journal.unlink(place)
                Path(place.held).write_text("new")
                journal.made(place)
        assert journal.undo() and files(old.parent) == before and not journal.store.exists()


def test_upkeep_that_is_refused_takes_no_commit_back(clone):
    work = clone.workspace
    git(work, "worktree", "add", "-q", clone.root / "tree")
    for number in range(2):
        git(work, "commit", "-q", "--allow-empty", "-m", str(number))
        git(work, "repack", "-q")
    git(work, "config", "gc.autoPackLimit", "1")
    clone.boot(allowRead=[".."]).harness.answer(True)
    value = clone.bash("git commit --allow-empty -m kept", gitWrite=True)
    assert value["exitCode"] == 0 and "Auto packing" in value["stderr"], value
    assert git(work, "log", "-1", "--format=%s") == "kept\n"


OLD = [("core.bare", "false"), ("remote.o.url", "u"), ("branch.a.b.pushremote", "fork")]
TRACKS = [("branch.c.remote", "o"), ("branch.c.merge", "refs/heads/c")]


@pytest.mark.parametrize(
    ("new", "is_allowed"),
    [
        ([*OLD, *TRACKS, ("branch.c.rebase", "true")], True),
        (OLD[:2], True),
        ([*OLD[:2], ("branch.c.pushremote", "fork")], True),
        ([*OLD, ("branch.c.pushremote", "fork")], False),
        ([*OLD[:2], ("branch.a.b.remote", "o")], False),
        ([*OLD, ("branch.c.remote", "../elsewhere")], False),
        ([*OLD, ("branch.c.mergeoptions", "-s mine")], False),
        ([*OLD, ("branch.autosetupmerge", "false")], False),
        ([*OLD, ("include.path", "../a")], False),
        ([*OLD, ("remote.o.pushurl", "u")], False),
        ([OLD[1], OLD[0], OLD[2]], False),
        (OLD[1:], False),
    ],
)
def test_only_what_branches_track_may_change_in_the_config(new, is_allowed):
    assert git_data.only_tracking_differs(OLD, new) == is_allowed
