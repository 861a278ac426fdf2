"""What is taken of each format, and what is left out. No command runs here."""

import json
import os
import zipfile
from pathlib import Path

import pytest

from dsh import DshError
from dsh.plugin_manager.fetch.formats import wheel
from dsh.plugin_manager.fetch.formats.detect import formats_of
from dsh.plugin_manager.fetch.formats.files import MAX_BYTES
from dsh.plugin_manager.fetch.formats.plugin import read_plugin
from dsh.plugin_manager.fetch.formats.servers import qualified
from dsh.plugin_manager.fetch.git import Address, git_location, parse_address
from tests.support.other_agents import CLAUDE, mcp_json, portable, put, skill

ONE_SKILL = {"skills/a/SKILL.md": skill("a")}
GOOD = {"type": "stdio", "command": "serve"}
PROJECT = {"pyproject.toml": "[project]\nname = 'x'\n"}


def read(tmp_path, files, listed={}):  # noqa: B006
    root = put(tmp_path / "root", files)
    return read_plugin(root, "claude-code" if listed else formats_of(root)[0], listed)


def left_out(plugin):
    return {each.what: each.why for each in plugin.account("kit").left_out}


@pytest.mark.parametrize(
    ("files", "formats"),
    [
        ({"SKILL.md": "", "agents/grader.md": ""}, ["skills"]),
        ({"a/skill.md": ""}, ["skills"]),
        ({"skills/topic/a/SKILL.md": ""}, ["skills"]),
        ({"commands/go.md": ""}, ["claude-code"]),
        ({CLAUDE: {}, "plugin.json": {"name": "for another client"}}, ["claude-code"]),
        ({CLAUDE: {}, "plugin.json": portable()}, ["agent-plugin", "claude-code"]),
        (PROJECT | ONE_SKILL, ["python", "skills"]),
        (PROJECT | {".mcp.json": {}}, ["python"]),
        ({"pyproject.toml": "[tool.ruff]"} | ONE_SKILL, ["skills"]),
        ({"pyproject.toml": "[tool.ruff]"}, ["python"]),
        ({"README.md": ""}, []),
    ],
)
def test_a_layout_tells_its_formats(tmp_path, files, formats):
    assert formats_of(put(tmp_path, files)) == formats


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"name": "kit"}, "no $schema"),
        (portable() | {"$schema": portable()["$schema"].replace("1.0.0", "2.0.0")}, "2.0.0"),
        *((portable(x), "`name`") for x in ("Kit", "-a", "a--b", "a..b", "", "a" * 65, "a\n", 1)),
        (portable(version=1), "`version`"),
        (portable(author="me"), "`author`"),
        (portable(author={"twitter": "me"}), "`author`"),
        (portable(keywords=[1]), "`keywords`"),
        ([], "not a JSON object"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (" " * 300_000, "larger than 256 KiB"),
        (Path("../outside.json"), "leads out"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_fault_in_an_agent_plugins_manifest_refuses_all_of_it(tmp_path, manifest, cause):
    put(tmp_path, {"outside.json": portable()})
    with pytest.raises(DshError) as raised:
        read(tmp_path, {"plugin.json": manifest} | ONE_SKILL)
    assert cause in raised.value.message


def test_an_agent_plugins_parts_come_only_from_their_fixed_places(tmp_path):
    manifest = portable("acme.kit", version="soon", mcpServers={"s": GOOD}, extensions=[])
    files = {"skills/b/skill.md": skill("b"), "skills/deep/c/SKILL.md": skill("c")}
    files |= {"plugin.json": b"\xef\xbb\xbf" + json.dumps(manifest).encode(), ".mcp.json": {}}
    plugin = read(tmp_path, files | ONE_SKILL | {"com.example.client/x": ""})
    assert (plugin.account("kit").skills, plugin.description.servers) == (["a"], {})
    assert left_out(plugin).keys() == {
        *("the field 'mcpServers' of plugin.json", "`extensions` of plugin.json", ".mcp.json"),
        *("skills/b/skill.md", "skills/deep/c/SKILL.md", "the extension com.example.client"),
        "the MCP server 's'",  # which Copilot would take
    }
    assert wheel.write(plugin, "kit", tmp_path).name.split("-")[1] == "0+soon"


@pytest.mark.parametrize(
    "document",
    [{"mcpServers": {"s": GOOD}}, mcp_json(s=GOOD) | {"more": 1}, "{", Path("skills"), Path("..")],
)
def test_a_bad_mcp_json_costs_only_the_servers(tmp_path, document):
    plugin = read(tmp_path, {"plugin.json": portable(), "mcp.json": document} | ONE_SKILL)
    assert (plugin.account("kit").skills, plugin.description.servers) == (["a"], {})
    assert "the MCP servers" in left_out(plugin)


def test_each_server_of_an_agent_plugin_is_judged_alone(tmp_path):
    def remote(url, **more):
        return {"type": "streamable-http", "url": url, **more}

    commands = ("../x", "./../x", "./out/x", "/bin/sh", "bin/x", "node x", "${PLUGIN_ROOT}/x", "")
    places = ("data", "/tmp", "./..", "./out", "${PLUGIN_ROOT}/..", "${PLUGIN_DATA}/a/../..")
    urls = ("http://example.invalid", "https://u:p@a.invalid", "https://a.invalid/#x", "/mcp")
    headers = ({"A": "1", "a": "2"}, {"A b": "1"}, {"A": "1\r\nB: 2"}, {"A": 1})
    bad = [
        *("text", {"command": "serve"}, GOOD | {"url": "https://a.invalid"}, GOOD | {"type": []}),
        *(GOOD | {"args": [1]}, GOOD | {"args": ["\ud800"]}, GOOD | {"env": {"PLUGIN_ROOT": "/"}}),
        *(remote("https://a.invalid") | {"type": kind} for kind in ("ws", "http")),
        *(GOOD | {"command": command} for command in commands),
        *(GOOD | {"cwd": place} for place in (*places, "${PLUGIN_ROOT}x")),
        *map(remote, (*urls, "https://[x", "https://a.invalid:x", "http://127.0.0.1.invalid")),
        *(remote("https://a.invalid", headers=each) for each in headers),
    ]
    good = [
        GOOD | {"command": "./bin/my server", "args": ["../opaque"], "cwd": "${PLUGIN_DATA}/x"},
        *map(remote, ("http://localhost:1/mcp", "http://[::1]/mcp", "http://127.1.2.3")),
        remote("https://a.invalid", headers={"X-Team": "${TEAM}", "Mcp-Session-Id": "mine"}),
    ]
    servers = {str(number): each for number, each in enumerate([*good, *bad])}
    files = {"plugin.json": portable(), "mcp.json": mcp_json(**servers), "out": tmp_path}
    plugin = read(tmp_path, files)
    assert list(plugin.description.servers) == list(servers)[: len(good)]
    assert len(left_out(plugin)) == len(bad) + 1
    assert plugin.description.servers["4"]["headers"] == {"X-Team": "${TEAM}"}


def test_a_claude_code_plugin_is_read_as_real_ones_are_written(tmp_path):
    manifest = {
        "name": "kit",
        "commands": ["./extra/go.md", "./commands/", "../theirs", "./gone"],
        "skills": "./more",
        "mcpServers": {"inline": {"command": "serve", "args": ["${user_config.port}", 8]}},
        "userConfig": {"port": {"default": 80}},
    }
    unwrapped = {
        "web": {"type": "http", "url": "${URL:-https://a.invalid}", "headers": {"A": "${TOKEN}"}},
        "login": {"url": "https://a.invalid", "oauth": {"callbackPort": "any"}},
        "out": {"command": "node", "args": ["${CLAUDE_PLUGIN_ROOT}/../x.js"]},
    }
    files = {CLAUDE: manifest, ".mcp.json": unwrapped, "hooks/hooks.json": {}, "agents/x.md": "X"}
    files |= {"extra/go.md": "Go", "commands/git/push.md": "Push", "commands/README.md": "About"}
    files |= {"more/b/SKILL.md": skill("b"), "skills/bad/SKILL.md": "---\nNo end"}
    plugin = read(tmp_path, files | ONE_SKILL)
    account = plugin.account("kit")
    assert account[1:6] == (
        ["a", "b"],
        ["go", "git:push"],
        ["x"],
        ["kit_web", "kit_inline"],
        ["TOKEN"],
    )
    assert plugin.description.servers["inline"]["args"] == ["${KIT_PORT:-80}", "8"]
    assert plugin.description.servers["web"]["variables"] == ["TOKEN", "URL"]
    assert left_out(plugin).keys() == {
        *("../theirs of `commands`", "./gone of `commands`", "skills/bad/SKILL.md"),
        *("the MCP server 'login'", "the MCP server 'out'"),
    }


def test_a_catalogs_entry_picks_skills_from_a_shared_repository(tmp_path):
    files = ONE_SKILL | {"skills/b/SKILL.md": skill("b")}
    plugin = read(tmp_path, files, {"strict": False, "skills": ["./skills/b"]})
    assert (plugin.account("kit").skills, left_out(plugin)) == (["b"], {})


def test_links_are_followed_only_inside_the_root_and_secrets_stay_behind(tmp_path):
    put(tmp_path, {"secret": "hunter2", "theirs/SKILL.md": skill("theirs")})
    refused = {
        "skills/a/up": Path("../../../secret"),
        "skills/a/absolute": tmp_path / "secret",
        "skills/a/loop": Path(".."),
        "skills/a/knot": Path("knot"),
        "skills/a/git": Path("../../.git/config"),
        "skills/a/.env": "TOKEN=hunter2",
        "skills/a/line\nbreak": "",
        "skills/a/model.bin": "version https://git-lfs.github.com/spec/v1\n",
        "skills/theirs": tmp_path / "theirs",
    }
    files = {".git/config": "hunter2", "shared/x": "shared", "skills/a/x": Path("../../shared/x")}
    root = put(tmp_path / "root", refused | files | ONE_SKILL | {"skills/a/.env.example": ""})
    os.mkfifo(root / "skills/a/pipe")
    plugin = read_plugin(root, "skills")
    assert len(left_out(plugin)) == len(refused) + 2  # the pipe, and shared/
    with zipfile.ZipFile(wheel.write(plugin, "kit", tmp_path)) as archive:
        packed = {x.partition("/plugin/")[2]: archive.read(x) for x in archive.namelist()}
    assert packed.keys() == {"", "skills/a/SKILL.md", "skills/a/x", "skills/a/.env.example"}
    assert packed["skills/a/x"] == b"shared"


def test_size_is_limited_even_where_links_multiply_it(tmp_path, monkeypatch):
    root = put(tmp_path / "large", {"SKILL.md": skill("a"), "hole": ""})
    os.truncate(root / "hole", MAX_BYTES)
    with pytest.raises(DshError, match="more than 256 MiB"):
        read_plugin(root, "skills")
    monkeypatch.setattr("dsh.plugin_manager.fetch.formats.files.MAX_FILES", 200)
    doubling = {f"{level}/{side}": Path(f"../{level + 1}") for level in range(30) for side in "ab"}
    with pytest.raises(DshError, match="more than 200 files"):
        read(tmp_path, {"SKILL.md": skill("a")} | doubling)


def test_the_same_files_give_the_same_wheel_wherever_they_lie(tmp_path):
    files = {CLAUDE: {"name": "kit", "description": "A\nRequires-Dist: evil"}, "run": "#!/bin/sh"}
    one, other = (read(tmp_path / name, files | ONE_SKILL) for name in ("one", "other"))
    os.utime(other.root / "run", (0, 0))
    wheels = [wheel.write(each, "kit", each.root.parent) for each in (one, other)]
    assert wheels[0].read_bytes() == wheels[1].read_bytes()
    with zipfile.ZipFile(wheels[0]) as archive:
        assert b"\nRequires" not in archive.read("dsh_converted_kit-0.dist-info/METADATA")


def test_any_servers_name_becomes_one_of_its_own_that_the_client_takes():
    from dsh_mcp_client import Config

    names = {qualified("kit", x) for x in ("a", "a b", "a.b", "a__b", "", "é", "x" * 50, "x" * 51)}
    assert len(Config(servers=dict.fromkeys(names, {"command": "x"})).servers) == 8  # noqa: RUF024


def test_a_repository_has_several_spellings():
    hub = "https://github.com/o/r"
    for text, address in {
        "github:o/r": Address(hub),
        "github:o/r/a b/c@feature/x": Address(hub, "feature/x", "a b/c"),
        "github:o/r@v1#subdirectory=a": Address(hub, "v1", "a"),
        f"{hub}.git@v1": Address(f"{hub}.git", "v1"),
        "ssh://git@a.invalid/r": Address("ssh://git@a.invalid/r"),
    }.items():
        assert parse_address(git_location(text)) == address == parse_address(str(address))
    for text in ("github:o", "github:o/..", "github:o/r@--upload-pack=x", "github:o/r/../x"):
        with pytest.raises(DshError):
            parse_address(git_location(text))
