"""A checkpoint covers all that cannot be made again, and what it cannot cover is asked about."""

import os
import sqlite3

import pytest

from dsh import DshError
from dsh.builtin.checkpoints import store
from tests.builtin.checkpoints.support import bash, tree
from tests.builtin.sandbox.support import eventually, git, put, repository

LIMITS = {"maxFileMib": 1, "maxStoreMib": 16}  # so one directory may take 4 MiB
LARGE = 2**20 + 1


def boot(machine, mode="workspace-write", limits=LIMITS):
    machine.boot(mode).harness.mount("dsh-checkpoints", limits)
    return machine.harness


def run(harness, *calls):
    turn = harness.turn(calls=calls)
    turn.session.close()
    return [event.data for event in turn.events if event.type == "tool/result"]


def asking(command, *paths):
    return "bash", {**bash(command)[1], "write": list(paths)}


def sparse(path, size):
    with put(path, path.name).open("ab") as file:
        file.truncate(size)


def stored(machine):
    return sum(x.stat().st_size for x in machine.home.glob("checkpoints/*/store.sqlite"))


@pytest.mark.parametrize(
    "call",
    [
        bash("mv data dataset"),
        bash("git clean -fdxq"),
        bash("mv data/target/labels.csv .; rm -r data"),
        bash("mv build old-build; mv web/node_modules web/old"),
        ("write", {"file_path": "notes/plan.md", "content": "new"}),
        ("write", {"file_path": ".worktrees/fix/src/a.txt", "content": "new"}),
    ],
)
def test_ignored_files_come_back(machine, call):
    work = machine.workspace
    put(work / ".gitignore", "/data/\nnotes\n.worktrees/\ntarget/\nbuild/\nnode_modules\n")
    put(work / "Makefile"), put(work / "web/index.js")
    git(repository(work), "worktree", "add", "-q", ".worktrees/fix")
    (
        put(work / "data/target/labels.csv", "1"),
        put(work / "data/Makefile"),
        put(work / "notes/plan.md"),
    )
    put(work / "build/out", "built"), put(work / "web/node_modules/x/index.js", "installed")
    skipped = (".git", "build", "node_modules") if "clean" in str(call) else (".git",)
    before, harness = tree(work, skipped), boot(machine)
    reads = [("read", {"file_path": call[1]["file_path"]})] if call[0] == "write" else []
    run(harness, *reads, call)
    assert (after := tree(work, skipped)) != before
    harness.ctx.get("checkpoints").undo()
    assert tree(work, skipped) == before
    harness.ctx.get("checkpoints").redo()
    assert tree(work, skipped) == after


def test_environments_caches_and_build_output_are_neither_copied_nor_held(machine):
    work = machine.workspace
    put(work / ".gitignore", "dist/\n"), put(work / "package.json")
    put(work / "env/pyvenv.cfg"), put(work / "any/CACHEDIR.TAG")
    caches = ["env", "any", "dist", "node_modules", "src/__pycache__"]
    for name in caches:
        put(work / name / "file", os.urandom(300_000)), sparse(work / name / "large", LARGE)
    [result] = run(boot(machine), bash(f"rm -r {' '.join(caches)}"))
    assert result["value"]["exitCode"] == 0 and stored(machine) < 200_000


def test_a_turn_cannot_make_a_directory_pass_for_a_cache(machine):
    put(machine.workspace / "data/x")
    harness = boot(machine)
    run(harness, bash("touch data/CACHEDIR.TAG"))
    run(harness, bash("true"), bash("rm -r data"))
    harness.ctx.get("checkpoints").undo()
    assert (machine.workspace / "data/x").read_text() == "original"


@pytest.mark.parametrize("layout", ["flat", "by class", "oversized files", "beside a .gitkeep"])
def test_a_huge_directory_is_not_copied_and_only_a_change_to_it_asks(confined, layout):
    work = confined.workspace
    if layout == "beside a .gitkeep":
        put(work / "data/.gitkeep")
    repository(work)
    for number in range(60):
        directory = work / "data" / (str(number // 2) if layout == "by class" else "")
        sparse(directory / f"{number}.bin", 2**30 if layout == "oversized files" else 900_000)
    harness = boot(confined)
    asked, names = harness.answer(False), sorted(os.listdir(work / "data"))
    results = run(
        harness,
        bash("echo new > src/a.txt; ls data"),
        bash("rm -r data"),
        bash("mv data dataset"),
        asking("rm -r data", "data"),
        ("write", {"file_path": "data/new", "content": ""}),
    )
    assert results[0]["value"]["exitCode"] == 0 and stored(confined) < 200_000
    assert all('write: ["data"]' in each["value"]["note"] for each in results[1:3])
    assert [each["error"]["code"] for each in results[3:]] == ["DENIED"] * 2
    assert len(asked) == 2 and f"undo keeps no copy of {work}/data," in asked[0]
    assert sorted(os.listdir(work / "data")) == names
    assert harness.ctx.get("checkpoints").undo().files == ["~ src/a.txt"]


def test_a_one_shot_run_cannot_delete_or_move_a_large_file(dsh):
    sparse(dsh.cwd / "models/weights", 40 << 20)
    calls = bash("rm models/weights"), bash("mv models m"), asking("rm -r models", "models")
    *failed, denied = dsh.turn(*calls).results
    assert all(each["value"]["exitCode"] for each in failed)
    assert "raise maxFileMib" in denied["error"]["message"]
    assert os.listdir(dsh.cwd) == ["models"] and (dsh.cwd / "models/weights").exists()


@pytest.mark.parametrize(
    "command",
    [
        "mv models m",
        "mv models/a t; mv models/b models/a; mv t models/b",
        "mv models/a old; echo new > models/a",
        "mv models/a small",
        "mv data old; mkdir data; touch data/new",
        "cp models/a copy; cat models/a >> small",
    ],
)
def test_what_has_no_copy_is_renamed_back(machine, command):
    work = machine.workspace
    sparse(work / "models/a", LARGE), sparse(work / "models/b", LARGE), put(work / "small")
    for number in range(6):
        sparse(work / f"data/{number}", 900_000)
    before, harness = tree(work), boot(machine)
    asked = harness.answer(True)
    [result] = run(harness, asking(command, "."))
    assert result["value"]["exitCode"] == 0 and len(asked) == 1
    after, checkpoints = tree(work), harness.ctx.get("checkpoints")
    for _ in range(2):
        checkpoints.undo()
        assert tree(work) == before
        checkpoints.redo()
        assert tree(work) == after


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("gzip large", r"may be all that is left of them .*\): large\b"),
        ("mv ../outside/thesis .", r"only copies of older files.*: thesis$"),
    ],
)
def test_an_undo_does_not_remove_what_may_be_the_only_copy(machine, command, reason):
    sparse(machine.workspace / "large", LARGE)
    os.utime(put(machine.outside / "thesis", "years of work"), (0, 0))
    harness = boot(machine, "full-access")
    run(harness, bash(command))
    after = tree(machine.workspace)
    with pytest.raises(DshError, match=reason):
        harness.ctx.get("checkpoints").undo()
    assert tree(machine.workspace) == after


def test_a_turn_may_change_the_large_files_that_it_made(machine):
    harness = boot(machine)
    make = bash(f"head -c {LARGE} /dev/urandom > app")
    results = run(harness, make, make) + run(harness, make)
    assert [bool(each["value"]["exitCode"]) for each in results] == [False, False, True]


def test_a_directory_that_grows_too_large_keeps_what_the_call_deleted(machine):
    put(machine.workspace / "data/precious")
    harness = boot(machine)
    fill = "for n in {1..9}; do head -c 900000 /dev/urandom > data/$n; done; rm data/precious"
    run(harness, bash(fill))
    assert stored(machine) < 200_000
    assert harness.ctx.get("checkpoints").undo().files == ["+ data/precious"]


@pytest.mark.parametrize("approves", [False, True])
def test_with_a_full_disk_a_call_is_asked_about_first(machine, monkeypatch, approves):
    class Small(sqlite3.Connection):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.execute("PRAGMA max_page_count = 40")  # SQLite then reports a full disk

    harness = boot(machine)
    run(harness, bash("touch earlier"))
    file = put(machine.workspace / "f", os.urandom(500_000))
    connect = sqlite3.connect
    monkeypatch.setattr(store.sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Small))
    asked = harness.answer(approves)
    run(harness, bash("rm f"))
    assert "could not be undone: database or disk is full" in asked[0]
    assert file.exists() != approves
    if approves:  # and the turn before it is not taken for the last
        with pytest.raises(DshError, match="has no checkpoint, since database or disk is full"):
            harness.ctx.get("checkpoints").undo()
        assert harness.ctx.get("checkpoints").undo().files == ["- earlier"]


def test_an_edit_is_undone_under_each_name_of_the_file(machine):
    os.link(put(machine.workspace / "a/f"), put(machine.workspace / "b/x").with_name("g"))
    before, harness, file = tree(machine.workspace), boot(machine), {"file_path": "a/f"}
    run(harness, ("read", file), ("write", file | {"content": "new"}))
    assert harness.ctx.get("checkpoints").undo().files == ["~ a/f", "~ b/g"]
    assert tree(machine.workspace) == before


def test_a_job_runs_on_when_its_log_grows_too_large(machine):
    harness = boot(machine)
    harness.mount("dsh-jobs")
    agent = harness.agent()
    job = bash(f"head -c {LARGE} /dev/zero > log; until [ -e go ]; do sleep 0.01; done")[1]
    harness.turn(calls=[("bash", job | {"run_in_background": True})], agent=agent)
    waits = "job_output", {"job_id": "1", "wait": True}
    eventually(lambda: (machine.workspace / "log").stat().st_size == LARGE)
    harness.turn(calls=[bash("true")], agent=agent)  # its scan finds the log too large
    events = harness.turn(calls=[bash("touch go"), waits], agent=agent).events
    assert [x.data for x in events if x.type == "tool/result"][-1]["value"]["status"] == "exit 0"
