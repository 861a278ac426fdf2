import resource
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.cli import Dsh
from tests.support.crashes import CHANGES, prepare, recover, sabotaged
from tests.support.homes import start_from
from tests.support.index import Index
from tests.support.packages import wheel
from tests.support.profiles import directory, on_disk, plugins

# What dsh is about to do when it is stopped.
PHASES = {
    "resolve": r"Popen .* pip compile",
    "clone": r"os.link .*/b/__init__.py",
    "install": r"Popen .* pip (un)?install",
    "record": r"os.rename .*staging/manifest.json",
    "number": r"os.rename .*/staging .*/4$",
    "tried": r"os.rename .*/4 .*/staging$",
    "switch": r"os.rename .*/profile.json$",
}
REACHED = {
    "add": list(PHASES),
    "update": list(PHASES),
    "remove": list(PHASES)[1:],
    "rollback": ["switch"],
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, shared_cache, default_home):
    maker = Dsh(tmp_path_factory.mktemp("prepared"), shared_cache)
    start_from(maker, default_home)
    with Index(maker.root / "index") as index:
        maker.env["UV_DEFAULT_INDEX"] = index.url
        prepare(maker, index)
        yield maker


@pytest.fixture
def old(dsh, prepared):
    """Start from OLD, with an index that the test leaves as it is."""
    dsh.env["UV_DEFAULT_INDEX"] = prepared.env["UV_DEFAULT_INDEX"]
    start_from(dsh, prepared.home)
    return prepared.home


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_each_phase_leaves_the_old_or_the_new(dsh, old, change):
    command = CHANGES[change][0]
    for phase in REACHED[change]:
        sabotaged(dsh, "kill", PHASES[phase], *command, code=-signal.SIGKILL)
        assert recover(dsh, change) == "old", phase
        start_from(dsh, old)
    (directory(dsh) / "generations/debris").mkdir()
    sabotaged(dsh, "kill", r"rmtree .*/trash", *command, code=-signal.SIGKILL)
    assert recover(dsh, change) == "new"
    dsh("doctor")


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_during_the_trial_boot_leaves_the_old(dsh, old, change):
    code = "import os\ndef apply(ctx):\n    if 'STRIKE' in os.environ: os.killpg(os.getppid(), 9)"
    dsh.write("strike.py", code)
    dsh.write(dsh.home / "patch.yml", "- {id: strike, name: ../strike.py}")
    dsh(*CHANGES[change][0], env={"STRIKE": "1"}, code=-signal.SIGKILL)
    assert recover(dsh, change) == "old"


@pytest.mark.no_home
def test_a_kill_while_a_profile_is_first_made_leaves_none(dsh):
    command = ["plugin", "add", wheel(dsh.root, "a"), "--profile", "new"]
    for pattern in (r"open .*/pyvenv.cfg", r"rename .*/staging .*/2$", r"rename .*/profile.json$"):
        sabotaged(dsh, "kill", pattern, *command, code=-signal.SIGKILL)
        assert dsh("profile", "list", "--json").json() == []
    dsh(*command)
    assert plugins(dsh, "--profile", "new") == {"a": ("1.0", True)}


@pytest.mark.parametrize("change", CHANGES)
def test_a_failed_write_at_each_phase_changes_nothing(dsh, old, change):
    before = on_disk(dsh)
    for phase in (each for each in REACHED[change] if "Popen" not in PHASES[each]):
        failed = sabotaged(dsh, "full", PHASES[phase], *CHANGES[change][0], code=1)
        assert "No space left" in failed.stderr
        assert before.items() <= on_disk(dsh).items()
    assert recover(dsh, change) == "old"


@pytest.mark.no_home
def test_every_file_of_a_new_generation_is_synced_before_the_switch(dsh):
    def change(*words):
        said = sabotaged(dsh, "sync", str(dsh.root / "synced"), *words).stderr
        assert "/a/__init__.py" in said and "UNSYNCED" not in said, said
        return said

    code = "def apply(ctx):\n    if not ctx.trial: open(__path__[0] + '/late', 'w').write('x')"
    change("plugin", "add", wheel(dsh.root, "a", code=code))
    dsh("tools")  # what a run writes into the live generation is cloned too
    assert "/a/late" in change("plugin", "add", wheel(dsh.root, "b"))
    change("plugin", "remove", "b")
    dsh("profile", "export", "out")
    change("profile", "import", "out", "--profile", "other")


def test_a_write_that_fails_inside_uv_changes_nothing(dsh, index):
    prepare(dsh, index)
    wheel(index.directory, "c", files={"c/large": "x" * 300_000})

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "cannot" in dsh("plugin", "add", "c", preexec_fn=limit, code=1).stderr
    assert recover(dsh, "add") == "old"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="a small disk is mounted with bubblewrap")
def test_a_disk_that_is_really_full_changes_nothing(dsh, index):
    prepare(dsh, index)
    wheel(index.directory, "c", files={"c/large": "x" * 6_000_000})
    home, after = dsh.home, dsh.root / "after"
    shutil.copytree(home, dsh.root / "saved", symlinks=True)
    script = f'cp -a {dsh.root}/saved/. {home}; "$@"; status=$?; cp -a {home} {after}; exit $status'
    small = ["bwrap", "--dev-bind", "/", "/", "--size", "5000000", "--tmpfs", str(home)]
    if subprocess.run([*small, sys.executable, "-c", ""], capture_output=True).returncode:
        pytest.skip("bubblewrap cannot mount here")
    real, dsh.command = dsh.command, [*small, "sh", "-c", script, "sh", *dsh.command]
    assert "No space left" in dsh("plugin", "add", "c", code=1).stderr
    dsh.command, dsh.env["DSH_HOME"] = real, str(after)
    assert recover(dsh, "add") == "old"
