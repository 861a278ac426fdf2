"""dsh's entries in a settings file come and go, and every other byte stays."""

import json
import random
import re
import subprocess
import tomllib

import pytest

from dsh import DshError
from dsh.plugin_manager.deploy import jsonc
from dsh.plugin_manager.deploy.agents import AGENTS
from dsh.plugin_manager.deploy.entries import Settings, hook_settings
from dsh.plugin_manager.deploy.parts import Hooks, Server
from tests.support.other_agents import put

SERVERS = [Server("kit_api", ["KIT_TOKEN"]), Server("", [])]
HOOKS = [Hooks("kit", [{"event": "PreToolUse", "matcher": "Bash"}, {"event": "Stop"}], "")]

JSON_FILES = [
    None,
    "{}",
    '{"mcpServers": {}, "hooks": {"AfterAgent": []}}\n',
    '{"mcpServers":{"mine":{"command":"x"}}}',
    '\ufeff{\r\n\t"theme": "a//b", // why\r\n'
    '\t"mcpServers": {\r\n\t\t"mine": {} /* , */\r\n\t}\r\n}\r\n',
    '// top\n{\n    "hooks": {\n        "BeforeTool": [\n'
    '            {"hooks": []}, // mine\n        ],\n    },\n}',
    '{\n  "mcpServers": {\n    // none yet\n  }\n}\n',
]
TOML_FILES = [
    None,
    'model = "m"',
    '\ufeff# mine\r\n[mcp_servers.mine]\r\ncommand = "x" # why\r\n\r\n# the end\r\n',
    "[mcp_servers]\n\n",
]


def deployed(agent, text, servers=SERVERS, hooks=HOOKS, empty=()):
    agent = AGENTS[agent]
    settings = Settings(agent.servers, text, empty)
    settings.set_servers(agent, servers)
    if agent.hooks == agent.servers:
        settings.set_hooks(agent, hook_settings(agent, hooks))
    return settings


@pytest.mark.parametrize(
    ("agent", "text"), [*(("gemini", x) for x in JSON_FILES), *(("codex", x) for x in TOML_FILES)]
)
def test_taking_the_entries_out_gives_back_the_same_bytes(agent, text):
    first = deployed(agent, text)
    bare = first.after.removeprefix("\ufeff")
    table = (
        tomllib.loads(bare)["mcp_servers"] if agent == "codex" else jsonc.loads(bare)["mcpServers"]
    )
    assert (table["kit_api"]["args"], table["dsh-tools"]["args"]) == (
        ["serve", "kit_api"],
        ["serve"],
    )
    assert first.is_only_ours == ("mine" not in (text or "") and "model" not in (text or ""))
    assert "\r\n" not in (text or "") or "\n" not in first.after.replace("\r\n", "")
    assert deployed(agent, first.after).after == first.after
    fewer = deployed(agent, first.after, SERVERS[1:], [], first.empty)
    assert "kit" not in fewer.after
    assert deployed(agent, fewer.after, [], [], fewer.empty).after == text


def test_what_the_user_wrote_below_a_table_stays():
    text = deployed("codex", None).after + "\n# mine\n[features]\nhooks = true\n"
    assert deployed("codex", text, []).after == "# mine\n[features]\nhooks = true\n"


@pytest.mark.parametrize(
    ("agent", "old", "new"),
    [
        ("codex", "= 60", "= 5"),
        ("gemini", '"$KIT_TOKEN"', '"typed"'),
        ("gemini", "630000", "1"),
        ("gemini", "dsh hook gemini kit AfterAgent", "nice dsh hook gemini kit AfterAgent"),
    ],
)
def test_an_edited_entry_stays_and_is_named(agent, old, new):
    text = deployed(agent, None).after.replace(old, new, 1)
    assert deployed(agent, text).after == text
    removed = deployed(agent, text, [], [])
    assert new in removed.after
    assert ["was edited" in each for each in removed.warnings] == [True]


def test_a_server_of_the_users_keeps_its_name():
    text = '{"mcpServers": {"kit_api": {"command": "mine"}}}'
    settings = deployed("claude-code", text, SERVERS[:1])
    assert (settings.after, len(settings.notes), settings.warnings) == (text, 1, [])


@pytest.mark.parametrize(
    ("agent", "text", "cause"),
    [
        ("gemini", '{\n// a\n"a" 1}', "line 3"),
        ("gemini", "[]", "not a JSON object"),
        ("gemini", '{"hooks": {"BeforeTool": 1}}', "hooks.BeforeTool"),
        ("gemini", '{"mcpServers": null}', "not an object"),
        ("cursor", "{\n<<<<<<< HEAD\n}", "merge conflict"),
        ("codex", "mcp_servers = {}", "inline table"),
    ],
)
def test_a_file_that_cannot_take_the_entries_is_refused(agent, text, cause):
    with pytest.raises(DshError, match=cause):
        deployed(agent, text)


@pytest.mark.parametrize("agent", AGENTS)
def test_without_dsh_one_hook_says_so_and_none_blocks(agent):
    entries = (x.get("hooks", [x])[0] for _, x in hook_settings(AGENTS[agent], HOOKS))
    runs = [
        subprocess.run(["/bin/sh", "-c", x["command"]], env={"PATH": "/none"}, capture_output=True)
        for x in entries
    ]
    assert [(x.returncode, b"dsh sync" in x.stdout) for x in runs] == [(0, 0), (0, 0), (0, 1)]


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 2", 1), ('[ "$2" = -h ] || exit 2', 2), ('[ "$2" = -h ] || exit 1', 1), ("true", 0)],
    ids=["an old dsh", "a denial", "a failure", "success"],
)
def test_only_a_denial_blocks(tmp_path, script, status):
    put(tmp_path, {"dsh": f"#!/bin/sh\n{script}\n"})
    command = hook_settings(AGENTS["cursor"], HOOKS)[0][1]["command"]
    assert subprocess.call(["/bin/sh", "-c", command], env={"PATH": str(tmp_path)}) == status


def test_any_member_can_be_added_and_taken_out_however_the_text_is_spaced():
    rng = random.Random(1)
    tokens = re.findall(r'".*?"|null|.', '{"a":[1,"]",{}],"b":{"c":null},"d":[]}')
    for _ in range(300):
        gaps = rng.choices(["", " ", "\n  ", " // },\n", "/* [ */", "\r\n"], k=len(tokens))
        text = "".join(gap + token for gap, token in zip(gaps, tokens, strict=True))
        path = rng.choice([["a", 0], ["a", 2], ["b", "c"], ["a"], ["d"]])
        expected = json.loads("".join(tokens))
        parent = expected[path[0]] if path[1:] else expected
        del parent[path[-1]]
        assert jsonc.loads(text := jsonc.without(text, path)) == expected
        parent.append(7) if path[0] == "a" and path[1:] else parent.update(z=7)
        key = None if isinstance(parent, list) else "z"
        assert jsonc.loads(jsonc.added(text, path[:-1], 7, key)) == expected


@pytest.mark.parametrize("agent", ["gemini", "codex"])
def test_a_conflict_is_mended_only_if_it_is_all_in_dshs_entries(agent):
    def conflict(ours, theirs):
        one = deployed(agent, ours, [Server("a", [])]).after
        two = deployed(agent, theirs, [Server("b", [])], []).after
        return f"<<<<<<< HEAD\n{one}=======\n{two}>>>>>>> other\n"

    own = 'model = "m"\n' if agent == "codex" else '{"model": "m"}\n'
    for text in (None, own):
        mended = deployed(agent, conflict(text, text), [Server("a", [])])
        assert mended.after == deployed(agent, text, [Server("a", [])]).after
    with pytest.raises(DshError, match="merge conflict"):
        deployed(agent, conflict(own, own.replace('"m"', '"n"')))
