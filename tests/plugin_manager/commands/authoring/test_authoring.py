import subprocess
import sys

import pytest

from tests.support.cli import ROOT
from tests.support.packages import library, wheel
from tests.support.profiles import on_disk

HOST = ["dsh-harness>=0.1"]
# The suite runs all the tests of these packages anyway. Those named here also run on the wheel.
SAMPLES = {
    "hooks": "input_before_and_after_a_call",
    "llm_bridge": "a_turn_of_several_steps or another_server",
    "llm_deepseek": "a_request_holds or reasoning_goes_back",
    "mcp_client": "every_page_of_tools",
}


@pytest.mark.parametrize("kind", ["tool", "adapter", "policy"])
def test_each_scaffold_builds_offline_and_passes_its_own_test(dsh, kind):
    dsh("plugin", "new", "weather-tool", "--kind", kind)
    dsh("plugin", "add", "-e", "./weather-tool", "--offline")
    run = dsh("--json", "--patch", "weather-tool/try.yml", "hello")
    expected = {"tool": '"value":"Hello, Ada!"', "adapter": "You said: hello", "policy": "DENIED"}
    assert expected[kind] in run.stdout
    dsh.use_real_index()
    assert " passed" in dsh("plugin", "check", "--test", "./weather-tool").stderr


def test_the_scaffolds_pass_ruff_and_mypy(dsh):
    for kind in ("tool", "adapter", "policy"):
        dsh("plugin", "new", f"my-{kind}", "--kind", kind)
    sources = [*dsh.cwd.glob("*/src/*"), *dsh.cwd.glob("*/tests/*.py")]
    for words in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy", "--strict", *sources]):
        done = subprocess.run([sys.executable, "-m", *words], cwd=dsh.cwd, capture_output=True)
        assert done.returncode == 0, done.stdout.decode()


def test_new_refuses_a_used_directory_and_a_bad_name(dsh):
    dsh.write(dsh.cwd / "used/file", "mine")
    for name, cause in {
        "used": "not an empty",
        "json": "taken",
        "bash": "taken",
        'a"b': "cannot be",
    }.items():
        assert cause in dsh("plugin", "new", name, code=1).stderr
    assert [path.name for path in dsh.cwd.rglob("*")] == ["used", "file"]


@pytest.mark.parametrize("package", sorted(ROOT.glob("packages/*/*")), ids=lambda path: path.name)
def test_our_own_packages_pass(dsh, package):
    dsh.use_real_index()
    dsh.env["PYTEST_ADDOPTS"] = f"-k '{SAMPLES.get(package.name, '')}'"
    assert " passed" in dsh("plugin", "check", "--test", package).stderr


def test_check_shows_what_a_plugin_adds_and_leaves_the_home_alone(dsh):
    before = on_disk(dsh)
    report = dsh("plugin", "check", "--json", wheel(dsh.root, "a", requires=HOST)).json()
    assert report.pop("isolation")["possible"]
    assert report == {"package": "a==1.0", "adds": ["plugin a", "row a", "tool a"], "findings": []}
    assert on_disk(dsh) == before


THREAD = "import threading\ndef apply(ctx): threading.Thread(target=threading.Event().wait).start()"
TASK = "import asyncio\ndef apply(ctx): globals()['t'] = asyncio.create_task(asyncio.sleep(99))"
SCHEMA = """
from dsh import define_tool
def apply(ctx):
    define_tool(name="t", description="T.", parameters={"x": {"type": "text"}}, execute=max)
"""
FINDINGS = {
    "no host range": ({"requires": []}, "which versions of dsh"),
    "no entry point": ({"plugin": False, "bundle": False}, "no dsh.plugins"),
    "entry point": ({"code": "", "bundle": False}, "no apply"),
    "patch left out": ({"patch": False}, "patch.yml is not in the package"),
    "patch": ({"patch": "- {id: nope, disabled: true}"}, "no row has the id 'nope'"),
    "host's library": ({"files": {"a/x.py": "def f():\n import httpx"}}, "a/x.py:2 imports httpx"),
    "transitive": ({"files": {"a/x.py": "import leaf"}, "requires": [*HOST, "dep"]}, "add leaf"),
    "dev extra": (
        {"files": {"a/x.py": "import leaf"}, "requires": [*HOST, "leaf; extra == 'dev'"]},
        "imports leaf",
    ),
    "thread": ({"code": THREAD}, "still runs after unload"),
    "task": ({"code": TASK}, "the task sleep still runs"),
    "dispose": ({"code": "def apply(ctx): ctx.on('dispose', lambda: 1 / 0)"}, "failed to clean up"),
    "schema": ({"code": SCHEMA.replace("max", "lambda a, c: 1")}, "not a valid JSON Schema"),
}


@pytest.mark.parametrize("case", FINDINGS)
def test_check_finds(dsh, index, case):
    options, finding = FINDINGS[case]
    library(index.directory, "leaf")
    library(index.directory, "dep", requires=["leaf"])
    path = wheel(dsh.root, "a", **{"requires": HOST} | options)
    assert finding in dsh("plugin", "check", path, code=1).stdout


def test_check_tests_the_wheel_and_not_the_source_tree(dsh):
    dsh.use_real_index()
    dsh("plugin", "new", "p")
    dsh.write(dsh.cwd / "p/src/p/data.txt", "x")
    dsh.write(dsh.cwd / "p/tests/helpers.py", "import p\nDATA = p.__path__[0] + '/data.txt'")
    dsh.write(dsh.cwd / "p/tests/test_data.py", "import helpers\ndef test(): open(helpers.DATA)")
    with open(dsh.cwd / "p/pyproject.toml", "a") as file:
        file.write('[tool.uv.build-backend]\nwheel-exclude = ["*.txt"]\n')
    checked = dsh("plugin", "check", "--test", "./p", code=1)
    assert "its tests fail" in checked.stdout and "1 failed, 2 passed" in checked.stderr
