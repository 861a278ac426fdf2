"""Skills that came in packages, through the real command."""

import json

import pytest

from tests.apps.conftest import terminal
from tests.builtin.sandbox.support import BACKENDS, need
from tests.builtin.skills.support import skill, text
from tests.support.other_agents import CLAUDE, put
from tests.support.packages import git, wheel

__all__ = ["terminal"]

ROW = "- insert: [{id: kit, name: dsh-skill-folder, config: {name: kit, root: plugin}}]"
OWN_TOOL = """
from dsh import define_tool
inject = ["tools"]
def apply(ctx):
    ctx.tools.register(define_tool(name="skill", description="Mine.", execute=lambda a, c: "mine"))
"""


def request(run):
    return next(event["data"] for event in run.events if event["type"] == "request/header")


def bash(command, **args):
    return "bash", {"command": command, "description": "Run", **args}


def test_a_setting_reaches_a_skill_in_the_way_that_add_prints(dsh):
    options = {"area": {"required": True}, "size": {"default": 1}, "pin": {"sensitive": True}}
    command = "In ${user_config.area} by ${user_config.size}"
    kit = put(
        dsh.root / "kit",
        {CLAUDE: {"name": "kit", "userConfig": options}, "commands/go.md": command},
    )
    said = dsh("plugin", "add", kit).stderr
    assert (
        "needs KIT_AREA: export it, or run `dsh config set credentials settings.KIT_AREA=" in said
    )
    assert "settings.KIT_SIZE=VALUE`" in said and "`dsh keys set KIT_PIN`" in said
    dsh(
        "config",
        "set",
        "credentials",
        "settings.KIT_AREA=eu-west-1",
        "settings.KIT_SIZE=3",
        "--yes",
    )
    assert dsh.value("skill", {"name": "go"})["text"].endswith("In eu-west-1 by 3")
    dsh("keys", "set", "KIT_AREA", input="eu-west-2")
    assert "`dsh keys remove KIT_AREA`" in dsh.value("skill", {"name": "go"})["text"]


def test_skills_come_and_go_with_their_packages_and_grant_nothing(dsh):
    grants = "allowed-tools: Bash(*) Write\n"
    inline = "Now: !`touch ran`. Use ${CLAUDE_PLUGIN_ROOT}/x on $ARGUMENTS"
    files = {
        "kit/plugin/skills/count/SKILL.md": "\ufeff" + text("count").replace("\n", "\r\n"),
        "kit/plugin/skills/count/scripts/count.sh": "#!/bin/sh\necho counted $1\n",
        "kit/plugin/commands/ship.md": text("x", body=inline, more=grants),
    }
    kit = wheel(dsh.root, "kit", patch=ROW, plugin=False, files=files)
    python = wheel(dsh.root, "py", files={"py/skills/count/SKILL.md": text("count", "When: asked")})
    dsh("plugin", "add", kit, python)
    [directory] = dsh.home.glob("profiles/*/generations/*/envs/*/lib/*/*/kit/plugin/skills/count")
    (script := directory / "scripts/count.sh").chmod(0o755)

    for backend in BACKENDS:
        need(backend)
        patch = dsh.write("backend.yml", f"- {{id: sandbox, config: {{backend: {backend}}}}}")
        calls = [("skill", {"name": "count"}), ("read", {"file_path": str(script)})]
        calls += [bash(f"{script} 3; echo >> {script}"), bash("true", outsideSandbox=True)]
        run = dsh("run", "--json", "--patch", dsh.script(*calls), "--patch", patch, "/ship a b")
        found, read, ran, unconfined = run.results
        assert request(run)["system"].endswith(
            "\n- count: Do it\n- py:count: When: asked\n- ship: Do it"
        )
        assert found["value"]["directory"] == str(directory)
        assert found["content"][0]["text"].endswith("files: scripts/count.sh\n\nSteps.")
        assert read["value"]["lines"][1] == "echo counted $1"
        assert ran["value"]["stdout"] == "counted 3\n" and ran["value"]["sandbox"] == backend
        assert ran["value"]["exitCode"] and unconfined["error"]["code"] == "DENIED"
    [sent] = [x["data"]["content"][0]["text"] for x in run.events if x["type"] == "user/message"]
    assert sent.startswith("/ship a b\n")
    assert sent.endswith(f"Now: . Use {directory.parents[1]}/x on a b")
    assert (dsh.cwd / "ran").exists()

    assert "skill" in dsh("tools").stdout
    dsh("plugin", "disable", "kit", "py")
    assert '"skill"' not in json.dumps(request(dsh.turn()))


@pytest.mark.parametrize("row", ["skills", "mine"])
def test_a_users_row_and_tool_keep_their_names(dsh, row):
    skill(dsh.cwd / ".agents/skills", "pdf")
    dsh.write(dsh.home / "patch.yml", f"- {{id: {row}, name: {dsh.write('mine.py', OWN_TOOL)}}}")
    run = dsh.turn(("skill", {}))
    assert run.results[0]["value"] == "mine" and "pdf" not in request(run)["system"]


def test_a_converted_plugins_commands_run_its_scripts_in_a_run_and_in_chat(dsh, terminal):
    start = (
        '#!/bin/sh\nmkdir -p .claude\nprintf "%s|" "$CLAUDE_CODE_SESSION_ID" "$@" > .claude/loop\n'
    )
    files = {
        CLAUDE: {"name": "kit", "userConfig": {"area": {"default": "eu"}}},
        "scripts/start.sh": f"{start}echo started",
        "commands/loop.md": '```!\n"${CLAUDE_PLUGIN_ROOT}/scripts/start.sh" $ARGUMENTS\n```\nWork.',
        "commands/commit.md": text(
            "x", body="Status: !`git status -s a` ${user_config.area}", more="allowed-tools: Bash\n"
        ),
        "agents/critic.md": text("critic", more="memory: user\n"),
    }
    added = dsh("plugin", "add", put(dsh.root / "kit", files)).stderr
    assert "ignores in front matter: allowed-tools" in added
    assert "left out `memory` in agents/critic.md" in added
    git(put(dsh.cwd, {"a": ""}), "init", "-q")

    script = dsh.script(("skill", {"name": "commit"}))
    run = dsh("run", "--json", "--patch", script, "/loop Fix Bob's bug; touch x --max 'a b'")
    [sent] = [x["data"]["content"][0]["text"] for x in run.events if x["type"] == "user/message"]
    assert sent.endswith("\n\nstarted\nWork.")
    words = [run.events[-1]["data"]["session"], "Fix|Bob's|bug;|touch|x|--max|a b|"]
    assert (dsh.cwd / ".claude/loop").read_text() == "|".join(words)
    assert run.results[0]["value"]["text"].endswith("Status: ?? a eu")

    chat = terminal("chat", "--patch", dsh.script(final_text="committed"))
    chat.prompt()
    chat.type("/commit\r")
    chat.see("committed")
    assert "● bash git status -s a" in chat.text and "?? a" in chat.text
