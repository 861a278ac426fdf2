"""What servers other than DeepSeek's need, as their documentation shows it."""

import json
from dataclasses import replace

import pytest
from dsh_llm_deepseek.config import Config

from dsh import GenerateOptions, Message, TextBlock, define_tool, hide_secret

from .model_server import DONE, event, refuses, says, streams

SIGNED = {"google": {"thought_signature": "CrICAdHtim827fQx0123456789"}}
CALL = {"id": "a", "type": "function", "function": {"name": "echo", "arguments": "{}"}}


@pytest.fixture(autouse=True)
def routes(harness, server):
    server.key, server.rules = None, lambda body: None
    for route in ("one", "two"):
        harness.mount("llm-deepseek", {"route": route, "baseURL": server.url})


def answers(*deltas):
    return streams(*map(event, deltas), event(finish="stop"), DONE)


def said(server):
    return [x for x in server.requests[-1].body["messages"] if x["role"] == "assistant"]


def version(session):
    return json.loads(session.path.read_text().partition("\n")[0])["version"]


def test_a_signature_outlives_a_resume_and_a_replace_and_goes_to_its_model_only(
    harness, server, echoed
):
    server.replies += [
        answers({"tool_calls": [CALL | {"extra_content": SIGNED}, CALL | {"id": "b"}]}),
        answers(
            {"content": "do", "extra_content": SIGNED},
            {"content": "ne", "extra_content": {"google": {"thought": True}}},
        ),
        *[says("again")] * 3,
    ]
    first = harness.turn(model="one/gemini").session
    assert version(first) == 2
    hide_secret("BY_CHANCE", "AdHtim827fQx0123")
    first.replace(1, 5, [replace(each) for each in first.messages[1:5]])
    first.close()
    session = harness.ctx.sessions.resume(first.id)
    for elsewhere in ("two/gemini", "one/claude"):
        harness.turn(model=elsewhere, session=session)
        assert b"extra_content" not in server.requests[-1].raw
    harness.turn(model="one/gemini", session=session)
    calling, done = said(server)[:2]
    assert calling["tool_calls"] == [CALL | {"extra_content": SIGNED}, CALL | {"id": "b"}]
    assert done == {"role": "assistant", "content": "done", "extra_content": SIGNED}


def test_reasoning_details_go_back_whole_and_in_order(harness, server, echoed):
    def text(**fields):
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0} | fields

    sealed = [{"type": "reasoning.encrypted", "data": x, "index": 0} for x in ("AA", "BB")]
    server.replies += [
        answers(
            {"reasoning": "Let ", "reasoning_details": [text(text="Let ", signature="")]},
            {"reasoning": "me", "reasoning_details": [text(text="me")]},
            {"reasoning_details": [text(signature="one")]},
            {"reasoning_details": [text(text="Again", signature="two")]},
            {"tool_calls": [CALL], "reasoning_details": []},
            {"reasoning_details": sealed},
        ),
        says("done"),
    ]
    harness.turn(model="one/claude")
    whole = [text(text="Let me", signature="one"), text(text="Again", signature="two"), *sealed]
    assert said(server)[0]["reasoning_details"] == whole


@pytest.mark.parametrize(("name", "logged_as"), [("reasoning", 2), ("reasoning_content", 1)])
def test_reasoning_goes_back_under_the_name_that_it_came_with(harness, server, name, logged_as):
    server.replies += [answers({name: "hm"}, {"content": "hi"}), says("a"), says("b")]
    session = harness.turn(model="one/m").session
    harness.turn(model="one/other", session=session)
    assert said(server) == [{"role": "assistant", "content": "hi", name: "hm"}]
    harness.turn(model="two/m", session=session)
    assert said(server)[0] == {"role": "assistant", "content": "hi", "reasoning_content": "hm"}
    assert version(session) == logged_as


def test_the_output_limit_gets_the_name_that_the_server_asks_for(harness, server):
    refusal = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    server.rules = lambda body: refusal if "max_tokens" in body else None
    row = {"route": "gate", "baseURL": server.url, "maxTokens": 9, "reasoningEffort": "medium"}
    harness.mount("llm-deepseek", row)
    server.replies += [says("one"), says("two"), refuses(400, refusal)]
    assert [harness.turn(model="gate/o3").text for _ in range(3)] == ["one", "two", ""]
    bodies = [request.body for request in server.requests]
    assert [body.get("max_completion_tokens") for body in bodies] == [None, 9, 9, 9]
    assert {body["reasoning_effort"] for body in bodies} == {"medium"}
    hosts = ["api.openai.com", "team.openai.azure.com", "api.openai.com.invalid", "localhost"]
    known = [Config("x", f"https://{host}/v1").is_openai_itself for host in hosts]
    assert known == [True, True, False, False]


@pytest.mark.parametrize(
    "refusal",
    [
        refuses(400, "'messages.2' : property 'reasoning_content' is unsupported"),
        refuses(422, b'{"loc":[2,"reasoning_content"],"msg":"Extra inputs are not permitted"}'),
    ],
)
def test_a_model_whose_server_refuses_past_reasoning_gets_none(harness, server, refusal):
    server.replies += [says("a", "hm"), refusal, says("b"), says("c"), refusal]
    session = harness.turn(model="one/m").session
    turns = [harness.turn(model=x, session=session) for x in ("one/m", "one/other", "one/m")]
    assert [turn.text for turn in turns] == ["b", "c", ""]
    sent = [b"reasoning_content" in request.raw for request in server.requests]
    assert sent == [False, True, False, True, False]


def test_schemas_get_a_shape_that_openai_takes_and_calls_are_still_held_to_them(harness, server):
    either = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]
    pair = {"type": ["array", "null"], "default": {"type": "array"}}
    schemas = {
        "bare": {},
        "either": {"type": "object", "oneOf": either},
        "nested": {"type": "object", "properties": {"type": {"anyOf": [pair]}}},
    }
    for name, schema in schemas.items():
        tool = define_tool(name=name, description="x", input_schema=schema, execute=lambda a, c: 1)
        harness.ctx.tools.register(tool)
    server.replies += [says(calls=[("a", "either", {})]), says("done")]
    turn = harness.turn(model="one/gpt")
    functions = [tool["function"] for tool in server.requests[0].body["tools"]]
    sent = {each["name"]: each["parameters"] for each in functions}
    assert sent["bare"] == {"type": "object", "properties": {}}
    assert sent["either"].keys() == {"type", "properties", "description"}
    assert sent["either"]["properties"].keys() == {"a", "b"}
    assert sent["nested"]["properties"]["type"]["anyOf"] == [pair | {"items": {}}]
    assert turn.results[0]["error"]["code"] == "INVALID_ARGS"


def test_a_failure_is_known_by_what_it_says_as_well_as_by_its_status(harness, server):
    def error(**fields):
        return {"error": {"message": "its words"} | fields}

    def whole(status, body):
        return refuses(status, json.dumps(body).encode())

    def inside(**fields):
        return streams(event({"content": "half"}), event(**fields))

    quota = "its words: You exceeded your current quota"
    flagged = {"reasons": ["violence"], "flagged_input": "..."}
    cases = [
        (inside(finish="error", **error(code=502)), "SERVER", True),
        (inside(choices=[error(code=502)]), "SERVER", True),
        (inside(**error(type="server_error")), "SERVER", True),
        (inside(**error(code=429)), "RATE_LIMIT", True),
        (inside(**error(code=400)), "STREAM_ERROR", False),
        (whole(200, error(code=502)), "SERVER", True),
        (whole(429, error(message=quota, type="insufficient_quota")), "BALANCE", False),
        (whole(429, [error(message=quota, status="RESOURCE_EXHAUSTED")]), "RATE_LIMIT", True),
        (whole(403, error(code=403, metadata=flagged)), "CONTENT_FILTER", False),
        (whole(400, error(code="content_filter")), "CONTENT_FILTER", False),
        (whole(403, error(code="unsupported_country_region_territory")), "FORBIDDEN", False),
        (whole(403, error(message="its words: the API key is revoked")), "AUTH", False),
        (whole(400, [error(message="its words: Please pass a valid API key.")]), "AUTH", False),
        (inside(**error(failed_generation="context length exceeded")), "STREAM_ERROR", False),
        (whole(400, error(message="its words: {'input': 'flagged'}")), "INVALID_REQUEST", False),
    ]
    harness.mount("llm-deepseek")
    for reply, code, retryable in cases:
        server.replies.append(reply)
        failure = harness.stream("deepseek-official").finish.failure
        assert (failure.code, failure.retryable) == (code, retryable)
        assert ": its words" in failure.message


PROSE = "def mean(values): return sum(values) / len(values)  # of the list\n" * 1000


def counted(tokens, cached=0):
    usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
    return streams(event({"tool_calls": [CALL]}, "tool_calls", usage=usage), DONE)


def test_a_model_that_was_given_part_of_the_conversation_runs_no_tool(harness, server, echoed):
    server.replies.append(counted(4096))
    failure = harness.turn(PROSE, model="one/qwen").failure
    assert (failure.code, failure.retryable, echoed) == ("CONTEXT_CUT", False, [])
    assert "cut the conversation: it read 4,096" in failure.message
    assert "OLLAMA_CONTEXT_LENGTH" in failure.hint and failure.context_window is None

    harness.mount("dsh-compaction")
    server.replies += [counted(7900), streams(event({"content": "ok"}, "stop"), DONE)]
    turn = harness.turn(PROSE, model="one/qwen")
    assert (turn.text, turn.data("compaction/start")[0]["window"], echoed) == ("ok", 7900, [])


def test_a_count_that_stops_growing_within_a_turn_is_a_cut(harness, server):
    reads = define_tool(
        name="echo", description="x", input_schema={}, execute=lambda a, c: "word " * 300
    )
    harness.ctx.tools.register(reads)
    server.replies += [counted(3500), counted(3900), says("done")]
    session = harness.turn(model="one/qwen").session
    server.replies += [counted(3000), counted(3900), counted(3950), counted(3900)]
    turn = harness.turn(model="one/qwen", session=session)
    assert (turn.failure.code, len(turn.results), server.replies) == ("CONTEXT_CUT", 3, [])


def test_a_count_that_is_low_for_another_reason_is_no_cut(harness, server):
    padded = ("-" * 79 + "\n" + " " * 79 + "x\n") * 1000
    for text, reply in [
        (padded, counted(4096)),
        (PROSE, counted(2000, 15000)),
        (PROSE, counted(9)),
        (f"<think>{PROSE}</think>Yes.", counted(2000)),
    ]:
        server.replies.append(reply)
        request = GenerateOptions("one", "m", "", [Message("user", [TextBlock(text)])])
        assert harness.stream("one", request).finish.kind == "tool-calls"


def test_a_row_that_states_its_window_is_only_warned(harness, server, echoed, capsys):
    harness.mount("llm-deepseek", {"route": "big", "baseURL": server.url, "contextWindow": 65536})
    server.replies += [counted(4096), counted(4096), says("done")]
    assert harness.turn(PROSE, model="big/qwen").text == "done"
    assert capsys.readouterr().err.count("cut the conversation") == 1


def test_an_empty_answer_and_a_made_up_name_go_back_in_a_form_that_servers_take(harness, server):
    made_up = [("a", "multi_tool_use.parallel", {}), ("b", "", {}), ("c", "x" * 99, {})]
    server.replies += [says(reasoning="hm", finish="length"), says(calls=made_up), says("done")]
    harness.turn(model="one/m", session=harness.turn(model="one/m").session)
    cut, calling = said(server)
    assert "output limit" in cut["content"] and calling["content"] == ""
    names = [call["function"]["name"] for call in calling["tool_calls"]]
    assert names == ["multi_tool_use_parallel", "unnamed", "x" * 64]
