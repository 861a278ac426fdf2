"""A scaffolded project with uv alone, `plugin refresh`, and `plugin check --with`."""

import shutil
import subprocess
import tarfile
import tomllib
import zipfile

import pytest
from uv import find_uv_bin

from dsh.plugin_manager.commands.authoring.refresh import with_wheels
from tests.support.index import Index
from tests.support.packages import commit_all, git, library, wheel

OURS = ("dsh-harness", "lab-hello", "lab-repo-stat")


def test_a_clone_works_with_plain_uv_and_asks_no_index_for_our_names(dsh):
    dsh("plugin", "new", "weather")
    first, clone = dsh.cwd / "weather", dsh.root / "another machine"
    dsh.write(first / ".gitignore", ".venv/\ndist/\n*.whl\n")
    commit_all(first)
    git(dsh.root, "clone", first, clone)
    assert "+ weather==0.1.0" in dsh("plugin", "add", f"git+{first.as_uri()}").stdout
    shutil.rmtree(first)
    dsh.use_real_index()

    def uv(*words):
        command = [find_uv_bin(), *words]
        done = subprocess.run(command, cwd=clone, env=dsh.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    # As an older dsh left it: another build, and a first-party package that it did not have.
    [current] = clone.glob("dsh-wheels/dsh_harness-*")
    older = current.rename(current.with_name("dsh_harness-0.3.0-0-py3-none-any.whl"))
    lines = (clone / "pyproject.toml").read_text().replace(current.name, older.name).splitlines()
    typed = "".join(f"{line}\r\n" for line in lines if "lab-hello" not in line)
    (clone / "pyproject.toml").write_bytes(typed.encode("utf-8-sig"))
    dsh("plugin", "refresh", cwd=clone)
    assert current.exists() and not older.exists()
    assert "Nothing to change" in dsh("plugin", "refresh", clone).stderr

    with Index(dsh.root / "impostors") as index:
        for name in OURS:
            library(index.directory, name, "99")
        library(index.directory, "a-strangers-plugin", requires=["lab-hello", "dsh-harness"])
        dsh.env["UV_INDEX"] = index.url
        added = uv("add", "a-strangers-plugin", "lab-repo-stat")
        assert "2 passed" in uv("run", "pytest")
    assert all(f"+ {name}==0." in added for name in OURS)
    assert not [path for path in index.requests if any(name in path for name in OURS)]
    for name in ("pyproject.toml", "uv.lock"):
        assert dsh.root.name not in (clone / name).read_text()

    uv("build")
    with tarfile.open(next(clone.glob("dist/*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if "dsh-wheels" in name]
    with zipfile.ZipFile(next(clone.glob("dist/*.whl"))) as built:
        assert b"Requires-Dist: dsh-harness>=" in built.read("weather-0.1.0.dist-info/METADATA")
        assert not [name for name in built.namelist() if b".whl" in built.read(name)]


@pytest.mark.parametrize(
    "tables",
    [
        "",
        "[tool.uv.sources] # mine\nx = { path = '../x' }",
        "[tool.uv]\noverride-dependencies = ['x<2'] # mine\n[tool.ruff]\n",
        "[tool.uv]\npackage = true\n[[tool.uv.index]]\nurl = 'x'\n",
        "[tool.uv.sources.A]\npath = 'dsh-wheels/old.whl'\n",
    ],
)
def test_the_authors_own_settings_stay(tables):
    text = with_wheels(f"[project]\nname = 'p'\n{tables}", {"a": "dsh-wheels/a.whl"})
    after = tomllib.loads(text)["tool"]["uv"]
    assert {"path": "dsh-wheels/a.whl"} in after["sources"].values()
    assert "a" in after["override-dependencies"]
    assert all(
        line in text for line in tables.splitlines() if "old" not in line and "<" not in line
    )
    assert with_wheels(text, {"a": "dsh-wheels/a.whl"}) == text


def test_refresh_changes_nothing_in_a_project_that_it_cannot_edit(dsh):
    for text, cause in {
        "[project": "cannot read",
        "[project]\nname = 'p'\n[tool]\nuv = { package = true }": "not inline",
    }.items():
        file = dsh.write(dsh.cwd / "pyproject.toml", text)
        assert cause in dsh("plugin", "refresh", code=1).stderr
        assert list(dsh.cwd.iterdir()) == [file] and file.read_text() == text


def test_check_with_the_plugin_that_it_needs(dsh):
    host = ["dsh-harness>=0.1"]
    provider = wheel(dsh.root, "b", code="def apply(ctx): ctx.provide('maps', object())")
    user = wheel(dsh.root, "a", code="inject = ['maps']\ndef apply(ctx): pass", requires=host)
    assert "maps" in dsh("plugin", "check", user, code=1).stdout
    report = dsh("plugin", "check", "--json", "--with", provider, user).json()
    assert "the service 'maps'" in report.pop("isolation")["detail"]
    assert report == {"package": "a==1.0", "adds": ["plugin a", "row a"], "findings": []}
