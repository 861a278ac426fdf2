import re
import tomllib

import pytest

from tests.support.packages import REPORTER, library, project, wheel
from tests.support.profiles import directory, plugins, refused, tools, write_patch


@pytest.fixture
def exported(dsh, index):
    library(index.directory, "dep")
    wheel(index.directory, "remote", requires=["dep"])
    wheel(dsh.root / "links", "linked")
    dsh("plugin", "add", "remote", wheel(dsh.root, "off"))
    dsh("plugin", "add", "linked", "--find-links", dsh.root / "links")
    dsh("plugin", "add", "-e", project(dsh.root / "source", "edited"))
    dsh("plugin", "disable", "off")
    dsh.write(directory(dsh) / "mine.py", "VERSION = 1" + REPORTER.replace("__name__", "'mine'"))
    rows = "- {id: mine, name: ./mine.py}\n- {id: remote, config: {apiKey: !env [KEY, '']}}\n"
    write_patch(dsh, rows + "- {id: off, config: {x: 1}}\n")
    dsh("profile", "export", "team")
    return dsh.cwd / "team"


def test_an_export_gives_the_same_profile_in_another_home(dsh, index, exported):
    def state():
        return (
            plugins(dsh),
            tools(dsh),
            dsh("--dump-config").stdout.replace(dsh.env["DSH_HOME"], ""),
        )

    for file in filter(lambda path: path.is_file(), exported.rglob("*")):
        assert str(dsh.root).encode() not in file.read_bytes(), file
    original = state()
    library(index.directory, "dep", "2.0")
    dsh.env["DSH_HOME"] = str(dsh.root / "other")
    dsh("profile", "import", "team")
    assert state() == original
    assert dsh.value("remote", {"module": "dep"}) == "1.0"
    assert "Nothing to change" in dsh("profile", "import", "team").stderr
    assert "no source to update from" in dsh("plugin", "update", "edited", code=1).stderr


def test_the_exported_lock_is_a_standard_one(exported):
    pylock = pytest.importorskip("packaging.pylock")
    lock = pylock.Pylock.from_dict(tomllib.loads((exported / "pylock.toml").read_text()))
    assert {"dep", "remote", "linked", "edited"} <= {each.name for each in lock.packages}


def test_an_import_refuses_a_wrong_hash_and_keeps_the_users_patch(dsh, exported):
    write_patch(dsh, "- {id: agents, config: {maxSteps: 3}}")
    assert "never writes over it" in refused(dsh, "profile", "import", "team")

    lock = exported / "pylock.toml"
    sound = lock.read_text()
    lock.write_text(
        re.sub(r'(dep-1\.0.*?sha256 = ")\w{8}', r"\g<1>00000000", sound, count=1, flags=re.S)
    )
    assert "mismatch" in dsh("--profile", "new", "profile", "import", "team", code=1).stderr
    lock.write_text(sound)
    wheel(exported / "wheels", "off", code="# swapped")
    message = dsh("--profile", "new", "profile", "import", "team", code=1).stderr
    assert "does not match its hash" in message
    assert not directory(dsh, "new").exists()


def test_an_export_refuses_secrets_and_paths_in_the_patch(dsh):
    dsh("profile", "create")
    for config, cause in {
        "{apiKey: hunter2}": "secret",
        "{env: {GITHUB_TOKEN: !env [T, hunter2]}}": "secret",
        "{args: [--token, hunter2]}": "secret",
        "{baseURL: 'https://u:hunter2@example.invalid'}": "secret",
        f"{{root: {dsh.cwd}}}": "absolute path",
    }.items():
        write_patch(dsh, f"- {{id: llm-deepseek, config: {config}}}")
        message = refused(dsh, "profile", "export", "team")
        assert cause in message and "hunter2" not in message
    assert not (dsh.cwd / "team").exists()
    write_patch(dsh, "- {id: llm-deepseek, config: {apiKeyEnv: MY_KEY, maxTokens: 9}}")
    dsh("profile", "export", "team")


def test_an_export_replaces_an_earlier_one_and_nothing_else(dsh):
    dsh("plugin", "add", wheel(dsh.root, "a", "1.0"))
    dsh("profile", "export", "team")
    (dsh.cwd / "team/README").touch()
    dsh("plugin", "add", wheel(dsh.root, "a", "2.0"))
    dsh("profile", "export", "team")
    assert [each.name[:5] for each in dsh.cwd.glob("team/wheels/a-*")] == ["a-2.0"]
    assert (dsh.cwd / "team/README").exists()
    assert "not empty" in refused(dsh, "profile", "export", ".")
