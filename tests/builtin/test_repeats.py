import itertools
import json

import pytest

from dsh import DshError, ModelChoice, define_tool
from tests.builtin.test_subagents import Obedient, child

A, B, C = (("look", {"at": each}) for each in "abc")


@pytest.fixture
def guarded(harness):
    ticks = itertools.count()

    async def look(args, call):
        return next(ticks) if args["at"] == "clock" else "the same"

    harness.mount("dsh-repeats")
    harness.ctx.tools.register(
        define_tool(name="look", description="Look", input_schema={}, execute=look)
    )
    return harness


def told_after(turn):
    """How many results there were before each notice."""
    results, notices = 0, []
    for event in turn.events:
        results += event.type == "tool/result"
        if event.data.get("origin") and "the same call" in event.data["content"][0]["text"]:
            notices.append(results)
    return notices


@pytest.mark.parametrize(
    ("cycle", "told", "made"),
    [
        ([A], 3, 8),
        ([A, B], 5, 15),
        ([A, B, C], 7, 22),
        ([("look", '{"at": "a", "n": 1}'), ("look", '{"n":1,"at":"a"}')], 3, 8),
        ([("look", {})], 3, 8),  # it raises
        ([("look", "{not json")], 3, 8),
        ([("no_such_tool", {})], 3, 8),
    ],
)
def test_a_model_in_a_circle_is_told_then_stopped_and_can_go_on(guarded, cycle, told, made):
    turn = guarded.turn(calls=cycle * 20)
    assert (turn.kind, turn.failure.code) == ("error", "REPEATING")
    assert (told_after(turn), len(turn.results)) == ([told], made)

    again = guarded.turn(calls=[cycle[0]] * 2, session=turn.session)
    assert (again.kind, len(again.results), told_after(again)) == ("completed", 2, [])


@pytest.mark.parametrize(
    "calls",
    [
        [("look", {"at": "clock"})] * 20,
        [call for n in range(20) for call in (("look", {"at": f"edit {n}"}), A)],
        [("look", {"at": n}) for n in range(10)] * 2,  # as after a compaction
    ],
)
def test_work_that_gets_somewhere_is_left_alone(guarded, calls):
    turn = guarded.turn(calls=calls)
    assert (turn.kind, len(turn.results), told_after(turn)) == ("completed", len(calls), [])


def test_what_the_user_types_starts_the_count_again(guarded):
    agent = guarded.agent()

    def steer(session, event):
        if event.type == "step/end" and event.data["step"] == 6:
            agent.steer("Keep trying.")

    guarded.ctx.on("session/event", steer)
    assert len(guarded.turn(calls=[A] * 20, agent=agent).results) == 6 + 8


def test_each_subagent_has_its_own_count_and_its_parent_hears_why_it_ended(guarded):
    guarded.mount("dsh-subagents")
    guarded.ctx.llm.register_adapter(["obedient"], Obedient())
    agent = guarded.ctx.agents.create(model=ModelChoice("obedient", "m"))
    steps = [[child(*[[A]] * 20), child(*[[A]] * 7), child([A] * 20)]]
    turn = guarded.turn(json.dumps(steps), model="obedient/m", agent=agent)
    stopped, *others = turn.results
    assert "going in circles" in stopped["error"]["message"] and turn.kind == "completed"
    assert [each["value"]["outcome"] for each in others] == ["completed"] * 2


def test_the_limits_are_checked(harness):
    with pytest.raises(DshError, match="stopAfter above it"):
        harness.mount("dsh-repeats", {"stopAfter": 3})


def test_a_one_shot_run_fails_but_may_poll(dsh):
    (dsh.cwd / "a.txt").write_text("a")
    start = ("bash", {"command": "sleep 600", "description": "Serve", "run_in_background": True})
    polls = [("job_output", {"job_id": "1"}), ("job_list", {})]
    polls.append(("bash", {"command": "sleep 0; cat a.txt", "description": "Wait"}))
    run = dsh.turn(start, *polls * 9, *[("read", {"file_path": "a.txt"})] * 20, code=1)
    assert not any(each["is_error"] for each in run.results) and len(run.results) == 1 + 27 + 8
    assert "error: the model is going in circles" in run.stderr and "'read' 8 times" in run.stderr
