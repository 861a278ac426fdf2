"""A wheel says which environment its package goes to, before anything is installed."""

import pytest

from tests.builtin.sandbox.support import need
from tests.plugin_manager.commands.test_isolating import RUNNER, offered, row, standing
from tests.support.packages import library, project, sdist, wheel
from tests.support.profiles import refused

ASKS = row("a", "isolated: true")


@pytest.fixture(autouse=True)
def _needs_a_sandbox():
    need("bubblewrap")


@pytest.mark.parametrize("kind", ["index", "wheel", "directory", "editable"])
def test_a_package_that_asks_never_runs_outside_its_sandbox(dsh, index, kind):
    mark = dsh.root / "ran"
    options = {"code": RUNNER.format(mark=str(mark)), "patch": ASKS}
    built, source = wheel(index.directory, "a", **options), project(dsh.root / "a", "a", **options)
    spec = {"index": ["a"], "wheel": [built], "directory": [source], "editable": ["-e", source]}
    dsh("plugin", "add", *spec[kind])
    assert standing(dsh) == {"a": ("1.0", [])} and not mark.exists()


def test_an_older_release_that_asks_is_refused_with_the_command_to_isolate_it(dsh, index):
    mark = dsh.root / "ran"
    library(index.directory, "click", "1.0")
    wheel(index.directory, "a", "1.0", code=RUNNER.format(mark=str(mark)), patch=ASKS)
    wheel(index.directory, "a", "2.0", requires=["click<2"])
    message = refused(dsh, "plugin", "add", "a")
    assert "asks to be isolated" in message and not mark.exists()
    dsh(*offered(message))
    assert standing(dsh) == {"a": ("2.0", [])}


def test_reading_a_wheel_builds_no_release_that_a_constraint_rules_out(dsh, index):
    mark = dsh.root / "built"
    library(index.directory, "native", "1.0")
    sdist(index.directory, "native", "2.0", mark=mark)
    constraints = dsh.write("constraints.txt", "native<2")
    added = dsh("plugin", "add", "native", env={"UV_CONSTRAINT": str(constraints)})
    assert "+ native==1.0" in added.stdout and not mark.exists()
