import json
import shutil
import subprocess

import pytest

from tests.support.homes import start_with
from tests.support.packages import library, project, wheel
from tests.support.profiles import directory, on_disk, plugins, refused, tools


def sees(dsh, tool, modules, *args, **options):
    run = dsh.turn(*((tool, {"module": module}) for module in modules), args=args, **options)
    return dict(zip(modules, (each["value"] for each in run.results), strict=True))


def test_profiles_see_their_own_packages_the_closure_and_nothing_else(dsh, index):
    for name, version in (("one", "1.15"), ("two", "1.16")):
        library(index.directory, "six", version)
        plugin = wheel(dsh.root, name, requires=[f"six=={version}"])
        dsh("plugin", "add", plugin, "--profile", name)
    (dsh.cwd / "local.py").touch()
    dsh.write("path/on_path.py", "")
    env = {"PYTHONPATH": str(dsh.root / "path")}
    hidden = dict.fromkeys(["pytest", "lab_hello", "tests", "local", "on_path"])
    for name, other, version in (("one", "two", "1.15"), ("two", "one", "1.16")):
        expected = {"six": version, other: None, "yaml": "found", **hidden}
        assert sees(dsh, name, list(expected), "--profile", name, env=env) == expected


def test_the_profiles_interpreter_has_the_same_view(dsh):
    dsh(
        "plugin",
        "add",
        wheel(dsh.root, "a", requires=["dsh-harness>=0.1", "pydantic>=2"]),
        "--offline",
    )
    python = dsh("profile", "python").stdout.strip()
    code = (
        "import a, dsh, pydantic, importlib.metadata as m;"
        "print(*sorted(d.name.lower() for d in m.distributions()))"
    )
    done = subprocess.run([python, "-I", "-c", code], capture_output=True, text=True, check=True)
    names = done.stdout.split()
    assert names.count("pydantic") == names.count("dsh-harness") == 1 and "pytest" not in names
    assert dsh("plugin", "why", "pydantic", "--json").json()["supplier"] == "host"


def test_links_are_healed_at_every_start(dsh):
    [fallback] = dsh.home.glob("hosts/*/fallback")
    (fallback / "pydantic").unlink()
    (fallback / "httpx").unlink()
    (fallback / "httpx").symlink_to(dsh.root)
    (fallback / "stray.py").touch()
    dsh("plugin", "add", wheel(dsh.root, "a"))
    assert sees(dsh, "a", ["httpx._client", "stray"]) == {"httpx._client": "found", "stray": None}
    shutil.rmtree(dsh.home / "hosts")
    assert sees(dsh, "a", ["pydantic.main"]) == {"pydantic.main": "found"}


@pytest.mark.parametrize("how", ["moved", "copied"])
def test_a_home_works_from_another_place(dsh, index, how):
    library(index.directory, "dep")
    dsh("plugin", "add", wheel(dsh.root, "a", requires=["dep"]))
    elsewhere = dsh.root / "else where" / "höme"
    shutil.copytree(dsh.home, elsewhere, symlinks=True)
    before = on_disk(dsh)
    if how == "moved":
        shutil.rmtree(dsh.home)
    dsh.env["DSH_HOME"] = str(elsewhere)
    dsh("plugin", "add", wheel(dsh.root, "b"))
    assert sees(dsh, "b", ["a", "dep"]) == {"a": "1.0", "dep": "1.0"}
    dsh("plugin", "remove", "a")
    dsh("profile", "rollback")
    dsh("profile", "rebuild")
    dsh("doctor")
    assert how == "moved" or on_disk(dsh) == before


@pytest.mark.no_home
def test_another_venv_and_the_projects_uv_settings_change_nothing(dsh, index):
    library(index.directory, "dep", "1.0")
    library(index.directory, "dep", "2.0")
    (dsh.root / "venv").mkdir()
    settings = 'resolution = "lowest"\nno-index = true\nrequired-version = "==0.0.1"\n'
    (dsh.root / "uv.toml").write_text(settings)  # above both the working directory and the home
    env = {"VIRTUAL_ENV": str(dsh.root / "venv"), "UV_PYTHON": "3.8", "UV_RESOLUTION": "lowest"}
    project(dsh.cwd / "p", "a", requires=["dep"])
    assert "+ dep==2.0" in dsh("plugin", "add", "./p", env=env).stdout
    assert list((dsh.root / "venv").iterdir()) == []


@pytest.mark.no_home
def test_an_upstream_home_is_refused_untouched(dsh):
    dsh.write(dsh.home / "profiles/web/package.json", "{}")
    before = sorted(dsh.home.rglob("*"))
    for command in (["go"], ["plugin", "add", "x"], ["session", "list"]):
        assert "TypeScript" in dsh(*command, code=1).stderr
    assert sorted(dsh.home.rglob("*")) == before


@pytest.mark.parametrize("file", ["profile.json", "generations/1/manifest.json"])
def test_a_newer_format_is_refused_and_left_alone(dsh, file):
    path = directory(dsh) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    for command in (["tools"], ["plugin", "add", wheel(dsh.root, "a")]):
        assert "upgrade dsh" in refused(dsh, *command)


def test_a_lost_environment_is_derived_again_with_no_new_history(dsh):
    start_with(dsh, "a")
    shutil.rmtree(directory(dsh) / "generations/2/envs")
    assert "a" in tools(dsh)
    assert plugins(dsh) == {"a": ("1.0", True)}
    assert len(dsh("profile", "history", "--json").json()) == 2
