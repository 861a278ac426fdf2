import os
import random
import subprocess

import pytest

from dsh.builtin.shared.gitignore import walk
from tests.builtin.sandbox.support import git, put

pytestmark = pytest.mark.slow


@pytest.fixture
def tree(files):
    for name in ("a.py", "src/b.py", "src/deep/c.ts", "src/x.log", ".ci/d.yml", "build/e.py"):
        put(files.workspace / name, f"one\r\nneedle in {name}\r\n")
    put(files.workspace / ".gitignore", "\ufeffbuild/\r\n*.log\r\n")
    put(files.workspace / ".git/config", "needle")
    return files


@pytest.mark.parametrize(
    ("args", "paths"),
    [
        ({"pattern": "*.py"}, ["a.py", "src/b.py"]),
        ({"pattern": "./*.py"}, ["a.py"]),
        ({"pattern": "src/*"}, ["src/b.py"]),
        ({"pattern": "**/*.{ts,yml}"}, [".ci/d.yml", "src/deep/c.ts"]),
        ({"pattern": "[!a].p?"}, ["src/b.py"]),
        ({"pattern": "**", "path": "src"}, ["src/b.py", "src/deep/c.ts"]),
        ({"pattern": "*.ts, *.yml"}, [".ci/d.yml", "src/deep/c.ts"]),
        ({"pattern": "*", "path": "build"}, ["build/e.py"]),
    ],
)
def test_glob(tree, args, paths):
    assert tree.value("glob", **args)["paths"] == paths


def test_glob_takes_a_name_as_it_prints_it(files):
    put(files.workspace / "app/[id]/page.tsx", "")
    assert files.value("glob", pattern="app/[id]/*.tsx")["paths"] == ["app/[id]/page.tsx"]


def test_a_directory_that_ignores_itself_is_searched_only_when_named(files):
    put(files.workspace / ".venv/.gitignore", "*")
    put(files.workspace / ".venv/lib/a.py", "")
    assert files.value("glob", pattern="*.py")["paths"] == []
    assert files.value("glob", pattern="*.py", path=".venv")["paths"] == [".venv/lib/a.py"]


def test_rules_apply_with_no_repository_and_in_a_worktree(files):
    for name in ("src/a.log", "src/b.local"):
        put(files.workspace / name, "")
    put(files.workspace / ".gitignore", "*.log")
    assert files.value("glob", pattern="*", path="src")["paths"] == ["src/b.local"]
    put(files.workspace / ".git", f"gitdir: {files.outside}/worktrees/w\n")
    put(files.outside / "worktrees/w/commondir", "../..\n")
    put(files.outside / "info/exclude", "*.local")
    assert files.value("glob", pattern="*", path="src")["paths"] == []


def test_glob_takes_an_absolute_pattern_below_its_path(tree):
    assert tree.value("glob", pattern=f"{tree.workspace}/*.py")["paths"] == ["a.py"]
    assert "set path" in tree.call("glob", pattern=f"{tree.outside}/*").error.message


def test_grep_gives_path_line_and_text(tree):
    text = tree.call("grep", pattern=r"needle.*\w$", include="*.py").text
    assert text == "a.py:2:needle in a.py\nsrc/b.py:2:needle in src/b.py"
    assert tree.call("grep", pattern="(?i)ONE", path="src/x.log").text == "src/x.log:1:one"
    assert tree.call("grep", pattern="absent").text == "(no matches)"


def test_grep_passes_over_what_is_not_text(files):
    put(files.workspace / "binary", b"needle\0")
    put(files.workspace / "é", "x" * 5000 + "needle")
    os.mkfifo(files.workspace / "pipe")
    (files.workspace / "loop").symlink_to(".")
    [match] = files.value("grep", pattern="needle")["matches"]
    assert match["path"] == "é" and match["text"].endswith("needle [line cut]")


def test_bad_searches_are_named(files):
    assert "not valid" in files.call("grep", pattern="(").error.message
    assert "No such file" in files.call("grep", pattern="a", path="nowhere").error.message
    assert "No such file" in files.call("glob", pattern="a", path="nowhere").error.message
    assert "too many" in files.call("glob", pattern="{a,b}" * 40).error.message


def test_results_are_capped_and_say_so(files):
    for n in range(501):
        put(files.workspace / f"{n}.txt", "needle")
    for result, count in [
        (files.call("glob", pattern="*"), 500),
        (files.call("grep", pattern="needle"), 250),
    ]:
        *lines, last = result.text.splitlines()
        assert len(lines) == count and last.startswith("[output cut")


def test_a_runaway_pattern_ends_at_the_deadline_with_what_was_found(files):
    put(files.workspace / "f", f"aa\n{'a' * 80}b\n")
    files.harness.unmount(files.handles["grep"])
    files.harness.mount("tool-grep", {"timeoutSeconds": 1})
    result = files.call("grep", pattern="(a+)+$")
    assert result.value["timedOut"]
    assert result.text.startswith("f:1:aa\n[output cut: the search ran out of time")


def test_the_walk_ignores_what_git_ignores(machine):
    rng, work = random.Random(7), machine.workspace
    git(work, "init", "-q")
    directories = ["", "a/", "b/", "a/b/", "a/b/a/", "b/c d/"]
    for directory in directories:
        for name in ("x.py", "y.c", "ab", "#z", "!w", "t "):
            put(work / f"{directory}{name}")
    pieces = ["a", "b", "*", "**", "*.py", "?.c", "[ax]*", "[!a]", "?**", r"\#z", r"\!w", r"t\ "]
    pieces += ["c d", "[[:alpha:]]b", "[a-c]", "ab  ", "#z", "[", "x.py"]

    def line():
        path = "/".join(rng.choices(pieces, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "!", "/", "!/"]) + path + rng.choice(["", "", "/"])

    for _ in range(300):
        rules = {
            name: "\n".join(line() for _ in range(3))
            for name in (".gitignore", "a/.gitignore", ".git/info/exclude")
        }
        for name, text in rules.items():
            put(work / name, text)
        listed = git(work, "ls-files", "-oz", "--exclude-standard").split("\0")[:-1]
        assert set(walk(work, work, ())) == {f"{work}/{name}" for name in listed}, rules


def test_the_command_searches_without_importing_from_the_workspace(dsh):
    put(dsh.cwd / "json.py", "raise SystemExit('needle')")
    run = dsh.turn(("glob", {"pattern": "*.py"}), ("grep", {"pattern": "needle"}))
    assert run.results[0]["value"]["paths"] == ["json.py"]
    assert run.results[1]["value"]["matches"][0]["line"] == 1


def test_context_lines_are_those_of_grep_itself(files):
    chance = random.Random(1)
    for name in "ab":
        lines = chance.choices(["needle", "hay", ""], [1, 6, 1], k=80)
        put(files.workspace / name, "\n".join(["needle", *lines, "needle"]))
    argv = ["grep", "-n", "-C2", "needle", "a", "b"]
    theirs = subprocess.check_output(argv, cwd=files.workspace, text=True)
    assert f"{files.call('grep', pattern='needle', context=2).text}\n" == theirs

    put(files.workspace / "a", f"{'long ' * 999}\nneedle\n" + "hay\nneedle\n" * 300)
    value = files.value("grep", pattern="needle", path="a", context=1)
    assert value["truncated"] and sum("context" not in each for each in value["matches"]) == 250
    assert value["matches"][0]["text"].endswith("long  [line cut]")
