"""A bad plugin is refused, and the profile stays exactly as it was."""

import pytest

from dsh import __version__
from tests.support.homes import start_with
from tests.support.packages import REPORTER, library, wheel
from tests.support.profiles import plugins, refused, tools, write_patch

NOOP = "\ndef apply(ctx): pass"
ROUTE = """
inject = ["llm"]
class Adapter:
    def stream(self, options): ...
def apply(ctx): ctx.llm.register_adapter(["deepseek-official"], Adapter())
"""
CYCLE = """
class A:
    inject = ["b"]
    def apply(ctx): ctx.provide("a", 1)
class B:
    inject = ["a"]
    def apply(ctx): ctx.provide("b", 1)
"""
BAD = {
    "raises on import": ({"code": "raise ValueError('boom')"}, ["boom", "bad/__init__.py:2"]),
    "raises in apply": ({"code": "def apply(ctx): raise ValueError('boom')"}, ["boom"]),
    "exits on import": ({"code": "import sys; sys.exit(0)" + NOOP}, ["sys.exit(0)"]),
    "exits in apply": ({"code": "import sys\nasync def apply(ctx): sys.exit(3)"}, ["sys.exit(3)"]),
    "interrupts": ({"code": "raise KeyboardInterrupt"}, ["KeyboardInterrupt"]),
    "ends the process": ({"code": "import os; os._exit(0)"}, ["on import", "ended the process"]),
    "crashes": (
        {"code": "import os\ndef apply(ctx): os.kill(os.getpid(), 9)"},
        ["in apply", "Killed"],
    ),
    "optional but ends the process": (
        {"code": "import os; os._exit(0)", "patch": "- {id: bad, name: bad, optional: true}"},
        ["ended the process"],
    ),
    "pth ends the process": (
        {"files": {"bad.pth": "import os, sys; 'dsh' in sys.modules and os._exit(1)"}},
        ["environment cannot start"],
    ),
    "no apply": ({"code": ""}, ["no apply"]),
    "invalid YAML": ({"patch": "- id: a\n  name: [x\n"}, ["bad/patch.yml:", "invalid YAML"]),
    "unknown plugin": ({"patch": "\n- {id: x, name: nope}"}, ["bad/patch.yml:2", "'nope'"]),
    "no patch": ({"patch": False}, ["bad/patch.yml is not in the package", "package-data"]),
    "row id": ({"patch": "- insert: [{id: good, name: bad}]"}, ["bundle good", "bundle bad"]),
    "tool name": ({"code": REPORTER.replace("__name__", "'good'")}, ["row 'good'", "row 'bad'"]),
    "route": ({"code": ROUTE}, ["dsh-llm-deepseek", "row 'bad'"]),
    "entry point": ({"plugin": "good", "patch": "[]"}, ["entry-point name 'good'", "good and bad"]),
    "in-box config": (
        {"patch": "- {id: agents, config: {maxSteps: x}}"},
        ["'agents'", "bundle bad"],
    ),
    "disables the app": ({"patch": "- {id: app, disabled: true}"}, ["`app` service"]),
    "missing service": ({"code": "inject = ['nope']" + NOOP}, ["service 'nope'"]),
    "cycle": (
        {"code": CYCLE, "patch": "[{id: a, name: 'bad:A'}, {id: b, name: 'bad:B'}]"},
        ["service 'a'", "service 'b'"],
    ),
    "newer host": (
        {"requires": ["dsh-harness>=99"]},
        [f"dsh-harness=={__version__} is the host's"],
    ),
    "old pydantic": ({"requires": ["pydantic<2"]}, ["pydantic<2", "is the host's pin"]),
    "other Python": ({"metadata": ["Requires-Python: <3"]}, ["Python", "is the host's"]),
    "requires dsh": ({"requires": ["dsh"]}, ["unrelated project", "dsh-harness"]),
    "requires a version of dsh": ({"requires": ["dsh>=0.1"]}, ["unrelated project"]),
    "unsatisfiable": ({"requires": ["nowhere"]}, ["nowhere", "UV_DEFAULT_INDEX", "not pip's"]),
    "host's import": ({"files": {"yaml/__init__.py": ""}}, ["'yaml'", "pyyaml (the host's)"]),
    "inside the host's": ({"files": {"dsh/extra.py": ""}}, ["'dsh'", "dsh-harness (the host's)"]),
    "plugin's import": ({"files": {"good/__init__.py": "1/0"}}, ["'good'", "good and bad"]),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_bundle_is_refused(dsh, index, case):
    options, parts = BAD[case]
    start_with(dsh, "good")
    message = refused(dsh, "plugin", "add", wheel(dsh.root, "bad", **options))
    assert all(part in message for part in parts), message
    assert "/simple/dsh/" not in index.requests


@pytest.mark.parametrize(
    ("code", "phase"),
    [
        ("import time; time.sleep(999)", "on import"),
        ("import asyncio\nasync def apply(ctx): await asyncio.Event().wait()", "in apply"),
    ],
)
def test_a_bundle_that_hangs_is_refused(dsh, code, phase):
    bad = wheel(dsh.root, "bad", code=code)
    assert f"{phase}, it hangs" in refused(
        dsh, "plugin", "add", bad, env={"DSH_TRIAL_TIMEOUT": "3"}
    )


def test_several_specs_fail_together(dsh):
    refused(dsh, "plugin", "add", wheel(dsh.root, "good"), wheel(dsh.root, "bad", code="1/0"))


def test_an_update_to_a_broken_version_leaves_the_old_one_running(dsh, index):
    wheel(index.directory, "a", "1.0")
    dsh("plugin", "add", "a")
    wheel(index.directory, "a", "2.0", code="1/0")
    assert "ZeroDivisionError" in refused(dsh, "plugin", "update")
    assert dsh.value("a")["version"] == "1.0"


def test_a_bundle_that_needs_config_is_added_by_following_the_hint(dsh):
    config = "from dsh import PluginConfig\nclass Config(PluginConfig):\n    site_name: str\n"
    needy = wheel(dsh.root, "needy", code=config + REPORTER.replace("= config", "= dict(config)"))
    hint = refused(dsh, "plugin", "add", needy).partition("hint:")[2]
    assert hint.endswith("--set needy.siteName=VALUE\n")
    dsh("plugin", "add", "--disabled", needy)
    dsh(*refused(dsh, "plugin", "enable", "needy").splitlines()[-1].split()[1:])
    assert "needy" not in tools(dsh)
    dsh("plugin", "enable", "needy")
    assert dsh.value("needy")["config"] == {"site_name": "VALUE"}


def test_an_extra_of_a_host_library_brings_only_its_own_packages(dsh, index):
    library(index.directory, "h2", "4.2")
    added = dsh("plugin", "add", wheel(dsh.root, "a", requires=["httpx[http2]"]))
    assert added.stdout == "+ a==1.0\n+ h2==4.2\n+ row a\n"
    assert "- h2==4.2" in dsh("plugin", "remove", "a").stdout


def test_conflicting_pins_name_both_plugins(dsh, index):
    library(index.directory, "six", "1.15")
    library(index.directory, "six", "1.16")
    wheel(index.directory, "first", "0.1")  # going back to this would settle it, unasked
    wheel(index.directory, "first", requires=["six==1.16"])
    dsh("plugin", "add", "first")
    message = refused(dsh, "plugin", "add", wheel(dsh.root, "second", requires=["six==1.15"]))
    assert all(part in message for part in ("first", "second", "six==1.15", "--profile"))


def test_namespace_packages_are_shared(dsh):
    a, b = (wheel(dsh.root, n, files={f"space/{n}/__init__.py": ""}) for n in "ab")
    dsh("plugin", "add", a, b)
    dsh("plugin", "remove", "a")
    assert dsh.value("b", {"module": "space.b"}) == "found"


def test_removing_what_the_users_patch_mounts_or_a_plugin_needs_is_refused(dsh):
    provider = wheel(dsh.root, "provider", code="def apply(ctx): ctx.provide('db', 1)")
    user = wheel(dsh.root, "user", code="inject = ['db']" + NOOP)
    dsh("plugin", "add", user, provider, wheel(dsh.root, "plain", bundle=False))
    patch = write_patch(dsh, "# mine\n- {id: mine, name: plain}\n")
    message = refused(dsh, "plugin", "remove", "plain")
    assert f"{patch}:2" in message and "first delete it" in message
    for verb in ("remove", "disable"):
        assert "row 'user'" in refused(dsh, "plugin", verb, "provider")
    dsh("plugin", "remove", "provider", "user")


@pytest.mark.parametrize("breakage", ["1/0", "os._exit(1)"])
def test_two_broken_plugins_are_each_repaired_on_their_own(dsh, breakage):
    code = f"import os\nif 'BREAK' in os.environ: {breakage}" + NOOP
    dsh("plugin", "add", wheel(dsh.root, "a", code=code), wheel(dsh.root, "b", code=code))
    dsh.env["BREAK"] = "1"
    assert "row 'c'" in refused(dsh, "plugin", "add", wheel(dsh.root, "c", code="1/0"))
    assert "does not boot yet" in dsh("plugin", "remove", "a").stderr
    dsh("plugin", "disable", "b")
    assert "bash" in tools(dsh)
    assert plugins(dsh) == {"b": ("1.0", False)}


def test_a_row_that_cannot_be_tried_in_this_shell_lets_no_broken_version_in(dsh):
    start_with(dsh, "a")
    write_patch(dsh, "- {id: a, config: {key: !env KEY}}")
    assert "KEY is not set" in refused(dsh, "plugin", "add", wheel(dsh.root, "a", "2", code="1/0"))
    dsh("plugin", "add", wheel(dsh.root, "b"))
    assert dsh.value("a", env={"KEY": "k"})["version"] == "1.0"


def test_a_row_that_cannot_be_tried_in_this_shell_keeps_what_it_needs(dsh):
    provider = wheel(dsh.root, "provider", code="def apply(ctx): ctx.provide('db', 1)")
    user = wheel(dsh.root, "user", bundle=False, code=REPORTER.replace('"tools"', '"db"'))
    dsh("plugin", "add", provider, user)
    write_patch(dsh, "- {id: mine, name: user, config: {key: !env KEY}}")
    assert "named 'user'" in refused(dsh, "plugin", "remove", "user")
    assert "service 'db'" in refused(dsh, "plugin", "disable", "provider")


def test_removing_the_models_adapter_warns(dsh):
    warning = dsh("plugin", "remove", "dsh-llm-deepseek").stderr
    assert "warning: no adapter serves the route 'deepseek-official'" in warning


def test_a_broken_user_patch_blocks_no_change_and_hides_no_fault(dsh):
    start_with(dsh, "a")
    write_patch(dsh, "- id: [")
    refused(dsh, "plugin", "add", wheel(dsh.root, "bad", code="1/0"))
    dsh("plugin", "remove", "a")
