import asyncio
import threading

import pytest

from dsh import ModelChoice
from dsh.testing import Harness
from tests.core.helpers import add_tool, assert_balanced, calls, play, says, serve

SAFE = {"is_concurrency_safe": lambda args: True}


def overlap(harness, names, **tools):
    """For each call of one step, how many were running when it began."""
    running = set()

    async def execute(args, call):
        running.add(call.id)
        count = len(running)
        for _ in range(5):
            await asyncio.sleep(0)
        running.remove(call.id)
        return count

    for name, is_safe in tools.items():
        add_tool(harness, execute, name, is_concurrency_safe=is_safe)
    return [result["value"] for result in play(harness, calls(*names), says("")).results]


@pytest.mark.parametrize("other", [None, lambda args: 1, lambda args: "yes", lambda args: 1 / 0])
def test_only_exactly_true_runs_beside_its_neighbours(harness, other):
    assert overlap(harness, "ssxxss", s=lambda args: True, x=other) == [1, 2, 1, 1, 1, 2]


def test_the_pool_is_bounded(tmp_path):
    with Harness(tmp_path, tmp_path, config={"tools": {"maxParallel": 3}}) as harness:
        assert max(overlap(harness, "s" * 10, s=lambda args: True)) == 3


def test_sync_tools_run_off_the_loop_and_results_keep_call_order(harness):
    second_ran = threading.Event()
    add_tool(harness, lambda args, call: second_ran.wait(30), "first", **SAFE)
    add_tool(harness, lambda args, call: second_ran.set(), "second", **SAFE)
    results = play(harness, calls("first", "second"), says("")).results
    assert [(each["name"], each["value"]) for each in results] == [
        ("first", True),
        ("second", None),
    ]


def test_an_async_tool_times_out(harness):
    async def forever(args, call):
        await asyncio.Event().wait()

    add_tool(harness, forever, timeout=0.01)
    assert harness.call("probe").error.code == "TIMEOUT"


def test_a_timed_out_sync_tool_is_told_and_keeps_its_turn_until_it_ends(harness):
    log, release = [], threading.Event()

    def slow(args, call):
        log.append(call.cancelled.wait(30))
        release.wait(30)
        log.append("slow ended")

    async def release_later(call, next):
        if call.name == "next":
            asyncio.get_running_loop().call_later(0.05, release.set)
        return await next()

    add_tool(harness, slow, "slow", timeout=0.01)
    add_tool(harness, lambda args, call: log.append("next began"), "next", **SAFE)
    harness.ctx.on("tools/execute", release_later)
    results = play(harness, calls("slow", "next"), says("")).results
    assert results[0]["error"]["code"] == "TIMEOUT"
    assert log == [True, "slow ended", "next began"]


def test_cancelling_a_turn_cleans_up_and_answers_every_call(harness):
    log = []

    async def interrupted(args, call):
        try:
            turn.cancel()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            log.append("cleaned up")

    async def run():
        nonlocal turn
        turn = asyncio.create_task(agent.run("go"))
        await asyncio.wait([turn])

    add_tool(harness, interrupted, "one")
    add_tool(harness, lambda args, call: log.append("ran"), "two")
    serve(harness, calls("one", "two"))
    turn, agent = None, harness.ctx.agents.create(model=ModelChoice("canned", "1"))
    harness.run(run())

    events = list(agent.session.events())
    assert_balanced(events)
    assert (turn.cancelled(), log) == (True, ["cleaned up"])
    assert [e.data["error"]["code"] for e in events if e.type == "tool/result"] == ["ABORTED"] * 2
    assert events[-1].data["reason"] == {"kind": "aborted"}
