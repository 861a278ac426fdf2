"""The files for other agents, through the commands of a lead and a teammate."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

from tests.support.crashes import sabotaged
from tests.support.other_agents import CLAUDE, publish, put, skill
from tests.support.packages import commit_all, git, wheel
from tests.support.team import files, replace, start_project, teammate

ALL = [f"--agent={name}" for name in ("claude-code", "codex", "cursor", "gemini")]
SETTINGS = '\ufeff{\r\n\t// ours\r\n\t"ui": {"theme": "dark"}\r\n}\r\n'


def hooks(event, command):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def kit(version):
    body = f"Version {version}: ../../references/x.md, ${{CLAUDE_PLUGIN_ROOT}}/lib.txt, !`date`"
    risky = "---\nallowed-tools: Bash\n<<: {hooks: {Stop: []}}\nhooks:\n  Stop: []\n"
    return {
        CLAUDE: {"name": "kit", "version": version},
        "skills/plan/SKILL.md": skill("plan", body).replace("---\n", risky, 1),
        "skills/plan/scripts/run": '#!/bin/sh\ncat "$(dirname "$0")/../../../lib.txt"\n',
        "skills/plan/.claude-plugin/plugin.json": hooks("Stop", "unconfined"),
        "skills/mine/SKILL.md": skill("mine"),
        ".claude/skills/hidden/SKILL.md": skill("hidden"),
        "tests/own.test.js": "",
        "references/x.md": "reference",
        "lib.txt": f"library {version}",
        "commands/ship.md": "Ship $ARGUMENTS",
        "agents/judge.md": "---\ndescription: J\ntools: Read\npermissionMode: auto\n---\nJudge.",
        "hooks/hooks.json": hooks("Stop" if version == "1" else "SubagentStop", "true"),
    }


def tree(root):
    """Every file and link of a checkout, but git's."""
    paths = (
        x for x in root.rglob("*") if ".git" not in x.parts and (x.is_symlink() or x.is_file())
    )
    return {
        str(x.relative_to(root)): x.readlink() if x.is_symlink() else x.read_bytes() for x in paths
    }


def is_clean(dsh):
    return git(dsh.cwd, "status", "--porcelain") == ""


def test_four_agents_get_a_plugin_and_lose_it_again(dsh):
    lead, root = dsh, dsh.cwd
    publish(lead, "acme/kit", kit("1"))
    rules = {"rules/py.mdc": "---\nglobs: *.py\n---\nUse types.", "rules/all.md": "Be brief."}
    publish(lead, "acme/style", {".cursor-plugin/plugin.json": {"name": "style"}, **rules})
    put(root, {".gemini/settings.json": SETTINGS, ".claude/skills/mine/SKILL.md": skill("mine")})
    weather = wheel(root, "weather").name
    start_project(lead, *ALL)
    before = tree(root)
    specs = ("github:acme/kit", "github:acme/style", f"./{weather}")
    said = lead("plugin", "add", "--project", "--yes", *specs).stderr
    assert "the skill mine of kit is deployed as kit-mine" in said
    assert "Codex cannot take, of style: the rule all.md, the rule py.mdc" in said
    assert "trust the project's hooks under /hooks" in said

    for place in (root / ".claude/skills/plan", root / ".agents/skills/plan"):
        text = (place / "SKILL.md").read_text()
        reference, library, command = text.partition("Version 1: ")[2].split(", ")
        assert (place / reference).read_text() == "reference"
        assert (root / library).read_text() == "library 1"
        assert subprocess.check_output(place / "scripts/run") == b"library 1"
        assert "!`" not in command and "hooks" not in text and "allowed-tools" not in text
    deployed = tree(root)
    assert not [x for x in deployed if ".claude-plugin" in Path(x).parts or "/.claude/" in x]
    assert not [x for x in deployed if x.endswith(".test.js")]
    assert not [x for x, content in deployed.items() if str(lead.root) in str(content)]
    assert {".claude/commands/ship.md", ".agents/skills/ship/SKILL.md"} < deployed.keys()
    assert b"permissionMode" not in deployed[".claude/agents/judge.md"]
    assert b'tools: ["read_file"]' in deployed[".gemini/agents/judge.md"]
    assert b'sandbox_mode = "read-only"' in deployed[".codex/agents/judge.toml"]
    assert b'paths: ["**/*.py"]' in deployed[".claude/rules/style-py.md"]
    assert b"alwaysApply: true" in deployed[".cursor/rules/style-all.mdc"]
    servers = tomllib.loads(deployed[".codex/config.toml"].decode())["mcp_servers"]
    assert servers["dsh-tools"]["args"] == ["serve"]
    assert b"startup_grace" in deployed[".codex/config.toml"]
    assert b"\n!/.dsh/deployed/**\n!/.agents/skills/plan/**\n" in deployed[".geminiignore"]
    assert b"dsh hook gemini kit AfterAgent" in deployed[".gemini/settings.json"]
    # dsh itself reads the plugins, and takes nothing that it deployed for the repository's own.
    run = lead.turn()
    [system] = (x["data"]["system"] for x in run.events if x["type"] == "request/header")
    once = ("plan is wanted", "Ship $ARGUMENTS", "judge: J", "Be brief.")
    assert [system.count(each) for each in once] == [1] * 4 and "adopt" not in run.stderr
    commit_all(root)
    assert not [x for x in git(root, "ls-files").split() if "plan" in x or "judge" in x]

    # A teammate whose git converts line ends stays clean through an update and a removal.
    mate = teammate(lead)
    git(mate.cwd, "config", "core.autocrlf", "true")
    (mate.cwd / ".mcp.json").unlink()
    git(mate.cwd, "checkout", ".mcp.json")
    mate("sync", "--frozen", "--yes")
    assert is_clean(mate) and tree(mate.cwd).keys() == deployed.keys()
    mate("profile", "rollback", "--project")
    assert is_clean(mate) and not (mate.cwd / ".agents/skills/plan").exists()
    publish(lead, "acme/kit", kit("2"))
    said = lead("plugin", "update", "--project", "--yes", "kit").stderr
    assert "Gemini cannot take, of kit: the hook on SubagentStop" in said and "trust" not in said
    commit_all(root)
    git(mate.cwd, "pull")
    mate("sync", "--frozen", "--yes")
    assert is_clean(mate) and "Version 2" in (mate.cwd / ".agents/skills/plan/SKILL.md").read_text()

    lead("profile", "rollback", "--project", "--yes")
    assert tree(root)[".claude/skills/plan/SKILL.md"] == deployed[".claude/skills/plan/SKILL.md"]
    assert "SubagentStop" not in (root / ".claude/settings.json").read_text()
    lead("plugin", "remove", "--project", "kit", "style", "weather")
    assert tree(root) == before
    commit_all(root)
    git(mate.cwd, "pull")
    mate("sync", "--frozen", "--yes")
    assert is_clean(mate) and tree(mate.cwd).keys() == before.keys()


def test_edits_links_and_kills(dsh):
    root, file = dsh.cwd, dsh.cwd / ".agents/skills/plan/SKILL.md"
    publish(dsh, "acme/kit", kit("1"))
    put(root, {".claude/skills": dsh.user, ".codex/hooks.json": "{,"})
    start_project(dsh)
    add, before = (
        ("plugin", "add", "--project", "--yes", "github:acme/kit"),
        (tree(root), files(dsh)),
    )
    assert ".claude/skills: a link leads it out" in dsh(*add, code=1).stderr
    assert (tree(root), files(dsh)) == before and not [*dsh.user.glob("plan")]
    (root / ".claude/skills").unlink()
    (root / ".claude/skills").symlink_to("../.agents/skills")
    assert ".codex/hooks.json: it is not valid JSON" in dsh(*add, code=1).stderr
    assert not file.exists()
    (root / ".codex/hooks.json").unlink()
    commit_all(root)

    # The next command finishes what a kill has left, whichever command that is.
    sabotaged(dsh, "kill", r"rename .*/plan/SKILL\.md", *add, code=-9)
    assert not file.exists()
    dsh("tools")
    assert "Version 1" in (root / ".claude/skills/plan/SKILL.md").read_text()
    assert "in step" in dsh("sync", "--check").stderr

    # Only the two files are committed, and another checkout stays clean all the same.
    git(root, "add", "dsh.toml", "dsh.lock")
    git(root, "commit", "-m", "plugins")
    git(root, "worktree", "add", str(other := dsh.root / "other"))
    dsh("sync", "--yes", cwd=other)
    assert (other / ".codex/hooks.json").exists() and not git(other, "status", "--porcelain")

    replace(file, "Version 1", "Edited")
    assert "plan/SKILL.md was edited" in dsh("sync", "--check", code=1).stderr
    publish(dsh, "acme/kit", kit("2"))
    before, update = tree(root), ("plugin", "update", "--project", "--yes")
    assert "would overwrite edits" in dsh(*update, code=1).stderr
    assert tree(root) == before
    shutil.rmtree(file.parent)
    assert "out of step: .agents/skills/plan/" in dsh("sync", "--check", code=1).stderr
    sabotaged(dsh, "kill", r"rename .*/\.codex/hooks\.json", *update, code=-9)
    dsh("sync")
    assert "SubagentStop" in (root / ".codex/hooks.json").read_text() and not [*root.rglob("*.tmp")]

    replace(file, "Version 2", "Edited")
    replace(root / "dsh.toml", '"claude-code", "codex"', "")
    assert "SKILL.md was edited, so it stays" in dsh("sync").stderr
    left = {name for name in tree(root) if name.startswith(".")}
    assert left == {".claude/skills", ".agents/skills/plan/SKILL.md"}


def test_adopted_hooks_are_pinned_and_run_once(dsh):
    root, script = dsh.cwd, dsh.cwd / ".claude/hooks/say.sh"
    own = hooks("UserPromptSubmit", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/say.sh')
    put(
        root, {".claude/settings.json": own, ".claude/hooks/say.sh": "#!/bin/sh\necho one >>said\n"}
    )
    start_project(dsh)

    def said():
        turn = dsh.turn()
        return (root / "said").read_text().split() if (root / "said").exists() else turn.stderr

    assert "adopt with `dsh init`" in said()
    assert "dsh init --adopt" in dsh("init").stderr
    assert "needs your consent" in dsh("init", "--adopt", code=1).stderr
    dsh("init", "--adopt", "--yes")
    assert json.loads((root / ".claude/settings.json").read_text()) == own
    assert "dsh hook codex repo-hooks" in (root / ".codex/hooks.json").read_text()

    # What dsh deploys to the same file is not adopted, and is no change to what was.
    publish(dsh, "acme/kit", kit("1"))
    dsh("plugin", "add", "--project", "--yes", "github:acme/kit")
    dsh("sync", "--check")
    text = (settings := root / ".claude/settings.json").read_text()
    settings.write_text(f"<<<<<<< HEAD\n{text}\n=======\n{json.dumps(own)}\n>>>>>>> other\n")
    dsh("sync")
    assert json.loads(settings.read_text()) == json.loads(text)
    replace(script, "one", "two")
    assert said() == ["one"]
    assert "needs your consent" in dsh("sync", code=1).stderr
    assert "took 1 hook" in dsh("sync", "--yes").stderr
    replace(root / ".claude/settings.json", "say.sh", "other.sh")
    assert "dsh init" not in dsh.turn().stderr
    assert (root / "said").read_text().split() == ["one", "two"]


def test_merges_and_commits_that_lack_the_entries(dsh):
    root, file = dsh.cwd, dsh.cwd / ".claude/settings.json"
    put(root, {".claude/settings.json": '{\n  "model": "ours"\n}\n', CLAUDE: {"name": "own"}})
    put(root, {"skills/own/SKILL.md": skill("own")})
    start_project(dsh)
    commit_all(root)
    for name in ("one", "two"):
        publish(
            dsh, f"acme/{name}", {CLAUDE: {"name": name}, "hooks/hooks.json": hooks("Stop", "true")}
        )
        git(root, "switch", "--create", name, "main")
        said = dsh("plugin", "add", "--project", "--yes", f"github:acme/{name}").stderr
        assert "commit .claude/settings.json with dsh.lock" in said
        commit_all(root)

    subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@a.invalid", "merge", "one"], cwd=root
    )
    assert "<<<<<<<" in file.read_text()
    manifest = root / "dsh.toml"
    manifest.write_text(re.sub(r"(?m)^[<=>]{7}.*\n", "", manifest.read_text()))
    dsh("sync", "--yes")
    merged = json.loads(file.read_text())
    assert merged["model"] == "ours" and len(merged["hooks"]["Stop"]) == 2

    git(root, "checkout", "main", "--", ".claude/settings.json")
    commit_all(root)
    assert "entries in .claude/settings.json are out of" in dsh("sync", "--frozen", code=1).stderr
    assert is_clean(dsh)

    # What a sync deploys is no edit of the plugin at the root.
    dsh("plugin", "add", "--project", "--yes", ".")
    dsh("sync", "--check")
