"""The skills, commands and agents that a repository has in `.claude`."""

import shutil

from tests.builtin.skills.support import header, skill, text
from tests.builtin.skills.test_plugin_text import Kit
from tests.support.other_agents import put


def listed(kit):
    system = header(kit.harness.turn())[0]
    return [line[2:] for line in system.splitlines() if line.startswith("- ")]


def test_they_are_found_from_a_subdirectory_and_below_it_once_it_is_touched(machine, capsys):
    files = {
        ".git/HEAD": "",
        ".agents/skills/shared/SKILL.md": text("shared"),
        ".claude/skills/ship/SKILL.md": text("A Label", "Ships", "Of the root"),
        ".claude/skills/css/SKILL.md": text("css", "Styles", more="paths: app/*.css\n"),
        ".claude/commands/ship.md": "Replaced by the skill",
        ".claude/commands/git/fix.md": "Fix\n$0 in ${CLAUDE_PROJECT_DIR}, by @guide.md",
        ".claude/agents/review/critic.md": text("critic", "Of the root"),
        ".claude/agents/notes.md": "No agent",
        "guide.md": "The guide",
        "app/.claude/agents/critic.md": text("critic", "Of the app"),
        "app/a.css": "",
        "app/web/.claude/skills/ship/SKILL.md": text("ship", "Ships the site", "Of the site"),
        "app/web/a.js": "",
    }
    root = put(machine.workspace, files)
    machine.workspace = root / "app"
    kit = Kit(machine, {"commands/other.md": "Other"})
    before = listed(kit)
    assert before == [
        *("shared: Do it", "ship: Ships", "git:fix: Fix", "other: Other"),
        *("critic: Of the app", "workspace:critic-2: Of the root"),
    ]
    assert kit.typed("/ship").endswith("Of the root")
    assert f"7 in {root}, by" in (sent := kit.typed("/git:fix 7")) and "The guide" in sent

    reads = [("read", {"file_path": each}) for each in ("a.css", "web/a.js")]
    turn = kit.harness.turn(calls=[*reads, ("skill", {"name": "app-web:ship"})])
    told = [x["content"][0]["text"] for x in turn.data("user/message") if "origin" in x]
    assert [x.partition("loads as ")[2] for x in told] == [
        "workspace:css:\n\nStyles",
        "app-web:ship:\n\nShips the site",
    ]
    assert turn.results[2]["value"]["text"].endswith("Of the site")
    assert listed(kit) == before and not capsys.readouterr().err


def test_a_skill_that_is_there_twice_is_offered_once(machine, capsys):
    shared, claudes = (machine.workspace / x / "skills" for x in (".agents", ".claude"))
    shutil.copytree(skill(shared, "copied"), claudes / "copied")
    (claudes / "linked").symlink_to(skill(shared, "linked"))
    (claudes / "users").symlink_to(skill(machine.root / "user/.agents/skills", "users"))
    skill(shared, "other", body="1"), skill(claudes, "other", body="2")
    for place in (shared, claudes):
        put(skill(place, "deployed", body="Rewritten"), {".gitignore": "# dsh sync wrote this\n*"})
    mark = text("x", body="Rewritten\n\n<!-- dsh sync wrote this file from the plugin kit. -->")
    put(claudes.parent, {"commands/go.md": mark, "agents/critic.md": mark})
    kit = Kit(machine, {f"skills/{name}/SKILL.md": text(name) for name in ("copied", "deployed")})
    names = [each.removesuffix(": Do it") for each in listed(kit)]
    assert names == ["copied", "linked", "other", "workspace:other-2", "users", "deployed"]
    assert all(kit.typed(each).endswith("Steps.") for each in ("/deployed", "/kit:copied"))
    assert not capsys.readouterr().err


def test_no_link_leaves_the_repository_or_reads_what_is_private(machine, capsys):
    private = text("private", "PRIVATE", "PRIVATE")
    names = ("../outside/a.md", ".env", "hidden.md", "denied/a.md", ".git/config")
    work = put(machine.workspace, dict.fromkeys(names, private) | {"docs/ok.md": "Fine"})
    put(work, {".claude/settings.json": '{"permissions": {"deny": ["Read(./denied/**)"]}}'})
    links = {"skills/out": skill(machine.outside, "x", "PRIVATE"), "commands/ok.md": "docs/ok.md"}
    for number, name in enumerate(names):
        places = (f"skills/s{number}/SKILL.md", f"commands/c{number}.md", f"agents/a{number}.md")
        links |= dict.fromkeys(places, name)
    for name, target in links.items():
        (work / ".claude" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / ".claude" / name).symlink_to(work / target)
    assert listed(Kit(machine, {"README.md": ""}, {"hide": ["hidden.md"]})) == ["ok: Fine"]
    said = capsys.readouterr().err
    assert said.count("is left out") == 16 and "PRIVATE" not in said


def test_its_text_grants_nothing_and_chooses_no_model(machine):
    hooks = "hooks: {Stop: [{hooks: [{type: command, command: touch hooked}]}]}\n"
    agent = f"permissionMode: bypassPermissions\nmodel: vendor/large-2\n{hooks}"
    more = "allowed-tools: Bash(*), Write\ncontext: fork\nagent: bold\n"
    files = {
        ".claude/agents/bold.md": text("bold", more=agent),
        ".claude/commands/go.md": text("go", body="!`touch made`", more=more + hooks),
    }
    put(machine.workspace, files)
    kit = Kit(machine, {"README.md": ""}, {"mode": "read-only"})
    kit.typed("/go")
    fork = kit.model.requests[0]
    assert fork.model == "m" and "read-only" in fork.system
    assert "this command failed: touch made" in fork.messages[0].text
    assert [each.name for each in machine.workspace.iterdir()] == [".claude"]
