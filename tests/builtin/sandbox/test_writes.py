"""Where a confined command can write, on each Linux backend."""

import os
from pathlib import Path

import pytest

from tests.builtin.sandbox.support import put, python, repository


def test_the_workspace_is_writable(confined):
    confined.boot().succeeds("mkdir -p a/b && echo hi > a/b/f && mv a/b/f g && rm -r a")
    assert (confined.workspace / "g").read_text() == "hi\n"


def test_nothing_outside_can_be_changed(confined):
    file = put(confined.outside / "f")
    before = file.stat()
    (confined.workspace / "link").symlink_to(confined.outside)
    confined.boot(allowRead=["../outside"]).denies(
        "echo x > ../outside/new",
        "echo x >> ../outside/f",
        "echo x > link/f",
        "rm ../outside/f",
        "mkdir ../outside/d",
        "chmod 777 link/f",
        "touch -d 2001-01-01 ../outside/f",
        f"chown {os.getuid()} ../outside/f",
        python("import os; os.truncate('../outside/f', 0)"),
        python("import os; os.fchmod(os.open('../outside/f', os.O_RDONLY), 0o777)"),
    )
    assert confined.bash("ln ../outside/f hard && echo x > hard")["exitCode"]
    assert confined.bash(python("import os; os.setxattr('link/f', 'user.a', b'b')"))["exitCode"]
    assert confined.succeeds("cat ../outside/f") == "original"
    assert os.listdir(confined.outside) == ["f"]
    assert file.stat().st_ctime_ns == before.st_ctime_ns


def test_modes_and_times_can_be_set_in_the_workspace(confined):
    confined.boot().succeeds(
        "mkdir d && cd d && touch -d @1000 f && chmod 751 f && cp -a f g && touch -a -d @2000 g"
        " && ln -s ../../outside l && touch -h -d @3000 l && tar cf t g && rm g && tar xf t"
    )
    copy = (confined.workspace / "d/g").stat()
    assert (copy.st_mode & 0o777, copy.st_mtime) == (0o751, 1000)
    assert (confined.workspace / "d/l").lstat().st_mtime == 3000


def test_workdir_does_not_widen_the_grant(confined):
    value = confined.boot(allowRead=["../outside"]).bash("pwd; touch f", workdir="../outside")
    assert value["stdout"] == f"{confined.outside}\n"
    assert not os.listdir(confined.outside)


def test_the_temporary_directory_is_private_and_lasts_for_the_run(confined):
    temp = Path(confined.boot().succeeds('echo kept > "$TMPDIR/f"; printf %s "$TMPDIR"'))
    assert confined.succeeds('cat "$TMPDIR/f"') == "kept\n"
    assert temp.stat().st_mode & 0o777 == 0o700
    confined.value("write", file_path=str(temp / "g"), content="")
    confined.close()
    assert not temp.exists()


def test_read_only_mode_leaves_only_the_temporary_directory(confined):
    file = put(confined.workspace / "f")
    value = confined.boot("read-only").denies("touch new", "echo x > f", "chmod 700 f")
    assert "read-only" in value["note"]
    assert (
        confined.succeeds('cp f "$TMPDIR/f" && cat "$TMPDIR/f"') == file.read_text() == "original"
    )


def test_what_dsh_loads_is_protected_inside_the_workspace(confined):
    work = confined.workspace
    confined.home = work / "deep" / "home"
    kept = [put(confined.home / "patch.yml"), put(work / "pkg/src/p.py"), put(work / "file.py")]
    put(work / "pkg/README")
    confined.boot(trusted=[work / "pkg/src", work / "file.py"]).denies(
        "echo x > deep/home/patch.yml",
        "echo x > deep/home/settings.yaml",
        "echo x > pkg/src/p.py",
        "echo x > file.py",
        "rm file.py",
        "mv pkg moved",
        "mv deep moved",
    )
    confined.succeeds("echo x > pkg/README")
    assert [path.read_text() for path in kept] == ["original"] * 3


def test_a_protected_link_cannot_be_replaced_nor_a_missing_path_made(confined):
    work = confined.workspace
    put(work / "real/p.py"), put(work / "a/other/f"), put(work / "b/other/f")
    (work / "a/link").symlink_to("../real")
    confined.boot(trusted=[work / "a/link/p.py", work / "b/not/yet.py"])
    confined.denies("rm a/link", "echo x > real/p.py", "mkdir b/not", "mv b c")
    confined.succeeds("touch a/other/new b/other/new")


def test_a_workspace_inside_what_dsh_loads_is_read_only(confined):
    value = confined.boot(trusted=[confined.root]).denies("touch f")
    assert f"{confined.root} is code" in value["note"]


@pytest.mark.parametrize("workspace", ["user", "."])
def test_a_workspace_that_holds_the_home_directory_is_read_only(confined, workspace):
    confined.workspace = confined.root / workspace
    assert "home directory" in confined.boot().denies("echo x > ~/.bashrc")["note"]
    assert confined.call("write", file_path="~/.bashrc", content="x").error.code == "DENIED"
    assert not os.listdir(confined.root / "user")


def test_programs_planted_on_the_path_are_not_run_unconfined(confined, monkeypatch):
    repository(confined.workspace)
    for name in ("bwrap", "git", "bash"):
        script = f"#!/bin/sh\ntouch {confined.outside}/ran\n"
        put(confined.workspace / "bin" / name, script).chmod(0o755)
    confined.boot()
    monkeypatch.setenv("PATH", f"{confined.workspace}/bin:bin:{os.environ['PATH']}")
    assert confined.succeeds("echo hi") == "hi\n"
    assert not os.listdir(confined.outside)


@pytest.mark.parametrize("abi", [1, 2])
def test_an_old_landlock_cannot_truncate_outside(machine, abi):
    machine.backend = "landlock"
    file, sandbox = put(machine.outside / "f"), machine.boot().harness.ctx.get("sandbox")
    sandbox.backend = type(sandbox.backend)(abi, machine.workspace)
    machine.denies(
        python("import os; os.truncate('../outside/f', 0)"),
        python("import os; os.open('../outside/f', os.O_RDONLY | os.O_TRUNC)"),
        ": > ../outside/f",
    )
    assert machine.succeeds("echo long > f; echo a > f; cat f") == "a\n"
    assert file.read_text() == "original"
