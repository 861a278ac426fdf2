import asyncio
import json

import pytest
from dsh_llm_deepseek import sse, transport

from dsh import ModelChoice, ReasoningBlock, TextBlock, ToolCallBlock, Usage

from .model_server import DONE, USAGE, event, events, fragment, says, streams

MODEL = "deepseek-official/deepseek-flash"
TEXT = "你好 🙂 a\u2028b\x85c\r\ndata: [DONE]"
CALLS = (ToolCallBlock("a", "echo", '{"n": 1}'), ToolCallBlock("b", "other", '{"n": 2}'))


def whole(id, name, arguments, **more):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}} | more


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 5, 10**6])
def test_keep_alives_line_ends_and_splits_change_nothing(ask, newline, size):
    stream = events(TEXT, "hm", [("a", "echo", {"n": 1})])
    wire = b": keep-alive\n\n".join([b"", *stream]).replace(b', "model"', b',\ndata:"model"')
    wire = wire.replace(b"\n", newline)
    answer = ask(streams(*(wire[at : at + size] for at in range(0, len(wire), size))))
    assert answer.message().content == (ReasoningBlock("hm"), TextBlock(TEXT), CALLS[0])
    assert (answer.usage, answer.finish.kind) == (Usage(100, 20, 64), "tool-calls")


SPELLINGS = {
    "interleaved, with null and empty ids and names": [
        fragment(0, "a", "echo"),
        fragment(1, "b", "other", '{"n"'),
        fragment(0, "", "", '{"n":'),
        fragment(1, None, None, ": 2}"),
        fragment(0, None, "", " 1}"),
    ],
    "id and name repeated, or late": [
        fragment(0, "a", "echo", '{"n"'),
        fragment(0, "a", "echo", ": 1}"),
        fragment(1, None, "other", '{"n"'),
        fragment(1, "b", "other", ": 2}"),
    ],
    "ollama: every index is 0": [fragment(0, x.id, x.name, x.arguments) for x in CALLS],
    "ollama: no index": [event({"tool_calls": [whole(x.id, x.name, x.arguments) for x in CALLS]})],
    "llama.cpp: arguments as an object": [
        fragment(index, x.id, x.name, json.loads(x.arguments)) for index, x in enumerate(CALLS)
    ],
}


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_calls(ask, spelling, finish):
    answer = ask(streams(*SPELLINGS[spelling], event(finish=finish), DONE))
    assert (answer.message().content, answer.finish.kind) == (CALLS, "tool-calls")


def test_calls_with_one_index_and_no_id_stay_apart(ask):
    pieces = ['{"n":', "{}}", "", '{"n": 2}']
    answer = ask(streams(*(fragment(0, "", "echo", x) for x in pieces), event(finish="stop")))
    assert [call.arguments for call in answer.message().content] == ['{"n":{}}', '{"n": 2}']


def test_content_as_mistrals_list_of_parts(ask):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    parts = event({"content": [thought, {"type": "text", "text": "h"}]})
    answer = ask(streams(parts, event({"content": "i"}, "stop")))
    assert answer.message().content == (ReasoningBlock("hm"), TextBlock("hi"))


@pytest.mark.parametrize(("reason", "kind"), [("eos", "stop"), ("model_length", "max-tokens")])
def test_a_finish_by_another_name(ask, reason, kind):
    assert ask(says("hi", finish=reason)).finish.kind == kind


def test_a_byte_order_mark_hides_no_event(ask):
    assert (
        ask(streams(b"\xef", b"\xbb\xbf", event({"content": "hi"}, "stop"))).message().text == "hi"
    )


@pytest.mark.parametrize("names", [["reasoning"], ["reasoning", "reasoning_content"]])
def test_reasoning_as_vllm_and_ollama_name_it(ask, names):
    thought = event(dict.fromkeys(names, "hm") | {"tool_calls": None}, finish="")
    answer = ask(streams(thought, event({"content": "hi"}, "stop"), DONE))
    assert [(x.type, x.text) for x in answer.message().content] == [
        ("reasoning", "hm"),
        ("text", "hi"),
    ]


@pytest.mark.parametrize("choices", [[], None])
def test_usage_after_the_finish_replaces_running_counts(ask, choices):
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    last = event(choices=choices, usage=usage | {"prompt_tokens_details": {"cached_tokens": 8}})
    answer = ask(streams(event({"content": "hi"}, usage=USAGE), event(finish="stop"), last, DONE))
    assert answer.usage == Usage(9, 2, 8)


@pytest.mark.parametrize("then", ["end", "close", "silence", "chatter"])
@pytest.mark.parametrize("tail", [b"", DONE + b"data: junk\n\n"])
def test_a_finished_answer_stands_however_the_stream_ends(ask, monkeypatch, then, tail):
    monkeypatch.setattr(transport, "SECONDS_AFTER_FINISH", 0.05)
    answer = ask(streams(event({"content": "hi"}, "stop") + tail, then=then))
    assert (answer.message().text, answer.finish.kind) == ("hi", "stop")


@pytest.mark.parametrize(
    ("tail", "then", "config", "code"),
    [
        (b"", "end", {}, "STREAM_CLOSED"),
        (DONE, "end", {}, "STREAM_CLOSED"),
        (b'data: {"choi', "end", {}, "STREAM_CLOSED"),
        (b"", "close", {}, "CONNECTION"),
        (b"", "reset", {}, "CONNECTION"),
        (b"", "silence", {"idleTimeoutSeconds": 0.1}, "TIMEOUT"),
        (b"", "chatter", {"stallTimeoutSeconds": 0.1}, "TIMEOUT"),
    ],
)
def test_an_unfinished_answer_may_be_retried_and_is_not_history(
    harness, server, tail, then, config, code
):
    harness.mount("llm-deepseek", config)
    server.replies.append(streams(event({"content": "half"}), tail, then=then))
    turn = harness.turn(model=MODEL)
    assert (turn.failure.code, turn.failure.retryable) == (code, True)
    assert [message.role for message in turn.session.messages] == ["user"]


def test_a_call_cut_off_by_length_is_not_run(harness, server, echoed):
    harness.mount("llm-deepseek")
    server.replies += [streams(fragment(0, "a", "echo", "{}"), event(finish="length")), says("ok")]
    turn = harness.turn(model=MODEL)
    assert (turn.kind, echoed) == ("max-tokens", [])
    assert harness.turn(model=MODEL, session=turn.session).text == "ok"


@pytest.mark.parametrize(
    ("reason", "kind", "retryable"),
    [
        ("content_filter", "error", False),
        ("insufficient_system_resource", "error", True),
        ("aborted", "aborted", False),
        ("abort", "aborted", False),
        ("something_new", "error", False),
    ],
)
def test_other_finishes_are_no_success(harness, server, echoed, reason, kind, retryable):
    harness.mount("llm-deepseek")
    server.replies.append(says("half", calls=[("a", "echo", {})], finish=reason))
    turn = harness.turn(model=MODEL)
    assert (turn.kind, turn.failure.retryable, echoed) == (kind, retryable, [])


def test_an_announced_call_that_never_came_is_no_success(ask):
    assert ask(says("hm", finish="tool_calls")).finish.failure.retryable


@pytest.mark.parametrize(
    "junk", [b"data: {oops\n\n", b"data: [1]\n\n", event({"content": 5}), b"data: " + b"x" * 2000]
)
def test_an_unreadable_or_endless_event_is_an_error(ask, monkeypatch, junk):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 1000)
    assert ask(streams(junk, then="silence")).finish.failure.code == "BAD_RESPONSE"


def test_an_interrupt_hangs_up(harness, server):
    harness.mount("llm-deepseek")
    server.replies.append(streams(event({"content": "half"}), then="silence"))

    async def interrupted():
        turn = asyncio.create_task(agent.run("hi"))
        harness.ctx.on("session/event", lambda _, x: x.type == "assistant/chunk" and turn.cancel())
        await asyncio.wait([turn])
        return turn.cancelled(), await asyncio.to_thread(server.hung_up.wait, 30)

    agent = harness.ctx.agents.create(model=ModelChoice("deepseek-official", "m"))
    assert harness.run(interrupted()) == (True, True)


def test_a_refusal_is_a_failure_with_the_models_words(ask):
    pieces = [event({"content": None, "refusal": words}) for words in ("I can't ", "help.")]
    failure = ask(streams(*pieces, event({}, "stop"), DONE)).finish.failure
    assert (failure.code, failure.message) == ("REFUSED", "the model refused: I can't help.")
