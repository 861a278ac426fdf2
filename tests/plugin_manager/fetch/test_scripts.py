"""Which builds are mere declaration, and which grants are well formed."""

from pathlib import Path

import pytest

from dsh import DshError
from dsh.core.grants import checked
from dsh.plugin_manager.fetch.scripts import script_in

BACKENDS = {
    "uv": ("uv_build", "uv_build>=0.14"),
    "flit": ("flit_core.buildapi", "flit_core"),
    "hatch": ("hatchling.build", "hatchling"),
    "setuptools": ("setuptools.build_meta", "setuptools>=68"),
    "other": ("maturin", "maturin"),
    "impostor": ("hatchling.build", "hatchling @ https://example.invalid/x.whl"),
}


def judged(directory, backend, text="", system=""):
    module, requirement = BACKENDS[backend]
    (directory / "pyproject.toml").write_text(
        f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{module}"\n{system}\n'
        f'[project]\nname = "a"\n{text}'
    )
    return script_in(directory)


@pytest.mark.parametrize(
    ("backend", "text"),
    [
        ("uv", 'readme = "README.md"\n[tool.uv.sources]\nx = {path = "../x"}'),
        ("flit", '[tool.flit.module]\nname = "b"'),
        ("hatch", 'dynamic = ["version"]\n[tool.hatch.version]\npath = "a/__init__.py"'),
        ("hatch", '[tool.hatch.build.targets.wheel]\npackages = ["src/a"]'),
        ("setuptools", '[tool.setuptools.package-data]\n"*" = ["patch.yml"]'),
    ],
)
def test_plain_settings_run_nothing(tmp_path, backend, text):
    assert judged(tmp_path, backend, text) is None


@pytest.mark.parametrize(
    ("backend", "text", "words"),
    [
        ("other", "", "backend maturin"),
        ("impostor", "", "build requirement"),
        ("hatch", "[tool.hatch.build.hooks.custom]", "tool.hatch.build.hooks.custom"),
        ("hatch", '[tool.hatch.version]\nsource = "code"', "version.source"),
        ("hatch", '[tool.hatch.build.force-include]\n"~/.ssh" = "x"', "force-include"),
        ("hatch", 'dependencies = ["x @ {env:TOKEN}"]', "template"),
        ("flit", 'dynamic = ["version"]', "dynamic"),
        ("setuptools", '[tool.setuptools.cmdclass]\nbuild = "a.B"', "cmdclass"),
        ("uv", 'readme = "../../.netrc"', "outside it, in readme"),
        ("uv", '[tool.uv.build-backend.data]\ndata = "/home"', "outside it, in data.data"),
    ],
)
def test_anything_else_needs_the_grant(tmp_path, backend, text, words):
    assert words in judged(tmp_path, backend, text)


def test_so_do_scripts_and_links_beside_plain_settings(tmp_path):
    assert "backend" in judged(tmp_path, "uv", system='backend-path = ["."]')
    (tmp_path / "setup.py").touch()
    assert judged(tmp_path, "setuptools") == "setup.py"
    (tmp_path / "data").symlink_to(tmp_path.parent)
    assert "link data" in judged(tmp_path, "uv")


def test_grants_are_stored_in_one_form(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    typed = ["read=notes/../x/", "read=~", "read=/srv", " network "]
    assert [checked(x, Path("/home/me")) for x in typed] == [
        "read=~/x",
        "read=~",
        "read=/srv",
        "network",
    ]
    for text in ("netwrok", "network=1", "read=", "read=x", "read=~/../x", "key=sk-1a2b3c", 5):
        with pytest.raises(DshError) as refusal:
            checked(text)
        assert "1a2b3c" not in refusal.value.message
