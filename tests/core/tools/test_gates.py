import asyncio
import sys
from dataclasses import replace

import pytest

from dsh import Allow, Ask, Deny, Rewrite, TextBlock, ToolError, ToolFailure, ToolOutput
from tests.core.helpers import add_tool

COUNT = {"count": {"type": "integer", "required": True}}


@pytest.fixture
def ran(harness):
    """The arguments of each run of the tool `probe`."""
    runs = []
    add_tool(harness, lambda args, call: runs.append(args) or "secret", input_schema={})
    return runs


def decide(harness, decision):
    async def policy(call, next):
        return decision()

    harness.ctx.on("tools/pre-execute", policy)


def after(harness, change):
    async def listener(call, result, next):
        return change(await next())

    harness.ctx.on("tools/post-execute", listener)


def test_the_gates_come_in_order(harness):
    log, ctx = [], harness.ctx

    def note(name):
        return lambda *args: log.append(name) or args[-1]()

    output = ToolOutput(render=lambda args, value: log.append("render") or [])
    add_tool(harness, lambda args, call: log.append("tool"), output=output)
    for event in ("tools/post-execute", "tools/execute", "tools/pre-execute"):
        ctx.on(event, note(event))
    ctx.tools.guard(lambda call: log.append("guard"))
    ctx.on("session/event", lambda _, event: "tool/" in event.type and log.append(event.type))
    harness.turn(calls=[("probe", {})])
    assert " ".join(log) == (
        "tool/call tools/pre-execute guard tools/execute tool render tools/post-execute tool/result"
    )


@pytest.mark.parametrize(
    ("name", "arguments", "code", "advice"),
    [
        ("probe", '{"count": ', "INVALID_ARGS", "not valid JSON"),
        ("probe", '{"count": NaN}', "INVALID_ARGS", "NaN"),
        pytest.param("probe", "[" * 100_000, "INVALID_ARGS", "not valid JSON", id="deep"),
        ("probe", "[1]", "INVALID_ARGS", "must be a JSON object"),
        ("probe", "", "INVALID_ARGS", "'count' is a required property"),
        ("probe", '{"count": "1"}', "INVALID_ARGS", "$.count: '1' is not of type 'integer'"),
        ("probe", '{"count": true}', "INVALID_ARGS", "not of type 'integer'"),
        ("probe", '{"count": 1, "more": 2}', "INVALID_ARGS", "'more' was unexpected"),
        ("prob", '{"count": 1}', "UNKNOWN_TOOL", "did you mean 'probe'"),
    ],
)
def test_a_bad_call_tells_the_model_why_and_never_runs(harness, name, arguments, code, advice):
    runs = []
    add_tool(harness, lambda args, call: runs.append(args), parameters=COUNT)
    turn = harness.turn(calls=[(name, arguments)])
    assert (turn.kind, turn.results[0]["error"]["code"], runs) == ("completed", code, [])
    assert advice in turn.session.messages[2].content[0].content[0].text


def test_empty_arguments_are_an_empty_object(harness, ran):
    harness.call("probe", "")
    assert ran == [{}]


@pytest.mark.parametrize(
    ("decision", "reason"),
    [
        (lambda: Deny("not today"), "not today"),
        (lambda: Ask("may I"), "nobody to ask"),
        (lambda: 1 / 0, "a policy failed: ZeroDivisionError"),
        (sys.exit, "sys.exit"),
        (lambda: None, "returned no Allow, Deny or Ask"),
        (lambda: Allow, "returned no Allow, Deny or Ask"),
    ],
)
def test_whatever_is_not_a_clear_yes_denies(harness, ran, decision, reason):
    decide(harness, decision)
    error = harness.call("probe").error
    assert (error.code, ran) == ("DENIED", [])
    assert reason in error.message


@pytest.mark.parametrize(("answer", "runs"), [(True, 1), (False, 0), ("yes", 0)])
def test_only_true_approves(harness, ran, answer, runs):
    decide(harness, lambda: Ask("may I"))
    asked = harness.answer(answer)
    harness.call("probe")
    assert (asked, len(ran)) == (["may I"], runs)


@pytest.mark.parametrize("decision", [Allow, lambda: Ask("may I")])
@pytest.mark.parametrize("guard", [lambda call: "no", lambda call: "", lambda call: 1 / 0])
def test_no_policy_or_user_overrules_a_guard(harness, ran, decision, guard):
    decide(harness, decision)
    asked = harness.answer(True)
    harness.ctx.tools.guard(guard)
    assert (harness.call("probe").error.code, ran, asked) == ("DENIED", [], [])


@pytest.mark.parametrize("event", ["tools/pre-execute", "tools/execute"])
@pytest.mark.parametrize(
    "tamper",
    [
        lambda call, next: call.args["paths"].append("b") or next(),
        lambda call, next: next(replace(call, args={})),
    ],
)
def test_a_listener_cannot_change_the_call(harness, ran, event, tamper):
    harness.ctx.on(event, tamper)
    assert (harness.call("probe", {"paths": ["a"]}).is_error, ran) == (True, [])


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (ToolError("no such city", "NOT_FOUND"), ToolFailure("NOT_FOUND", "no such city")),
        (KeyError("x"), ToolFailure("TOOL_ERROR", "KeyError: 'x'")),
        (TimeoutError("its own"), ToolFailure("TOOL_ERROR", "TimeoutError: its own")),
        (SystemExit(1), ToolFailure("TOOL_ERROR", "it called sys.exit(1)")),
        (asyncio.CancelledError(), ToolFailure("TOOL_ERROR", "CancelledError")),
    ],
)
def test_what_a_tool_raises_is_a_result(harness, error, failure):
    def on_thread(args, call):
        raise error

    async def on_loop(args, call):
        raise error

    for execute in (on_thread, on_loop):
        add_tool(harness, execute, execute.__name__)
        assert harness.call(execute.__name__).error == failure


def test_post_execute_may_replace_the_content(harness, ran):
    after(harness, lambda result: replace(result, content=[TextBlock("***")]))
    result = harness.call("probe")
    assert (result.text, result.value) == ("***", "secret")


def test_a_replaced_value_is_rendered_anew(harness, ran):
    after(harness, lambda result: replace(result, value="***"))
    result = harness.call("probe")
    assert (result.text, result.value) == ("***", "***")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda result: replace(result, error=ToolFailure("WITHHELD", "private")), "WITHHELD"),
        (lambda result: replace(result, value=b"bytes"), "INVALID_TOOL_OUTPUT"),
        (lambda result: replace(result, content="text"), "INVALID_TOOL_OUTPUT"),
        (lambda result: None, "INVALID_TOOL_OUTPUT"),
        (lambda result: 1 / 0, "TOOL_ERROR"),
    ],
)
def test_a_result_that_post_execute_fails_is_withheld(harness, ran, change, code):
    after(harness, change)
    turn = harness.turn(calls=[("probe", {})])
    assert turn.results[0]["error"]["code"] == code
    assert "secret" not in turn.session.path.read_text()


def test_a_rewritten_call_passes_every_gate_again(harness):
    add_tool(harness, lambda args, call: args["count"], parameters=COUNT)
    changes = {1: 2, 3: 13, 4: "four", 5: 6, 6: 5}

    def change(call):
        new = changes.get(call.args["count"])
        return new and Rewrite({"count": new}, "the test")

    harness.ctx.tools.guard(lambda call: "unlucky" if call.args["count"] == 13 else None)
    harness.ctx.tools.guard(change)
    turn = harness.turn(calls=[("probe", {"count": n}) for n in (1, 3, 4, 5)])

    changed, *refused = turn.results
    assert changed["value"] == 2
    assert 'changed this call\'s arguments to {"count": 2}' in changed["content"][1]["text"]
    assert turn.data("tool/rewritten")[0]["args"] == {"count": 2}
    assert [x["error"]["code"] for x in refused] == ["DENIED", "INVALID_ARGS", "DENIED"]
    assert refused[0]["error"]["message"] == "unlucky"
