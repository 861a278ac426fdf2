"""uv's settings are obeyed, unless they would redirect the install."""

import pytest

from tests.support.packages import library, project, sdist, wheel
from tests.support.profiles import plugins, refused, tools

pytestmark = pytest.mark.no_home  # the settings bear on making a profile too


@pytest.mark.parametrize(
    ("variables", "settings"),
    [
        ({"UV_NO_BUILD": "1"}, ""),
        ({"UV_NO_BUILD_PACKAGE": "other dep"}, ""),
        ({}, "no-build = true"),
        ({}, '[pip]\nonly-binary = [":all:"]'),
    ],
)
def test_nothing_is_built_against_the_users_word(dsh, index, variables, settings):
    dsh.env |= variables
    dsh.write("config/uv/uv.toml", settings)
    dsh("profile", "create")
    source = sdist(index.directory, "dep", mark=dsh.root / "ran")
    url = f"http://{index.address}/files/{source.name}"
    for spec in (
        wheel(dsh.root, "a", requires=["dep"]),
        source,
        url,
        project(dsh.cwd / "p", "dep"),
    ):
        assert "build" in refused(dsh, "plugin", "add", spec)
    assert not (dsh.root / "ran").exists()


def test_constraints_required_hashes_and_no_binary_are_obeyed(dsh, index):
    for version in ("1.0", "2.0"):
        library(index.directory, "dep", version)
    sdist(index.directory, "dep", mark=dsh.root / "ran")
    (dsh.cwd / "banned.txt").write_text("dep<2\n")
    dsh.env |= {"UV_CONSTRAINT": "banned.txt", "UV_REQUIRE_HASHES": "1"}
    a = wheel(dsh.root, "a", requires=["dep"])
    assert "+ dep==1.0" in dsh("plugin", "add", "--dry-run", a).stdout
    dsh("plugin", "add", a, env={"UV_NO_BINARY": "1"})
    assert (dsh.root / "ran").exists()
    url = f"http://{index.address}/files/{wheel(index.directory, 'b').name}"
    assert "hash" in refused(dsh, "plugin", "add", url)


def test_settings_for_the_users_own_projects_redirect_nothing(dsh, index):
    elsewhere = dsh.root / "elsewhere"
    library(index.directory, "windows-only")
    library(dsh.root / "config/uv/links", "dep")
    wheel(index.directory, "a", requires=["dep", "windows-only; sys_platform == 'win32'"])
    settings = f"""
        required-version = "==0.0.1"
        find-links = ["links"]
        override-dependencies = ["dep==7"]
        [pip]
        target = "{elsewhere}"
        universal = true
        python-platform = "windows"
        no-deps = true
        no-emit-package = ["dep"]
        """
    dsh.write("config/uv/uv.toml", settings)
    dsh.env |= {"UV_WORKING_DIR": "/nowhere", "UV_SYSTEM_PYTHON": "1", "UV_VENV_SEED": "1"}
    assert dsh("plugin", "add", "a").stdout == "+ a==1.0\n+ dep==1.0\n+ row a\n"
    assert dsh.value("a", {"module": "dep"}) == "1.0"
    dsh("plugin", "remove", "a")
    assert not elsewhere.exists()


def test_offline_in_a_settings_file(dsh, index):
    dsh.env["UV_CONFIG_FILE"] = str(dsh.write("mine.toml", "offline = true"))
    wheel(dsh.root / "links", "a")
    dsh("plugin", "add", "a", "--find-links", dsh.root / "links")
    wheel(dsh.root / "links", "a", "2.0")
    dsh("plugin", "update")
    assert plugins(dsh)["a"][0] == "2.0"
    url = f"http://{index.address}/files/{wheel(index.directory, 'b').name}"
    assert "offline" in refused(dsh, "plugin", "add", url)
    assert index.requests == []
    dsh.write("mine.toml", "offline = ")
    assert "mine.toml" in refused(dsh, "plugin", "remove", "a")
    assert "a" in tools(dsh)
