import re
import tomllib

import pytest

from dsh.core.secrets import config_values
from dsh.plugin_manager.commands.sharing.leaks import ABSOLUTE, SECRET, problem_in_value
from dsh.profiles.patches.values import as_written
from dsh.profiles.patches.yaml_reader import read_yaml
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


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("{apiKey: swordfish}", SECRET),
        ("{password: 123456}", SECRET),
        ("{key: Zq81x}", SECRET),
        ("{secretKey: swordfish}", SECRET),
        ("{credentials: {value: swordfish}}", SECRET),
        ("{env: {GITHUB_TOKEN: !env [T, swordfish]}}", SECRET),
        ("{args: [--token, swordfish]}", SECRET),
        ("{args: [--header, 'Authorization: Bearer hunter2']}", SECRET),
        ("{args: [--header, 'X-Api-Key: swordfish']}", SECRET),
        ("{command: server --token swordfish}", SECRET),
        ("{db: host=db password=swordfish}", SECRET),
        ("{url: 'https://example.invalid/?a=1&api_key=swordfish'}", SECRET),
        ("{args: ['--to=https://example.invalid/?token=swordfish']}", SECRET),
        ("{tokenUrl: 'https://u:swordfish@example.invalid'}", SECRET),
        ("{anything: sk-0123456789abcdef0123}", SECRET),
        ("{dir: /usr}", ABSOLUTE),
        ("{dir: /usr/not/there/yet}", ABSOLUTE),
        ("{args: [--root=/usr/x]}", ABSOLUTE),
        ("{url: 'file:///usr/x'}", ABSOLUTE),
        ("{apiKey: !env KEY, apiKeyEnv: MY_KEY, maxTokens: 9, tokenLimit: 90000}", None),
        ("{sortKey: name, auth: none, useToken: true, route: /v1/chat}", None),
        ("{auth: {type: bearer, tokenEnv: T}, args: [--token, $T, --verbose, x]}", None),
        ("{prompt: 'The key: keep it short. Basic English, and/or no token.'}", None),
    ],
)
def test_what_is_private_in_a_config(tmp_path, config, problem):
    (tmp_path / "config.yml").write_text(config)
    values = config_values(as_written(read_yaml(tmp_path / "config.yml")))
    assert next(filter(None, (problem_in_value(*each) for each in values)), None) == problem


def test_an_export_refuses_what_is_private_wherever_it_stands(dsh):
    dsh("keys", "set", "MINE", input="stored-hunter2")
    dsh.write(directory(dsh) / "mine.py", "\nx = 1\ny = 'stored-hunter2'")
    for patch, cause in {
        "- {id: llm-deepseek, config: {apiKey: hunter2}}": "patch.yml:1: `apiKey`",
        f"- {{id: llm-deepseek, config: {{root: {dsh.cwd}}}}}": "absolute path",
        "#\n# - {id: llm-deepseek, config: {apiKey: hunter2}}": "patch.yml:2: this comment",
        "- id: agents  # password=hunter2": "patch.yml:1: this comment",
        "- {id: mine, name: ./mine.py}": "mine.py:2: this line holds a secret",
    }.items():
        write_patch(dsh, patch)
        message = refused(dsh, "profile", "export", "team")
        assert cause in message and "hunter2" not in message
    (directory(dsh) / "patch.yml").write_text("# apiKey: hunter2\r\n", "utf-16")
    assert "this comment" in refused(dsh, "profile", "export", "team")
    assert not (dsh.cwd / "team").exists()


def test_an_export_says_which_files_stay_behind(dsh):
    dsh.write(directory(dsh) / "rules.txt", "be brief")
    write_patch(dsh, "# the token: ask an admin\n- {id: agents, config: {rules: ./rules.txt}}")
    assert "./rules.txt, which may be private" in dsh("profile", "export", "team").stderr
    assert not (dsh.cwd / "team/rules.txt").exists()


def test_an_export_replaces_an_earlier_one_and_nothing_else(dsh):
    dsh("plugin", "add", wheel(dsh.root, "a", "1.0"))
    dsh.write(directory(dsh) / "mine.py", "def apply(ctx): pass")
    patch = write_patch(dsh, "- {id: mine, name: ./mine.py}")
    dsh("profile", "export", "team")
    patch.unlink()
    (dsh.cwd / "team/README").touch()
    dsh("plugin", "add", wheel(dsh.root, "a", "2.0"))
    dsh("profile", "export", "team")
    assert [each.name[:5] for each in dsh.cwd.glob("team/wheels/a-*")] == ["a-2.0"]
    kept = {each.name for each in (dsh.cwd / "team").iterdir()}
    assert kept == {"README", "dsh-profile.json", "pylock.toml", "wheels"}
    assert "not empty" in refused(dsh, "profile", "export", ".")


def test_a_teams_own_build_of_a_first_party_package_is_updated_by_an_import(dsh):
    mate = ["--profile", "mate"]
    for version in ("7.0", "8.0"):
        dsh("plugin", "add", wheel(dsh.root, "lab-hello", version))
        dsh("profile", "export", "team")
        assert f"+ lab-hello=={version}" in dsh(*mate, "profile", "import", "team").stdout
        dsh(*mate, "profile", "import", "--check", "team")
