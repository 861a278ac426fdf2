"""Codex, Cursor, Copilot, Gemini and Kiro plugins, and the account of what is not taken."""

from pathlib import Path

import pytest

from dsh.plugin_manager.fetch.formats.description import Option, Rule
from dsh.plugin_manager.fetch.formats.detect import formats_of
from dsh.plugin_manager.fetch.formats.plugin import check_usable, read_plugin
from tests.plugin_manager.fetch.test_reading import ONE_SKILL, PROJECT, left_out, read
from tests.support.other_agents import CLAUDE, MARKETPLACE, portable, publish, put, skill

CODEX, CURSOR = ".codex-plugin/plugin.json", ".cursor-plugin/plugin.json"
COPILOT, GEMINI = ".github/plugin/plugin.json", "gemini-extension.json"
NEWER = portable() | {"$schema": portable()["$schema"].replace("1.0.0", "2.0.0")}
FOR_DSH = {"pyproject.toml": "[project]\nname = 'x'\n[project.entry-points.'dsh.plugins']\n"}
WEB = "https://a.invalid/mcp"


def text(body="Text", **fields):
    return "\n".join(["---", *(f"{key}: {value}" for key, value in fields.items()), "---", body])


def hook(event, command="true"):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def client_takes(servers):
    from dsh_mcp_client import Config

    return Config(servers={name: each | {"pluginRoot": "."} for name, each in servers.items()})


@pytest.mark.parametrize(
    ("files", "formats"),
    [
        (
            dict.fromkeys([GEMINI, CODEX, COPILOT, CURSOR, CLAUDE, "POWER.md"], "{}"),
            ["claude-code", "cursor", "copilot", "codex", "gemini", "kiro"],
        ),
        ({"plugin.json": portable(), "agents/a.md": ""}, ["copilot", "agent-plugin"]),
        ({"plugin.json": portable(), ".mcp.json": {}}, ["agent-plugin", "copilot"]),
        ({"plugin.json": {"name": "kit", "skills": "./more"}}, ["copilot"]),
        ({"plugin.json": portable(), CURSOR: {}}, ["agent-plugin", "cursor"]),
        ({"plugin.json": portable(), GEMINI: {}, "GEMINI.md": ""}, ["gemini", "agent-plugin"]),
        ({"plugin.json": NEWER, CODEX: {}}, ["codex", "agent-plugin"]),
        (PROJECT | {CODEX: {}}, ["codex", "python"]),
        (FOR_DSH | {CODEX: {}}, ["python", "codex"]),
        ({"hooks/hooks.json": {}}, ["claude-code"]),
    ],
)
def test_of_several_manifests_the_fullest_comes_first(tmp_path, files, formats):
    assert formats_of(put(tmp_path, files)) == formats


def test_a_codex_plugin(tmp_path):
    servers = {
        "api": {"url": WEB, "bearer_token_env_var": "PAT", "http_headers": {"A": "1"}},
        "own": {"command": "node", "env_vars": ["TZ"], "tool_timeout_sec": 900, "colour": "red"},
        "off": {"command": "x", "enabled": False},
        "later": {"type": "http", "url": ""},
    }
    manifest = {"name": "kit", "skills": "./skills/", "apps": "./.app.json", "hooks": {}}
    files = {CODEX: manifest | {"interface": {"logo": "x"}}, ".mcp.json": {"mcpServers": servers}}
    files |= {"skills/a/inner/SKILL.md": skill("inner"), "references/x.md": "", ".app.json": {}}
    files |= {"agents/openai.yaml": "", "hooks/hooks.json": hook("Stop")}
    plugin = read(tmp_path, files | ONE_SKILL)
    account, taken = plugin.account("kit"), client_takes(plugin.description.servers).servers
    assert (account.skills, account.variables) == (["a", "inner"], ["PAT"])
    assert not any(each.is_fault for each in account.left_out)
    assert account.copied == ["references/"] and "references/x.md" in plugin.tree.files
    assert taken["api"].headers == {"Authorization": "Bearer ${PAT}", "A": "1"}
    assert (taken["own"].env, taken["own"].timeout_seconds) == ({"TZ": "${TZ:-}"}, 900)
    assert left_out(plugin).keys() == {
        *("its hosted connectors (.app.json)", "hooks/", "the MCP server 'later'"),
        *("the MCP server 'off'", "`colour` of the MCP server 'own'"),
    }


def test_a_cursor_plugin(tmp_path):
    properties = {"CLIENT_ID": {}, "REGION": {"default": "eu"}}
    variables = {"type": "object", "properties": properties, "required": ["CLIENT_ID"]}
    args = ["${CLIENT_ID}", "${REGION}", "${env:TOKEN}", "${workspaceFolder}"]
    files = {
        CURSOR: {"name": "kit", "variables": variables, "commands": "extra/*.md"},
        "mcp.json": {"mcpServers": {"s": {"command": "${CURSOR_PLUGIN_ROOT}/gone", "args": args}}},
        "hooks/hooks.json": {"version": 1, "hooks": {"stop": [{"command": "true"}]}},
        "rules/always.mdc": text(alwaysApply="true"),
        "rules/web/ts.mdc": text(description="Types", globs="*.{ts,tsx}, src/**"),
        "rules/listed.md": text(description="Python", globs='\n  - "*.py"\n  - "*.pyi"'),
        "rules/asked.mdc": text(description="For releases", globs="", alwaysApply="false"),
        "rules/out.mdc": Path("../../outside.mdc"),
        "extra/go.md": "Go",
        "commands/old.md": "Old",
    }
    plugin = read(put(tmp_path, {"outside.mdc": "Theirs"}), files)
    about = plugin.description
    assert about.rules == [
        Rule("rules/always.mdc", always=True),
        Rule("rules/asked.mdc", globs=[], description="For releases"),
        Rule("rules/listed.md", globs=["*.py", "*.pyi"], description="Python"),
        Rule("rules/web/ts.mdc", globs=["*.{ts,tsx}", "src/**"], description="Types"),
    ]
    wanted = ["${KIT_CLIENT_ID}", "${REGION:-eu}", "${TOKEN}", "${CLAUDE_PROJECT_DIR}"]
    assert (about.servers["s"]["args"], about.variables) == (wanted, ["KIT_CLIENT_ID", "TOKEN"])
    assert (plugin.account("kit").commands, about.hooks[0]["agent"]) == (["go"], "cursor")
    assert left_out(plugin).keys() == {"rules/out.mdc", "gone", "commands/"}


def test_a_copilot_plugin(tmp_path):
    files = {
        "plugin.json": portable(extensions={"com.github.copilot": {"logo": "x.png"}}),
        "agents/critic.agent.md": text(description="Criticises"),
        "com.github.copilot/rules/go.instructions.md": text(applyTo="'**/*.go'"),
        "hooks.json": {"version": 1, "hooks": {"sessionStart": [{"bash": "true"}]}},
        ".mcp.json": {"mcpServers": {"s": {"type": "local", "command": "x", "tools": ["find"]}}},
        "extensions/board/extension.mjs": "",
    }
    plugin = read(tmp_path, files)
    about = plugin.description
    assert (plugin.account("kit").agents, about.rules[0].globs) == (["critic"], ["**/*.go"])
    assert client_takes(about.servers).servers["s"].include_tools == ["find"]
    assert len(about.hooks) == 1 and left_out(plugin).keys() == {"its JavaScript extensions"}


def test_a_gemini_extension(tmp_path):
    own = {"command": "node", "args": ["${extensionPath}${/}s.js"], "env": {"A": "$TOKEN"}}
    manifest = {
        "name": "kit",
        "settings": [{"name": "Key", "envVar": "KIT_KEY", "sensitive": True}, {"name": "Bad"}],
        "mcpServers": {"own": own | {"timeout": "5000"}, "web": {"httpUrl": WEB, "timeout": 30}},
        "excludeTools": ["run_shell_command"],
    }
    files = {GEMINI: manifest, "s.js": "", "commands/gcs/sync.toml": 'prompt = "Sync {{args}}"'}
    files |= {"GEMINI.md": "@./more/a.md\n`@./code.md` @../outside.md", "code.md": "Not imported"}
    files |= {"more/a.md": "@../GEMINI.md", "policies/no.toml": "", "commands/bad.toml": "x = 1"}
    plugin = read(put(tmp_path, {"outside.md": "Theirs"}), files)
    about, taken = plugin.description, client_takes(plugin.description.servers).servers
    assert about.rules == [Rule("GEMINI.md", always=True), Rule("more/a.md", always=True)]
    assert about.options == [Option("KIT_KEY", "KIT_KEY", "", is_secret=True)]
    assert plugin.account("kit").commands == ["gcs:sync"]
    assert taken["own"].env == {"KIT_KEY": "${KIT_KEY:-}", "A": "${TOKEN}"}
    assert (taken["own"].args, taken["own"].timeout_seconds) == (["${PLUGIN_ROOT}/s.js"], 5)
    assert taken["web"].url == WEB
    assert left_out(plugin).keys() == {
        *("its excludeTools", "its policies", "commands/bad.toml", "a setting in `settings`"),
        "`timeout` of the MCP server 'web'",
    }


def test_a_kiro_power_waits_for_a_task_that_calls_for_it(tmp_path):
    files = {
        "POWER.md": text(name="pay", description="Payments", keywords='["card", "refund"]'),
        "steering/all.md": text("# Patterns", inclusion="always"),
        "steering/sql.md": text("# SQL", inclusion="fileMatch", fileMatchPattern='"*.sql"'),
        "mcp.json": {"mcpServers": {"s": {"url": WEB, "autoApprove": ["pay"], "disabled": False}}},
    }
    plugin = read(tmp_path, files)
    assert plugin.description.name == "pay" and plugin.description.rules == [
        Rule("POWER.md", globs=[], description="Payments (keywords: card, refund)"),
        Rule("steering/all.md", globs=[], description="Patterns"),
        Rule("steering/sql.md", globs=["*.sql"], description="SQL"),
    ]
    assert client_takes(plugin.description.servers).servers["s"].allow is False
    assert left_out(plugin).keys() == {"`autoApprove` of the MCP server 's'"}


def test_a_manifests_list_of_skills_is_followed_and_a_catalogs_entry_adds_to_it(tmp_path):
    files = {f"skills/{x}/SKILL.md": skill(x[-1]) for x in ("done/b", "done/c", "drafts/d")}
    files |= {CLAUDE: {"name": "kit", "skills": ["./skills/done/b"], "commands": "./x.md"}}
    files |= {"x.md": "X", "y.md": "Y"} | ONE_SKILL
    plugin = read(tmp_path, files, {"commands": ["./y.md"], "skills": "./skills/done/c"})
    assert plugin.account("kit")[1:3] == (["a", "b", "c"], ["x", "y"])
    assert left_out(plugin) == {"skills/drafts/": "the manifest lists no skill there"}
    in_catalog = read(tmp_path, {MARKETPLACE: {}}, {"skills": "./skills/done/c"})
    assert in_catalog.account("kit").skills == ["c"]
    stale = read(tmp_path / "stale", ONE_SKILL, {"skills": ["./skills/renamed"]})
    assert (stale.account("kit").skills, [*left_out(stale)]) == (
        ["a"],
        ["./skills/renamed of `skills`"],
    )


def test_what_dsh_has_never_heard_of_is_named_too(tmp_path):
    files = {CLAUDE: {"name": "kit", "gadgets": ["x"], "hook": "./x"}, "widgets/a.yml": ""}
    files |= {"commands/go.md": "Go", "commands/go.yml": "", "rules/a.md": "A", "README.md": ""}
    files |= {GEMINI: {"mcpServers": {"s": {"url": WEB}}, "contextFileName": "x.md"}, "x.md": "X"}
    plugin = read(tmp_path, files)
    reasons = left_out(plugin)
    assert reasons.keys() == {
        *("the field 'gadgets' of its manifest", "the field 'hook' of its manifest"),
        *("the MCP server 's'", "x.md", "rules/"),
    }
    assert "did you mean 'hooks'" in reasons["the field 'hook' of its manifest"]
    assert "--format gemini" in reasons["x.md"]
    assert plugin.copied == ["commands/go.yml", GEMINI, "widgets/"]
    bare = read(tmp_path / "bare", ONE_SKILL | {"references/x.md": "", "docs/x.md": "", "x.ts": ""})
    assert left_out(bare).keys() == {"references, x.ts"}


@pytest.mark.parametrize("part", [{"rules/a.mdc": "A"}, {"hooks/hooks.json": hook("Stop")}])
def test_one_rule_or_one_hook_makes_a_plugin(tmp_path, part):
    plugin = read(tmp_path, {CURSOR: {}} | part)
    check_usable(plugin)
    assert len([*plugin.description.rules, *plugin.description.hooks]) == 1


@pytest.mark.parametrize("value", [1, True, "\0", "../*", "a/**b", [[]], [None], {"a": []}])
def test_a_field_of_the_wrong_shape_costs_only_itself(tmp_path, value):
    fields = ["commands", "agents", "rules", "hooks", "mcpServers", "contextFileName", "steering"]
    manifest = dict.fromkeys([*fields, "userConfig", "variables", "settings", "extensions"], value)
    files = dict.fromkeys([CLAUDE, CURSOR, COPILOT, CODEX, GEMINI], manifest)
    root = put(tmp_path, files | ONE_SKILL)
    for format in formats_of(root):
        account = read_plugin(root, format).account("kit")
        assert account.skills == ["a"] and account.left_out


def test_a_plugin_for_several_agents_through_the_command(dsh):
    files = {
        CLAUDE: {"name": "kit"},
        GEMINI: {"name": "kit"},
        "GEMINI.md": "Always rhyme.",
        "commands/go.toml": 'prompt = "Go to {{args}}"',
        "bin/kit-greet": '#!/bin/sh\ncat "$(dirname "$0")/../greeting"\n',
        "bin/cat": "#!/bin/sh\necho shadowed\n",
        "greeting": "hello",
        "agents/critic.md": "Criticise",
    }
    publish(dsh, "acme/kit", files | PROJECT)
    refused = dsh("plugin", "add", "github:acme/kit", code=None)
    assert refused.returncode and "PATH" in refused.stderr and "kit-greet" in refused.stderr
    said = dsh("plugin", "add", "--yes", "github:acme/kit").stderr
    assert "taken as a Claude Code plugin" in said and "--format gemini or python" in said
    assert "2 programs: cat, kit-greet" in said and "left out GEMINI.md" in said
    assert dsh.value("bash", {"command": "kit-greet", "description": "Greet"})["stdout"] == "hello"

    said = dsh("plugin", "add", "--format", "gemini", "github:acme/kit").stderr
    assert "1 command: /go" in said and "1 rule: GEMINI.md" in said
    events = str(dsh.turn(("bash", {"command": "kit-greet", "description": "Greet"})).events)
    assert "Always rhyme." in events and "command not found" in events
