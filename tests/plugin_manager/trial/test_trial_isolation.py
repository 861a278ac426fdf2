"""Nothing that a trial does outlives it, and a plugin that behaves well passes all the same."""

import os
import sys

import pytest

from tests.support.damage import DAMAGES
from tests.support.namespaces import RIGHTS, available
from tests.support.packages import REPORTER, wheel
from tests.support.profiles import directory, refused, tools, whole_tree, write_patch

MIGRATES = """
import os, pathlib, shutil, sqlite3, subprocess
def apply(ctx):
    (ctx.home / "notes").rename(ctx.home / "notes-2")
    (pathlib.Path(os.environ["DSH_HOME"]) / "notes-2/first").write_text("migrated")
    with sqlite3.connect(ctx.home / "notes.db") as db:
        db.execute("create table t (x)")
    subprocess.run(["sh", "-c", "echo more >> linked/file"], cwd=ctx.home, check=True)
    shutil.rmtree(ctx.home / "sessions", ignore_errors=True)
    assert "FAIL" not in os.environ
"""
SCRIBBLES = """
import subprocess
def apply(ctx):
    if ctx.trial:
        subprocess.run(["sh", "-c", "echo 1/0 >> __init__.py"], cwd=__path__[0], check=True)
        (ctx.directory / "scribble").touch()
"""
REMEMBERS = """
import os, pathlib
saved = pathlib.Path({where}) / "saved-path"
if not saved.exists():
    saved.write_text(os.path.realpath(__file__))
assert pathlib.Path(saved.read_text()).read_text()
"""


@pytest.fixture(params=RIGHTS)
def any_dsh(request, dsh):
    if not available(request.param):
        pytest.skip("bubblewrap cannot make a user namespace here")
    dsh.command = [*RIGHTS[request.param], *dsh.command]
    return dsh


@pytest.mark.parametrize("renames", [True, False], ids=["renames a directory", "changes files"])
def test_a_dry_run_or_a_refused_change_leaves_all_of_the_home(any_dsh, renames):
    dsh = any_dsh
    dsh("plugin", "add", wheel(dsh.root, "notes"))
    dsh.write(dsh.home / ("notes" if renames else "notes-2") / "first", "precious")
    dsh.write(dsh.home / "sessions/old.jsonl", "")
    outside = dsh.write("outside/file", "precious")
    (dsh.home / "linked").symlink_to(outside.parent)
    code = MIGRATES if renames else MIGRATES.replace('(ctx.home / "notes").rename', "str")
    newer, before = wheel(dsh.root, "notes", "2", code=code), whole_tree(dsh.home)
    assert "+ notes==2" in dsh("plugin", "add", "--dry-run", newer).stdout
    assert "AssertionError" in refused(dsh, "plugin", "add", newer, env={"FAIL": "1"})
    assert whole_tree(dsh.home) == before and outside.read_text() == "precious"


def test_no_trial_writes_to_the_live_generation_or_to_uvs_cache(any_dsh, shared_cache):
    dsh = any_dsh
    dsh("plugin", "add", wheel(dsh.root, "scribbler", code=SCRIBBLES))
    dsh("plugin", "add", wheel(dsh.root, "b"))
    refused(dsh, "plugin", "add", wheel(dsh.root, "c", patch="- {id: app, disabled: true}"))
    # Where bubblewrap cannot start, the doctor finds fault with the machine.
    dsh("doctor", code=int("--disable-userns" in dsh.command))
    for command in ("model deepseek-official/other", "profile rollback"):
        dsh(*command.split())
    copies = [*dsh.home.rglob("scribbler/*.py"), *shared_cache.rglob("scribbler/*.py")]
    assert len(copies) > 2 and not any("\n1/0" in each.read_text() for each in copies)
    assert "bash" in tools(dsh) and not list(dsh.home.rglob("scribble"))


def test_a_plugin_finds_its_files_and_its_key_in_a_trial(any_dsh):
    dsh = any_dsh
    dsh("keys", "set", "NOTES_KEY", input="stored-key-123\n")
    dsh.write(dsh.home / "notes/settings", "mine")
    dsh.write(directory(dsh) / "beside", "near")
    write_patch(dsh, "- {id: mine, name: ./mine.py}")
    code = """
    inject = ["credentials"]
    def apply(ctx):
        assert ctx.credentials.get("NOTES_KEY") == "stored-key-123"
        assert (ctx.home / "notes/settings").read_text() == "mine"
    """
    dsh.write(directory(dsh) / "mine.py", "def apply(ctx): (ctx.directory / 'beside').unlink()")
    assert "warning" not in dsh("plugin", "add", wheel(dsh.root, "a", code=code)).stderr
    assert (directory(dsh) / "beside").exists()


def test_without_overlays_the_large_stores_are_not_copied(dsh):
    if not available("no namespaces"):
        pytest.skip("bubblewrap cannot make a user namespace here")
    dsh.command = [*RIGHTS["no namespaces"], *dsh.command]
    for store in ("sessions", "checkpoints"):
        dsh.write(dsh.home / store / "large", "")
    code = "def apply(ctx): assert not list(ctx.home.glob('*/large'))"
    assert "+ row a" in dsh("plugin", "add", wheel(dsh.root, "a", code=code)).stdout


@pytest.mark.parametrize(
    ("any_dsh", "where"),
    [
        ("as it is", "__path__[0]"),
        ("ordinary user", "os.environ['DSH_HOME']"),
        ("as it is", "os.getcwd()"),
        ("no namespaces", "os.getcwd()"),
    ],
    indirect=["any_dsh"],
)
def test_a_path_that_a_plugin_saves_lasts_as_long_as_the_plugin(any_dsh, where):
    dsh = any_dsh
    dsh("plugin", "add", wheel(dsh.root, "a", code=REMEMBERS.format(where=where) + REPORTER))
    assert "a" in tools(dsh)
    dsh("plugin", "add", wheel(dsh.root, "b"))
    assert dsh("profile", "gc", "--keep", "1").stdout == "Deleted generations: 1\n"
    assert "a" in tools(dsh)
    dsh("plugin", "remove", "a")
    assert dsh("profile", "gc", "--keep", "1").stdout == "Deleted generations: 2, 3\n"


@pytest.mark.parametrize("files", ["profile.json", "profile.json*"])
def test_a_saved_path_outlasts_damage_to_the_pointer(dsh, files):
    code = REMEMBERS.format(where="__path__[0]") + REPORTER
    dsh("plugin", "add", wheel(dsh.root, "a", code=code))
    tools(dsh)
    dsh("plugin", "add", wheel(dsh.root, "b"))
    for file in directory(dsh).glob(files):
        DAMAGES["nulls further in"](file)
    dsh("profile", "gc", "--keep", "1")
    assert "a" in tools(dsh)


def test_a_trial_leaves_no_scratch_directory_and_clears_an_old_one(dsh):
    old, recent = (dsh.write(f"tmp/dsh-trial-{each}/home/keys", "").parents[1] for each in "ab")
    os.utime(old, (0, 0))
    dsh("plugin", "add", wheel(dsh.root, "a"), env={"TMPDIR": str(old.parent)})
    assert list(old.parent.glob("dsh-*")) == [recent]


def test_a_trial_that_execs_as_on_macos_passes_and_refuses_alike(dsh):
    start = "import dsh.plugin_manager.trial.process as p; p.MUST_EXEC = True; import dsh.__main__"
    dsh.command = [sys.executable, "-P", "-c", start]
    (dsh.cwd / "pickle.py").write_text("1 / 0")
    is_fresh = "import sys\ndef apply(ctx): assert ctx.trial != ('dsh.cli.entry' in sys.modules)"
    dsh("plugin", "add", wheel(dsh.root, "a", code=is_fresh))
    dsh("tools", "--with", wheel(dsh.root, "b"))
    exits = "import os\ndef apply(ctx): os.system('sleep 20 &'); os._exit(7)"
    assert "exit status 7" in refused(dsh, "plugin", "add", wheel(dsh.root, "c", code=exits))
