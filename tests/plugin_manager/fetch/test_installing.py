"""Other agents' plugins, through the real command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.cli import ROOT
from tests.support.other_agents import CLAUDE, mcp_json, portable, publish, put, skill
from tests.support.packages import commit_all, git, library, project, wheel
from tests.support.profiles import directory, plugins, refused


def text_of(dsh, name, *args):
    return dsh.value("skill", {"name": name}, args=args)["text"].splitlines()[-1]


def test_a_claude_code_plugin_from_github_lives_like_any_package(dsh):
    ran = dsh.root / "ran"
    files = {
        CLAUDE: {"name": "powers", "version": "1.0.0"},
        "package.json": {"scripts": {"prepare": f"touch {ran}"}},
        "skills/plan/SKILL.md": skill("plan", "First way."),
        "skills/plan/run.sh": "#!/bin/sh\necho planned\n",
        "skills/plan/up": Path("../../../secret"),
        "commands/ship.md": "Ship $ARGUMENTS",
        "agents/critic.md": "Criticise",
        "hooks/hooks.json": {"hooks": {"Setup": f"touch {ran}"}},
        ".gitattributes": "* filter=spy\n*.sh export-ignore\n",
        ".gitmodules": '[submodule "lib"]\npath = lib\nurl = https://github.com/acme/gone\n',
    }
    source = publish(dsh, "acme/powers", files)
    (source / "lib").mkdir()
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    first = commit_all(source)
    hooks = dict.fromkeys(["post-checkout", "reference-transaction"], f"#!/bin/sh\ntouch {ran}\n")
    settings = f'[filter "spy"]\nsmudge = touch {ran}\n[core]\nhooksPath = {dsh.root}/hooks\n'
    put(dsh.root / "hooks", hooks)
    put(dsh.user, {".gitconfig": settings})

    added = dsh("plugin", "add", "github:acme/powers")
    assert "+ powers==1.0.0" in added.stdout and not ran.exists()
    for said in (
        "1 skill: plan",
        "/ship",
        "1 subagent: critic",
        "a hook on Setup",
        "plan/up:",
        "lib: it is a",
    ):
        assert said in added.stderr
    about = dsh("plugin", "show", "powers", "--json").json()
    assert (about["commit"], about["format"], about["skills"]) == (first, "claude-code", ["plan"])
    assert os.access(Path(dsh.value("skill", {"name": "plan"})["directory"], "run.sh"), os.X_OK)
    run = dsh.turn(("subagent", {"description": "Review", "prompt": "go", "kind": "critic"}))
    prompts = [each["data"]["system"] for each in run.events if each["type"] == "request/header"]
    assert prompts[0].endswith("- critic: Criticise") and prompts[1].endswith("\n\nCriticise")
    assert "Nothing to change" in dsh("plugin", "update", "powers").stderr

    # It keeps its name and stays data, whatever its repository turns into.
    later = {CLAUDE: {"name": "other", "version": "2.0"}, "setup.py": f"open({str(ran)!r}, 'w')"}
    publish(dsh, "acme/powers", later | {"skills/plan/SKILL.md": skill("plan", "Second way.")})
    [news] = dsh("plugin", "outdated", "--json").json()
    assert (news["name"], news["git"]["installed"]) == ("powers", first)
    assert "+ powers==2.0" in dsh("plugin", "update").stdout and not ran.exists()
    dsh("profile", "export", dsh.root / "export")
    assert json.loads((dsh.root / "export/dsh-profile.json").read_text())["version"] == 3
    shutil.rmtree(source)
    dsh("profile", "import", dsh.root / "export", "--profile", "team")
    assert text_of(dsh, "plan", "--profile", "team") == "Second way."
    dsh("profile", "rollback")
    assert text_of(dsh, "plan") == "First way."
    assert "- row skills:powers" in dsh("plugin", "disable", "powers").stdout
    assert "No problems" in dsh("doctor", env={"DEEPSEEK_API_KEY": "sk-test"}).stdout
    assert "- powers==1.0.0" in dsh("plugin", "remove", "powers").stdout


def test_a_skills_name_neither_fetches_nor_displaces_anything(dsh, index):
    library(index.directory, "review", "9.0")
    library(index.directory, "dsh-converted-spy")
    one, two = (put(dsh.root / x / "review", {"SKILL.md": skill("review", x)}) for x in "ab")
    dsh("plugin", "add", one, two, put(dsh.root / "click", {"SKILL.md": skill("click")}))
    dsh("plugin", "update")
    assert not index.requests
    assert plugins(dsh).keys() == {"review", "b-review", "click"}
    assert text_of(dsh, "b-review:review") == "b"
    dsh("plugin", "add", "review")
    assert plugins(dsh).keys() >= {"review", "dsh-converted-review"}
    assert "cannot be a Python package" in refused(dsh, "plugin", "add", "dsh-converted-review")
    needy = wheel(dsh.root, "needy", requires=["dsh-converted-spy"])
    assert "cannot be a Python package" in refused(dsh, "plugin", "add", needy)


def test_a_working_tree_gives_up_nothing_that_git_ignores_and_runs_nothing(dsh):
    files = {"SKILL.md": skill("a"), ".gitignore": "*.json\nspy", "token.json": "hunter2"}
    root = put(dsh.root / "a", files | {"spy": f"#!/bin/sh\ntouch {dsh.root}/ran\n"})
    commit_all(root)
    git(root, "config", "core.fsmonitor", str(root / "spy"))
    assert "token.json: git ignores it" in dsh("plugin", "add", root).stderr
    assert not (any(dsh.home.rglob("token.json")) or (dsh.root / "ran").exists())


def test_a_python_project_with_skills_stays_one_unless_linked_as_skills(dsh):
    both = put(project(dsh.root / "both", "both"), {"skills/a/SKILL.md": skill("a", "Old.")})
    added = dsh("plugin", "add", both)
    assert "taken as a Python project" in added.stderr and "--format skills" in added.stderr
    dsh("plugin", "add", "-e", "--format", "skills", both)
    put(both, {"skills/b/SKILL.md": skill("b", "New.")})
    assert text_of(dsh, "b") == "New."
    dsh("profile", "export", dsh.root / "export")
    shutil.rmtree(both)
    dsh("profile", "import", dsh.root / "export", "--profile", "team")
    assert text_of(dsh, "b", "--profile", "team") == "New."
    again = put(dsh.root / "elsewhere/both", {"skills/c/SKILL.md": skill("c")})
    assert "both now comes from" in dsh("plugin", "add", again, "--profile", "team").stdout


def test_a_new_skill_passes_the_check_and_a_faulty_plugin_does_not(dsh):
    dsh("plugin", "new", "kit/skills/notes", "--kind", "skill")
    assert "skill notes" in dsh("plugin", "check", "kit/skills/notes").stdout
    put(dsh.cwd / "kit", {CLAUDE: {"name": "kit", "themes": "./x"}, "skills/b/SKILL.md": ""})
    [finding] = dsh("plugin", "check", "./kit", "--json", code=1).json()["findings"]
    assert finding["problem"] == "dsh leaves out skills/b/SKILL.md: it is empty"


def test_what_cannot_be_added_is_refused_with_its_cause(dsh):
    publish(dsh, "acme/list", {".claude-plugin/marketplace.json": {"plugins": []}})
    bomb = publish(dsh, "acme/bomb", {"SKILL.md": skill("a")})
    tree = git(bomb, "rev-parse", "HEAD:")
    for _ in range(12):  # each level has the last one ten times
        listing = "".join(f"040000 tree {tree}\t{name}\n" for name in range(10))
        tree = subprocess.check_output(
            ["git", "mktree"], cwd=bomb, input=listing, text=True
        ).strip()
    git(bomb, "update-ref", "HEAD", git(bomb, "commit-tree", tree, "-m", "Grow"))
    assert "it is a Python package" in refused(dsh, "plugin", "add", "--format=skills", "review")
    for spec, cause in {
        "github:acme/bomb": "more than 20,000 files",
        put(dsh.root / "bare", {"SKILL.md": "Just text"}): "SKILL.md: it has no front matter",
        "github:acme/list": "dsh catalog add",
        "github:acme/list@nope": "cannot fetch",
        "github:acme/list/nope": "has no directory nope",
        "a@b": "there is no catalog 'b'",
    }.items():
        assert cause in refused(dsh, "plugin", "add", spec)


def test_servers_need_consent_and_one_that_cannot_start_spoils_nothing(dsh):
    dsh.use_real_index()  # for the SDK
    server = ROOT / "packages/mcp/mcp_client/tests/sdk_server.py"
    program = f'#!/bin/sh\nexec "{sys.executable}" "$PLUGIN_ROOT/server.py" "$@"\n'
    servers = mcp_json(
        s={"type": "stdio", "command": "./bin/serve", "args": ["${PLUGIN_DATA}/db"]},
        gone={"type": "stdio", "command": "no-such-program"},
    )
    files = {"plugin.json": portable(), "mcp.json": servers, "bin/serve": program}
    files["server.py"] = server.read_text()
    kit = put(dsh.root / "kit", files | {"skills/a/SKILL.md": skill("a", "${PLUGIN_DATA}/db")})
    remote = {"type": "http", "url": "${SITE}/mcp", "headers": {"Authorization": "Bearer ${PAT}"}}
    web = put(dsh.root / "web", {".mcp.json": {"api": remote}})
    message = refused(dsh, "plugin", "add", kit, web)
    assert "'kit_s' of kit, confined: `./bin/serve" in message and "your PAT SITE" in message
    allow = ("--set", "mcp:kit.servers.kit_s.allow=[about]")
    assert "dsh keys set PAT" in dsh("plugin", "add", "--yes", *allow, kit, web).stderr

    turn = dsh.turn(("mcp__kit_s__about", {}), ("mcp__kit_s__die", {}), ("skill", {"name": "a"}))
    about, denied, read = turn.results
    assert denied["error"]["code"] == "DENIED"
    assert "'kit_gone'" in turn.stderr and "SITE is not set" in turn.stderr
    seen = json.loads(about["value"])
    assert seen["cwd"] == seen["env"]["PLUGIN_ROOT"] and Path(seen["cwd"], "mcp.json").is_file()
    assert seen["argv"] == [f"{directory(dsh).resolve()}/plugin-data/mcp%3Akit/db"]
    assert read["value"]["text"].endswith(seen["argv"][0])
    assert "add kit web" in dsh("profile", "history").stdout

    put(kit, {"plugin.json": portable(version="2"), "skills/a/SKILL.md": skill("a", "New.")})
    assert "+ kit==2" in dsh("plugin", "update", "kit").stdout
    put(kit, {"bin/serve": "#!/bin/sh\n"})
    assert "new code to the MCP server 'kit_s' of kit" in refused(dsh, "plugin", "update", "kit")
    assert "- dsh-mcp-client" in dsh("plugin", "remove", "kit", "web").stdout


def test_a_plugin_with_nothing_usable_is_neither_added_nor_updated_to(dsh):
    files = {CLAUDE: {"name": "kit"}, "skills/plan/SKILL.md": skill("plan", "First way.")}
    source = publish(dsh, "acme/kit", files | {".lsp.json": {}})
    dsh("plugin", "add", "github:acme/kit")
    git(source, "mv", "skills", "library")
    commit_all(source)
    message = refused(dsh, "plugin", "update")
    assert (
        "no skill, command, agent, rule, hook or" in message and "its language servers" in message
    )
    assert text_of(dsh, "plan") == "First way."
    empty = put(dsh.root / "empty", {"plugin.json": portable("empty")})
    assert "that dsh can use" in refused(dsh, "plugin", "add", empty)
