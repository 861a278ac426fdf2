"""Which skills the model is told of, under which names, and which are left out."""

import shutil

import pytest

from dsh import DshError, define_tool
from tests.builtin.sandbox.support import put
from tests.builtin.skills.support import header, skill, text


@pytest.fixture
def harness(machine):
    machine.boot().harness.mount("dsh-skills")
    return machine.harness


@pytest.fixture
def here(machine):
    return machine.workspace / ".agents/skills"


def loaded(harness, name):
    [result] = harness.turn(calls=[("skill", {"name": name})]).results
    return result["content"][0]["text"]


def test_the_list_and_the_tool_follow_the_files_from_turn_to_turn(harness, here):
    system, tools = header(harness.turn())
    assert "skill" not in system.lower().replace(str(here.parent.parent), "")
    assert "skill" not in tools
    skill(here, "pdf", "Fill forms")
    system, tools = header(harness.turn())
    assert system.endswith("\n- pdf: Fill forms") and "skill" in tools
    skill(here, "pdf", "Sign forms", "Other.")  # the same size, within the same second
    assert header(harness.turn())[0].endswith("\n- pdf: Sign forms")
    assert loaded(harness, "pdf").endswith("\n\nOther.")
    assert "- pdf" not in header(harness.turn(agent=harness.agent(tools=["read"])))[0]
    shutil.rmtree(here)
    assert "skill" not in header(harness.turn())[1]


def test_skills_of_one_name_are_all_reachable(machine, harness, here):
    skill(here, "pdf", body="1")
    put(here / "zcopy/SKILL.md", text("pdf", body="2"))
    skill(machine.root / "user/.agents/skills", "pdf", body="3")
    skill(machine.outside / "skills", "pdf", body="4")
    row = harness.mount("dsh-skill-folder", {"root": str(machine.outside), "name": "Office Kit"})
    names = ["pdf", "workspace:pdf-2", "user:pdf", "office-kit:pdf"]
    assert header(harness.turn())[0].splitlines()[-4:] == [f"- {x}: Do it" for x in names]
    assert [loaded(harness, name)[-1] for name in [*names, "/Workspace:PDF"]] == list("12341")
    harness.unmount(row)
    assert "no skill 'office-kit:pdf'; the nearest:\n- pdf: " in loaded(harness, names[3])


def test_a_bad_skill_is_skipped_alone_and_reported_once(harness, here, capsys):
    skill(here, "good", "Clears \x1b[2J nothing")
    put(here / "bad/SKILL.md", "# No front matter")
    put(here / "README.md"), put(here / "notes/todo.md"), put(here / ".trash/SKILL.md")
    (here / "gone").mkdir()
    (here / "gone/SKILL.md").symlink_to(here / "nowhere")
    for _ in range(2):
        assert header(harness.turn())[0].endswith("skills:\n- good: Clears \\x1b[2J nothing")
    said = capsys.readouterr().err
    assert said.count("a skill is left out") == 2
    assert "bad/SKILL.md has no front matter" in said and "gone/SKILL.md: No such file" in said


def test_no_link_leads_the_model_to_a_store_or_out_of_a_plugin(machine, harness, here, capsys):
    user, private = machine.root / "user", text("private", "PRIVATE", "PRIVATE")
    store = put(user / ".aws/SKILL.md", private)
    notes = put(user / "notes.md", private)
    links = {
        here / "folder": store.parent,
        here / "file/SKILL.md": store,
        here / "keys/SKILL.md": put(machine.home / "keys/SKILL.md", private),
        here / "notes/SKILL.md": notes,
        user / ".agents/skills/store": store.parent,
        machine.outside / "commands/leak.md": notes,
        machine.outside / "skills": skill(user / "theirs", "private", "PRIVATE").parent,
        # These are how people share skills between projects, and keep them with their dotfiles.
        here / "shared": (shared := skill(user / "mine", "shared")),
        user / ".agents/skills/again": shared,
        user / ".agents/skills/dot/SKILL.md": put(user / "dotfiles/x.md", text("dot")),
        shared / "aws": store.parent,
        shared / "key": store,
    }
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    harness.mount("dsh-skill-folder", {"root": str(machine.outside)})

    calls = [("skill", {"name": name}) for name in ("private", "shared")]
    turn = harness.turn(calls=[*calls, ("read", {"file_path": str(shared / "key")})])
    assert header(turn)[0].endswith("skills:\n- shared: Do it\n- dot: Do it")
    assert [each["is_error"] for each in turn.results] == [True, False, True]
    assert "Its other files: key\n" in turn.results[1]["value"]["text"]
    assert list(harness.ctx.commands.list()) == ["dot", "shared"]
    said = capsys.readouterr().err
    assert "PRIVATE" not in turn.session.path.read_text() + said
    assert (said.count("which is hidden"), said.count(", outside ")) == (4, 3)


@pytest.mark.parametrize(("count", "limit"), [(3, 16_000), (200, 16_000), (200, 1000)])
def test_the_list_keeps_its_bound_and_every_skill_can_be_found(machine, here, count, limit):
    for number in range(count):
        skill(here, f"skill-{number:03}", f"About topic{number}x " + "and more " * 180)
    harness = machine.boot().harness
    harness.mount("dsh-skills", {"maxListChars": limit})
    last = f"skill-{count - 1:03}"
    searches = [{"search": f"TOPIC{count - 1}x"}, {"name": last}, {}]
    turn = harness.turn(calls=[("skill", each) for each in searches])
    section = "Skills are" + header(turn)[0].partition("Skills are")[2]
    listed = section.count("\n- skill-")
    assert min(limit / 2, count * 1000) < len(section) <= limit and "`search`" in section
    assert listed == count if limit > 1000 else f"leaves out {count - listed} skills" in section
    found, body, everything = (each["value"]["text"] for each in turn.results)
    assert found.startswith(f"- {last}: About") and "\n" not in found and body.endswith("Steps.")
    assert ("170 more match" in everything) == (count == 200)


def test_a_skill_may_be_for_the_user_alone_or_the_model_alone(harness, here):
    skill(here, "deploy", more="disable-model-invocation: true\n")
    skill(here, "lore", more="user-invocable: False\n")
    assert header(harness.turn())[0].endswith("skills:\n- lore: Do it")
    assert "only the user can start deploy" in loaded(harness, "deploy")
    assert list(harness.ctx.commands.list()) == ["deploy"]


def test_a_row_names_the_skills_and_commands_of_a_plugin(machine, harness, capsys):
    root = skill(machine.outside, "lone")
    put(root / "commands/lone.md", "The front door")
    put(root / "commands/Git Ops/sync.md", "---\nargument-hint: [remote]\n---\n# Sync")
    put(root / "commands/README.md"), put(root / "extra.md", "Extra")
    config = {"root": str(root), "skills": [".", "no"], "commands": ["./commands/", "extra.md"]}
    harness.mount("dsh-skill-folder", config)
    harness.ctx.commands.register("extra", lambda text, agent: "mine", "Registered later")
    assert harness.ctx.commands.list() == {
        "extra": "Registered later",
        "git-ops:sync": "[remote] Sync",
        "lone": "The front door",
        "lone:extra": "Extra",
        "lone:lone-2": "Do it",
    }
    assert harness.command("/extra") == "mine" and loaded(harness, "lone").endswith("Steps.")
    assert not capsys.readouterr().err
    harness.mount("dsh-skill-folder", {"root": "moved"})
    assert "there is no directory" in capsys.readouterr().err
    with pytest.raises(DshError, match="not a path inside root"):
        harness.mount("dsh-skill-folder", {"root": ".", "skills": ["a/../.."]})


def test_an_agent_with_a_skill_tool_of_its_own_gets_no_list(harness, here):
    skill(here, "pdf")
    own = define_tool(name="skill", description="Mine.", execute=lambda args, call: "mine")
    assert "- pdf" not in header(harness.turn(agent=harness.agent(tools=[own])))[0]


def test_another_plugins_failing_offer_of_commands_hides_no_skill(harness, here, capsys):
    skill(here, "pdf")
    withdraw = harness.ctx.commands.offer(lambda: 1 / 0)
    assert harness.ctx.commands.names() == ["pdf", "workspace:pdf"]
    assert "failed to list its commands: ZeroDivisionError" in capsys.readouterr().err
    withdraw()
    assert harness.ctx.commands.list() and not capsys.readouterr().err
