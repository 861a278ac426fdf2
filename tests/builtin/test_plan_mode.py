import pytest

from dsh import Always, Deny, define_tool
from tests.builtin.test_subagents import Team, child, tools_of, write

PLAN = ("exit_plan_mode", {"plan": "1. Write a"})


def bash(command, **more):
    return "bash", {"command": command, "description": "Run", **more}


def codes(turn):
    return [each["error"]["code"] if each["is_error"] else "ok" for each in turn.results]


@pytest.fixture
def team(harness):
    team = Team(harness, mode="full-access")
    for name in ("sandbox", "tool-bash", "dsh-plan-mode"):
        harness.mount(name)
    remote = define_tool(name="mcp__db__put", description="Put", execute=lambda args, call: "put")
    harness.ctx.tools.register(remote)
    return team


def test_nothing_writes_until_the_plan_is_accepted(team, harness):
    asked = harness.answer(True)
    assert "Plan mode is on" in harness.command("/plan", team.agent)
    writers = [
        write("a"),
        ("mcp__db__put", {}),
        bash("touch a", outsideSandbox=True),
        bash("touch a", write=["a"]),
        bash("touch a", gitWrite=True),
    ]
    turn = team.turn([*writers, bash("touch a; echo looked"), child([write("a"), PLAN])])
    assert codes(turn)[:5] == ["DENIED"] * 5 and not asked
    assert "looked" in turn.text and "no tool 'exit_plan_mode'" in turn.results[-1]["value"]["text"]
    assert not (harness.workspace / "a").exists()
    top, helper, *_ = team.model.requests
    assert "`exit_plan_mode`" in top.system and "Only read and search" in helper.system

    harness.ctx.approval.answer_with(lambda call, question: Deny("use b"))
    turn = team.turn([PLAN], [write("a")])
    assert codes(turn) == ["DENIED"] * 2 and "The user says: use b" in turn.text

    harness.ctx.approval.answer_with(lambda call, question: Always(saved=True))
    assert codes(team.turn([PLAN], [write("a")])) == ["ok"] * 2
    last = team.model.requests[-1]
    assert [x for x in tools_of(last) if "plan" in x] == ["enter_plan_mode"]
    assert "Plan mode" not in last.system and "full access" in last.system
    # An "always" accepts one plan only.
    assert codes(team.turn([("enter_plan_mode", {})])) == ["ok"]
    harness.answer(False)
    assert codes(team.turn([PLAN], [write("b")])) == ["DENIED"] * 2


def test_a_resume_keeps_planning_and_returns_to_no_looser_mode(team, harness):
    ctx, session = harness.ctx, team.agent.session
    ctx.permissions.choose(session, "workspace-write")  # not logged, since there is no turn yet
    assert harness.run(ctx.commands.expand("/plan fix it", team.agent)) == "fix it"
    session.close()
    team.agent = ctx.agents.create(ctx.sessions.resume(session.id), team.agent.model)
    turn = team.turn([write("a")], [PLAN])
    assert codes(turn) == ["DENIED", "NO_USER"]
    assert harness.command("/plan off", team.agent).endswith("The mode is workspace-write.")
    assert codes(team.turn([write("a")])) == ["ok"]
    assert not [x for x in tools_of(team.model.requests[-1]) if "plan" in x]  # nobody could accept
