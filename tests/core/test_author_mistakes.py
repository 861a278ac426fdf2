"""Plausible readings of the plugin API: each works, or fails with words that say what to change."""

import asyncio

import pytest

from dsh import DshError, Finish, LlmAdapter, define_tool
from tests.core.helpers import Canned, add_tool, assert_balanced, plugin


@pytest.mark.parametrize(
    ("event", "advice"),
    [
        ("tool/pre-execute", "did you mean 'tools/pre-execute'"),
        ("tools:post_execute", "did you mean 'tools/post-execute'"),
        ("pre-execute", "did you mean 'tools/pre-execute'"),
        ("tool/call", "listen to 'session/event'"),
        ("turn/end", "listen to 'session/event'"),
    ],
)
def test_a_listener_that_would_never_be_called_is_refused(harness, event, advice):
    with pytest.raises(DshError, match=advice):
        harness.ctx.on(event, lambda *args: None)


def test_an_apply_that_would_not_run_as_meant_is_refused(harness):
    def yielding(ctx):
        yield

    class Plugin:
        def apply(self, ctx):
            pass

    with pytest.raises(DshError, match="would never run"):
        harness.mount(plugin(yielding))
    with pytest.raises(DshError, match="name an instance"):
        harness.mount(Plugin)
    harness.mount(Plugin())


def test_wrong_kinds_of_adapter_and_tool_are_refused_at_once(harness):
    class Sync(LlmAdapter):
        def stream(self, options):
            yield Finish("stop")

    for adapter, advice in ((Canned, "instance"), (Sync(), "async def")):
        with pytest.raises(DshError, match=advice):
            harness.ctx.llm.register_adapter(["mine"], adapter)
    for wrong in ({"output": {"schema": {}}}, {"parameters": dict}):
        with pytest.raises(DshError, match=f"`{next(iter(wrong))}` of the tool 't' must be"):
            define_tool(name="t", description="d", execute=lambda args, call: 1, **wrong)


def test_next_may_be_returned_or_iterated_without_await(harness):
    seen = []

    async def passes(*args):
        return args[-1]()

    async def watches(options, next):
        seen.append(repr(options.messages))
        async for chunk in next():
            seen.append(chunk.type)
            yield chunk

    add_tool(harness)
    for event in ("tools/pre-execute", "tools/execute", "tools/post-execute", "llm/stream"):
        harness.ctx.on(event, passes)
    harness.ctx.on("llm/stream", watches)
    turn = harness.turn("the task", calls=[("probe", {})])
    assert (turn.kind, turn.results[0]["value"], seen.count("finish")) == ("completed", "ok", 2)
    assert "the task" in seen[0]


def cancelled(*args):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("event", "listener", "code", "words"),
    [
        ("tools/pre-execute", cancelled, "DENIED", "a policy failed"),
        ("tools/post-execute", cancelled, "TOOL_ERROR", "the call is over"),
        ("tools/post-execute", lambda call, result, next: next(result), "TOOL_ERROR", "all 2"),
    ],
)
def test_a_listeners_fault_is_named_and_the_turn_goes_on(harness, event, listener, code, words):
    add_tool(harness)
    harness.ctx.on(event, listener)
    harness.ctx.on("session/event", cancelled)
    turn = harness.turn(calls=[("probe", {})])
    error = turn.results[0]["error"]
    assert (turn.kind, error["code"]) == ("completed", code) and words in error["message"]
    assert_balanced(turn.events)


@pytest.mark.parametrize("answer", [True, False, ""])
def test_a_guard_that_gives_no_reason_denies_and_says_so(harness, answer):
    add_tool(harness)
    harness.ctx.tools.guard(lambda call: answer)
    error = harness.call("probe").error
    assert error.code == "DENIED" and "must return a reason or None" in error.message
