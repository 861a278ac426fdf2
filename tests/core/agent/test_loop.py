import os
import sys
import tracemalloc

import pytest

from dsh import (
    BlockEnd,
    DshError,
    Finish,
    LlmFailure,
    ModelChoice,
    ReasoningBlock,
    Retry,
    TextBlock,
    ToolCallBlock,
)
from dsh.testing import Harness
from tests.core.helpers import add_tool, assert_balanced, calls, play, says, serve


def test_a_turn_logs_its_events_in_order(harness):
    add_tool(harness)
    turn = play(harness, calls("probe"), says("done"))
    assert " ".join(event.type for event in turn.events if event.type != "assistant/chunk") == (
        "turn/start step/start user/message request/header assistant/message tool/call "
        "tool/result step/end step/start assistant/message step/end turn/end"
    )
    assert turn.events[-1].data["reason"] == {"kind": "completed"}


def test_each_request_holds_the_history_of_its_moment(harness):
    add_tool(harness)
    harness.ctx.prompt.add("rules", lambda: "Be brief.")
    thought = BlockEnd(-1, ReasoningBlock("hmm"))
    model = serve(harness, [thought, *calls("probe", "probe")], says("done"))
    harness.turn("go", model="canned/1")
    first, second = model.requests
    assert (first.system, [message.text for message in first.messages]) == ("Be brief.", ["go"])
    assert [message.role for message in second.messages] == ["user", "assistant", "tool", "tool"]
    assert second.messages[1].content[0] == ReasoningBlock("hmm")


def test_the_step_limit_ends_the_turn_with_its_reason(tmp_path):
    with Harness(tmp_path, tmp_path, config={"agents": {"maxSteps": 2}}) as harness:
        add_tool(harness)
        turn = harness.turn(calls=[("probe", {})] * 5)
    assert_balanced(turn.events)
    assert (turn.kind, len(turn.results)) == ("max-steps", 2)
    assert "limit of 2 steps" in turn.failure.message


def test_a_call_in_a_cut_off_answer_is_not_run(harness):
    add_tool(harness)
    cut = [BlockEnd(0, TextBlock("I will")), BlockEnd(1, ToolCallBlock("a", "probe", "{}"))]
    turn = play(harness, [*cut, Finish("max-tokens")])
    assert_balanced(turn.events)
    assert (turn.kind, turn.text, turn.results) == ("max-tokens", "I will", [])


def test_calls_with_the_same_id_or_none_each_get_a_result(harness):
    add_tool(harness)
    blocks = [BlockEnd(n, ToolCallBlock(x, "probe", "")) for n, x in enumerate(["a", "a", "", ""])]
    turn = play(harness, [*blocks, Finish("tool-calls")], says("done"))
    assert_balanced(turn.events)
    assert len({result["call_id"] for result in turn.results} - {""}) == 4


def test_a_listener_may_ask_for_a_retry(harness):
    async def twice(error, next):
        return Retry() if error.attempt < 3 else await next()

    harness.ctx.on("agent/request-error", twice)
    busy = [Finish("error", LlmFailure("BUSY", "later"))]
    serve(harness, busy, says("done"), busy, busy, busy)
    turns = [harness.turn(model="canned/1") for _ in range(2)]
    assert [(x.kind, len(x.data("request/retry"))) for x in turns] == [
        ("completed", 1),
        ("error", 2),
    ]


def test_a_failing_prompt_section_ends_the_turn_balanced(harness):
    harness.ctx.prompt.add("broken", lambda: 1 / 0)
    turn = harness.turn()
    assert_balanced(turn.events)
    assert (turn.kind, turn.failure.code) == ("error", "HARNESS_ERROR")


def test_the_log_is_durable_before_a_tool_runs_and_when_the_turn_ends(harness, monkeypatch):
    session, synced, fsync = harness.ctx.sessions.create(), [], os.fsync

    def spy(descriptor):
        fsync(descriptor)
        synced.append(list(session.events())[-1].type)

    monkeypatch.setattr(os, "fsync", spy)
    add_tool(harness, lambda args, call: list(synced))
    turn = harness.turn(calls=[("probe", {})], session=session)
    assert (turn.results[0]["value"], synced) == (["tool/call"], ["tool/call", "turn/end"])


def cost_of_a_turn(harness, session):
    """Lines run, and the peak of memory, which also shows copies that are made in C."""
    lines, tracer = 0, sys.gettrace()

    def count(frame, event, arg):
        nonlocal lines
        lines += 1
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        turn = harness.turn(calls=[("probe", {})] * 3, session=session)
    finally:
        sys.settrace(tracer)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [result["value"] for result in turn.results] == ["ok"] * 3
    return lines, peak


def test_a_steps_cost_does_not_grow_with_the_history(harness):
    async def execute(args, call):
        return "ok"

    add_tool(harness, execute)
    short, long = harness.ctx.sessions.create(), harness.ctx.sessions.create()
    for _ in range(10_000):
        long.append("user/message", {"content": [{"type": "text", "text": "earlier"}]})
    cost_of_a_turn(harness, short)  # the first one pays for imports
    lines, peak = cost_of_a_turn(harness, short)
    later_lines, later_peak = cost_of_a_turn(harness, long)
    assert later_lines < lines + 1_000  # a pass over the history would be 10,000 more
    assert later_peak < peak + 40_000  # and a copy of it, 80,000 bytes


def test_a_turns_end_has_its_session_its_text_and_its_denials(harness):
    add_tool(harness)
    harness.ctx.tools.guard(lambda call: "no")
    first = harness.turn(calls=[("probe", {}), ("absent", {}), ("probe", {})], final_text="sorry")
    second = harness.turn(session=first.session)
    ends = [
        (x["session"], x["text"], x["denied"]) for t in (first, second) for x in t.data("turn/end")
    ]
    assert ends == [(first.session.id, "sorry", 2), (first.session.id, "done", 0)]


@pytest.mark.parametrize("blocks", [[], [TextBlock(" \n")], [ReasoningBlock("hmm")]])
@pytest.mark.parametrize("finish", ["stop", "tool-calls"])
def test_an_answer_with_no_text_and_no_call_completes_no_turn(harness, blocks, finish):
    turn = play(harness, [*(BlockEnd(0, block) for block in blocks), Finish(finish)])
    assert (turn.kind, turn.failure.code) == ("error", "EMPTY_ANSWER")
    assert [message.role for message in turn.session.messages] == ["user"]


def test_a_resumed_session_keeps_its_model_or_says_that_it_cannot(harness):
    session = play(harness, says("one")).session
    assert harness.ctx.agents.create(session).model[:2] == ("canned", "1")
    assert harness.ctx.agents.create(session, ModelChoice("canned", "2")).model.model == "2"
    with pytest.raises(DshError, match="used lab-scripted/lab-echo-1, and no adapter"):
        harness.ctx.agents.create(harness.turn().session)
