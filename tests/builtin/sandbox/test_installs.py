"""Real installers work with their index's host alone, and leave the user's caches as they were."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from uv import find_uv_bin

from dsh.builtin.sandbox.runner.caches import KEPT_SECONDS
from tests.builtin.sandbox.support import eventually, put
from tests.builtin.sandbox.test_toolchains import asked_in
from tests.support.index import Index
from tests.support.packages import library
from tests.support.registries import Registry

pytestmark = pytest.mark.slow

UV = find_uv_bin()
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")


@pytest.fixture(autouse=True)
def no_settings_of_this_machine(monkeypatch):
    for name in [*os.environ]:
        if name.upper().startswith(("UV_", "PIP_", "NPM_", "CARGO_", "XDG_", "GO")):
            monkeypatch.delenv(name)


@pytest.fixture
def registry(machine):
    with Registry(machine.root / "registry") as server:
        yield server


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def as_user(machine, command):
    subprocess.run(command, shell=True, cwd=machine.workspace, check=True, capture_output=True)


def approved(machine, command, **args):
    machine.harness.answer(True)
    value = machine.bash(command, **args)
    assert value["exitCode"] == 0, value
    return value["stdout"]


def state(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def synced(confined):
    """A project after its user's own `uv sync`. Yields the index's address."""
    with Index(confined.root / "index") as index:
        library(index.directory, "first"), library(index.directory, "second")
        config = f'[[index]]\nurl = "{index.url}"\ndefault = true\n'
        put(confined.root / "user/.config/uv/uv.toml", config)
        project = '[project]\nname = "p"\nversion = "1"\ndependencies = ["first"]\n'
        put(confined.workspace / "pyproject.toml", project)
        as_user(confined, f"{UV} sync --link-mode=hardlink -p {sys.executable}")
        cache = state(confined.root / "user/.cache/uv")
        yield index.address
        assert state(confined.root / "user/.cache/uv") == cache


def test_uv_adds_to_an_environment_that_is_linked_to_its_cache(confined, synced):
    confined.boot(allowRead=[UV]).denies("echo >> .venv/lib/*/site-packages/first/__init__.py")
    approved(confined, f"{UV} add second", hosts=[synced])
    confined.succeeds("for each in .venv/lib/*/site-packages/*/__init__.py; do echo >> $each; done")
    confined.succeeds(f"{UV} run python -c 'import first, second'")


def test_an_install_behind_a_script_is_told_what_to_ask_for(confined, synced):
    if confined.backend == "landlock":
        pytest.skip("uv fails earlier there, beside the read-only directory")
    put(confined.workspace / "add.sh", f"{UV} add second")
    confined.boot(allowRead=[UV]).harness.answer(True)
    denied = confined.bash("sh add.sh", hosts=[synced])
    approved(confined, "sh add.sh", hosts=[synced], write=asked_in(denied, "write"))
    confined.succeeds(".venv/bin/python -c 'import second'")


def test_pip_is_told_to_ask_for_the_login_that_its_index_wants(confined):
    needs("pip")
    with Index(confined.root / "index") as index:
        library(index.directory, "first")
        index.login = "me:word"
        config = f"[global]\nindex-url = http://me:word@{index.address}/simple\n"
        put(confined.root / "user/.config/pip/pip.conf", config)
        command = "pip install --target out first"
        confined.boot().harness.answer(True)
        denied = confined.bash(command, hosts=[index.address])
        approved(confined, command, hosts=[index.address], read=asked_in(denied, "read"))
    assert (confined.workspace / "out/first").is_dir()


def test_copying_follows_no_link_out_of_the_packages(confined):
    site, theirs = confined.workspace / "env/site-packages", put(confined.outside / "a/file")
    put(site / "a.dist-info/METADATA").with_name("twin").hardlink_to(theirs)
    (confined.outside / "METADATA").hardlink_to(site / "a.dist-info/METADATA")
    (site / "out").symlink_to(theirs.parent)
    inode = theirs.stat().st_ino
    confined.boot().succeeds(": pip install; echo x > env/site-packages/a.dist-info/twin")
    assert (theirs.stat().st_ino, theirs.read_text()) == (inode, "original")


@pytest.mark.parametrize("tool", ["npm", "pnpm"])
def test_node_installs_from_the_users_registry_without_its_token(machine, registry, tool):
    needs(tool)
    machine.backend = "bubblewrap"
    registry.add_node_package("first"), registry.add_node_package("second")
    config = f"registry={registry.url}/\naudit=false\n//{registry.address}/:_authToken=word\n"
    put(machine.root / "user/.npmrc", config)
    put(machine.workspace / "package.json", "{}")
    as_user(machine, f"{tool} add first")
    theirs = state(machine.root / "user")
    registry.logins.clear()
    approved(machine.boot(), f"{tool} add second", hosts=[registry.address])
    assert machine.succeeds("""node -p 'require("first") + require("second")'""") == "firstsecond\n"
    assert set(registry.logins) == {None} and state(machine.root / "user") == theirs
    as_user(machine, f"{tool} remove second")  # pnpm refuses packages from a store at another path


def cargo_project(confined, registry, monkeypatch):
    needs("cargo")
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    registry.add_crate("first"), registry.add_crate("second")
    source = (
        f'[source.crates-io]\nreplace-with = "a"\n[source.a]\nregistry = "sparse+{registry.url}/"'
    )
    put(confined.root / "user/.cargo/config.toml", source)
    as_user(confined, "cargo init --lib --vcs none && cargo add first && cargo fetch")


def test_cargo_builds_from_the_users_downloads_and_then_from_its_own(
    confined, registry, monkeypatch
):
    cargo_project(confined, registry, monkeypatch)
    theirs = state(confined.root / "user/.cargo")
    confined.boot().succeeds("cargo check")
    approved(confined, "cargo add second && cargo fetch", hosts=[registry.address])
    built = confined.bash("cargo check")
    assert built["exitCode"] == 0 and state(confined.root / "user/.cargo") == theirs
    assert "first" not in built["stderr"] or confined.backend == "landlock"


def test_cargo_is_told_to_name_its_hosts_even_if_they_are_allowed(confined, registry, monkeypatch):
    cargo_project(confined, registry, monkeypatch)
    command = "cargo add second && cargo fetch"
    assert "`hosts`" in confined.boot(allowHosts=[registry.address]).bash(command)["note"]
    assert confined.bash(command, hosts=[registry.address])["exitCode"] == 0


def test_go_builds_from_the_users_downloads_and_then_from_its_own(confined, registry):
    needs("go")
    registry.add_go_module("first"), registry.add_go_module("second")
    settings = f"GOPROXY={registry.url} GOSUMDB=off GOFLAGS=-modcacherw"
    as_user(confined, f"go env -w {settings} && go mod init m && go get example.com/first")
    confined.boot().succeeds("go list example.com/first")
    approved(confined, "go get example.com/second && go mod download", hosts=[registry.address])
    confined.succeeds("go list example.com/first example.com/second")
    assert not [*(confined.root / "user/go").rglob("second*")]


def test_a_cache_outlasts_its_session_for_the_confined_commands_of_one_workspace(confined):
    read = "cat $PRE_COMMIT_HOME/hook ~/.cache/pre-commit/hook"
    confined.boot().succeeds("mkdir $PRE_COMMIT_HOME && echo ours > $PRE_COMMIT_HOME/hook")
    assert confined.boot().bash(read)["stdout"] == "ours\n"
    confined.harness.answer(True)
    assert "tool-caches" not in confined.bash("env", outsideSandbox=True)["stdout"]
    assert confined.boot("read-only").bash(read)["stdout"] == ""
    confined.workspace = confined.outside
    assert confined.boot().bash(f"{read} {confined.home}/tool-caches/*/*/*/hook")["stdout"] == ""


def test_a_cache_that_is_unused_for_long_is_removed(machine):
    old, recent = (put(machine.home / "tool-caches" / x / "cache/mod/a") for x in ("old", "recent"))
    (old.parent / "link").symlink_to(put(machine.outside / "kept").parent)
    old.parent.chmod(0o555)
    os.utime(old.parents[2], (0, time.time() - KEPT_SECONDS - 1))
    machine.boot().succeeds("true")
    eventually(lambda: len(os.listdir(machine.home / "tool-caches")) == 2)
    assert recent.exists() and not old.exists() and (machine.outside / "kept").exists()
