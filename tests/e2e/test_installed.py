"""dsh as users have it: installed outside the checkout, and then upgraded, moved or doubled."""

import os
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from dsh import __version__
from tests.support.installing import install, run, use_installed
from tests.support.packages import commit_all, library, wheel
from tests.support.profiles import directory, plugins, tools


def release(built, out, version, requires=()):
    """Another release of dsh, which carries another build of its DeepSeek package."""
    path = out / built.name.replace(__version__, version)
    carried = wheel(out, "dsh-llm-deepseek", version)
    with zipfile.ZipFile(built) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if "dsh_llm_deepseek" in name:
                name, data = f"dsh/wheels/{carried.name}", carried.read_bytes()
            elif name.endswith(("/METADATA", "/RECORD")):
                lines = "".join(f"\nRequires-Dist: {each}" for each in requires)
                text = data.decode().replace(
                    f"Version: {__version__}", f"Version: {version}{lines}"
                )
                for stem in ("dsh_harness-", "dsh_llm_deepseek-"):
                    text = text.replace(stem + __version__, stem + version)
                data = text.encode()
            new.writestr(name.replace(f"dsh_harness-{__version__}", f"dsh_harness-{version}"), data)
    return path


@pytest.mark.parametrize(("source", "installer"), [("wheel", "pip"), ("git", "uv tool")])
def test_an_installed_dsh_adds_a_plugin_and_runs_a_turn(dsh, repository, built, installer, source):
    spec = built if source == "wheel" else f"git+{repository.as_uri()}"
    place = dsh.root / "installed"
    if installer == "pip":
        run(find_uv_bin(), "venv", "--seed", "--python", sys.executable, place)
        run(place / "bin/python", "-m", "pip", "install", "--no-compile", spec)
    else:
        places = {"UV_TOOL_DIR": str(place / "tools"), "UV_TOOL_BIN_DIR": str(place / "bin")}
        run(find_uv_bin(), "tool", "install", "--python", sys.executable, spec, env=places)
    dsh.command = [str(place / "bin/dsh")]
    before = {path for path in place.rglob("*") if "__pycache__" not in path.parts}
    (dsh.cwd / "file").touch()
    commit_all(dsh.cwd)
    dsh("plugin", "add", "--offline", repository / "packages/lab/lab_repo_stat")
    assert dsh.value("repo_stat")["dirtyCount"] == 0
    assert {path for path in place.rglob("*") if "__pycache__" not in path.parts} == before


def test_plugins_survive_an_upgrade_a_move_and_a_second_installation(dsh, index, built):
    lent = library(index.directory, "lent")
    library(index.directory, "dep")
    old = install(dsh, "old", release(built, dsh.root, "0.1.1", ["lent"]), lent)
    picky = wheel(
        dsh.root, "picky", requires=["dsh-harness<0.2"], code="open('imported', 'w')\napply = id"
    )
    dsh("plugin", "add", wheel(dsh.root, "a", requires=["dep", "lent"]), picky)
    (dsh.cwd / "imported").unlink()

    install(dsh, "new", release(built, dsh.root, "0.2.0"))
    message = dsh("tools", code=1).stderr
    assert "picky requires dsh-harness<0.2, but the host has dsh-harness 0.2.0" in message
    assert not (dsh.cwd / "imported").exists()
    assert len(dsh("profile", "history", "--json").json()) == 2
    dsh("plugin", "add", wheel(dsh.root, "b"))
    dsh("plugin", "disable", "picky")
    assert dsh.value("a", {"module": "lent"}) == "1.0"  # the old host lent it; this one fetched it
    assert dsh.value("dsh_llm_deepseek")["version"] == "0.2.0"

    index.requests.clear()
    dsh.command = [str(old.rename(dsh.root / "moved") / "bin/dsh")]
    assert dsh.value("dsh_llm_deepseek")["version"] == "0.1.1"
    dsh("plugin", "enable", "picky")
    install(dsh, "moved", release(built, dsh.root, "0.1.2", ["lent"]))
    assert {"a", "b"} <= tools(dsh)
    assert index.requests == []
    dsh("profile", "gc")
    dsh("doctor")


def another_python():
    here = f"3.{sys.version_info.minor}"
    for version in sorted({"3.11", "3.12", "3.13"} - {here}, reverse=True):
        words = [find_uv_bin(), "python", "find", "--system", "--no-project", version]
        found = subprocess.run(
            words, capture_output=True, text=True, env=os.environ | {"PYENV_VERSION": version}
        )
        if found.returncode == 0:
            return run(
                found.stdout.strip(),
                "-c",
                "import sys; print(sys.executable)",
                env={"PYENV_VERSION": version},
            )
    pytest.skip("needs a second version of Python")


def test_plugins_survive_another_python(dsh, built):
    python = another_python()
    dsh.use_real_index()
    here = [f"Requires-Python: ==3.{sys.version_info.minor}.*"]
    compiled = wheel(dsh.root, "a", requires=["markupsafe"])
    dsh("plugin", "add", compiled, wheel(dsh.root, "picky", metadata=here))
    first = dsh.command
    use_installed(dsh, built, python=python)
    assert "Python" in dsh("tools", code=1).stderr
    dsh("plugin", "remove", "picky")
    assert dsh.value("a", {"module": "markupsafe._speedups"}) == "found"
    dsh.command = first
    assert dsh.value("a", {"module": "markupsafe._speedups"}) == "found"
    assert plugins(dsh) == {"a": ("1.0", True)}
    assert len(list(directory(dsh).glob("generations/3/envs/*"))) == 2
